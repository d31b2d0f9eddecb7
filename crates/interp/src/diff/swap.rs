//! One model's pass over a batch, and that pass again with some weights or activations of another model.

use tch::Tensor;

use crate::causal::Replace;
use data::Result;
use model::{Hook, Input, Model, NoHook, Pass, Recorder, Reuse, Site};

pub struct Recorded<'a> {
    model: &'a Model,
    input: &'a Input,
    pub activations: Recorder,
    /// The final states.
    pub states: Tensor,
}

impl<'a> Recorded<'a> {
    /// Keeps what is needed to give or take any of `sites`, or to resume there.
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
    pub fn with_activations(&self, donor: &Recorded<'_>, sites: &[Site]) -> Result<Tensor> {
        let take =
            |hook: Replace, &site: &Site| donor.activations.get(site).map(|tensor| hook.all(site, tensor));
        self.resume(
            self.model,
            sites.iter().min().copied(),
            &mut sites.iter().try_fold(Replace::new(), take)?,
        )
    }
}
