//! Multi-head attention: its weights, its settings, and each step of its arithmetic.
//!
//! Shapes: B inputs, N positions, D width, H heads, E head width. Further axes may stand before B.

use tch::Tensor;

use super::{Input, Linear, Part};
use data::Result;

/// The score of a masked key. Pythia's real scores go below -100,000.
const MASKED_SCORE: f64 = -1e30;

#[derive(Clone, Debug)]
pub struct Attention {
    pub query: Linear,
    /// With grouped-query attention, `key` and `value` have fewer heads than `query`.
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
    pub heads: i64,
    pub head_width: i64,
    /// The factor on each product of a query and a key.
    pub scale: f64,
    /// Whether each token sees only itself and the tokens before it.
    pub causal: bool,
}

impl Attention {
    /// Bidirectional attention with the usual scale, one over the root of the head width.
    pub fn new([query, key, value, output]: [Linear; 4], heads: i64) -> Self {
        let head_width = query.weight.size()[0] / heads;
        let scale = (head_width as f64).powf(-0.5);
        Self { query, key, value, output, heads, head_width, scale, causal: false }
    }

    #[must_use]
    pub fn with_causal_mask(self) -> Self {
        Self { causal: true, ..self }
    }

    fn projection(&self, part: Part) -> &Linear {
        match part {
            Part::Queries => &self.query,
            Part::Keys => &self.key,
            _ => &self.value,
        }
    }

    /// The queries, keys or values of every head: `[B, N, D]` to `[B, H, N, E]`.
    pub fn project(&self, part: Part, input: &Tensor) -> Result<Tensor> {
        let projected = self.projection(part).apply(input)?;
        self.repeat_groups(projected.f_unflatten(-1, [-1, self.head_width])?.f_transpose(-3, -2)?)
    }

    /// The queries, keys or values of one head: `[B, N, D]` to `[B, N, E]`.
    pub fn project_head(&self, part: Part, head: usize, input: &Tensor) -> Result<Tensor> {
        let first = head as i64 / self.group_size(part)? * self.head_width;
        self.projection(part).outputs(first, self.head_width)?.apply(input)
    }

    /// How many heads share each of the queries, keys or values.
    pub(super) fn group_size(&self, part: Part) -> Result<i64> {
        Ok(self.heads * self.head_width / self.projection(part).weight.size2()?.0)
    }

    /// The matrix of queries, keys or values as `[H, E, D]`.
    pub fn projection_by_head(&self, part: Part) -> Result<Tensor> {
        self.repeat_groups(self.projection(part).merged()?.weight.f_unflatten(0, [-1, self.head_width])?)
    }

    /// With grouped-query attention, gives each query head a copy of the key or value head that it shares.
    fn repeat_groups(&self, by_head: Tensor) -> Result<Tensor> {
        Ok(match self.heads / by_head.size()[by_head.dim() - 3] {
            1 => by_head,
            group_size => by_head.f_repeat_interleave_self_int(group_size, -3, self.heads)?,
        })
    }

    /// The scaled scores, `[B, H, N, keys]`. The keys of a cached prefix come first; copies of a batch share them.
    pub fn scores(&self, queries: &Tensor, keys: &Tensor, prefix_keys: Option<&Tensor>) -> Result<Tensor> {
        let mut scores = times_grouped(queries, &keys.f_transpose(-2, -1)?)?;
        if let Some(prefix) = prefix_keys {
            scores = Tensor::f_cat(&[times_shared(queries, &prefix.f_transpose(2, 3)?)?, scores], 3)?;
        }
        Ok(scores.f_mul_scalar(self.scale)?)
    }

    /// The pattern, from scores that have been masked.
    pub fn pattern(&self, scores: &Tensor) -> Result<Tensor> {
        Ok(scores.f_softmax(-1, None)?)
    }

