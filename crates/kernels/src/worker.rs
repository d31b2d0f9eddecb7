//! One thread's buffers, and a tile's way through the whole model and back.

use std::mem::swap;

use super::{
    ends::Ends,
    layer::{Depth, Layer, Scratch},
    linear::Onto,
    norm::normalise,
    prepared::Prepared,
    readout::Readouts,
    rows::{Rows, buffers},
    self_attention::KeysAndValues,
    simd::Isa,
    sums::Sums,
    tile::Tile,
};
use model::DropoutSite;

buffers! {
    /// What belongs to one span of a tile.
    Span {
        readouts: Readouts,
        /// The residual stream in the forward pass, and its gradient in the backward pass.
        stream: Rows<S>,
    }
}

/// Replaces or reads the logits of a span, `[read-out, class]`.
pub(super) type OnLogits<'a, S> = dyn FnMut(&Tile<'_>, &Readouts, &mut Rows<S>) + 'a;
/// Takes a layer's index and its attention pattern.
pub(super) type Watch<'a, S> = dyn FnMut(usize, &Rows<S>) + 'a;

/// Each block of each layer takes all of a tile's spans in turn, so that its weights stay in cache.
pub(super) struct Worker<S> {
    pub simd: S,
    ends: Ends<S>,
    spans: Vec<Span<S>>,
    /// `[layer][span]`.
    layers: Vec<Vec<Layer<S>>>,
    /// By layer.
    memories: Vec<KeysAndValues<S>>,
    scratch: Scratch<S>,
    logits: Rows<S>,
    pub sums: Sums<S>,
}

/// The element at an index of a list that grows to have it.
fn grown<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    list.resize_with(list.len().max(index + 1), T::default);
    &mut list[index]
}

impl<S: Isa> Worker<S> {
    pub fn new(simd: S, model: &Prepared) -> Self {
        Self {
            simd,
            ends: Ends::default(),
            spans: Vec::new(),
            layers: Vec::new(),
            memories: Vec::new(),
            scratch: Scratch::default(),
            logits: Rows::default(),
            sums: Sums::new(simd, model.bf16, model.network()),
        }
    }

