//! A uniform sample of all examples so far, in fixed space (Vitter's reservoir sampling).

use rand::{Rng, RngExt};

use super::{Step, ensure_fits};
use crate::{Drawn, Origin, Task};
use data::{Result, random::Purpose};

/// It holds origins, from which the examples can be made again.
#[derive(Default)]
pub(super) struct Buffer {
    offered: u64,
    slots: Vec<Origin>,
}

impl Buffer {
    /// The slot that the example takes, if it is kept.
    fn offer(&mut self, capacity: usize, random: &mut impl Rng, origin: Origin) -> Option<usize> {
        self.offered += 1;
        if self.slots.len() < capacity {
            self.slots.push(origin);
            return Some(self.slots.len() - 1);
        }
        let slot = random.random_range(0..self.offered) as usize;
        *self.slots.get_mut(slot)? = origin;
        Some(slot)
    }

    /// Offers a step's new examples, unless a curriculum has made them easier. Returns the input and the slot of each
    /// that is kept, in order.
    pub fn admit<T: Task>(&mut self, step: Step<'_, T>, drawn: &[Drawn<T::Example>]) -> Vec<(usize, usize)> {
        let mut random = step.random(Purpose::Reservoir);
        let offer = |(input, one): (usize, &Drawn<_>)| {
            Some((input, self.offer(step.config().memory, &mut random, one.origin?)?))
        };
        drawn.iter().enumerate().filter(|_| step.level.is_none()).filter_map(offer).collect()
    }

    /// Replaces the end of a batch by examples of the buffer, and returns their slots. `step_of` gives the step for which
    /// a slot's example is made, which decides any masks.
    pub fn replay<T: Task>(
        &self,
        step: Step<'_, T>,
        drawn: &mut Vec<Drawn<T::Example>>,
        step_of: impl Fn(usize) -> u64,
    ) -> Result<Vec<usize>> {
        let (batch, staying) = (drawn.len(), step.staying(drawn.len()));
        if self.slots.is_empty() {
            return Ok(Vec::new());
        }
        let mut random = step.random(Purpose::Replay);
        drawn.truncate(staying);
        let replay = |_| {
            let slot = random.random_range(0..self.slots.len());
            drawn.push(Drawn { origin: None, example: step.sets.example(self.slots[slot], step_of(slot))? });
            Ok(slot)
        };
        (staying..batch).map(replay).collect()
    }

    pub fn save(&self) -> Vec<i64> {
        let origins = self.slots.iter().flat_map(|origin| [origin.experience as i64, origin.index as i64]);
        [self.offered as i64].into_iter().chain(origins).collect()
    }

    pub fn restore(task: &impl Task, counts: &[i64]) -> Result<Self> {
        let (origins, rest) = counts.get(1..).unwrap_or_default().as_chunks::<2>();
        let (offered, experiences) = (counts.first().copied().unwrap_or(0), task.experiences());
        let origin = |&[experience, index]: &[i64; 2]| Origin {
            experience: experience as usize,
            index: index as usize,
        };
        let slots = Vec::from_iter(origins.iter().map(origin));
        let exists = |origin: &Origin| {
            experiences.get(origin.experience).is_some_and(|set| origin.index < set.examples)
        };
        ensure_fits(rest.is_empty() && offered >= 0 && slots.iter().all(exists))?;
        Ok(Self { offered: offered as u64, slots })
    }

    pub fn examples(&self) -> usize {
        self.slots.len()
    }
}

#[test]
fn every_example_is_as_likely_to_be_kept() {
    let mut kept = [0; 20];
    for seed in 0..2000 {
        let (mut buffer, mut random) =
            (Buffer::default(), data::random::stream(seed, Purpose::Reservoir, [0, 0]));
        for index in 0..20 {
            buffer.offer(5, &mut random, Origin { experience: 0, index });
        }
        assert_eq!(buffer.slots.len(), 5);
        buffer.slots.iter().for_each(|origin| kept[origin.index] += 1);
    }
    // 500 each is expected, with a standard deviation of 19.
    assert!(kept.iter().all(|count| (430..570).contains(count)), "{kept:?}");
}