    /// Each head's weighted sum of values, `[B, H, N, E]`, with a cached prefix as in [`Attention::scores`].
    pub fn mix(&self, pattern: &Tensor, values: &Tensor, prefix_values: Option<&Tensor>) -> Result<Tensor> {
        let Some(prefix) = prefix_values else { return times_grouped(pattern, values) };
        let length = prefix.size4()?.2;
        let own = pattern.f_slice(3, length, None, 1)?.f_matmul(values)?;
        Ok(own.f_add(&times_shared(&pattern.f_narrow(3, 0, length)?, prefix)?)?)
    }

    /// The heads' outputs side by side, as the output matrix reads them: `[B, H, N, E]` to `[B, N, H × E]`.
    pub fn merge_heads(&self, heads: &Tensor) -> Result<Tensor> {
        Ok(heads.f_transpose(-3, -2)?.f_flatten(-2, -1)?)
    }

    /// What one head's output adds to the stream, without the bias: `[B, N, E]` to `[B, N, D]`.
    pub fn head_result(&self, head: usize, output: &Tensor) -> Result<Tensor> {
        self.output.inputs(head as i64 * self.head_width, self.head_width)?.apply(output)
    }

    /// The output matrix as `[H, E, D]`, in the number format of `like`.
    pub fn output_by_head(&self, like: &Tensor) -> Result<Tensor> {
        Ok(self.output.merged()?.weight.f_to_kind(like.kind())?.f_tr()?.f_unflatten(0, [self.heads, -1])?)
    }
}

/// `[B, H, N, K]` times `[B, H, K, M]`. A cache gives the second with only one head for each group.
fn times_grouped(by_head: &Tensor, by_group: &Tensor) -> Result<Tensor> {
    match (&by_head.size()[..], &by_group.size()[..]) {
        (&[inputs, heads, rows, width], &[_, groups, _, _]) if groups < heads => {
            let product = by_head.f_reshape([inputs, groups, -1, width])?.f_matmul(by_group)?;
            Ok(product.f_reshape([inputs, heads, rows, -1])?)
        }
        _ => Ok(by_head.f_matmul(by_group)?),
    }
}

/// `[copies × B, H, N, K]` times `[B, H, K, M]`, without copying the second for each copy.
fn times_shared(copies: &Tensor, shared: &Tensor) -> Result<Tensor> {
    let each = copies.f_unflatten(0, [-1, shared.size4()?.0])?;
    Ok(Tensor::f_einsum("cbhnk,bhkm->cbhnm", &[&each, shared], None::<i64>)?.f_flatten(0, 1)?)
}

/// `[B or 1, 1, N or 1, N]`: true at the keys that a query cannot see. It is `None` if every query sees every key.
#[derive(Debug)]
pub struct AttentionMask(Option<Tensor>);

impl AttentionMask {
    /// Masks padding, the tokens of other answers and, if `causal`, later tokens.
    pub(super) fn new(input: &Input, causal: bool) -> Result<Self> {
        let (inputs, length, _) = input.tokens.size3()?;
        let mut masks = Vec::new();
        if let Some(is_real) = &input.mask {
            masks.push(is_real.f_eq(0)?.f_view([inputs, 1, 1, length])?);
        }
        if causal {
            let all = Tensor::f_ones([1, 1, length, length], (tch::Kind::Bool, input.tokens.device()))?;
            masks.push(all.f_triu(1)?);
        }
        if let Some(branches) = &input.branches {
            let keys = branches.f_view([inputs, 1, 1, length])?;
            masks.push(keys.f_ne_tensor(&keys.f_transpose(2, 3)?)?.f_logical_and(&keys.f_gt(0)?)?);
        }
        Self::any_of(masks)
    }

    pub(super) fn any_of(mut masks: Vec<Tensor>) -> Result<Self> {
        let Some(last) = masks.pop() else { return Ok(Self(None)) };
        Ok(Self(Some(masks.iter().try_fold(last, |all, more| all.f_logical_or(more))?)))
    }

    pub fn map(&self, change: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.0.as_ref().map(change).transpose().map(Self)
    }

    pub fn apply(&self, scores: Tensor) -> Result<Tensor> {
        let Some(mask) = &self.0 else { return Ok(scores) };
        Ok(scores.f_masked_fill(mask, MASKED_SCORE)?)
    }
}
