//! A uniform sample of all examples so far, in fixed space (Vitter's reservoir sampling).

use rand::{Rng, RngExt};

use super::{Step, ensure_fits};
use crate::{Drawn, Origin, Task, runs::Memory};
use data::{Result, random::Purpose};

#[derive(Default)]
pub(super) struct Buffer {
    offered: u64,
    /// Each kept example's origin, from which the example can be made again, and its logits if any are kept.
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

    /// Offers a step's new examples, unless a curriculum has made them easier.
    pub fn observe<T: Task>(
        &mut self,
        step: Step<'_, T>,
        drawn: &[Drawn<T::Example>],
        logits: impl Fn(usize) -> Vec<f32>,
    ) {
        if step.level.is_some() {
            return;
        }
        let mut random = step.random(Purpose::Reservoir);
        for (input, origin) in drawn.iter().enumerate().filter_map(|(input, one)| Some((input, one.origin?)))
        {
            self.offer(step.config().memory, &mut random, || (origin, logits(input)));
        }
    }

    /// Replaces the end of a batch by examples of the buffer, and returns their logits.
    pub fn replay<T: Task>(
        &self,
        step: Step<'_, T>,
        drawn: &mut Vec<Drawn<T::Example>>,
    ) -> Result<Vec<Vec<f32>>> {
        let (batch, staying) = (drawn.len(), step.staying(drawn.len()));
        if self.slots.is_empty() || staying == batch {
            return Ok(Vec::new());
        }
        let mut random = step.random(Purpose::Replay);
        drawn.truncate(staying);
        let replay = |_| {
            let (origin, logits) = &self.slots[random.random_range(0..self.slots.len())];
            drawn.push(Drawn { origin: None, example: step.example(*origin)? });
            Ok(logits.clone())
        };
        (staying..batch).map(replay).collect()
    }

    pub fn save(&self) -> Result<Memory> {
        let origins =
            self.slots.iter().flat_map(|(origin, _)| [origin.experience as i64, origin.index as i64]);
        let logits = Vec::from_iter(self.slots.iter().flat_map(|(_, logits)| logits).copied());
        Ok(Memory {
            counts: [self.offered as i64].into_iter().chain(origins).collect(),
            values: vec![tch::Tensor::f_from_slice(&logits)?],
        })
    }

    /// `logits` is the number of logits in each slot.
    pub fn restore(task: &impl Task, memory: &Memory, logits: usize) -> Result<Self> {
        let (origins, rest) = memory.counts.get(1..).unwrap_or_default().as_chunks::<2>();
        let values = model::convert::to_vec(&memory.joined()?)?;
        let offered = memory.counts.first().copied().unwrap_or(0);
        ensure_fits(rest.is_empty() && offered >= 0 && values.len() == origins.len() * logits)?;
        let experiences = 0..task.experiences().len() as i64;
        ensure_fits(origins.iter().all(|[experience, _]| experiences.contains(experience)))?;
        let slot = |(slot, &[experience, index]): (usize, &[i64; 2])| {
            let origin = Origin { experience: experience as usize, index: index as usize };
            (origin, values[slot * logits..][..logits].to_vec())
        };
        Ok(Self { offered: offered as u64, slots: origins.iter().enumerate().map(slot).collect() })
    }

    pub fn numbers(&self, task: &impl Task) -> usize {
        self.slots.iter().map(|(_, logits)| task.numbers_in_an_example() + logits.len()).sum()
    }
}

#[test]
fn every_example_is_as_likely_to_be_kept() {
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
