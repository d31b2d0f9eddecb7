//! One layer of one tile, forward and back.

use std::mem::swap;

use super::{
    activation::{activate, activate_back, activate_only},
    attention::{Flow, compare, hide_later_keys, mix, softmax, softmax_back},
    dropout::{add_noise, drop_out_of},
    fold::{add_excess, add_excess_back},
    linear::Onto,
    norm::{Norm, Normalised, normalise},
    rows::{Rows, buffers},
    simd::Isa,
    sums::Sums,
    tile::Tile,
};
use model::{BlockLayout, DropoutSite};

buffers! {
    /// What a layer keeps for the backward pass.
    Layer {
        /// What attention reads.
        input: Rows<S>,
        /// The input at the read-out positions, where only those are computed.
        chosen_input: Rows<S>,
        queries: Rows<S>,
        keys: Rows<S>,
        values: Rows<S>,
        pub pattern: Rows<S>,
        dropped_pattern: Rows<S>,
        mixed: Rows<S>,
        attention_norm: Normalised<S>,
        middle: Rows<S>,
        hidden: Rows<S>,
        slopes: Rows<S>,
        output_norm: Normalised<S>,
        /// In a pre-norm model, what is about to be added to the stream.
        added: Rows<S>,
    }
}

buffers! {
    /// Gradients that live only within one layer.
    Scratch {
        branch: Rows<S>,
        /// In a pre-norm model, what bypasses the LayerNorm.
        skip: Rows<S>,
        hidden: Rows<S>,
        mixed: Rows<S>,
        scores: Rows<S>,
        queries: Rows<S>,
        keys: Rows<S>,
        values: Rows<S>,
    }
}

/// Which layer is run, and for which positions.
#[derive(Clone, Copy)]
pub(super) struct Depth<'a> {
    pub layer: usize,
    /// If set, the layer's output is needed only at these positions, `[row, lane]`.
    pub chosen: Option<&'a [usize]>,
}

impl Depth<'_> {
    fn block<'a>(self, tile: &Tile<'a>) -> &'a BlockLayout {
        &tile.model.weights().layout().blocks[tile.config().block_of(self.layer)]
    }
}

fn scale(tile: &Tile<'_>) -> f32 {
    (tile.config().head_width() as f32).sqrt().recip()
}

/// `values` after dropout, in `copy` if there is any.
fn dropped<'a, S: Isa>(
    simd: S,
    tile: &Tile<'_>,
    (site, depth): (DropoutSite, Depth<'_>),
    values: &'a Rows<S>,
    copy: &'a mut Rows<S>,
) -> &'a Rows<S> {
    let Some(mask) = tile.mask(site) else { return values };
    drop_out_of(simd, mask, tile.places(depth.chosen), values, copy);
    copy
}

/// A pre-norm model's LayerNorm, which leaves the stream as it is.
pub(super) fn normalise_copy<S: Isa>(
    simd: S,
    norm: Norm<'_>,
    stream: &Rows<S>,
    kept: &mut Normalised<S>,
    out: &mut Rows<S>,
) {
    kept.values.copy_from(stream);
    normalise(simd, norm, None, kept, out);
}

impl<S: Isa> Layer<S> {
    /// Replaces the layer's input in `stream` by its output.
    pub fn forward(&mut self, simd: S, tile: &Tile<'_>, depth: Depth<'_>, stream: &mut Rows<S>) {
        let (model, block, heads) = (tile.model, depth.block(tile), tile.config().heads);
        let Depth { layer, chosen } = depth;
        let pre_norm = tile.config().pre_norm;
        if pre_norm {
            normalise_copy(
                simd,
                model.norm(block.attention_norm),
                stream,
                &mut self.attention_norm,
                &mut self.input,
            );
            if let Some(chosen) = chosen {
                self.added.gather(stream, chosen);
                swap(stream, &mut self.added);
            }
        } else {
            swap(stream, &mut self.input);
        }
        let query_input = match chosen {
            Some(chosen) => {
                self.chosen_input.gather(&self.input, chosen);
                &self.chosen_input
            }
            None => &self.input,
        };
        model.map(block.query).apply(simd, query_input, &mut self.queries);
        let (keys, values) = if model.is_folded() {
            (&self.input, &self.input)
        } else {
            model.map(block.key).apply(simd, &self.input, &mut self.keys);
            model.map(block.value).apply(simd, &self.input, &mut self.values);
            (&self.keys, &self.values)
        };
        compare(simd, heads, &self.queries, keys, &mut self.pattern);
        if let Some(mask) = tile.mask(DropoutSite::Scores(layer)) {
            // The scores are not scaled yet.
            add_noise(simd, mask, tile.places(chosen), scale(tile).recip(), &mut self.pattern);
        }
        if tile.config().causal {
            hide_later_keys(tile.places(chosen), &mut self.pattern);
        }
        softmax(simd, scale(tile), &mut self.pattern);
        let pattern = dropped(
            simd,
            tile,
            (DropoutSite::Pattern(layer), depth),
            &self.pattern,
            &mut self.dropped_pattern,
        );
        mix(simd, heads, Flow::ToQueries, pattern, values, &mut self.mixed);
        let added = if pre_norm { &mut self.added } else { &mut self.attention_norm.values };
        model.map(block.output).apply(simd, &self.mixed, added);
        if model.is_folded() && tile.mask(DropoutSite::Pattern(layer)).is_some() {
            add_excess(simd, model.value_bias(block), pattern, added);
        }
        tile.drop_out(simd, DropoutSite::AttentionOutput(layer), chosen, added);
        if pre_norm {
            stream.add(simd, &self.added);
            normalise_copy(
                simd,
                model.norm(block.output_norm),
                stream,
                &mut self.output_norm,
                &mut self.middle,
            );
        } else {
            normalise(
                simd,
                model.norm(block.attention_norm),
                Some(query_input),
                &mut self.attention_norm,
                &mut self.middle,
            );
        }

        model.map(block.up).apply(simd, &self.middle, &mut self.hidden);
        match tile.noise {
            Some(_) => activate(simd, tile.config().activation, &mut self.hidden, &mut self.slopes),
            None => activate_only(simd, tile.config().activation, &mut self.hidden),
        }
        let added = if pre_norm { &mut self.added } else { &mut self.output_norm.values };
        model.map(block.down).apply(simd, &self.hidden, added);
        tile.drop_out(simd, DropoutSite::FeedForwardOutput(layer), chosen, added);
        if pre_norm {
            stream.add(simd, &self.added);
        } else {
            normalise(simd, model.norm(block.output_norm), Some(&self.middle), &mut self.output_norm, stream);
        }
    }

