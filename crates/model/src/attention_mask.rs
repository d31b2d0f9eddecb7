//! The keys that each query cannot see.
//!
//! Shapes: B inputs, N queries, K keys.

use std::collections::{BTreeMap, BTreeSet};

use tch::{Kind, Tensor};

use super::{Attention, Input, Model};
use data::{Result, error::require};

/// The score of a masked key. Pythia's real scores go below -100,000.
pub(super) const MASKED_SCORE: f64 = -1e30;

/// An input's masks for all layers. Each is `[B or 1, 1, N or 1, K]`, and true at the keys that a query cannot see.
#[derive(Debug)]
pub struct AttentionMask {
    /// `None` if every query sees every key.
    unwindowed: Option<Tensor>,
    /// The whole mask under each sliding window that is shorter than the input.
    by_window: BTreeMap<i64, Tensor>,
    /// Whether `unwindowed` hides the later tokens and nothing else.
    is_only_causal: bool,
}

impl AttentionMask {
    /// Masks padding, the tokens of other answers, tokens outside a layer's window and, in a decoder, later tokens.
    pub fn new(model: &Model, input: &Input) -> Result<Self> {
        let (causal, (inputs, length, _)) = (model.is_causal(), input.tokens.size3()?);
        require!(
            model.blocks.iter().all(|block| block.attention.causal == causal),
            "only some layers of this model have a causal mask, which is not supported; give it to all or to none"
        );
        let mut masks = Vec::new();
        if let Some(is_real) = &input.mask {
            masks.push(is_real.f_eq(0)?.f_view([inputs, 1, 1, length])?);
        }
        if causal {
            masks.push(Tensor::f_ones([1, 1, length, length], (Kind::Bool, model.device()))?.f_triu(1)?);
        }
        if let Some(branches) = &input.branches {
            let keys = branches.f_view([inputs, 1, 1, length])?;
            masks.push(keys.f_ne_tensor(&keys.f_transpose(2, 3)?)?.f_logical_and(&keys.f_gt(0)?)?);
        }
        // Every answer follows the prompt directly, whichever columns hold it.
        let positions = input.branches.as_ref().map(|_| input.positions()).transpose()?;
        let is_only_causal = causal && masks.len() == 1;
        Ok(Self { is_only_causal, ..Self::any_of(model, masks, [length, length], positions)? })
    }

    /// The union of some masks, and of each of the model's windows. The queries are the last of the keys. Distances are
    /// counted in `positions`, `[B, K]`, or else in columns.
    pub(super) fn any_of(
        model: &Model,
        mut masks: Vec<Tensor>,
        [queries, keys]: [i64; 2],
        positions: Option<Tensor>,
    ) -> Result<Self> {
        let union = |last: Tensor| masks.iter().try_fold(last, |all, more| all.f_logical_or(more));
        let windows = model.blocks.iter().filter_map(|block| block.attention.window);
        let mut by_window = BTreeMap::new();
        for window in BTreeSet::from_iter(windows.filter(|&window| window < keys)) {
            let columns = || Tensor::f_arange(keys, (Kind::Int64, model.device()));
            let of_keys = positions.as_ref().map_or_else(columns, Tensor::f_contiguous)?;
            let of_keys = of_keys.f_view([-1, 1, 1, keys])?;
            let of_queries = of_keys.f_narrow(3, keys - queries, queries)?.f_transpose(2, 3)?;
            let is_too_early = of_keys.f_le_tensor(&of_queries.f_sub_scalar(window)?)?;
            let is_too_late = of_keys.f_ge_tensor(&of_queries.f_add_scalar(window)?)?;
            by_window.insert(window, union(is_too_early.f_logical_or(&is_too_late)?)?);
        }
        let last = masks.pop();
        let unwindowed = last.map(|last| masks.iter().try_fold(last, |all, more| all.f_logical_or(more)));
        Ok(Self { unwindowed: unwindowed.transpose()?, by_window, is_only_causal: false })
    }

    /// `change` may repeat the inputs, or leave out some queries.
    pub fn map(&self, change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let by_window = self.by_window.iter().map(|(&window, mask)| Ok((window, change(mask)?)));
        Ok(Self {
            by_window: by_window.collect::<Result<_>>()?,
            unwindowed: self.unwindowed.as_ref().map(&change).transpose()?,
            is_only_causal: self.is_only_causal,
        })
    }

    /// A layer's whole mask, if its window hides any key of this input.
    pub fn windowed(&self, attention: &Attention) -> Option<&Tensor> {
        self.by_window.get(&attention.window?)
    }

    /// Whether a layer's mask hides the later tokens and nothing else.
    pub(super) fn is_only_causal(&self, attention: &Attention) -> bool {
        self.is_only_causal && self.windowed(attention).is_none()
    }

    /// A layer's mask; `None` if every query sees every key.
    pub fn of(&self, attention: &Attention) -> Option<&Tensor> {
        self.windowed(attention).or(self.unwindowed.as_ref())
    }

    pub fn apply(&self, attention: &Attention, scores: Tensor) -> Result<Tensor> {
        let Some(mask) = self.of(attention) else { return Ok(scores) };
        Ok(scores.f_masked_fill(mask, MASKED_SCORE)?)
    }
}
