//! Attention within a pass: from a layer's input to what its heads add to the stream.
//!
//! Shapes: B inputs, N positions, D width, H heads, E head width.

use tch::Tensor;

use super::Pass;
use crate::{Detail, DropoutSite, Hook, Norm, Part, Site};
use data::Result;

impl Pass<'_> {
    /// The part of a layer that moves information between positions: `[B, N, D]` to `[B, H, N, E]`.
    pub(super) fn attend(&mut self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        let (block, site) = (self.block(layer), |part| Site::Layer(layer, part));
        let attention = &block.attention;
        self.at(site(Part::HeadOutputs), |pass| {
            let input = pass.attention_input(layer, stream)?;
            let mut project =
                |part| pass.at(site(part), |pass| attention.project(part, &input, pass.backward));
            let queries = project(Part::Queries)?;
            let keys = project(Part::Keys)?;
            let values = project(Part::Values)?;
            if let Some(packed) = pass.packed {
                return pass.attend_packed(layer, packed, [queries, keys, values]);
            }

            let (queries, keys, prefix_keys) = pass.rotated(layer, &queries, &keys)?;
            let is_pattern_needed =
                pass.noise.is_some() || pass.wants(site(Part::Scores)) || pass.wants(site(Part::Pattern));
            let values = pass.with_cached(layer, Part::Values, values)?;
            let prefix_values = pass.cached_prefix(site(Part::Values))?;
            if !is_pattern_needed {
                let (prefix, mask) = (prefix_keys.as_ref().zip(prefix_values.as_ref()), &pass.attention_mask);
                if let Some(heads) =
                    attention.fused_if_short([&queries, &keys, &values], prefix.map(Into::into), mask)?
                {
                    return Ok(heads);
                } else if attention.is_fused(queries.size4()?.2) {
                    let (keys, values) =
                        (after_prefix(prefix_keys, keys)?, after_prefix(prefix_values, values)?);
                    return attention.fused([&queries, &keys, &values], mask);
                }
            }

            let mut scores = attention.scores(&queries, &keys, prefix_keys.as_ref())?; // [B, H, N, N]
            if let Some(noise) = pass.mask(DropoutSite::Scores(layer - 1)) {
                scores = scores.f_add(&noise.offsets(&scores)?)?;
            }
            scores = pass.attention_mask.apply(attention, scores)?;
            if pass.wants(site(Part::Scores)) {
                // Masked again, so that a hook which replaces scores cannot uncover a key.
                scores = pass.visit(site(Part::Scores), scores)?;
                scores = pass.attention_mask.apply(attention, scores)?;
            }
            let pattern = pass.visit(site(Part::Pattern), attention.pattern(&scores)?)?;
            let pattern = pass.dropout(DropoutSite::Pattern(layer - 1), pattern)?;
            attention.mix(&pattern, &values, prefix_values.as_ref())
        })
    }

    /// The queries, keys or values that a layer makes of its input.
    pub fn project(&mut self, layer: usize, part: Part, stream: &Tensor) -> Result<Tensor> {
        let input = self.attention_input(layer, stream)?;
        self.visit(
            Site::Layer(layer, part),
            self.block(layer).attention.project(part, &input, self.backward)?,
        )
    }

    fn attention_input(&mut self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        let details = [Detail::AttentionInputScale, Detail::AttentionInputNormalized];
        self.pre_norm(self.block(layer).attention_norm.as_ref(), layer, details, stream)
    }

    /// The queries, the keys and the keys of any prefix that this pass leaves out, all after their rotation.
    fn rotated(
        &mut self,
        layer: usize,
        queries: &Tensor,
        keys: &Tensor,
    ) -> Result<(Tensor, Tensor, Option<Tensor>)> {
        let attention = &self.block(layer).attention;
        let turn = |x| self.rotations.apply(attention, x);
        let (queries, keys) = (turn(queries)?, turn(keys)?);
        let keys = self.with_cached(layer, Part::Keys, keys)?;
        let prefix = self.cached_prefix(Site::Layer(layer, Part::Keys))?;
        let prefix = prefix.map(|keys| self.prefix_rotations.apply(attention, &keys)).transpose()?;
        Ok((queries, keys, prefix))
    }

    /// This pass's keys or values, after those of any key-value cache.
    fn with_cached(&mut self, layer: usize, part: Part, new: Tensor) -> Result<Tensor> {
        let attention = &self.block(layer).attention;
        // A hook may change one head of a group and not the others.
        let is_hooked = self.wants(Site::Layer(layer, part));
        let Some(cache) = &mut self.cache else { return Ok(new) };
        let copies = if is_hooked { 1 } else { attention.group_size(part)? };
        cache.extend(layer, part, &new, copies)
    }

    /// The keys or values of the positions that this pass leaves out, once for all copies.
    fn cached_prefix(&self, site: Site) -> Result<Option<Tensor>> {
        let Some(reuse) = self.reuse.filter(|reuse| reuse.first > 0) else { return Ok(None) };
        Ok(Some(reuse.recorded.get(site)?.f_narrow(2, 0, reuse.first)?))
    }

    /// The heads' outputs, `[B, H, N, E]`, projected and summed, after any output norm.
    pub(super) fn combine(&mut self, layer: usize, heads: &Tensor) -> Result<Tensor> {
        let (attention, site) = (&self.block(layer).attention, Site::Detail(layer, Detail::HeadResults));
        if !self.wants(site) {
            return attention.write(&self.narrowed(&attention.merge_heads(heads)?)?, self.backward);
        }
        let matrices = attention.output_by_head(heads)?;
        let results =
            self.at(site, |_| Ok(Tensor::f_einsum("bhne,hed->bhnd", &[heads, &matrices], None::<i64>)?))?;
        let sum = results.f_sum_dim_intlist(1, false, None)?;
        let sum = attention.output.bias.iter().try_fold(sum, |sum, bias| sum.f_add(bias))?;
        Norm::apply_any(attention.output_norm.as_ref(), &sum, self.backward)
    }
}

/// Keys or values, after a prefix that all copies of the batch share.
fn after_prefix(prefix: Option<Tensor>, own: Tensor) -> Result<Tensor> {
    let Some(prefix) = prefix else { return Ok(own) };
    let own = own.f_unflatten(0, [-1, prefix.size4()?.0])?;
    Ok(Tensor::f_cat(&[prefix.f_expand([own.size()[0], -1, -1, -1, -1], false)?, own], 3)?.f_flatten(0, 1)?)
}
