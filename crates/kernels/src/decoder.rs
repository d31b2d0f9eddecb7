//! The fused engine for small decoders, on sequences of any lengths with any numbers of targets.
//!
//! Sequences of like length share a tile, which ends at its last target. Each layer takes the tile in spans of a few
//! positions, as in generation with a key-value cache, and the spans go back in reverse. So the buffers in use fit the
//! cache, and most scores that the causal mask would hide are never computed.

use std::cmp::Reverse;

use super::{
    dispatch::in_parallel, network::Network, prepared::Prepared, readout::judge, rows::groups, simd::Isa,
    tile::Tile, worker::Worker,
};
use crate::{Backpropagation, Batch, InstructionSet, Verdict};
use data::{Result, error::usage};
use model::{Noise, Trainable};

/// The most positions in a span.
const SPAN: usize = 12;
/// About how much memory the activations of all threads may take.
const MOST_BYTES: usize = 1 << 30;

/// The kernels for a decoder on an instruction set. The error says why there are none.
pub fn create_decoder(
    instructions: InstructionSet,
    threads: usize,
    trainable: &Trainable,
) -> Result<Box<dyn Backpropagation>> {
    let model = Prepared::new(Network::of_decoder(trainable)?, None);
    let missing = || usage!("this processor has no {instructions} instructions");
    Ok(match instructions {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => {
            FusedDecoder::boxed(pulp::x86::V4::try_new().ok_or_else(missing)?, threads, model)
        }
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => {
            FusedDecoder::boxed(pulp::x86::V3::try_new().ok_or_else(missing)?, threads, model)
        }
        #[cfg(target_arch = "aarch64")]
        InstructionSet::Neon => {
            FusedDecoder::boxed(pulp::aarch64::Neon::try_new().ok_or_else(missing)?, threads, model)
        }
        InstructionSet::Portable => FusedDecoder::boxed(pulp::Scalar128b, threads, model),
        _ => return Err(missing()),
    })
}

struct FusedDecoder<S> {
    model: Prepared,
    workers: Vec<Worker<S>>,
}

impl<S: Isa> FusedDecoder<S> {
    fn boxed(simd: S, threads: usize, model: Prepared) -> Box<dyn Backpropagation> {
        Box::new(Self { workers: (0..threads.max(1)).map(|_| Worker::new(simd, &model)).collect(), model })
    }

