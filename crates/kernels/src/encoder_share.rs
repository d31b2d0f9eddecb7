//! One thread's share of an encoder's batch. Its tiles are one span, and all of their logits are kept.

use std::ops::Range;

use super::{prepared::Prepared, rows::Rows, simd::Isa, tile::Tile, worker::Worker};
use crate::{Batch, LogitLoss};
use model::Noise;

pub(super) struct EncoderShare<S> {
    pub worker: Worker<S>,
    /// The results for this share's inputs, in the shapes of `Outcome` and `Prediction`.
    pub loss: f32,
    pub logits: Vec<f32>,
    pub patterns: Vec<Vec<f32>>,
}

impl<S: Isa> EncoderShare<S> {
    pub fn new(simd: S, model: &Prepared) -> Self {
        let patterns = vec![Vec::new(); model.network().block_of.len()];
        Self { worker: Worker::new(simd, model), loss: 0.0, logits: Vec::new(), patterns }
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
        let (decoys, mut slopes) = (batch.decoys(noise), Vec::new());
        self.loss = 0.0;
        self.logits.clear();
        for inputs in Vec::from_iter(range).chunks(S::LANES) {
            if let Some((batch, noise)) = &decoys {
                self.worker.run_decoys(Tile::whole(model, batch, inputs, Some(*noise)));
            }
            self.worker.learn(
                &[Tile::whole(model, batch, inputs, Some(noise))],
                supervised,
                &mut |_, _, logits| {
                    let (done, classes) = (self.logits.len(), logits.width);
                    append_lanes(logits, inputs.len(), &mut self.logits);
                    logits.zero();
                    for (lane, own) in self.logits[done..].chunks_exact(supervised * classes).enumerate() {
                        slopes.clear();
                        slopes.resize(own.len(), 0.0);
                        self.loss += loss.gradient(inputs[lane], own, &mut slopes);
                        for (row, slopes) in slopes.chunks_exact(classes).enumerate() {
                            logits
                                .lane_mut(row, lane)
                                .zip(slopes)
                                .for_each(|(target, &slope)| *target = slope);
                        }
                    }
                },
            );
        }
    }

    pub fn predict(&mut self, model: &Prepared, batch: &Batch, range: Range<usize>, patterns: bool) {
        self.logits.clear();
        self.patterns.iter_mut().for_each(Vec::clear);
        for inputs in Vec::from_iter(range).chunks(S::LANES) {
            let mut watch = |layer: usize, pattern: &Rows<S>| {
                append_lanes(pattern, inputs.len(), &mut self.patterns[layer])
            };
            self.worker.predict(
                &[Tile::whole(model, batch, inputs, None)],
                patterns.then_some(&mut watch),
                &mut |_, _, logits| {
                    append_lanes(logits, inputs.len(), &mut self.logits);
                },
            );
        }
    }
}

/// Appends each input's matrix in turn.
fn append_lanes<S: Isa>(rows: &Rows<S>, inputs: usize, out: &mut Vec<f32>) {
    for lane in 0..inputs {
        (0..rows.count).for_each(|row| out.extend(rows.lane(row, lane)));
    }
}
