//! How a model did on each example of an evaluation set, and the means of that.

use ndarray::Array2;

use data::{
    analysis::{PromptEstimate, grouped_bootstrap, numbered_groups},
    names::named_enum,
};

named_enum! {
    /// What is averaged over examples.
    pub enum Metric as "metric" {
        /// The loss at a read-out. On pairs it is minus the objective.
        Loss = "loss",
        /// The share of answers that are right; in a set without answers, the share of read-outs.
        Accuracy = "accuracy",
        /// The accuracy of a model that may choose only among the tokens or classes of the set's answers.
        RestrictedAccuracy = "restricted_accuracy",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ExampleScore {
    /// The wordings of one fact share this number, and an interval resamples them together.
    pub fact: u64,
    /// The sum over the read-outs.
    pub loss: f32,
    pub readouts: usize,
    /// What the accuracy counts here: one answer, each read-out in a set without answers, or nothing.
    pub asked: usize,
    pub right: usize,
    /// `None` if the set has no choices to restrict the model to.
    pub restricted_right: Option<usize>,
}

impl ExampleScore {
    /// What the example adds to a metric's numerator and to its denominator; `None` if it does not count.
    pub fn term(self, metric: Metric) -> Option<(f32, usize)> {
        let term = match metric {
            Metric::Loss => (self.loss, self.readouts),
            Metric::Accuracy => (self.right as f32, self.asked),
            Metric::RestrictedAccuracy => (self.restricted_right? as f32, self.asked),
        };
        (term.1 > 0).then_some(term)
    }
}

/// One score for each example, in the set's order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scores {
    pub examples: Vec<ExampleScore>,
}

impl Scores {
    pub(super) fn empty(examples: usize) -> Self {
        Self { examples: vec![ExampleScore::default(); examples] }
    }

    #[must_use]
    pub fn select(&self, indices: &[usize]) -> Self {
        Self { examples: indices.iter().map(|&index| self.examples[index]).collect() }
    }

    pub(super) fn terms(&self, metric: Metric) -> impl Iterator<Item = (f32, usize)> {
        self.examples.iter().filter_map(move |example| example.term(metric))
    }

    /// The sum of the first values over the sum of the second, with its interval. There is a term for each example that
    /// counts in the metric. `None` if none does.
    pub(super) fn ratio(
        &self,
        metric: Metric,
        terms: impl Iterator<Item = (f32, f64)>,
    ) -> Option<PromptEstimate> {
        let (numerators, denominators): (Vec<_>, Vec<_>) = terms.unzip();
        let numerators = Array2::from_shape_vec((1, numerators.len()), numerators).ok()?;
        let counted = self.examples.iter().filter(|example| example.term(metric).is_some());
        let groups = numbered_groups(counted.map(|example| example.fact));
        (!denominators.is_empty())
            .then(|| grouped_bootstrap(numerators.view(), |_, at| denominators[at], &groups)[0])
    }

    /// The metric's numerator.
    pub(super) fn sum(&self, metric: Metric) -> f64 {
        self.terms(metric).map(|(value, _)| f64::from(value)).sum()
    }

    /// With a 95% bootstrap interval over facts. `None` if no example counts in the metric.
    pub fn mean(&self, metric: Metric) -> Option<PromptEstimate> {
        self.ratio(metric, self.terms(metric).map(|(value, count)| (value, count as f64)))
    }

    /// This mean minus that of another model on the same examples, with a paired interval.
    pub fn gain_over(&self, other: &Self, metric: Metric) -> Option<PromptEstimate> {
        let both = self.terms(metric).zip(other.terms(metric));
        self.ratio(metric, both.map(|((own, count), (other, _))| (own - other, count as f64)))
    }
}

#[test]
fn more_wordings_of_the_same_facts_narrow_no_interval() {
    let score = |fact| ExampleScore { fact, loss: fact as f32, readouts: 1, ..ExampleScore::default() };
    let mean = |wordings: u64| {
        Scores { examples: (0..8 * wordings).map(|at| score(at % 8)).collect() }.mean(Metric::Loss)
    };
    assert_eq!(mean(5), mean(1));
}
