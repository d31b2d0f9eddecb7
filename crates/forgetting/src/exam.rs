//! The old skill's examples with both models' marks on them, and the statistics that every test shares.

use std::collections::{BTreeMap, BTreeSet};

use ndarray::{Array1, Axis};

use crate::{CurvePoint, Test, TestRow, Trace, thresholds::HEADROOM};
use data::analysis::{PromptEstimate, grouped_bootstrap};
use interp::diff::{EvalSet, Example, Metric, Scores, Target};

/// For each example, how many of its answers or predictions were right.
pub(crate) type Marks = Array1<f32>;

pub(crate) fn marks(scores: &Scores, metric: Metric) -> Marks {
    scores.examples.iter().map(|example| example.term(metric).map_or(0.0, |(right, _)| right)).collect()
}

pub(crate) fn targets(example: &Example) -> &[u32] {
    match &example.target {
        Target::Classes(classes) => classes,
        _ => &[],
    }
}

/// The tokens of an example's answer; none for a text without one.
pub(crate) fn answer(example: &Example) -> &[u32] {
    example.answer.clone().and_then(|readouts| targets(example).get(readouts)).unwrap_or_default()
}

/// What the accuracy counts in an example: its answer, or in a set without answers each token.
fn asked_of<'a>(example: &'a Example, eval_set: &EvalSet) -> Vec<&'a [u32]> {
    match eval_set.has_answers {
        true => Vec::from_iter(example.answer.is_some().then(|| answer(example))),
        false => targets(example).chunks(1).collect(),
    }
}

/// Replaces each key by its rank among the distinct keys.
pub(crate) fn ranks<K: Ord>(keys: &[K]) -> Vec<usize> {
    let rank_of = BTreeMap::from_iter(BTreeSet::from_iter(keys).into_iter().zip(0..));
    keys.iter().map(|key| rank_of[key]).collect()
}

pub(crate) struct Exam {
    pub eval_set: EvalSet,
    /// The most marks that each example can give.
    pub asked: Marks,
    /// Each example's group, from 0. Examples of one fact share a group. Groups are in the order of their answers, so
    /// that every second or fifth group is a fair sample of the answers.
    pub groups: Vec<usize>,
    /// The marks of always giving the commonest answer.
    pub guess: Marks,
    /// The marks of the two models as they are.
    pub earlier: Marks,
    pub later: Marks,
}

impl Exam {
    pub fn new(eval_set: &EvalSet, [earlier, later]: [&Scores; 2]) -> Self {
        let asked = Vec::from_iter(eval_set.examples.iter().map(|example| asked_of(example, eval_set)));
        let mut counts = BTreeMap::<&[u32], usize>::new();
        asked.iter().flatten().for_each(|&answer| *counts.entry(answer).or_default() += 1);
        let commonest = counts.into_iter().max_by_key(|&(_, count)| count).map(|(answer, _)| answer);
        let guessed =
            |own: &Vec<&[u32]>| own.iter().filter(|&&answer| Some(answer) == commonest).count() as f32;
        let keys = Vec::from_iter(
            eval_set.examples.iter().map(Example::fact).map(|(about, answer)| (answer, about)),
        );
        Self {
            eval_set: eval_set.clone(),
            asked: asked.iter().map(|own| own.len() as f32).collect(),
            groups: ranks(&keys),
            guess: asked.iter().map(guessed).collect(),
            earlier: marks(earlier, Metric::Accuracy),
            later: marks(later, Metric::Accuracy),
        }
    }

    pub fn subset(&self, indices: &[usize]) -> Self {
        let select = |marks: &Marks| marks.select(Axis(0), indices);
        Self {
            eval_set: self.eval_set.subset(indices),
            asked: select(&self.asked),
            groups: ranks(&Vec::from_iter(indices.iter().map(|&index| self.groups[index]))),
            guess: select(&self.guess),
            earlier: select(&self.earlier),
            later: select(&self.later),
        }
    }

    /// The marks of a model that may choose only among the old answers, if there are some to choose among.
    pub fn restricted(&self, scores: &Scores) -> Marks {
        marks(
            scores,
            if self.eval_set.choices.is_empty() { Metric::Accuracy } else { Metric::RestrictedAccuracy },
        )
    }

    pub fn group_count(&self) -> usize {
        self.groups.iter().max().map_or(0, |last| last + 1)
    }

