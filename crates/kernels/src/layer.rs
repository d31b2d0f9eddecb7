//! One layer for one span of a tile, forward and back: the norms and the residual stream around its two blocks.

use std::mem::swap;

use super::{
    dropout::drop_out_of,
    feed_forward::{FeedForward, NeuronSlopes},
    linear::Onto,
    norm::{Normalised, normalise},
    rows::{Rows, buffers},
    self_attention::{AttentionSlopes, KeysAndValues, SelfAttention},
    simd::Isa,
    sums::Sums,
    tile::Tile,
};
use model::{DropoutSite, Wiring};

buffers! {
    /// What a layer keeps for the backward pass.
    Layer {
        pub attention: SelfAttention<S>,
        attention_norm: Normalised<S>,
        feed_forward: FeedForward<S>,
        output_norm: Normalised<S>,
    }
}

buffers! {
    /// Values and gradients that live only within one layer.
    Scratch {
        /// What a block adds to the stream, or the gradient there.
        branch: Rows<S>,
        /// In a pre-norm model, what bypasses attention and its norm.
        skip: Rows<S>,
        attention: AttentionSlopes<S>,
        neurons: NeuronSlopes<S>,
    }
}

/// Which layer is run, and for which positions.
#[derive(Clone, Copy)]
pub(super) struct Depth<'a> {
    pub layer: usize,
    /// If set, the layer's output is needed only at these places in the span, `[row, lane]`.
    pub chosen: Option<&'a [usize]>,
}

impl Depth<'_> {
    /// False if the span gives the layer nothing but keys and values.
    pub fn has_queries(self) -> bool {
        self.chosen.is_none_or(|chosen| !chosen.is_empty())
    }

    /// `values` after dropout, in `copy` if there is any.
    pub fn dropped<'a, S: Isa>(
        self,
        simd: S,
        tile: &Tile<'_>,
        site: DropoutSite,
        values: &'a Rows<S>,
        copy: &'a mut Rows<S>,
    ) -> &'a Rows<S> {
        let Some(mask) = tile.mask(site) else { return values };
        drop_out_of(simd, mask, tile.places(self.chosen), values, copy);
        copy
    }
}

impl<S: Isa> Layer<S> {
    /// Replaces the layer's input in `stream` by its output.
    pub fn forward(
        &mut self,
        simd: S,
        tile: &Tile<'_>,
        depth: Depth<'_>,
        stream: &mut Rows<S>,
        memory: &mut KeysAndValues<S>,
        Scratch { branch, .. }: &mut Scratch<S>,
    ) {
        let Self { attention, attention_norm, feed_forward, output_norm } = self;
        let Depth { layer, chosen } = depth;
        let (wiring, (block, _)) = (tile.network().layer.wiring, tile.network().block(layer));
        let [first_norm, second_norm] =
            [block.attention_norm, block.output_norm].map(|norm| tile.model.norm(norm));
        let post_norm = wiring == Wiring::PostNorm;
        match post_norm {
            true => swap(stream, &mut attention.input),
            false => normalise(simd, first_norm, Some(stream), None, attention_norm, &mut attention.input),
        }
        attention.remember(simd, tile, layer, memory);
        if !depth.has_queries() {
            return;
        }
        if let Some(chosen) = chosen.filter(|_| !post_norm) {
            branch.gather(simd, stream, chosen);
            swap(stream, branch);
        }

        let added = if post_norm { &mut attention_norm.values } else { &mut *branch };
        attention.forward(simd, tile, depth, memory, added);
        tile.drop_out(simd, DropoutSite::AttentionOutput(layer), chosen, added);
        let middle = &mut feed_forward.input;
        match wiring {
            Wiring::PostNorm => {
                normalise(simd, first_norm, None, Some(attention.query_input(depth)), attention_norm, middle);
            }
            Wiring::PreNorm => normalise(simd, second_norm, Some(stream), Some(branch), output_norm, middle),
            Wiring::Parallel => {
                normalise(simd, second_norm, Some(stream), None, output_norm, middle);
                stream.add(simd, branch);
            }
        }

        let added = if post_norm { &mut output_norm.values } else { &mut *branch };
        feed_forward.forward(simd, tile, layer, added);
        tile.drop_out(simd, DropoutSite::FeedForwardOutput(layer), chosen, added);
        match post_norm {
            true => normalise(simd, second_norm, None, Some(&feed_forward.input), output_norm, stream),
            false => stream.add(simd, branch),
        }
    }

    /// The first half of the backward pass: turns the gradient at the layer's output into the gradient at the sum
    /// that attention adds to.
    pub fn feed_forward_back(
        &mut self,
        tile: &Tile<'_>,
        depth: Depth<'_>,
        gradient: &mut Rows<S>,
        d: &mut Scratch<S>,
        sums: &mut Sums<S>,
    ) {
        if !depth.has_queries() {
            return;
        }
        let (simd, model, layer) = (sums.simd, tile.model, depth.layer);
        let (wiring, (block, _)) = (tile.network().layer.wiring, tile.network().block(layer));
        if wiring == Wiring::PostNorm {
            sums.norm(model, block.output_norm, &self.output_norm, gradient);
        }
        let at_added =
            depth.dropped(simd, tile, DropoutSite::FeedForwardOutput(layer), gradient, &mut d.branch);
        self.feed_forward.back_to_neurons(tile, layer, at_added, &mut d.neurons, sums);
        if wiring == Wiring::PostNorm {
            d.neurons.back_to_input(simd, tile, layer, Onto::Output, gradient);
            return sums.norm(model, block.attention_norm, &self.attention_norm, gradient);
        }
        // The input is not needed again, so its gradient takes its place.
        let at_input = &mut self.feed_forward.input;
        d.neurons.back_to_input(simd, tile, layer, Onto::Zero, at_input);
        sums.norm(model, block.output_norm, &self.output_norm, at_input);
        if wiring == Wiring::PreNorm {
            gradient.add(simd, at_input);
        }
    }

    /// The second half, which leaves the gradient at the layer's input. Later spans must have gone before this one.
    pub fn attention_back(
        &self,
        tile: &Tile<'_>,
        depth: Depth<'_>,
        gradient: &mut Rows<S>,
        memory: &mut KeysAndValues<S>,
        d: &mut Scratch<S>,
        sums: &mut Sums<S>,
    ) {
        let (simd, model, (block, _)) = (sums.simd, tile.model, tile.network().block(depth.layer));
        let wiring = tile.network().layer.wiring;
        if depth.has_queries() {
            let site = DropoutSite::AttentionOutput(depth.layer);
            let at_added = depth.dropped(simd, tile, site, gradient, &mut d.branch);
            self.attention.back_to_queries(tile, depth, at_added, memory, &mut d.attention, sums);
            if wiring == Wiring::Parallel {
                gradient.add(simd, &self.feed_forward.input);
            }
            match depth.chosen {
                _ if wiring == Wiring::PostNorm => {}
                Some(chosen) => d.skip.scatter(simd, gradient, chosen, tile.span.len()),
                None => swap(gradient, &mut d.skip),
            }
        }
        self.attention.back_to_input(tile, depth, gradient, &mut d.attention, sums);
        if wiring != Wiring::PostNorm {
            sums.norm(model, block.attention_norm, &self.attention_norm, gradient);
            if depth.has_queries() {
                gradient.add(simd, &d.skip);
            }
        }
    }
}