    /// Adds the gradient of a tile, which is given as its spans, to the sums. `loss` replaces logits by the gradient there.
    pub fn learn(&mut self, spans: &[Tile<'_>], supervised: usize, loss: &mut OnLogits<'_, S>) {
        self.enter(spans, supervised);
        if spans[0].noise.is_some_and(|noise| noise.decoy_layers > 0) {
            self.spans[0].stream.add(self.simd, &self.ends.carried);
        }
        self.run_layers(spans, Kept::ForGradient);
        // Logits go back through the head at once, so that only one span's are ever held.
        for (index, tile) in spans.iter().enumerate() {
            if self.run_head(tile, index) {
                loss(tile, &self.spans[index].readouts, &mut self.logits);
                self.head_back(tile, index);
            }
        }
        self.layers_back(spans);
    }

    /// Shows `read` the logits of each span that has read-outs, and `watch` each layer's pattern.
    pub fn predict(
        &mut self,
        spans: &[Tile<'_>],
        watch: Option<&mut Watch<'_, S>>,
        read: &mut OnLogits<'_, S>,
    ) {
        self.enter(spans, usize::MAX);
        if let Some(watch) = watch {
            self.run_layers(spans, Kept::AllPositions(watch));
            for Span { readouts, stream } in &mut self.spans[..spans.len()] {
                self.ends.spare.gather(self.simd, stream, &readouts.chosen);
                swap(stream, &mut self.ends.spare);
            }
        } else {
            self.run_layers(spans, Kept::Readouts);
        }
        for (index, tile) in spans.iter().enumerate() {
            if self.run_head(tile, index) {
                read(tile, &self.spans[index].readouts, &mut self.logits);
            }
        }
    }

    /// Leaves the stream after all layers of a tile of one span, for the next tile to start from.
    pub fn run_decoys(&mut self, tile: Tile<'_>) {
        let spans = [tile];
        self.enter(&spans, 0);
        self.run_layers(&spans, Kept::AllPositions(&mut |_, _| {}));
        swap(&mut self.spans[0].stream, &mut self.ends.carried);
    }

    /// Embeds the tokens, and finds each input's first `supervised` read-outs.
    fn enter(&mut self, spans: &[Tile<'_>], supervised: usize) {
        for (index, tile) in spans.iter().enumerate() {
            let span = grown(&mut self.spans, index);
            span.readouts.find::<S>(tile, supervised);
            self.ends.embed(self.simd, tile, &mut span.stream);
        }
    }

    fn run_layers(&mut self, spans: &[Tile<'_>], mut kept: Kept<'_, '_, S>) {
        let layers = spans[0].layers();
        for layer in 0..layers {
            for (index, (tile, span)) in spans.iter().zip(&mut self.spans).enumerate() {
                self.ends.prepare_layer_input(self.simd, tile, layer, &mut span.stream);
                // With no backward pass, one set of buffers serves throughout and stays in cache.
                let (own_layer, own_span) =
                    if matches!(kept, Kept::ForGradient) { (layer, index) } else { (0, 0) };
                let buffers = grown(grown(&mut self.layers, own_layer), own_span);
                let is_narrowed = layer + 1 == layers && !matches!(kept, Kept::AllPositions(_));
                let depth =
                    Depth { layer, chosen: span.readouts.narrowed::<S>(tile).filter(|_| is_narrowed) };
                let memory = grown(&mut self.memories, own_layer);
                buffers.forward(self.simd, tile, depth, &mut span.stream, memory, &mut self.scratch);
                if let Kept::AllPositions(watch) = &mut kept {
                    watch(layer, &buffers.attention.pattern);
                }
            }
        }
    }

    /// Computes a span's logits, and returns whether it has any.
    fn run_head(&mut self, tile: &Tile<'_>, index: usize) -> bool {
        let (simd, model, ends) = (self.simd, tile.model, &mut self.ends);
        let Span { readouts, stream } = &mut self.spans[index];
        if readouts.chosen.is_empty() {
            return false;
        }
        if let Some(norm) = tile.network().final_norm {
            swap(stream, &mut ends.final_norm.values);
            normalise(simd, model.norm(norm), None, None, &mut ends.final_norm, stream);
        }
        tile.drop_out(simd, DropoutSite::Classifier, Some(&readouts.chosen), stream);
        model.map(tile.network().head).apply(simd, stream, &mut self.logits);
        true
    }

    /// Carries the gradient in `logits` to the last layer's output.
    fn head_back(&mut self, tile: &Tile<'_>, index: usize) {
        let (simd, model, network) = (self.simd, tile.model, tile.network());
        let Span { readouts, stream } = &mut self.spans[index];
        self.sums.linear(model, stream, &[(network.head, &self.logits)]);
        model.map(network.head).back(simd, &self.logits, Onto::Zero, stream);
        tile.drop_out(simd, DropoutSite::Classifier, Some(&readouts.chosen), stream);
        if let Some(norm) = network.final_norm {
            self.sums.norm(model, norm, &self.ends.final_norm, stream);
        }
    }

    /// Carries the gradient from the last layer's output down to the tables.
    fn layers_back(&mut self, spans: &[Tile<'_>]) {
        let (ends, scratch, sums) = (&mut self.ends, &mut self.scratch, &mut self.sums);
        let layers = spans[0].layers();
        ends.injected.zero();
        for layer in (0..layers).rev() {
            let is_last = layer + 1 == layers;
            for ((tile, span), buffers) in
                spans.iter().zip(&mut self.spans).zip(&mut self.layers[layer]).rev()
            {
                let depth = Depth { layer, chosen: span.readouts.narrowed::<S>(tile).filter(|_| is_last) };
                buffers.feed_forward_back(tile, depth, &mut span.stream, scratch, sums);
            }
            for ((tile, span), buffers) in spans.iter().zip(&mut self.spans).zip(&self.layers[layer]).rev() {
                let depth = Depth { layer, chosen: span.readouts.narrowed::<S>(tile).filter(|_| is_last) };
                buffers.attention_back(
                    tile,
                    depth,
                    &mut span.stream,
                    &mut self.memories[layer],
                    scratch,
                    sums,
                );
                if tile.network().injection {
                    ends.injected.add(self.simd, &span.stream);
                }
            }
        }
        spans
            .iter()
            .zip(&mut self.spans)
            .for_each(|(tile, span)| ends.embed_back(tile, &mut span.stream, sums));
    }
}

/// What a pass through the layers has to leave.
enum Kept<'a, 'b, S> {
    /// The stream at the read-outs.
    Readouts,
    /// That stream, and all that the backward pass reads.
    ForGradient,
    /// The stream at every position.
    AllPositions(&'a mut Watch<'b, S>),
}