    /// The examples that count in the accuracy and whose group passes a test.
    pub fn indices(&self, is_taken: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.groups.len())
            .filter(|&index| self.asked[index] > 0.0 && is_taken(self.groups[index]))
            .collect()
    }

    /// About `count` examples at most, spread over the answers.
    pub fn thinned(&self, count: usize) -> Self {
        let stride = self.indices(|_| true).len().div_ceil(count).max(1);
        self.subset(&self.indices(|group| group % stride == 0))
    }

    /// The sum of some marks divided by the sum of others.
    pub fn ratio(&self, marks: &Marks, of: &Marks) -> PromptEstimate {
        grouped_bootstrap(marks.view().insert_axis(Axis(0)), |_, index| of[index].into(), &self.groups)[0]
    }

    pub fn accuracy(&self, marks: &Marks) -> PromptEstimate {
        self.ratio(marks, &self.asked)
    }

    /// The marks of the best candidate, such as a probe's best depth. Each half of the examples is marked by the
    /// candidate that is best on the other half, so that trying many candidates gains nothing by luck.
    pub fn best_of(&self, candidates: &[Marks]) -> Marks {
        let mut best = Marks::zeros(self.groups.len());
        for half in 0..2 {
            let other = self.indices(|group| group % 2 != half);
            let score = |marks: &Marks| marks.select(Axis(0), &other).sum();
            let chosen =
                candidates.iter().max_by(|a, b| score(a).total_cmp(&score(b))).unwrap_or(&self.guess);
            self.indices(|group| group % 2 == half).into_iter().for_each(|index| best[index] = chosen[index]);
        }
        best
    }

    /// Whether a control stays far enough below the earlier model for a test to tell the two apart.
    pub fn has_headroom(&self, earlier: &Marks, control: &Marks) -> bool {
        let margin = f64::from(earlier.sum() - control.sum());
        margin > 0.0 && margin >= HEADROOM * f64::from(self.earlier.sum() - self.guess.sum())
    }

    /// A test's row, from the marks that it gives the earlier model, the later one and the control.
    pub fn compare(&self, test: Test, [earlier, later, control]: [&Marks; 3]) -> TestRow {
        let is_control_idle = control.sum() <= self.guess.sum();
        let control = if is_control_idle { &self.guess } else { control };
        let row = TestRow {
            earlier: Some(self.accuracy(earlier)),
            later: Some(self.accuracy(later)),
            control: Some(self.accuracy(control)),
            ..TestRow::not_run(test, "")
        };
        let (known, still_shown) = (self.earlier.sum() - self.guess.sum(), &self.later - &self.guess);
        if known <= 0.0 || !self.has_headroom(earlier, &self.guess) {
            return row.not_counted("it finds too little of the skill even in the earlier model");
        }
        if !self.has_headroom(earlier, control) {
            return row.not_counted("the control does nearly as well as the earlier model");
        }
        // What the later model still answers was never lost, so finding it again recovers nothing.
        let (room, margin) = (earlier - control, later - control);
        let never_lost = &still_shown * if still_shown.sum() > 0.0 { room.sum() / known } else { 0.0 };
        let lost = room - &never_lost;
        if lost.sum() <= 0.0 {
            return row.not_counted("nothing was lost on the examples that it holds out");
        }
        let recovered = self.ratio(&(margin - never_lost), &lost);
        TestRow {
            recovered: Some(recovered),
            finds: Some(Trace::of(recovered)),
            undefined_because: None,
            ..row
        }
    }

    pub fn point(&self, after: usize, marks: [&Marks; 3]) -> CurvePoint {
        let [earlier, later, control] = marks.map(|marks| self.accuracy(marks));
        CurvePoint { after, earlier, later, control }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use data::random::{Purpose, stream};

    const EXAMPLES: usize = 400;

    fn right_on(count: usize) -> Marks {
        (0..EXAMPLES).map(|index| f32::from(index < count)).collect()
    }

    /// The earlier model is always right, and a guess never.
    fn exam(later_right: usize) -> Exam {
        Exam {
            eval_set: EvalSet::new(String::new(), String::new(), Vec::new()),
            asked: right_on(EXAMPLES),
            groups: (0..EXAMPLES).collect(),
            guess: right_on(0),
            earlier: right_on(EXAMPLES),
            later: right_on(later_right),
        }
    }

    #[test]
    fn only_what_was_lost_and_the_control_lacks_is_recovered() {
        let recovered = |later_right, test_right, control_right| {
            let marks = [EXAMPLES, test_right, control_right].map(right_on);
            exam(later_right).compare(Test::Probe, marks.each_ref()).recovered.map(|share| share.mean)
        };
        assert_eq!([recovered(0, 100, 0), recovered(0, 250, 100)], [Some(0.25), Some(0.5)]);
        assert_eq!([recovered(340, 340, 0), recovered(200, 300, 0)], [Some(0.0), Some(0.5)]);
        assert_eq!([recovered(0, 160, 160), recovered(0, 400, 240)], [Some(0.0), None]);
    }

    #[test]
    fn the_best_of_many_coins_is_still_a_coin() {
        let mut random = stream(1, Purpose::Resample, [0, 0]);
        let mut coins = Vec::from_iter(
            (0..300).map(|_| Marks::from_shape_fn(EXAMPLES, |_| f32::from(random.random::<bool>()))),
        );
        let luckiest = coins.iter().map(Marks::sum).fold(0.0, f32::max);
        let chosen = exam(0).best_of(&coins).sum();
        assert!(luckiest > 220.0 && (chosen - 200.0).abs() < 20.0, "{luckiest} {chosen}");
        coins.insert(7, right_on(380));
        assert_eq!(exam(0).best_of(&coins).sum(), 380.0);
    }
}
