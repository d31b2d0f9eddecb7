//! One thread's share of a batch: tile after tile, through the whole model and back.

use std::{mem::swap, ops::Range};

use super::{
    dropout::add_noise,
    embedding::{look_up, look_up_back},
    layer::{Depth, Layer, Scratch, normalise_copy},
    linear::Onto,
    norm::{Normalised, normalise},
    prepared::Prepared,
    rows::{Rows, buffers},
    simd::Isa,
    sums::Sums,
    tile::Tile,
};
use crate::{Batch, LogitLoss};
use model::{DropoutSite, Noise};

buffers! {
    /// The buffers outside the layers.
    Ends {
        turned: Rows<S>,
        embedding_norm: Normalised<S>,
        /// The input of the embedding projection.
        embedded: Rows<S>,
        /// The residual stream in the forward pass, and its gradient in the backward pass.
        stream: Rows<S>,
        spare: Rows<S>,
        /// The injected embedding in the forward pass, and the sum of its gradients in the backward pass.
        injected: Rows<S>,
        /// The stream that the decoys left.
        carried: Rows<S>,
        final_norm: Normalised<S>,
        /// The read-out positions, `[read-out, lane]`.
        chosen: Vec<usize>,
        logits: Rows<S>,
        logit_slopes: Vec<f32>,
    }
}

impl<S: Isa> Ends<S> {
    fn embed(&mut self, simd: S, tile: &Tile<'_>) {
        let (model, layout) = (tile.model, tile.model.weights().layout());
        look_up(simd, tile, &mut self.turned, &mut self.embedding_norm.values);
        normalise(simd, model.norm(layout.embedding_norm), None, &mut self.embedding_norm, &mut self.stream);
        tile.drop_out(simd, DropoutSite::Embedding, None, &mut self.stream);
        if let Some(projection) = layout.projection {
            swap(&mut self.stream, &mut self.embedded);
            model.map(projection).apply(simd, &self.embedded, &mut self.stream);
        }
        if tile.config().injection {
            self.injected.copy_from(&self.stream);
        }
    }

    /// Makes the stream a layer's input, with any injection and noise.
    fn prepare_layer_input(&mut self, simd: S, tile: &Tile<'_>, layer: usize) {
        if tile.config().injection && layer > 0 {
            self.stream.add(simd, &self.injected);
        }
        if let Some(mask) = tile.mask(DropoutSite::Stream(layer)) {
            add_noise(simd, mask, tile.places(None), 1.0, &mut self.stream);
        }
    }
}

pub(super) struct Worker<S> {
    simd: S,
    ends: Ends<S>,
    layers: Vec<Layer<S>>,
    scratch: Scratch<S>,
    pub sums: Sums<S>,
    /// The results for this worker's inputs, in the shapes of `Outcome` and `Prediction`.
    pub loss: f32,
    pub logits: Vec<f32>,
    pub patterns: Vec<Vec<f32>>,
}

impl<S: Isa> Worker<S> {
    pub fn new(simd: S, model: &Prepared) -> Self {
        let weights = model.weights();
        let layers = weights.shape().model.layers;
        Self {
            simd,
            ends: Ends::default(),
            layers: (0..layers).map(|_| Layer::default()).collect(),
            scratch: Scratch::default(),
            sums: Sums::new(simd, model.bf16, weights),
            loss: 0.0,
            logits: Vec::new(),
            patterns: vec![Vec::new(); layers],
        }
    }

    pub fn learn(
        &mut self,
        model: &Prepared,
        batch: &Batch,
        range: Range<usize>,
        supervised: usize,
        loss: &dyn LogitLoss,
        noise: Noise,
    ) {
        let (decoys, layers) = (batch.decoys(noise), noise.layers(&model.weights().shape().model));
        self.layers.resize_with(self.layers.len().max(layers), Layer::default);
        self.loss = 0.0;
        self.logits.clear();
        for tile in Tile::over::<S>(model, batch, range, Some(noise)) {
            let done = self.logits.len();
            if let Some((batch, noise)) = &decoys {
                let noise = Some(noise.skip(tile.inputs.start));
                self.run_decoys(&Tile { model, batch, inputs: tile.inputs.clone(), noise });
            }
            self.forward(&tile, supervised, false);
            let Ends { logits, logit_slopes: slopes, .. } = &mut self.ends;
            let classes = logits.width;
            logits.zero();
            for (lane, own) in self.logits[done..].chunks_exact(supervised * classes).enumerate() {
                slopes.clear();
                slopes.resize(own.len(), 0.0);
                self.loss += loss.gradient(tile.input(lane), own, slopes);
                for (row, slopes) in slopes.chunks_exact(classes).enumerate() {
                    logits.lane_mut(row, lane).zip(slopes).for_each(|(target, &slope)| *target = slope);
                }
            }
            self.backward(&tile);
        }
    }

