//! Generative replay from a transition model: which values have begun a chain, and where each relation
//! has led from each value. It reads only the labels that the learner is given, and keeps no chain.

use std::collections::{BTreeMap, BTreeSet};

use ndarray::Array3;
use rand::{Rng, seq::IteratorRandom};

use crate::{
    config::Config,
    task::{Chain, Element},
};
use data::{Result, random::Purpose};
use train::{
    Drawn,
    engine::Engine,
    runs::Memory,
    strategy::{Step, Strategy, ensure_fits},
};

/// A walk may reach a value that was only ever seen last, and then begins again.
const ATTEMPTS: usize = 16;

#[derive(Default)]
pub(super) struct Generator {
    roots: BTreeSet<Element>,
    /// From (value, relation) to the next value.
    steps: BTreeMap<(Element, Element), Element>,
    /// The chains of the present experience that it has learned from.
    studied: usize,
}

impl Generator {
    pub fn studied(&self) -> usize {
        self.studied
    }

    pub fn learn(&mut self, chain: &Chain, supervised: usize) {
        let labels = &chain.values()[..supervised];
        self.roots.insert(labels[0]);
        self.steps
            .extend(labels.windows(2).zip(&chain.factors()[1..]).map(|(pair, &by)| ((pair[0], by), pair[1])));
        self.studied += 1;
    }

    /// Factors and values. Every known step from a value is as likely, so that a relation which several
    /// experiences share is not favoured, and a walk crosses between experiences at any value that they share.
    fn walk(&self, clauses: usize, random: &mut impl Rng) -> Option<(Vec<Element>, Vec<Element>)> {
        let mut at = *self.roots.iter().choose(random)?;
        let mut walk = (vec![at], vec![at]);
        for _ in 1..clauses {
            let (&(_, by), &next) = self.steps.range((at, 0)..(at + 1, 0)).choose(random)?;
            walk.extend([(by, next)]);
            at = next;
        }
        Some(walk)
    }
}

impl Strategy<Config> for Generator {
    fn fill(&mut self, step: Step<'_, Config>, drawn: &mut Vec<Drawn<Chain>>) -> Result<()> {
        let (staying, mut random) = (step.staying(drawn.len()), step.random(Purpose::Replay));
        for displaced in &mut drawn[staying..] {
            // The displaced chain lends its letters and order, which keeps held-out letters out of training.
            if let Some((factors, values)) =
                (0..ATTEMPTS).find_map(|_| self.walk(displaced.example.clauses(), &mut random))
            {
                *displaced = Drawn { origin: None, example: displaced.example.with_walk(factors, values) };
            }
        }
        Ok(())
    }

    fn observe(
        &mut self,
        step: Step<'_, Config>,
        drawn: &[Drawn<Chain>],
        _: Option<&Array3<f32>>,
    ) -> Result<()> {
        if step.place.step_in_experience == 0 {
            self.studied = 0;
        }
        let room = step.config().samples.saturating_sub(self.studied);
        for real in drawn.iter().filter(|one| one.origin.is_some()).take(room) {
            self.learn(&real.example, step.sets.supervised());
        }
        Ok(())
    }

    fn save(&self) -> Result<Memory> {
        let steps = self.steps.iter().flat_map(|(&(from, by), &to)| [from, by, to]);
        let counts =
            [self.studied, self.roots.len()].into_iter().chain(self.roots.iter().copied()).chain(steps);
        Ok(Memory { values: Vec::new(), counts: counts.map(|count| count as i64).collect() })
    }

    fn restore(&mut self, config: &Config, _: &dyn Engine, memory: Memory) -> Result<()> {
        let counts: Vec<usize> = memory.counts.iter().map(|&count| count as usize).collect();
        let [studied, roots, ref rest @ ..] = counts[..] else { return ensure_fits(false) };
        let classes = config.shape().classes;
        ensure_fits(roots <= rest.len() && rest.iter().all(|&element| element < classes))?;
        let steps = rest[roots..].as_chunks::<3>().0.iter().map(|&[from, by, to]| ((from, by), to)).collect();
        *self = Self { roots: rest[..roots].iter().copied().collect(), steps, studied };
        Ok(())
    }

    fn numbers_kept(&self, _: &Config) -> usize {
        self.roots.len() + 3 * self.steps.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Group;
    use data::random::stream;

    #[test]
    fn walks_cross_experiences_but_use_only_labelled_steps() {
        let (group, mut generator) = (Group::d3(), Generator::default());
        // The third clause is unlabelled, so `rotate` must never be sampled.
        for text in [
            "a = spin, b = a * reflect, c = b * rotate",
            "a = mirror, b = a * reflect",
            "a = spin, b = a * mirror",
            "a = flip, b = a * mirror",
        ] {
            generator.learn(&Chain::parse(text, &group).unwrap(), 2);
        }
        let mut random = stream(1, Purpose::Replay, [0, 0]);
        let walks: BTreeSet<_> = (0..200).map(|_| generator.walk(3, &mut random).unwrap().1).collect();
        let names = walks
            .iter()
            .map(|values| values.iter().map(|&value| group.name(value)).collect::<Vec<_>>().join(" "));
        let expected = [
            "spin flip spin",
            "spin mirror spin",
            "flip spin flip",
            "flip spin mirror",
            "mirror spin flip",
            "mirror spin mirror",
        ];
        assert_eq!(Vec::from_iter(names), expected);
    }

    #[test]
    fn it_believes_the_labels_and_not_the_group() {
        let mut generator = Generator::default();
        let chain = Chain::parse("a = spin, b = a * val", &Group::d3()).unwrap();
        generator.learn(&chain.with_walk(vec![2, 0], vec![2, 4]), 2);
        let mut random = stream(1, Purpose::Replay, [0, 0]);
        assert_eq!(generator.walk(2, &mut random), Some((vec![2, 0], vec![2, 4])));
        assert_eq!(generator.walk(3, &mut random), None);
    }
}
