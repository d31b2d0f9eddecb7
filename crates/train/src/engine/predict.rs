//! Running any model on a batch, without dropout.

use tch::Tensor;

use super::{
    head::Logits,
    inputs::{model_input, packed, pieces},
};
use data::Result;
use kernels::{Batch, Prediction, Verdict};
use model::{Backward, Dropout, Model, Part, Recorder, Site, convert::to_array};

fn target_states(model: &Model, batch: &Batch, supervised: usize) -> Result<Tensor> {
    batch.check_for(model)?;
    model.packed_states(&packed(model, batch, supervised, &Dropout::default())?, None)
}

/// The logits at each input's first `supervised` targets, as `[target, class]` in the order of [`Batch::target_places`].
pub fn target_logits(model: &Model, batch: &Batch, supervised: usize) -> Result<Tensor> {
    model.logits(&target_states(model, batch, supervised)?)
}

/// A verdict on each target of each input. A large batch is run in pieces.
pub fn judge(model: &Model, batch: &Batch) -> Result<Vec<Vec<Verdict>>> {
    let (_no_gradient, head) = (tch::no_grad_guard(), model.head()?);
    let (mut verdicts, mut memory) = (Vec::new(), None);
    for inputs in pieces(model, batch)? {
        let piece = batch.select(&Vec::from_iter(inputs));
        if piece.readouts() > 0 {
            let features = head.features(&target_states(model, &piece, usize::MAX)?, Backward::Gradient)?;
            let logits = Logits::new(head, &features, &mut memory)?;
            verdicts.extend(logits.verdicts(&piece.target_labels(usize::MAX), &batch.choices)?);
        }
    }
    let mut verdicts = verdicts.into_iter();
    Ok(batch.targets.iter().map(|&count| verdicts.by_ref().take(count).collect()).collect())
}

pub(super) fn predict(model: &Model, batch: &Batch, patterns: bool) -> Result<Prediction> {
    batch.check_for(model)?;
    let sites = Site::in_every_layer(Part::Pattern, if patterns { model.layers() } else { 0 });
    let mut recorder = Recorder::new(&sites);
    let logits = model.forward(&model_input(batch, usize::MAX, model.device())?, &mut recorder)?;
    let patterns = sites.iter().map(|&site| to_array(&recorder.get(site)?)).collect::<Result<_>>()?;
    Ok(Prediction { logits: to_array(&logits)?, patterns })
}
