//! The f32 pass of a model whose matrices are held in bfloat16, to see what rounding costs.

use tch::{Kind, Tensor};

use super::{Block, Input, Model, NoHook, Pass};
use data::Result;

impl Block {
    fn in_f32(&self) -> Result<Self> {
        let mut block = self.clone();
        for matrix in block.matrices_mut() {
            *matrix = matrix.in_f32()?;
        }
        Ok(block)
    }
}

impl Model {
    /// Whether the layers' larger matrix products are in bfloat16.
    pub fn is_bf16(&self) -> bool {
        self.blocks.iter().any(|block| block.feed_forward.down.matmul_dtype() == Kind::BFloat16)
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
