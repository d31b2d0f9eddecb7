//! Multi-head attention: its weights, its settings, and each step of its arithmetic.
//!
//! Shapes: B inputs, N positions, D width, H heads, E head width. Further axes may stand before B.

use tch::Tensor;

use super::{Backward, Linear, Norm, Part, Rotary, parts::soft_capped};
use data::Result;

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
    /// With a sliding window, a query sees only the keys that are fewer than this many positions away.
    pub window: Option<i64>,
    pub rotary: Option<Rotary>,
    /// A norm as wide as one head acts on each head alone, as in Qwen3. A wider one acts on all heads together, as in
    /// OLMo 2. Both come before the rotation.
    pub query_norm: Option<Norm>,
    pub key_norm: Option<Norm>,
    /// The bound of the scaled scores, as in Gemma 2.
    pub soft_cap: Option<f64>,
    /// A norm between the output matrix and the stream, as in Gemma and OLMo 2.
    pub output_norm: Option<Norm>,
    /// Whether a long input may take [`Attention::fused`], which changes the last bits. A LEGO run's may not.
    pub may_fuse: bool,
}

impl Attention {
    /// Bidirectional attention with the usual scale, one over the root of the head width.
    pub fn new([query, key, value, output]: [Linear; 4], heads: i64) -> Self {
        let head_width = query.weight.size()[0] / heads;
        let scale = (head_width as f64).powf(-0.5);
        Self {
            query,
            key,
            value,
            output,
            heads,
            head_width,
            scale,
            causal: false,
            window: None,
            rotary: None,
            query_norm: None,
            key_norm: None,
            soft_cap: None,
            output_norm: None,
            may_fuse: true,
        }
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

    /// The norm of the queries or of the keys.
    pub fn norm_of(&self, part: Part) -> Option<&Norm> {
        match part {
            Part::Queries => self.query_norm.as_ref(),
            Part::Keys => self.key_norm.as_ref(),
            _ => None,
        }
    }

    /// Whether each head's queries or keys are divided by a scale that all heads share.
    pub fn norm_spans_heads(&self, part: Part) -> bool {
        self.norm_of(part).is_some_and(|norm| norm.width() > self.head_width)
    }

    /// The gain of [`Attention::norm_of`] as `[H, 1, E]`.
    pub fn gain_by_head(&self, part: Part) -> Result<Option<Tensor>> {
        let by_head = |norm: &Norm| self.repeat_groups(norm.gain()?.f_view([-1, 1, self.head_width])?);
        self.norm_of(part).map(by_head).transpose()
    }

    /// The queries, keys or values of every head, after any norm: `[B, N, D]` to `[B, H, N, E]`.
    pub fn project(&self, part: Part, input: &Tensor, backward: Backward) -> Result<Tensor> {
        let mut projected = self.projection(part).apply(input)?;
        if let Some(norm) = self.norm_of(part) {
            projected =
                norm.apply(&projected.f_unflatten(-1, [-1, norm.width()])?, backward)?.f_flatten(-2, -1)?;
        }
        self.split_heads(&projected)
    }

    /// [`Attention::project`] without any norm.
    pub fn project_unnormed(&self, part: Part, input: &Tensor) -> Result<Tensor> {
        self.split_heads(&self.projection(part).apply(input)?)
    }

    fn split_heads(&self, projected: &Tensor) -> Result<Tensor> {
        self.repeat_groups(projected.f_unflatten(-1, [-1, self.head_width])?.f_transpose(-3, -2)?)
    }

    /// [`Attention::project`] for one head: `[B, N, D]` to `[B, N, E]`.
    pub fn project_head(
        &self,
        part: Part,
        head: usize,
        input: &Tensor,
        backward: Backward,
    ) -> Result<Tensor> {
        let first = head as i64 / self.group_size(part)? * self.head_width;
        let (map, normed) = (self.projection(part), |x| Norm::apply_any(self.norm_of(part), &x, backward));
        match self.norm_spans_heads(part) {
            true => Ok(normed(map.apply(input)?)?.f_narrow(-1, first, self.head_width)?),
            false => normed(map.outputs(first, self.head_width)?.apply(input)?),
        }
    }

    /// How many heads share each of the queries, keys or values.
    pub(super) fn group_size(&self, part: Part) -> Result<i64> {
        Ok(self.heads * self.head_width / self.projection(part).weight.size2()?.0)
    }

    /// The matrix of queries, keys or values as `[H, E, D]`, in the number format of its products, and without the gain of
    /// any norm.
    pub fn projection_by_head(&self, part: Part) -> Result<Tensor> {
        let map = self.projection(part).merged()?;
        self.repeat_groups(map.weight.f_to_kind(map.matmul_dtype())?.f_unflatten(0, [-1, self.head_width])?)
    }

    /// With grouped-query attention, gives each query head a copy of the key or value head that it shares.
    pub(super) fn repeat_groups(&self, by_head: Tensor) -> Result<Tensor> {
        Ok(match self.heads / by_head.size()[by_head.dim() - 3] {
            1 => by_head,
            group_size => by_head.f_repeat_interleave_self_int(group_size, -3, self.heads)?,
        })
    }

    /// The scaled and capped scores, `[B, H, N, keys]`. The keys of a cached prefix come first; copies of a batch share them.
    pub fn scores(&self, queries: &Tensor, keys: &Tensor, prefix_keys: Option<&Tensor>) -> Result<Tensor> {
        let mut scores = times_grouped(queries, &keys.f_transpose(-2, -1)?)?;
        if let Some(prefix) = prefix_keys {
            scores = Tensor::f_cat(&[times_shared(queries, &prefix.f_transpose(2, 3)?)?, scores], 3)?;
        }
        // RelP's rules leave the gradient of attention's own non-linearities as it is.
        soft_capped(scores.f_mul_scalar(self.scale)?, self.soft_cap, Backward::Gradient)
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

    /// What attention adds to the stream, from the [merged](Attention::merge_heads) heads.
    pub fn write(&self, merged: &Tensor, backward: Backward) -> Result<Tensor> {
        Norm::apply_any(self.output_norm.as_ref(), &self.output.apply(merged)?, backward)
    }

    /// One head's term of the output matrix's result, without the bias and before any output norm: `[B, N, E]` to `[B, N, D]`.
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