    pub fn predict(&mut self, model: &Prepared, batch: &Batch, range: Range<usize>, patterns: bool) {
        self.logits.clear();
        self.patterns.iter_mut().for_each(Vec::clear);
        Tile::over::<S>(model, batch, range, None)
            .for_each(|tile| self.forward(&tile, batch.readouts(), patterns));
    }

    /// Leaves the stream after all of a tile's layers in `ends.carried`.
    fn run_decoys(&mut self, tile: &Tile<'_>) {
        self.ends.embed(self.simd, tile);
        for layer in 0..tile.layers() {
            self.ends.prepare_layer_input(self.simd, tile, layer);
            self.layers[0].forward(self.simd, tile, Depth { layer, chosen: None }, &mut self.ends.stream);
        }
        swap(&mut self.ends.stream, &mut self.ends.carried);
    }

    /// Appends the logits of the first `readouts` read-outs, and on request the patterns.
    fn forward(&mut self, tile: &Tile<'_>, readouts: usize, patterns: bool) {
        let (simd, model, ends) = (self.simd, tile.model, &mut self.ends);
        let (layout, layers) = (model.weights().layout(), tile.layers());
        ends.chosen.clear();
        for readout in 0..readouts {
            ends.chosen
                .extend((0..S::LANES).map(|lane| tile.batch.readout[[tile.input(lane), readout]] as usize));
        }

        ends.embed(simd, tile);
        if tile.noise.is_some_and(|noise| noise.decoy_layers > 0) {
            ends.stream.add(simd, &ends.carried);
        }
        for layer in 0..layers {
            ends.prepare_layer_input(simd, tile, layer);
            // With no backward pass, one set of buffers serves every layer and stays in cache.
            let buffers = &mut self.layers[if tile.noise.is_some() { layer } else { 0 }];
            let chosen = (layer + 1 == layers && !patterns).then_some(&ends.chosen[..]);
            buffers.forward(simd, tile, Depth { layer, chosen }, &mut ends.stream);
            if patterns {
                append_lanes(&buffers.pattern, tile, &mut self.patterns[layer]);
            }
        }
        if patterns {
            ends.spare.gather(&ends.stream, &ends.chosen);
            swap(&mut ends.stream, &mut ends.spare);
        }
        if let Some(norm) = layout.final_norm {
            normalise_copy(simd, model.norm(norm), &ends.stream, &mut ends.final_norm, &mut ends.spare);
            swap(&mut ends.stream, &mut ends.spare);
        }
        tile.drop_out(simd, DropoutSite::Classifier, Some(&ends.chosen), &mut ends.stream);
        model.map(layout.head).apply(simd, &ends.stream, &mut ends.logits);
        append_lanes(&ends.logits, tile, &mut self.logits);
    }

    /// Carries the gradient in `ends.logits` down to the tables.
    fn backward(&mut self, tile: &Tile<'_>) {
        let (simd, model, ends, sums) = (self.simd, tile.model, &mut self.ends, &mut self.sums);
        let layout = model.weights().layout();
        sums.linear(&ends.stream, &[(layout.head, &ends.logits)]);
        model.map(layout.head).back(simd, &ends.logits, Onto::Zero, &mut ends.stream);
        tile.drop_out(simd, DropoutSite::Classifier, Some(&ends.chosen), &mut ends.stream);
        if let Some(norm) = layout.final_norm {
            sums.norm(model, norm, &ends.final_norm, &mut ends.stream);
        }
        let injection = tile.config().injection;
        ends.injected.zero();
        for (layer, buffers) in self.layers[..tile.layers()].iter().enumerate().rev() {
            let chosen = (layer + 1 == tile.layers()).then_some(&ends.chosen[..]);
            buffers.backward(simd, tile, Depth { layer, chosen }, &mut ends.stream, &mut self.scratch, sums);
            if injection {
                ends.injected.add(simd, &ends.stream);
            }
        }
        if injection {
            swap(&mut ends.stream, &mut ends.injected);
        }
        if let Some(projection) = layout.projection {
            sums.linear(&ends.embedded, &[(projection, &ends.stream)]);
            model.map(projection).back(simd, &ends.stream, Onto::Zero, &mut ends.spare);
            swap(&mut ends.stream, &mut ends.spare);
        }
        tile.drop_out(simd, DropoutSite::Embedding, None, &mut ends.stream);
        sums.norm(model, layout.embedding_norm, &ends.embedding_norm, &mut ends.stream);
        look_up_back(simd, tile, &ends.stream, &mut ends.turned, &mut sums.tables);
    }
}

/// Appends each input's matrix in turn.
fn append_lanes<S: Isa>(rows: &Rows<S>, tile: &Tile<'_>, out: &mut Vec<f32>) {
    for lane in 0..tile.inputs.len() {
        (0..rows.count).for_each(|row| out.extend(rows.lane(row, lane)));
    }
}
