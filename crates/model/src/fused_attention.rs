//! Attention that never holds its whole pattern, for a pass in which no hook reads the scores or the pattern.
//!
//! Shapes: B inputs, H heads, N queries, K keys, E head width. Further axes may stand before B.

use cpu::{InstructionSet, ShortAttention};
use tch::Tensor;

use super::{Attention, AttentionMask, attention_mask::MASKED_SCORE};
use data::Result;

/// With fewer queries, a head's pattern is no larger than its keys.
const LEAST_QUERIES: i64 = 64;
/// Capped scores are computed for this many queries at a time.
const CAPPED_QUERIES: i64 = 128;

impl Attention {
    /// Whether [`Attention::fused`] should serve this many queries, if nothing needs their pattern.
    pub fn is_fused(&self, queries: i64) -> bool {
        // A GPU's fused attention sums its gradient in no fixed order, so training would not resume to the same bytes.
        self.may_fuse && !self.query.is_tuned && queries >= LEAST_QUERIES
    }

    /// The heads' outputs, `[B, H, N, E]`, from rotated queries, and from rotated keys and values, `[B, H, K, E]`.
    pub fn fused(&self, [queries, keys, values]: [&Tensor; 3], mask: &AttentionMask) -> Result<Tensor> {
        if self.soft_cap.is_some() {
            return self.in_blocks([queries, keys, values], mask);
        }
        let queries = &queries.f_expand([&keys.size()[..keys.dim() - 3], &[-1; 3]].concat(), false)?;
        let flat = |tensor: &Tensor| tensor.f_flatten(0, -4);
        let (shape, queries, keys, values) = (queries.size(), flat(queries)?, flat(keys)?, flat(values)?);
        // With a hook on only one of the two, a cache keeps that one for every head, and the other for every group.
        let (keys, values) = match keys.size4()?.1 == values.size4()?.1 {
            true => (keys, values),
            false => (self.repeat_groups(keys)?, self.repeat_groups(values)?),
        };
        let ((inputs, heads, length, _), (_, groups, key_count, _)) = (queries.size4()?, keys.size4()?);
        // The kernel's own causal mask skips half of the work.
        let is_causal = mask.is_only_causal(self) && length == key_count;
        let visible = mask.of(self).filter(|_| !is_causal).map(|hidden| {
            // A padding token may see no key at all, which some kernels answer with NaN.
            let visible = hidden.f_logical_not()?.f_logical_or(&hidden.f_all_dim(-1, true)?)?;
            match visible.size4()?.0 {
                1 => Ok(visible),
                masks => visible.f_repeat([inputs / masks, 1, 1, 1]),
            }
        });
        let (visible, is_grouped) = (visible.transpose()?, groups < heads);
        let outputs = Tensor::f_scaled_dot_product_attention(
            &queries, &keys, &values, visible, 0.0, is_causal, self.scale, is_grouped,
        )?;
        Ok(outputs.f_reshape(shape)?)
    }

    /// [`Attention::fused`] by our own kernel, if the input is short, on a CPU and without a gradient. The keys and values
    /// of a cached prefix come first; copies of a batch share them.
    pub fn fused_if_short(
        &self,
        [queries, keys, values]: [&Tensor; 3],
        prefix: Option<[&Tensor; 2]>,
        mask: &AttentionMask,
    ) -> Result<Option<Tensor>> {
        if !self.may_fuse || self.soft_cap.is_some() || queries.size()[queries.dim() - 2] >= LEAST_QUERIES {
            return Ok(None);
        }
        let (hidden, scale, masked_score) = (mask.of(self), self.scale as f32, MASKED_SCORE as f32);
        ShortAttention { queries, own: [keys, values], prefix, hidden, scale, masked_score }
            .outputs(InstructionSet::chosen())
    }

    /// libtorch's kernel cannot cap a score.
    fn in_blocks(&self, [queries, keys, values]: [&Tensor; 3], mask: &AttentionMask) -> Result<Tensor> {
        let block = |(queries, first): (&Tensor, i64)| {
            let rows = |mask: &Tensor| match mask.size4()?.2 {
                1 => Ok(mask.shallow_clone()),
                _ => Ok(mask.f_slice(2, first, first + CAPPED_QUERIES, 1)?),
            };
            let scores = mask.map(rows)?.apply(self, self.scores(queries, keys, None)?)?;
            self.mix(&self.pattern(&scores)?, values, None)
        };
        let (blocks, firsts) = (queries.f_split(CAPPED_QUERIES, -2)?, (0..).step_by(CAPPED_QUERIES as usize));
        Ok(Tensor::f_cat(&blocks.iter().zip(firsts).map(block).collect::<Result<Vec<_>>>()?, -2)?)
    }
}
