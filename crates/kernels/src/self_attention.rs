//! A layer's attention for one span, forward and back.

use std::mem::swap;

use super::{
    attention::{Flow, compare, hide_later_keys, mix, softmax, softmax_back},
    dropout::add_noise,
    fold::{add_excess, add_excess_back},
    layer::Depth,
    linear::Onto,
    rotary::rotate,
    rows::{Rows, buffers},
    simd::Isa,
    sums::Sums,
    tile::Tile,
};
use model::{DropoutSite, Wiring};

buffers! {
    /// A layer's keys and values at all of a tile's positions, or their gradients. All spans share them.
    KeysAndValues {
        keys: Rows<S>,
        values: Rows<S>,
    }
}

impl<S: Isa> KeysAndValues<S> {
    /// Makes room for the whole tile, and shows only some positions.
    fn show(&mut self, tile: &Tile<'_>, positions: std::ops::Range<usize>) {
        let heads = tile.network().layer.heads;
        for rows in [&mut self.keys, &mut self.values] {
            rows.window(tile.length, heads.count / heads.group * heads.width, positions.clone());
        }
    }
}

buffers! {
    /// What attention keeps for the backward pass.
    SelfAttention {
        /// What attention reads.
        pub input: Rows<S>,
        /// The input at the read-out positions, where only those are computed.
        chosen_input: Rows<S>,
        queries: Rows<S>,
        pub pattern: Rows<S>,
        dropped_pattern: Rows<S>,
        mixed: Rows<S>,
    }
}

buffers! {
    /// Gradients that live only within one layer's attention.
    AttentionSlopes {
        mixed: Rows<S>,
        scores: Rows<S>,
        queries: Rows<S>,
        scattered: Rows<S>,
        /// Each span adds to those of its own and all earlier positions.
        memory: KeysAndValues<S>,
    }
}

impl<S: Isa> SelfAttention<S> {
    /// The input at the positions that have a query.
    pub fn query_input(&self, depth: Depth<'_>) -> &Rows<S> {
        if depth.chosen.is_some() { &self.chosen_input } else { &self.input }
    }

    fn dropped(&self, tile: &Tile<'_>, layer: usize) -> Option<&Rows<S>> {
        tile.mask(DropoutSite::Pattern(layer)).map(|_| &self.dropped_pattern)
    }

    /// Adds the span's keys and values to those of the earlier spans.
    pub fn remember(&self, simd: S, tile: &Tile<'_>, layer: usize, memory: &mut KeysAndValues<S>) {
        let (model, (block, _)) = (tile.model, tile.network().block(layer));
        if model.is_folded() {
            return;
        }
        memory.show(tile, tile.span.clone());
        model.map(block.key).apply(simd, &self.input, &mut memory.keys);
        model.map(block.value).apply(simd, &self.input, &mut memory.values);
        turn(simd, tile, None, 1.0, &mut memory.keys);
    }

