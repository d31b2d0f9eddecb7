//! Running a batch of couples again, with a vector added at the tokens that the probe reads.

use std::sync::{Mutex, PoisonError};

use tch::{Kind, Tensor};

use super::{
    ProbeSet, Split,
    read::{batches_by_length, indices, token_mask},
    set::Couple,
};
use crate::causal::{CustomObjective, Objective, objective::Scorer};
use data::Result;
use model::{
    EditViews, Input, Model, NoHook, Pass, Prompts, Recorder, Reuse, Site, View, convert::to_tensor,
};

pub(super) const BATCH_TOKENS: usize = 512;
/// The most training examples of a label from which its mean prediction is taken.
const PREDICTIONS_OF_A_LABEL: usize = 128;

/// A model, with the objective and the sites at which directions are tested.
pub(super) struct Tester<'a> {
    pub model: &'a Model,
    pub set: &'a ProbeSet,
    objective: Objective,
    contrast: Option<CustomObjective>,
    /// What a pass must keep to be resumed at any of the sites.
    recorded: Vec<Site>,
    /// How many numbers those are for each token.
    pub kept_floats: usize,
}

/// The mean logit of the tokens that are likelier after one label, minus that of the tokens that are likelier after the
/// other. Tokens are weighted by their difference in mean probability, so for two certain answers this is the logit
/// difference. A couple's answers are its two classes.
fn label_contrast(model: &Model, set: &ProbeSet) -> Result<CustomObjective> {
    let training = set.members(Split::Training);
    let mean_prediction = |class: usize| {
        let members =
            training.iter().filter(|&&item| set.classes[item] == class).take(PREDICTIONS_OF_A_LABEL);
        let prompts = Vec::from_iter(members.map(|&item| &set.items[item].prompt));
        let lengths = Vec::from_iter(prompts.iter().map(|prompt| prompt.tokens.len()));
        let mut sums = Vec::new();
        for batch in batches_by_length(&lengths, BATCH_TOKENS) {
            let input = model.input(&Prompts::new(batch.iter().map(|&index| prompts[index])))?;
            let predicted = model.forward(&input, &mut NoHook)?.f_select(1, 0)?.f_softmax(1, None)?;
            sums.push(predicted.f_sum_dim_intlist(0, false, None)?);
        }
        Ok(Tensor::f_stack(&sums, 0)?.f_sum_dim_intlist(0, false, None)?.f_div_scalar(prompts.len() as f64)?)
    };
    let predictions = (0..set.labels.len()).map(mean_prediction).collect::<Result<Vec<_>>>()?;
    let predictions = Mutex::new(Tensor::f_stack(&predictions, 0)?);
    Ok(CustomObjective::new(move |logits, classes| {
        let [own, other] = classes.expect("a couple has one class on each side");
        let predictions = predictions.lock().unwrap_or_else(PoisonError::into_inner);
        let weights = predictions.f_index_select(0, &own)?.f_sub(&predictions.f_index_select(0, &other)?)?;
        let total = weights.f_relu()?.f_sum_dim_intlist(1, true, None)?.f_clamp_min(1e-6)?;
        // Logits may share a large offset, which weights that sum to nearly 0 would let through.
        let centred = logits.f_sub(&logits.f_mean_dim(1, true, None)?)?;
        Ok(centred.f_mul(&weights.f_div(&total)?)?.f_sum_dim_intlist(1, false, Kind::Double)?)
    }))
}

impl<'a> Tester<'a> {
    pub fn new(model: &'a Model, set: &'a ProbeSet, objective: Objective, sites: &[Site]) -> Result<Self> {
        let contrast = (objective == Objective::Custom).then(|| label_contrast(model, set)).transpose()?;
        let recorded = Reuse::needs(sites, model.layers(), model.can_skip_prefix(), false);
        let kept_floats = model.site_floats(&recorded, 0);
        Ok(Self { model, set, objective, contrast, recorded, kept_floats })
    }

