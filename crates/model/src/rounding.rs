//! The f32 pass of a model whose matrices are held in bfloat16, to see what rounding costs.

use tch::{Kind, Tensor};

use super::{Block, Input, Linear, Model, NoHook, Pass};
use data::Result;

impl Block {
    fn in_f32(&self) -> Result<Self> {
        Ok(Self {
            query: self.query.in_f32()?,
            key: self.key.in_f32()?,
            value: self.value.in_f32()?,
            output: self.output.in_f32()?,
            attention_norm: self.attention_norm.shared(),
            up: self.up.in_f32()?,
            linear_up: self.linear_up.as_ref().map(Linear::in_f32).transpose()?,
            down: self.down.in_f32()?,
            feed_forward_norm: self.feed_forward_norm.shared(),
        })
    }
}

impl Model {
    /// Whether its layers' larger matrix products are in bfloat16.
    pub fn is_bf16(&self) -> bool {
        self.blocks.iter().any(|block| block.down.weight.kind() == Kind::BFloat16)
    }

    /// The final states in f32 throughout. Only one layer's f32 weights are in memory at a time.
    pub fn unrounded_states(&self, input: &Input) -> Result<Tensor> {
        let mut stream = Pass::new(self, input, &mut NoHook)?.start()?;
        for layer in 1..=self.layers() {
            let (block, mut hook) = (self.block(layer).in_f32()?, NoHook);
            let mut pass = Pass::new(self, input, &mut hook)?;
            pass.other_block = Some(&block);
            stream = pass.layer(layer, &stream)?;
        }
        Pass::new(self, input, &mut NoHook)?.finish(&stream)
    }
}