    /// The keys and values that the span's queries can see.
    fn visible<'a>(&'a self, tile: &Tile<'_>, memory: &'a mut KeysAndValues<S>) -> [&'a Rows<S>; 2] {
        if tile.model.is_folded() {
            return [&self.input; 2];
        }
        memory.show(tile, 0..tile.span.end);
        [&memory.keys, &memory.values]
    }

    /// Writes what attention adds to the stream, before dropout.
    pub fn forward(
        &mut self,
        simd: S,
        tile: &Tile<'_>,
        depth: Depth<'_>,
        memory: &mut KeysAndValues<S>,
        added: &mut Rows<S>,
    ) {
        let Depth { layer, chosen } = depth;
        let (model, (block, _), settings) = (tile.model, tile.network().block(layer), &tile.network().layer);
        let [mut queries, mut pattern, mut mixed] =
            [&mut self.queries, &mut self.pattern, &mut self.mixed].map(std::mem::take);
        if let Some(chosen) = chosen {
            self.chosen_input.gather(simd, &self.input, chosen);
        }
        model.map(block.query).apply(simd, self.query_input(depth), &mut queries);
        turn(simd, tile, chosen, 1.0, &mut queries);
        let [keys, _] = self.visible(tile, memory);
        compare(simd, settings.heads, &queries, keys, &mut pattern);
        if let Some(mask) = tile.mask(DropoutSite::Scores(layer)) {
            // The scores are not scaled yet.
            add_noise(simd, mask, tile.places(chosen), settings.scale.recip(), &mut pattern);
        }
        if settings.causal {
            hide_later_keys(simd, tile.places(chosen), &mut pattern);
        }
        softmax(simd, settings.scale, &mut pattern);
        depth.dropped(simd, tile, DropoutSite::Pattern(layer), &pattern, &mut self.dropped_pattern);
        let (dropped, [_, values]) = (self.dropped(tile, layer), self.visible(tile, memory));
        mix(simd, settings.heads, Flow::ToQueries, dropped.unwrap_or(&pattern), values, &mut mixed);
        model.map(block.output).apply(simd, &mixed, added);
        if let Some(dropped) = dropped.filter(|_| model.is_folded()) {
            add_excess(simd, model.value_bias(block), dropped, added);
        }
        (self.queries, self.pattern, self.mixed) = (queries, pattern, mixed);
    }

    /// Carries the gradient at what attention adds back to the scores and the queries.
    pub fn back_to_queries(
        &self,
        tile: &Tile<'_>,
        Depth { layer, chosen }: Depth<'_>,
        at_added: &Rows<S>,
        memory: &mut KeysAndValues<S>,
        d: &mut AttentionSlopes<S>,
        sums: &mut Sums<S>,
    ) {
        let (model, (block, _), settings) = (tile.model, tile.network().block(layer), &tile.network().layer);
        let (simd, [keys, values]) = (sums.simd, self.visible(tile, memory));
        sums.linear_from_kept(model, &self.mixed, block.output, at_added);
        model.map(block.output).back(simd, at_added, Onto::Zero, &mut d.mixed);
        compare(simd, settings.heads, &d.mixed, values, &mut d.scores);
        if let Some(dropped) = self.dropped(tile, layer).filter(|_| model.is_folded()) {
            let at_bias = sums.of_bias(block.value);
            add_excess_back(simd, model.value_bias(block), dropped, at_added, &mut d.scores, at_bias);
        }
        tile.drop_out(simd, DropoutSite::Pattern(layer), chosen, &mut d.scores);
        softmax_back(simd, settings.scale, &self.pattern, &mut d.scores);
        mix(simd, settings.heads, Flow::ToQueries, &d.scores, keys, &mut d.queries);
        turn(simd, tile, chosen, -1.0, &mut d.queries);
    }

    /// Goes on from [`Self::back_to_queries`] to the input, whose gradient is added to `gradient` in a post-norm
    /// model, and replaces it in any other.
    pub fn back_to_input(
        &self,
        tile: &Tile<'_>,
        depth: Depth<'_>,
        gradient: &mut Rows<S>,
        d: &mut AttentionSlopes<S>,
        sums: &mut Sums<S>,
    ) {
        let Depth { layer, chosen } = depth;
        let (model, (block, _), settings) = (tile.model, tile.network().block(layer), &tile.network().layer);
        let (simd, heads, at_memory) = (sums.simd, settings.heads, &mut d.memory);
        if depth.has_queries() {
            let onto = if settings.wiring == Wiring::PostNorm { Onto::Output } else { Onto::Zero };
            model.map(block.query).back(simd, &d.queries, onto, gradient);
            if let Some(chosen) = chosen {
                d.scattered.scatter(simd, gradient, chosen, self.input.count);
                swap(gradient, &mut d.scattered);
                sums.linear(model, &self.chosen_input, &[(block.query, &d.queries)]);
            }
            let (flow, at_keys, at_values) = if model.is_folded() {
                (Flow::OntoKeys, None, &mut *gradient)
            } else {
                at_memory.show(tile, 0..tile.span.end);
                // The last span is the first to go back, and always has queries.
                let flow = if tile.span.end == tile.length { Flow::ToKeys } else { Flow::OntoKeys };
                (flow, Some(&mut at_memory.keys), &mut at_memory.values)
            };
            mix(simd, heads, flow, self.dropped(tile, layer).unwrap_or(&self.pattern), &d.mixed, at_values);
            mix(simd, heads, flow, &d.scores, &self.queries, at_keys.unwrap_or(at_values));
        }

        let query_maps = usize::from(chosen.is_none());
        if model.is_folded() {
            return sums.linear(model, &self.input, &[(block.query, &d.queries)][..query_maps]);
        }
        at_memory.show(tile, tile.span.clone());
        turn(simd, tile, None, -1.0, &mut at_memory.keys);
        let onto = if depth.has_queries() { Onto::Output } else { Onto::Zero };
        model.map(block.key).back(simd, &at_memory.keys, onto, gradient);
        model.map(block.value).back(simd, &at_memory.values, Onto::Output, gradient);
        let maps =
            [(block.key, &at_memory.keys), (block.value, &at_memory.values), (block.query, &d.queries)];
        sums.linear(model, &self.input, &maps[..2 + query_maps]);
    }
}

/// Applies rotary positions, if the model has them.
fn turn<S: Isa>(simd: S, tile: &Tile<'_>, chosen: Option<&[usize]>, sign: f32, features: &mut Rows<S>) {
    if !tile.network().rotary.is_empty() {
        rotate(simd, tile.places(chosen), sign, features);
    }
}
