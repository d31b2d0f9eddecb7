//! A batch as a model's input.

use std::ops::Range;

use ndarray::{Array2, s};
use tch::{Device, Tensor};

use data::Result;
use kernels::Batch;
use model::{Dropout, Input, Model, Packed, convert::to_tensor};

/// About how much memory the activations and logits of one piece of a batch may take.
const CPU_PIECE_BYTES: usize = 600 << 20;
const GPU_PIECE_BYTES: usize = 4 << 30;

/// A batch as a model's input, with its padding masked. It is read out at each input's first `readouts` read-outs.
pub fn model_input(batch: &Batch, readouts: usize, device: Device) -> Result<Input> {
    let tensor = |array: &Array2<i64>| to_tensor(array.view(), device);
    let is_real = |(input, position): (usize, usize)| i64::from(position < batch.lengths[input]);
    let mask = batch.is_padded().then(|| Array2::from_shape_fn((batch.inputs(), batch.positions()), is_real));
    Ok(Input {
        readout: Some(to_tensor(batch.readout.slice(s![.., ..readouts.min(batch.readouts())]), device)?),
        mask: mask.as_ref().map(tensor).transpose()?,
        types: batch.types.as_ref().map(tensor).transpose()?,
        positions: batch.position_ids.as_ref().map(tensor).transpose()?,
        ..Input::new(to_tensor(batch.tokens.view(), device)?)
    })
}

/// A batch without padding, read out at [`Batch::target_places`].
pub(super) fn packed(model: &Model, batch: &Batch, supervised: usize, dropout: &Dropout) -> Result<Packed> {
    let readouts = || batch.target_places(supervised).map(|place| [place[0], batch.readout[place] as usize]);
    let mut lengths = batch.lengths.clone();
    if model.is_causal() {
        // Nothing after an input's last read-out can change a logit.
        lengths.fill(0);
        readouts().for_each(|[input, position]| lengths[input] = lengths[input].max(position + 1));
    }
    // A pattern's dropout mask depends on the number of positions.
    let longest =
        lengths.iter().copied().max().filter(|_| dropout.pattern == 0.0).unwrap_or(batch.positions());
    let cut = |all: &Tensor| all.f_narrow(1, 0, longest as i64);
    let whole = model_input(batch, supervised, model.device())?;
    let input = Input {
        mask: whole.mask.as_ref().map(cut).transpose()?,
        types: whole.types.as_ref().map(cut).transpose()?,
        positions: whole.positions.as_ref().map(cut).transpose()?,
        ..Input::new(cut(&whole.tokens)?)
    };
    Packed::new(input, &lengths, readouts())
}

pub(super) fn piece_bytes(model: &Model) -> usize {
    if model.device() == Device::Cpu { CPU_PIECE_BYTES } else { GPU_PIECE_BYTES }
}

/// Splits a batch evenly into runs of whole inputs, each of which a training step can hold in memory.
pub(crate) fn pieces(model: &Model, batch: &Batch) -> Result<Vec<Range<usize>>> {
    pieces_within(model, batch, piece_bytes(model))
}

pub(super) fn pieces_within(model: &Model, batch: &Batch, limit: usize) -> Result<Vec<Range<usize>>> {
    let classes = model.head()?.logits.weight.size()[0] as usize;
    let floats = |input: usize| {
        let token = 12 * model.width() + 3 * model.neurons() + 2 * model.heads() * batch.positions();
        batch.lengths[input] * model.layers() * token + batch.targets[input] * classes
    };
    let bytes = Vec::from_iter((0..batch.inputs()).map(|input| size_of::<f32>() * floats(input)));
    let total: usize = bytes.iter().sum();
    let even_share = total.div_ceil(total.div_ceil(limit).max(1));
    let (mut pieces, mut first, mut held) = (Vec::new(), 0, 0);
    for (input, bytes) in bytes.into_iter().enumerate() {
        if input > first && (held >= even_share || held + bytes > limit) {
            pieces.push(first..input);
            (first, held) = (input, 0);
        }
        held += bytes;
    }
    pieces.push(first..batch.inputs());
    Ok(pieces)
}
