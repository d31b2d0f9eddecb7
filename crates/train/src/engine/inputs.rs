//! A batch as a model's input.

use std::ops::Range;

use ndarray::{Array2, s};
use tch::{Device, Tensor};

use data::Result;
use kernels::Batch;
use model::{Input, Model, convert::to_tensor};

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

/// The rows of `[input, read-out, …]` that are not padding, as `[target, …]`.
pub(super) fn at_targets(states: &Tensor, batch: &Batch, supervised: usize) -> Result<Tensor> {
    let readouts = supervised.min(batch.readouts());
    let rows = batch.target_places(supervised).map(|[input, readout]| (input * readouts + readout) as i64);
    let rows = to_tensor(ndarray::aview1(&Vec::from_iter(rows)), states.device())?;
    Ok(states.f_flatten(0, 1)?.f_index_select(0, &rows)?)
}

/// Splits a batch evenly into runs of whole inputs, each of which a training step can hold in memory.
pub(super) fn pieces(model: &Model, batch: &Batch) -> Result<Vec<Range<usize>>> {
    let classes = model.head()?.logits.weight.size()[0] as usize;
    let floats = |input: usize| {
        let token = 12 * model.width() + 3 * model.neurons() + 2 * model.heads() * batch.positions();
        batch.lengths[input] * model.layers() * token + batch.targets[input] * classes
    };
    let bytes = Vec::from_iter((0..batch.inputs()).map(|input| size_of::<f32>() * floats(input)));
    let limit = if model.device() == Device::Cpu { CPU_PIECE_BYTES } else { GPU_PIECE_BYTES };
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
