//! The feed-forward block (the MLP), plain or gated.

use tch::Tensor;

use super::{Backward, Detail, Hook, Linear, NoHook, Nonlinearity, Norm, Site};
use data::Result;

/// Computes `down(f(up(x)))`; or with a gate, as in Llama, `down(f(gate(x)) * up(x))`.
#[derive(Clone, Debug)]
pub struct FeedForward {
    pub gate: Option<Linear>,
    pub up: Linear,
    pub down: Linear,
    pub nonlinearity: Nonlinearity,
    /// A norm between `down` and the stream, as in Gemma and OLMo 2.
    pub output_norm: Option<Norm>,
}

impl FeedForward {
    /// A block without a gate or a norm.
    pub fn new(up: Linear, down: Linear, nonlinearity: Nonlinearity) -> Self {
        Self { gate: None, up, down, nonlinearity, output_norm: None }
    }

    /// The hidden layer, which `down` reads.
    pub fn neurons(&self, input: &Tensor, backward: Backward) -> Result<Tensor> {
        self.hooked_neurons(input, backward, 0, &mut NoHook)
    }

    /// [`FeedForward::neurons`], with a hook at the sites that come before them in this layer.
    pub fn hooked_neurons(
        &self,
        input: &Tensor,
        backward: Backward,
        layer: usize,
        hook: &mut dyn Hook,
    ) -> Result<Tensor> {
        let [first, second] =
            [Detail::NeuronInputs, Detail::GatedValues].map(|detail| Site::Detail(layer, detail));
        let map = self.gate.as_ref().unwrap_or(&self.up);
        let activated = if hook.wants(first) {
            // The hook may keep its tensor, and GELU may work in place; the product makes a copy.
            let inputs = hook.visit(first, map.apply(input)?)?.f_mul_scalar(1.0)?.f_contiguous()?;
            self.nonlinearity.apply(inputs, backward)?
        } else {
            map.activated(input, self.nonlinearity, backward)?
        };
        if self.gate.is_none() {
            return Ok(activated);
        }
        let product = activated.f_mul(&hook.visit_if_wanted(second, self.up.apply(input)?)?)?;
        Ok(match backward {
            Backward::Gradient => product,
            Backward::Relevance => product.f_lerp(&product.f_detach()?, 0.5)?,
        })
    }

    /// What the block adds to the stream, from its neurons.
    pub fn write(&self, neurons: &Tensor, backward: Backward) -> Result<Tensor> {
        Norm::apply_any(self.output_norm.as_ref(), &self.down.apply(neurons)?, backward)
    }

    pub fn apply(&self, input: &Tensor, backward: Backward) -> Result<Tensor> {
        self.write(&self.neurons(input, backward)?, backward)
    }
}
