//! A skill that one of two models has and the other lacks: the scale on which any mix of the two is judged.

use super::{EvalSet, Metric, Scores};
use data::analysis::PromptEstimate;

/// Two losses that differ by less than this share of their size are the same but for rounding.
const ROUNDING: f32 = 1e-5;

pub(super) struct Gap {
    pub eval_set: EvalSet,
    /// The model that should have the skill: the earlier one for the old skill, and the later one for the new.
    pub better: Scores,
    pub worse: Scores,
}

impl Gap {
    pub fn select(&self, indices: &[usize]) -> Self {
        Self {
            eval_set: self.eval_set.subset(indices),
            better: self.better.select(indices),
            worse: self.worse.select(indices),
        }
    }

    pub fn halves(&self) -> [Self; 2] {
        self.eval_set.halves().map(|half| self.select(&half))
    }

    /// Whether the model that should be better is.
    pub fn exists(&self, metric: Metric) -> bool {
        let lead = |((better, _), (worse, _)): ((f32, usize), (f32, usize))| match metric {
            Metric::Loss => f64::from(worse - better - ROUNDING * (better.abs() + worse.abs())),
            _ => f64::from(better - worse),
        };
        self.better.terms(metric).zip(self.worse.terms(metric)).map(lead).sum::<f64>() > 0.0
    }

    /// What repairs are judged by. A mean loss can return while the answers stay wrong, so it is the accuracy
    /// wherever the two models clearly differ in their answers.
    pub fn metric(&self) -> Metric {
        let is_clear = || {
            let lead = self.better.gain_over(&self.worse, Metric::Accuracy);
            lead.and_then(|lead| lead.low).is_some_and(|low| low > 0.0)
                && self.halves().iter().all(|half| half.exists(Metric::Accuracy))
        };
        if self.eval_set.has_answers && is_clear() { Metric::Accuracy } else { Metric::Loss }
    }

    /// The share of the gap that a model closes: 0 for the worse model and 1 for the better. `None` without a gap.
    pub fn closed_by(&self, scores: &Scores, metric: Metric) -> Option<PromptEstimate> {
        self.lead(scores, &self.worse, metric)
    }

    /// How much more of the gap one model closes than another, with a paired interval.
    pub fn lead(&self, scores: &Scores, other: &Scores, metric: Metric) -> Option<PromptEstimate> {
        let ends = self.better.terms(metric).zip(self.worse.terms(metric));
        let terms = scores.terms(metric).zip(other.terms(metric)).zip(ends).map(
            |(((own, _), (other, _)), ((better, _), (worse, _)))| (other - own, f64::from(worse - better)),
        );
        // Adding 0 turns -0 into 0.
        let positive = |PromptEstimate { mean, low, high }| PromptEstimate {
            mean: mean + 0.0,
            low: low.map(|low| low + 0.0),
            high: high.map(|high| high + 0.0),
        };
        self.exists(metric).then(|| self.better.ratio(metric, terms))?.map(positive)
    }

    /// [`Self::closed_by`] without its interval, which a search has no use for.
    pub fn share_closed(&self, scores: &Scores, metric: Metric) -> Option<f64> {
        let worse = self.worse.sum(metric);
        self.exists(metric).then(|| (scores.sum(metric) - worse) / (self.better.sum(metric) - worse))
    }
}
