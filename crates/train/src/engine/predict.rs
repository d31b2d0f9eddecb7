//! Running any model on a batch, without dropout.

use ndarray::aview1;
use tch::{Kind, Tensor};

use super::inputs::{at_targets, model_input, pieces};
use data::Result;
use kernels::{Batch, Prediction};
use model::{
    Model, NoHook, Part, Pass, Recorder, Site,
    convert::{to_array, to_tensor, to_vec},
};

/// How a model did on one target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    /// The cross-entropy.
    pub loss: f32,
    /// Whether the target is the likeliest class.
    pub is_right: bool,
}

/// The logits at each input's first `supervised` targets, as `[target, class]` in the order of [`Batch::target_places`].
pub fn target_logits(model: &Model, batch: &Batch, supervised: usize) -> Result<Tensor> {
    batch.check_for(model)?;
    let input = model_input(batch, supervised, model.device())?;
    model.logits(&at_targets(&Pass::new(model, &input, &mut NoHook)?.run()?, batch, supervised)?)
}

/// A verdict on each target of each input. A large batch is run in pieces.
pub fn judge(model: &Model, batch: &Batch) -> Result<Vec<Vec<Verdict>>> {
    let (_no_gradient, mut verdicts) = (tch::no_grad_guard(), Vec::new());
    for inputs in pieces(model, batch)? {
        let piece = batch.select(&Vec::from_iter(inputs));
        if piece.readouts() == 0 {
            continue;
        }
        let logits = target_logits(model, &piece, usize::MAX)?;
        let labels = to_tensor(aview1(&piece.target_labels(usize::MAX)), model.device())?;
        let losses = logits.f_log_softmax(1, None)?.f_gather(1, &labels.f_unsqueeze(1)?, false)?.f_neg()?;
        let hits = logits.f_argmax(1, false)?.f_eq_tensor(&labels)?.f_to_kind(Kind::Float)?;
        let both = to_vec(&losses)?.into_iter().zip(to_vec(&hits)?);
        verdicts.extend(both.map(|(loss, hit)| Verdict { loss, is_right: hit > 0.0 }));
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
