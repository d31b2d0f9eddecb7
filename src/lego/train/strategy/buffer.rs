//! A uniform sample of all chains so far, in fixed space (Vitter's reservoir sampling).

use rand::{Rng, RngExt};

use super::interface::{Step, ensure_fits, numbers_in_a_chain};
use crate::lego::{
    config::Config,
    runs::Memory,
    train::drawn::{Drawn, Origin},
};
use data::{Result, random::Purpose};

#[derive(Default)]
pub(super) struct Buffer {
    offered: u64,
    /// A chain is a function of its origin, so that stands for it. Beside it are its logits, if any are kept.
    slots: Vec<(Origin, Vec<f32>)>,
}

impl Buffer {
    fn offer(&mut self, capacity: usize, random: &mut impl Rng, slot: impl FnOnce() -> (Origin, Vec<f32>)) {
        self.offered += 1;
        if self.slots.len() < capacity {
            self.slots.push(slot());
        } else if let Some(replaced) = self.slots.get_mut(random.random_range(0..self.offered) as usize) {
            *replaced = slot();
        }
    }

    /// Offers a step's new chains, unless a curriculum has cut them short.
    pub fn observe(&mut self, step: Step<'_>, drawn: &[Drawn], logits: impl Fn(usize) -> Vec<f32>) {
        if step.clauses < step.config.task.train_length {
            return;
        }
        let mut random = step.random(Purpose::Reservoir);
        for (input, origin) in drawn.iter().enumerate().filter_map(|(input, one)| Some((input, one.origin?)))
        {
            self.offer(step.config.strategy.memory, &mut random, || (origin, logits(input)));
        }
    }

    /// Replaces the end of a batch by chains of the buffer, and returns their logits.
    pub fn replay(&self, step: Step<'_>, drawn: &mut Vec<Drawn>) -> Result<Vec<Vec<f32>>> {
        let (batch, staying) = (drawn.len(), step.staying(drawn.len()));
        if self.slots.is_empty() || staying == batch {
            return Ok(Vec::new());
        }
        let (sets, mut random) = (step.sets, step.random(Purpose::Replay));
        drawn.truncate(staying);
        let replay = |_| {
            let (origin, logits) = &self.slots[random.random_range(0..self.slots.len())];
            ensure_fits(origin.experience < sets.len())?;
            drawn.push(Drawn { origin: None, chain: sets[origin.experience].chain(origin.index) });
            Ok(logits.clone())
        };
        (staying..batch).map(replay).collect()
    }

    pub fn save(&self) -> Memory {
        let origins =
            self.slots.iter().flat_map(|(origin, _)| [origin.experience as i64, origin.index as i64]);
        Memory {
            counts: [self.offered as i64].into_iter().chain(origins).collect(),
            values: self.slots.iter().flat_map(|(_, logits)| logits).copied().collect(),
        }
    }

    /// Each slot has so many logits.
    pub fn restore(memory: &Memory, logits: usize) -> Result<Self> {
        let (origins, rest) = memory.counts.get(1..).unwrap_or_default().as_chunks::<2>();
        let offered = memory.counts.first().copied().unwrap_or(0);
        ensure_fits(rest.is_empty() && offered >= 0 && memory.values.len() == origins.len() * logits)?;
        let slot = |(slot, &[experience, index]): (usize, &[i64; 2])| {
            let origin = Origin { experience: experience as usize, index: index as usize };
            (origin, memory.values[slot * logits..][..logits].to_vec())
        };
        Ok(Self { offered: offered as u64, slots: origins.iter().enumerate().map(slot).collect() })
    }

    pub fn numbers(&self, config: &Config) -> usize {
        self.slots.iter().map(|(_, logits)| numbers_in_a_chain(config) + logits.len()).sum()
    }
}

#[test]
fn every_chain_is_as_likely_to_be_kept() {
    let mut kept = [0; 20];
    for seed in 0..2000 {
        let (mut buffer, mut random) =
            (Buffer::default(), data::random::stream(seed, Purpose::Reservoir, [0, 0]));
        (0..20)
            .for_each(|index| buffer.offer(5, &mut random, || (Origin { experience: 0, index }, Vec::new())));
        assert_eq!(buffer.slots.len(), 5);
        buffer.slots.iter().for_each(|(origin, _)| kept[origin.index] += 1);
    }
    // 500 each is expected, with a standard deviation of 19.
    assert!(kept.iter().all(|count| (430..570).contains(count)), "{kept:?}");
}