    /// Runs both prompts of each couple.
    pub fn run(&self, couples: &[&Couple]) -> Result<CouplePass<'a>> {
        let model = self.model;
        let prompts = Prompts::new(couples.iter().flat_map(|couple| &couple.prompts));
        let items = Vec::from_iter(couples.iter().flat_map(|couple| couple.items));
        let mask = token_mask(&prompts, items.iter().map(|&item| &self.set.items[item].tokens[..]));
        let changed =
            mask.indexed_iter().filter(|(_, is_read)| **is_read > 0.0).map(|((_, column), _)| column as i64);
        let first = changed.chain(prompts.readouts.iter().copied()).min().filter(|_| model.can_skip_prefix());

        let (input, mut recorded) = (model.input(&prompts)?, Recorder::new(&self.recorded));
        let states = Pass::new(model, &input, &mut recorded)?.run()?;
        let answers = Vec::from_iter(couples.iter().flat_map(|couple| [&couple.answers; 2]));
        let scorer = Scorer::new(model, self.objective, &answers, &states)?.with(self.contrast.as_ref());
        Ok(CouplePass {
            model,
            input,
            recorded,
            untouched: scorer.score(&states)?.f_view([-1, 2])?,
            scorer,
            mask: to_tensor(mask.view(), model.device())?,
            first: first.unwrap_or(0),
            items: indices(&items)?,
        })
    }
}

/// The untouched pass over some couples.
pub(super) struct CouplePass<'a> {
    model: &'a Model,
    input: Input,
    recorded: Recorder,
    scorer: Scorer<'a>,
    /// `[input, position]`: 1 at the tokens that are changed.
    mask: Tensor,
    /// The first column that a change can reach, or at which an answer is read.
    first: i64,
    items: Tensor,
    /// The objective, `[couple, side]`. It favours the first side's answer on both sides.
    pub untouched: Tensor,
}

impl CouplePass<'_> {
    /// Of every item's vectors, those of these couples on the model's device: `[couple, side, width]`.
    pub fn select(&self, vectors: &Tensor) -> Result<Tensor> {
        let own = vectors.f_index_select(0, &self.items)?.f_to_kind(Kind::Float)?;
        Ok(own.f_unflatten(0, [-1, 2])?.f_to_device(self.model.device())?)
    }

    /// The objective, `[copy, couple, side]`, when each copy's shifts, `[copy, couple, side, width]`, are added.
    pub fn shifted(&self, site: Site, shifts: &Tensor) -> Result<Tensor> {
        let (copies, first) = (shifts.size4()?.0, self.first);
        let mask = self.mask.f_slice(1, first, None, 1)?.f_unsqueeze(2)?;
        let added = shifts.f_flatten(1, 2)?.f_unsqueeze(2)?.f_mul(&mask)?.f_flatten(0, 1)?;
        let views = [View::Site(site)];
        let mut hook =
            EditViews::new(&views, |_, tensor: &Tensor| Ok(tensor.f_add(&site.laid_out(&added, tensor)?)?));
        let reuse = Reuse { recorded: &self.recorded, patched: site, direct: false, first, copies };
        let states = Pass::new(self.model, &self.input, &mut hook)?.rerun(reuse)?;
        Ok(self.scorer.score(&states)?.f_unflatten(1, [-1, 2])?)
    }
}

/// The part of vectors, `[…, side, width]`, that lies within orthonormal rows, `[…, rank, width]`.
pub(super) fn project(vectors: &Tensor, subspaces: &Tensor) -> Result<Tensor> {
    Ok(vectors.f_matmul(&subspaces.f_transpose(-2, -1)?)?.f_matmul(subspaces)?)
}

/// What takes each side's values to those of the other side. The sides are on `axis`.
pub(super) fn towards_partner(values: &Tensor, axis: i64) -> Result<Tensor> {
    Ok(values.f_flip([axis])?.f_sub(values)?)
}
