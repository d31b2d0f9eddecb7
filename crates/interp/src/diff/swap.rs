//! A model with some weights or activations of another model.

use std::collections::BTreeMap;

use tch::Tensor;

use super::{
    Module, ModuleKind,
    pairing::{ModelPair, WeightChange},
};
use crate::causal::Replace;
use data::Result;
use model::{Hook, Input, Model, NoHook, Pass, Recorder, Reuse, Site};

/// The later model, with the earlier weights in all modules of some kinds.
pub struct WeightSwap {
    pub restored: Vec<ModuleKind>,
    /// The share of all weights that is restored.
    pub share: f64,
    /// Shares its memory with the two models.
    pub model: Model,
}

/// A swap for every combination of kinds, those with the fewest kinds first.
pub fn weight_swaps(before: &Model, after: &Model) -> Result<Vec<WeightSwap>> {
    let models = ModelPair::new(before, after, None)?;
    let weight_changes = models.weight_changes()?;
    let mut combinations = Vec::from_iter(0u32..1 << ModuleKind::ALL.len());
    combinations.sort_by_key(|bits| bits.count_ones());
    let swap = |bits: u32| {
        let has = |kind: &ModuleKind| bits >> *kind as u32 & 1 == 1;
        Ok(WeightSwap {
            restored: ModuleKind::ALL.iter().copied().filter(has).collect(),
            share: share_of_weights(&weight_changes, |module| has(&module.part)),
            model: models.restored(|module| has(&module.part))?,
        })
    };
    combinations.into_iter().map(swap).collect()
}

pub(super) fn share_of_weights(
    weight_changes: &BTreeMap<Module, WeightChange>,
    is_counted: impl Fn(Module) -> bool,
) -> f64 {
    let counted =
        weight_changes.iter().filter(|(module, _)| is_counted(**module)).map(|(_, moved)| moved.weights);
    counted.sum::<usize>() as f64 / weight_changes.values().map(|moved| moved.weights).sum::<usize>() as f64
}

/// For each group of sites, the recipient's logits when it is given the donor's activations there, on the same input.
pub fn transplanted_logits(
    donor: &Model,
    recipient: &Model,
    input: &Input,
    groups: &[Vec<Site>],
) -> Result<Vec<Tensor>> {
    let sites = groups.concat();
    let (donated, own) =
        (RecordedPass::new(donor, input, &sites)?, RecordedPass::new(recipient, input, &sites)?);
    groups.iter().map(|sites| recipient.logits(&own.with_activations(&donated, sites)?)).collect()
}

/// One model's pass over a batch, which can be run again from the middle.
pub(super) struct RecordedPass<'a> {
    model: &'a Model,
    input: &'a Input,
    pub activations: Recorder,
    pub states: Tensor,
}

impl<'a> RecordedPass<'a> {
    /// Keeps the activations that are needed to donate or patch any of `sites`, or to resume the pass there.
    pub fn new(model: &'a Model, input: &'a Input, sites: &[Site]) -> Result<Self> {
        let mut activations = Recorder::new(&Reuse::needs(sites, model.layers(), false, false));
        let states = Pass::new(model, input, &mut activations)?.run()?;
        Ok(Self { model, input, activations, states })
    }

    fn resume(&self, model: &Model, from: Option<Site>, hook: &mut dyn Hook) -> Result<Tensor> {
        let mut pass = Pass::new(model, self.input, hook)?;
        let Some(patched) = from else { return pass.run() };
        pass.rerun(Reuse { recorded: &self.activations, patched, direct: false, first: 0, copies: 1 })
    }

    /// The final states of another model, which computes the same as this one before the site `from`.
    pub fn with_weights(&self, model: &Model, from: Option<Site>) -> Result<Tensor> {
        self.resume(model, from, &mut NoHook)
    }

    /// The final states with another pass's tensors at some sites.
    pub fn with_activations(&self, donor: &RecordedPass<'_>, sites: &[Site]) -> Result<Tensor> {
        let take =
            |hook: Replace, &site: &Site| donor.activations.get(site).map(|tensor| hook.all(site, tensor));
        self.resume(
            self.model,
            sites.iter().min().copied(),
            &mut sites.iter().try_fold(Replace::new(), take)?,
        )
    }
}