    /// Replaces the gradient at the layer's output by the gradient at its input, and adds to the weights' sums.
    pub fn backward(
        &self,
        simd: S,
        tile: &Tile<'_>,
        depth: Depth<'_>,
        gradient: &mut Rows<S>,
        d: &mut Scratch<S>,
        sums: &mut Sums<S>,
    ) {
        let (model, block, heads) = (tile.model, depth.block(tile), tile.config().heads);
        let Depth { layer, chosen } = depth;
        let pre_norm = tile.config().pre_norm;
        if !pre_norm {
            sums.norm(model, block.output_norm, &self.output_norm, gradient);
        }
        let branch =
            dropped(simd, tile, (DropoutSite::FeedForwardOutput(layer), depth), gradient, &mut d.branch);
        model.map(block.down).back(simd, branch, Onto::Zero, &mut d.hidden);
        sums.linear(&self.hidden, &[(block.down, branch)]);
        activate_back(simd, &self.slopes, &mut d.hidden);
        sums.linear(&self.middle, &[(block.up, &d.hidden)]);
        if pre_norm {
            model.map(block.up).back(simd, &d.hidden, Onto::Zero, &mut d.skip);
            sums.norm(model, block.output_norm, &self.output_norm, &mut d.skip);
            gradient.add(simd, &d.skip);
        } else {
            model.map(block.up).back(simd, &d.hidden, Onto::Output, gradient);
            sums.norm(model, block.attention_norm, &self.attention_norm, gradient);
        }

        let branch =
            dropped(simd, tile, (DropoutSite::AttentionOutput(layer), depth), gradient, &mut d.branch);
        sums.linear(&self.mixed, &[(block.output, branch)]);
        model.map(block.output).back(simd, branch, Onto::Zero, &mut d.mixed);
        let (keys, values) =
            if model.is_folded() { (&self.input, &self.input) } else { (&self.keys, &self.values) };
        compare(simd, heads, &d.mixed, values, &mut d.scores);
        let is_dropped = tile.mask(DropoutSite::Pattern(layer)).is_some();
        let pattern = if is_dropped { &self.dropped_pattern } else { &self.pattern };
        if model.is_folded() && is_dropped {
            add_excess_back(
                simd,
                model.value_bias(block),
                pattern,
                branch,
                &mut d.scores,
                sums.of_bias(block.value),
            );
        }
        tile.drop_out(simd, DropoutSite::Pattern(layer), chosen, &mut d.scores);
        softmax_back(simd, scale(tile), &self.pattern, &mut d.scores);
        mix(simd, heads, Flow::ToQueries, &d.scores, keys, &mut d.queries);
        match chosen {
            Some(chosen) if pre_norm => d.skip.scatter(gradient, chosen, self.input.count),
            None if pre_norm => swap(gradient, &mut d.skip),
            _ => {}
        }
        model.map(block.query).back(
            simd,
            &d.queries,
            if pre_norm { Onto::Zero } else { Onto::Output },
            gradient,
        );
        if let Some(chosen) = chosen {
            d.branch.scatter(gradient, chosen, self.input.count);
            swap(gradient, &mut d.branch);
            sums.linear(&self.chosen_input, &[(block.query, &d.queries)]);
        }

        let maps = [(block.query, &d.queries)];
        let query_map = if chosen.is_some() { &maps[..0] } else { &maps[..] };
        if model.is_folded() {
            mix(simd, heads, Flow::OntoKeys, pattern, &d.mixed, gradient);
            mix(simd, heads, Flow::OntoKeys, &d.scores, &self.queries, gradient);
            sums.linear(&self.input, query_map);
        } else {
            mix(simd, heads, Flow::ToKeys, pattern, &d.mixed, &mut d.values);
            mix(simd, heads, Flow::ToKeys, &d.scores, &self.queries, &mut d.keys);
            model.map(block.key).back(simd, &d.keys, Onto::Output, gradient);
            model.map(block.value).back(simd, &d.values, Onto::Output, gradient);
            let maps = [(block.key, &d.keys), (block.value, &d.values), (block.query, &d.queries)];
            sums.linear(&self.input, &maps[..2 + query_map.len()]);
        }
        if pre_norm {
            sums.norm(model, block.attention_norm, &self.attention_norm, gradient);
            gradient.add(simd, &d.skip);
        }
    }
}