    /// Hands the spans of each tile to a worker, and returns all that they found. The division depends only on the
    /// batch and the thread count, so sums are always taken in one order.
    fn share<Found: Send>(
        &mut self,
        weights: &[f32],
        batch: &Batch,
        noise: Option<Noise>,
        work: impl Fn(&mut Worker<S>, &[Tile<'_>], &mut Vec<Found>) + Sync,
    ) -> impl Iterator<Item = Found> {
        self.model.values_mut().copy_from_slice(weights);
        self.model.refresh();
        let last_id = batch.position_ids.iter().flatten().max();
        self.model.cover_positions(last_id.map_or(batch.positions(), |&last| last as usize + 1));

        let lengths = needed_lengths(batch);
        let mut order = Vec::from_iter((0..batch.inputs()).filter(|&input| lengths[input] > 0));
        order.sort_by_key(|&input| Reverse(lengths[input]));
        let mut shares = vec![(0, Vec::new()); self.workers.len().min(order.len().div_ceil(S::LANES))];
        for inputs in order.chunks(S::LANES) {
            let (load, tiles) = shares.iter_mut().min_by_key(|share| share.0).expect("a tile makes a share");
            *load += lengths[inputs[0]];
            tiles.push(inputs);
        }

        let (model, mut found) = (&self.model, Vec::from_iter(shares.iter().map(|_| Vec::new())));
        in_parallel(self.workers.iter_mut().zip(shares).zip(&mut found), |((worker, (_, tiles)), found)| {
            for inputs in tiles {
                let length = lengths[inputs[0]];
                let spans = groups(length, SPAN);
                work(
                    worker,
                    &Vec::from_iter(spans.map(|span| Tile { model, batch, inputs, length, span, noise })),
                    found,
                );
            }
        });
        found.into_iter().flatten()
    }

    fn take_gradient(&mut self, gradient: &mut [f32]) {
        gradient.fill(0.0);
        self.workers.iter_mut().for_each(|worker| worker.sums.drain_into(self.model.network(), gradient));
    }

    /// The number of classes, and where each input's logits begin among all. The last entry is where they end.
    fn logit_starts(&self, batch: &Batch) -> (usize, Vec<usize>) {
        let (network, mut starts) = (self.model.network(), vec![0]);
        let classes = network.size(network.head.weight).0;
        batch
            .targets
            .iter()
            .enumerate()
            .for_each(|(input, count)| starts.push(starts[input] + count * classes));
        (classes, starts)
    }
}

/// Each input's length up to its last read-out. Nothing after that can change a logit.
fn needed_lengths(batch: &Batch) -> Vec<usize> {
    let mut lengths = vec![0; batch.inputs()];
    for place @ [input, _] in batch.target_places(usize::MAX) {
        lengths[input] = lengths[input].max(batch.readout[place] as usize + 1);
    }
    lengths
}

impl<S: Isa> Backpropagation for FusedDecoder<S> {
    fn has_room_for(&self, batch: &Batch) -> bool {
        let (network, length) = (self.model.network(), batch.positions());
        let (neurons, width) = network.size(network.blocks[0].up.weight);
        let floats = 10 * width + 3 * neurons + network.layer.heads.count * length;
        let lanes = (self.workers.len() * S::LANES).min(batch.inputs().next_multiple_of(S::LANES));
        lanes * length * network.block_of.len() * floats * size_of::<f32>() <= MOST_BYTES
    }

    fn backward(&mut self, weights: &[f32], batch: &Batch, noise: Noise, gradient: &mut [f32]) -> f32 {
        let targets = batch.targets.iter().sum::<usize>();
        let share = (targets as f32).recip();
        let verdicts = self.share(weights, batch, Some(noise), |worker, spans, verdicts| {
            let simd = worker.simd;
            worker.learn(spans, usize::MAX, &mut |tile, readouts, logits| {
                judge(simd, tile, readouts, share, logits, verdicts)
            });
        });
        let total: f64 = verdicts.map(|(_, verdict)| f64::from(verdict.loss)).sum();
        self.take_gradient(gradient);
        (total / targets as f64) as f32
    }

    fn logits(&mut self, weights: &[f32], batch: &Batch, noise: Noise) -> Vec<f32> {
        let (classes, starts) = self.logit_starts(batch);
        let rows = self.share(weights, batch, Some(noise), |worker, spans, rows| {
            worker.predict(spans, None, &mut |tile, readouts, logits| {
                let targets = readouts.targets::<S>(tile);
                rows.extend(
                    targets.map(|([row, lane], target)| (target, Vec::from_iter(logits.lane(row, lane)))),
                );
            });
        });
        let mut logits = vec![0.0; starts[batch.inputs()]];
        rows.for_each(|([input, number], row)| {
            logits[starts[input] + number * classes..][..classes].copy_from_slice(&row)
        });
        logits
    }

    fn backward_from(
        &mut self,
        weights: &[f32],
        batch: &Batch,
        noise: Noise,
        at_logits: &[f32],
        gradient: &mut [f32],
    ) {
        let (classes, starts) = self.logit_starts(batch);
        drop(self.share::<()>(weights, batch, Some(noise), |worker, spans, _| {
            worker.learn(spans, usize::MAX, &mut |tile, readouts, logits| {
                logits.zero();
                for ([row, lane], [input, number]) in readouts.targets::<S>(tile) {
                    let slopes = &at_logits[starts[input] + number * classes..];
                    logits.lane_mut(row, lane).zip(slopes).for_each(|(target, &slope)| *target = slope);
                }
            });
        }));
        self.take_gradient(gradient);
    }

    fn judge(&mut self, weights: &[f32], batch: &Batch) -> Vec<Vec<Verdict>> {
        let placed = self.share(weights, batch, None, |worker, spans, verdicts| {
            let simd = worker.simd;
            worker.predict(spans, None, &mut |tile, readouts, logits| {
                judge(simd, tile, readouts, 0.0, logits, verdicts)
            });
        });
        let mut verdicts = Vec::from_iter(batch.targets.iter().map(|&count| vec![Verdict::default(); count]));
        placed.for_each(|([input, number], verdict)| verdicts[input][number] = verdict);
        verdicts
    }
}
