//! The one walk through a model's tensors.

use std::{ops::Deref, sync::Arc};

use tch::Tensor;

use super::{Attention, Block, FeedForward, Linear, Model, Module, ModuleKind, Norm};
use data::Result;

/// A tensor that remembers its name in the model's file. Clones share their memory.
#[derive(Debug)]
pub struct NamedTensor {
    tensor: Tensor,
    stored_name: Arc<str>,
}

impl NamedTensor {
    pub fn new(stored_name: &str, tensor: Tensor) -> Self {
        Self { tensor, stored_name: stored_name.into() }
    }

    pub fn stored_name(&self) -> &str {
        &self.stored_name
    }

    /// Other values under the same name, such as a slice or a transpose.
    #[must_use]
    pub fn with_values(&self, tensor: Tensor) -> Self {
        Self { tensor, stored_name: self.stored_name.clone() }
    }
}

impl Clone for NamedTensor {
    fn clone(&self) -> Self {
        self.with_values(self.tensor.shallow_clone())
    }
}

impl Deref for NamedTensor {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

/// One of a model's trained tensors.
#[derive(Debug)]
pub struct NamedParameter {
    pub module: Module,
    /// The same in every family, such as `blocks.0.attention.query.weight`.
    pub name: String,
    /// The name of the tensor in the model's file that holds this one: whole, transposed, or beside others.
    pub stored_name: Arc<str>,
    /// Whether this is the token table or the last matrix, and the two are one tensor.
    pub is_tied: bool,
    /// Shares the model's memory. A matrix is `[out, in]`.
    pub tensor: Tensor,
}

impl NamedParameter {
    /// Whether it has a row for each token or class.
    pub fn is_by_token(&self) -> bool {
        self.name == TOKEN_TABLE || self.name.starts_with("head.logits.")
    }

    /// Whether it is one of the two factors of a LoRA.
    pub fn is_low_rank(&self) -> bool {
        [".lora_a", ".lora_b"].iter().any(|ending| self.name.ends_with(ending))
    }
}

const TOKEN_TABLE: &str = "embedding.tokens";
const LAST_MATRIX: &str = "head.logits.weight";

impl Model {
    /// Every trained tensor, module by module. A shared block is listed once, and a tied table under both of its names.
    pub fn named_parameters(&self) -> Vec<NamedParameter> {
        self.clone().slots().into_iter().map(|(parameter, _)| parameter).collect()
    }

    /// A model with the same settings, in which `change` has replaced each of [`Model::named_parameters`] in turn.
    /// To keep a tie, return one tensor for both of its names.
    pub fn map_parameters(&self, mut change: impl FnMut(&NamedParameter) -> Result<Tensor>) -> Result<Self> {
        let mut model = self.clone();
        for (parameter, slot) in model.slots() {
            slot.tensor = change(&parameter)?;
        }
        Ok(model)
    }

    /// The number of weights. A head that is tied to the token table is not counted again.
    pub fn parameter_count(&self) -> usize {
        let is_second_name = |one: &&NamedParameter| one.is_tied && one.module.part == ModuleKind::Head;
        self.named_parameters().iter().filter(|one| !is_second_name(one)).map(|one| one.tensor.numel()).sum()
    }

    fn slots(&mut self) -> Vec<(NamedParameter, &mut NamedTensor)> {
        let table = self.embedding.tokens.data_ptr();
        let is_tied = self.head.as_ref().is_ok_and(|head| head.logits.weight.data_ptr() == table);
        let module = Module { layer: 0, part: ModuleKind::Embedding };
        let mut walk = Walk { module, is_tied, slots: Vec::new() };

        let embedding = &mut self.embedding;
        walk.tensor(TOKEN_TABLE, [&mut embedding.tokens]);
        walk.tensor("embedding.types", &mut embedding.types);
        walk.tensor("embedding.positions", &mut embedding.positions);
        walk.norm("embedding.norm", &mut embedding.norm);
        walk.linear("embedding.projection", &mut embedding.projection);

        for (index, block) in self.blocks.iter_mut().enumerate() {
            let name = |part: &str| format!("blocks.{index}.{part}");
            // Without `..`, so that a new tensor cannot be left out.
            let Block { attention, attention_norm, feed_forward, feed_forward_norm } = block;
            let Attention {
                query,
                key,
                value,
                output,
                query_norm,
                key_norm,
                output_norm,
                heads: _,
                head_width: _,
                scale: _,
                causal: _,
                window: _,
                rotary: _,
                soft_cap: _,
                may_fuse: _,
            } = attention;
            walk.module = Module { layer: index + 1, part: ModuleKind::Attention };
            walk.linear(&name("attention.query"), [query]);
            walk.linear(&name("attention.key"), [key]);
            walk.linear(&name("attention.value"), [value]);
            walk.linear(&name("attention.output"), [output]);
            walk.norm(&name("attention.query_norm"), query_norm);
            walk.norm(&name("attention.key_norm"), key_norm);
            walk.norm(&name("attention.output_norm"), output_norm);
            walk.norm(&name("attention_norm"), attention_norm);
            let FeedForward { gate, up, down, output_norm, nonlinearity: _ } = feed_forward;
            walk.module.part = ModuleKind::FeedForward;
            walk.linear(&name("feed_forward.gate"), gate);
            walk.linear(&name("feed_forward.up"), [up]);
            walk.linear(&name("feed_forward.down"), [down]);
            walk.norm(&name("feed_forward.output_norm"), output_norm);
            walk.norm(&name("feed_forward_norm"), feed_forward_norm);
        }

        walk.module = Module { layer: walk.module.layer + 1, part: ModuleKind::Head };
        if let Ok(head) = &mut self.head {
            walk.linear("head.logits", [&mut head.logits]);
            walk.linear("head.hidden", head.hidden.as_mut().map(|(linear, _)| linear));
            walk.norm("head.norm", &mut head.norm);
        }
        walk.norm("final_norm", &mut self.final_norm);
        walk.slots
    }
}

/// Collects the places that hold tensors. Each method takes an `Option` or an array of one.
struct Walk<'a> {
    module: Module,
    is_tied: bool,
    slots: Vec<(NamedParameter, &'a mut NamedTensor)>,
}

impl<'a> Walk<'a> {
    fn tensor(&mut self, name: &str, tensor: impl IntoIterator<Item = &'a mut NamedTensor>) {
        for slot in tensor {
            let parameter = NamedParameter {
                module: self.module,
                name: name.to_owned(),
                stored_name: slot.stored_name.clone(),
                is_tied: self.is_tied && [TOKEN_TABLE, LAST_MATRIX].contains(&name),
                tensor: slot.shallow_clone(),
            };
            self.slots.push((parameter, slot));
        }
    }

    fn linear(&mut self, name: &str, linear: impl IntoIterator<Item = &'a mut Linear>) {
        for linear in linear {
            // These hold the values of the old matrix, not those of its replacement.
            (linear.unrounded, linear.packed) = (None, None);
            self.tensor(&format!("{name}.weight"), [&mut linear.weight]);
            self.tensor(&format!("{name}.bias"), &mut linear.bias);
            if let Some(factors) = &mut linear.low_rank {
                self.tensor(&format!("{name}.lora_a"), [&mut factors.a]);
                self.tensor(&format!("{name}.lora_b"), [&mut factors.b]);
            }
        }
    }

    fn norm(&mut self, name: &str, norm: impl IntoIterator<Item = &'a mut Norm>) {
        for norm in norm {
            self.tensor(&format!("{name}.weight"), [&mut norm.weight]);
            self.tensor(&format!("{name}.bias"), &mut norm.bias);
        }
    }
}
