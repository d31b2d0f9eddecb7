//! The public ways to run a model.

use tch::Tensor;

use super::{Hook, Input, Model, Pass, Recorder, Site};
use crate::Prompts;
use data::Result;

impl Model {
    /// Prompts on this model's device.
    pub fn input(&self, prompts: &Prompts) -> Result<Input> {
        Input::of_prompts(prompts, self.device())
    }

    /// The logits at the input's read-out positions, `[input, read-out, class]`, with a hook on the way.
    pub fn forward(&self, input: &Input, hook: &mut dyn Hook) -> Result<Tensor> {
        self.logits(&Pass::new(self, input, hook)?.run()?)
    }

    /// The tensors at some sites. Nothing past the last of them is computed.
    pub fn trace(&self, input: &Input, sites: &[Site]) -> Result<Vec<Tensor>> {
        sites.iter().try_for_each(|&site| self.check(site))?;
        let mut recorder = Recorder::new(sites);
        Pass::new(self, input, &mut recorder)?
            .run_through(sites.iter().copied().max().unwrap_or(Site::Embedding))?;
        sites.iter().map(|&site| recorder.get(site)).collect()
    }
}
