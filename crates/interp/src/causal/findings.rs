//! From each pair's numbers to rows with intervals, beside how well the untouched model does.

use ndarray::{Array1, ArrayView1, ArrayView2};
use serde::Serialize;

use super::{Direction, Experiment, Objective, Place, experiment::Measured, rounding::NOTICEABLE};
use crate::prompts::PairSet;
use data::{
    Error, Result,
    analysis::{PromptEstimate, grouped_bootstrap},
};

/// From this many nats on, an answer is "far likelier" with a leading space: twenty times.
const FAR_LIKELIER: f32 = 3.0;
/// Below this share of clean prompts answered, the model fails the task.
const MIN_ACCURACY: f64 = 0.75;
/// Two runs that differ by less than this share of their size are the same but for rounding.
const ROUNDING: f64 = 1e-5;

/// The model's results on the pairs with no intervention: the baseline of every effect.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Untouched {
    /// The objective on the clean prompts.
    pub clean: PromptEstimate,
    /// The objective on the corrupted prompts, for the same answers.
    pub corrupted: PromptEstimate,
    /// The share of clean prompts on which the correct answer is likelier than the incorrect one.
    pub accuracy: f64,
    /// The same share on the corrupted prompts.
    pub corrupted_accuracy: f64,
    /// In bfloat16: how far the objective lies from that in f32 on a sample of the pairs, as a share of their gap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounding_error: Option<f64>,
}

/// One row of results: a mean over pairs, with its 95% bootstrap interval over the distinct pairs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Effect {
    /// Which run was patched, if either was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direction: Option<Direction>,
    #[serde(flatten)]
    pub place: Place,
    /// The value; each method of [`Experiment`] says what it measures.
    pub effect: f64,
    /// The ends of the interval. A single pair has none.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// At a position, the number of pairs that reach it, over which the mean is taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pairs: Option<usize>,
    /// The estimate of the effect by attribution.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attribution: Option<f64>,
    /// The estimate minus the exact effect. With an estimate and no error, `effect` is the estimate too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<f64>,
    /// Under the logit lens, the likeliest token or class on the first clean prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_id: Option<u32>,
    /// The row's rank within its direction, from 1 for the part that does most for the correct answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
}

/// The results of an [`Experiment`]: a row for each intervention, and the baseline.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Findings {
    pub untouched: Untouched,
    /// What limits the results' meaning.
    pub warnings: Vec<String>,
    /// The rows; by rank, if they have one.
    pub results: Vec<Effect>,
    /// If some layers, heads or neurons were chosen, the effect of all of them at once.
    pub together: Vec<Effect>,
}

impl Experiment<'_> {
    /// The share of the pairs that a row is a mean over.
    pub(super) fn share_of_pairs(&self, row: &Effect) -> f64 {
        row.pairs.map_or(1.0, |count| count as f64 / self.pairs.pairs.len() as f64)
    }

    /// Sorts rows from the largest effect down, or from the smallest up, and numbers them. A position that few
    /// prompts reach does little for the pairs as a whole, so each effect is weighted by its share of them.
    pub(super) fn ranked(&self, mut rows: Vec<Effect>, descending: bool) -> Vec<Effect> {
        if self.rows_only {
            return rows;
        }
        let sign = if descending { -1.0 } else { 1.0 };
        let key = |row: &Effect| sign * row.effect * self.share_of_pairs(row) + 0.0;
        rows.sort_by(|a, b| key(a).total_cmp(&key(b)));
        rows.iter_mut().zip(1..).for_each(|(row, rank)| row.rank = Some(rank));
        rows
    }

    /// For each row of `values`, `[quantity, pair]`: the row's sum divided by the sum of its weights, with an interval
    /// from resampling the distinct pairs.
    pub(crate) fn estimates(
        &self,
        values: ArrayView2<'_, f32>,
        weight: impl Fn(usize, usize) -> f64,
    ) -> Vec<PromptEstimate> {
        if !self.rows_only {
            return grouped_bootstrap(values, weight, &self.pairs.groups());
        }
        let mean = |(row, values): (usize, ArrayView1<'_, f32>)| {
            let total: f64 = (0..values.len()).map(|pair| weight(row, pair)).sum();
            PromptEstimate { mean: values.mapv(f64::from).sum() / total, low: None, high: None }
        };
        values.outer_iter().enumerate().map(mean).collect()
    }

    /// A row for each place, from `values`, `[place, pair]`. With a direction, effects are shares of the gap between
    /// the two untouched runs.
    pub(super) fn effects(
        &self,
        measured: &Measured,
        (places, values): (&[Place], ArrayView2<'_, f32>),
        direction: Option<Direction>,
    ) -> Result<Vec<Effect>> {
        let weights = direction
            .map_or_else(|| Ok(Array1::ones(values.ncols())), |direction| self.gaps(measured, direction))?;
        let lengths = Vec::from_iter(self.pairs.pairs.iter().map(|pair| pair.clean.tokens().len()));
        // A position counts only in the prompts that reach it.
        let weight = |row: usize, pair: usize| {
            if places[row].position <= Some(lengths[pair]) { weights[pair] } else { 0.0 }
        };
        let row = |(place, PromptEstimate { mean, low, high }): (&Place, PromptEstimate)| Effect {
            direction,
            place: place.clone(),
            // Adding 0 turns a negative zero into a plain one.
            effect: mean + 0.0,
            low: low.map(|low| low + 0.0),
            high: high.map(|high| high + 0.0),
            pairs: place
                .position
                .map(|position| lengths.iter().filter(|&&length| length >= position).count()),
            attribution: None,
            error: None,
            top_id: None,
            rank: None,
        };
        Ok(places.iter().zip(self.estimates(values, weight)).map(row).collect())
    }

    /// How far a full effect would move the objective of each pair's patched run.
    pub(crate) fn gaps(&self, measured: &Measured, direction: Direction) -> Result<Array1<f64>> {
        let gaps = self.checked_gaps([0, 1].map(|row| measured.untouched().row(row).mapv(f64::from)))?;
        Ok(if direction == Direction::Denoise { gaps } else { -gaps })
    }

    /// The objective on each clean prompt minus the objective on its corrupted prompt. Fails if the total gap is mere
    /// rounding.
    pub(crate) fn checked_gaps(&self, [clean, corrupted]: [Array1<f64>; 2]) -> Result<Array1<f64>> {
        if let Some(rule) = self.gap_rule {
            return rule([clean, corrupted]);
        }
        let size = clean.iter().chain(&corrupted).map(|value| value.abs()).sum::<f64>();
        let gaps = clean - corrupted;
        if gaps.sum().abs() > ROUNDING * size {
            return Ok(gaps);
        }
        Err(Error::Failed(format!(
            "the objective's mean is the same on the clean and the corrupted prompts of {}, so there is no effect to \
             trace; corrupt what the answer depends on, or trace pairs with opposite effects separately",
            self.pairs.source
        )))
    }

    pub(super) fn findings(
        &self,
        measured: &Measured,
        results: Vec<Effect>,
        together: Vec<Effect>,
    ) -> Result<Findings> {
        let (untouched, warnings) =
            self.untouched(measured, results.iter().any(|row| row.direction.is_some()))?;
        Ok(Findings { untouched, warnings, results, together })
    }

    /// The model's results with no intervention, and any warnings about them. `in_shares` says whether effects are
    /// shares of the gap between the runs.
    pub fn untouched(&self, measured: &Measured, in_shares: bool) -> Result<(Untouched, Vec<String>)> {
        let (values, pairs) = (measured.untouched(), &self.pairs.pairs);
        let rows_where = |row: usize, test: fn(f32) -> bool| {
            let found = pairs.iter().zip(values.row(row)).filter(move |&(_, &value)| test(value));
            found.map(|(pair, _)| pair.row.as_str()).collect::<Vec<_>>()
        };
        let [wrong, wrong_corrupted] = [2, 3].map(|row| rows_where(row, |difference| difference <= 0.0));
        let accuracy = |wrong: &[&str]| 1.0 - wrong.len() as f64 / pairs.len() as f64;
        let means = self.estimates(values, |_, _| 1.0);
        let untouched = Untouched {
            clean: means[0],
            corrupted: means[1],
            accuracy: accuracy(&wrong),
            corrupted_accuracy: accuracy(&wrong_corrupted),
            rounding_error: self.rounding_error()?,
        };

        let mut warnings = self.pairs.warnings.clone();
        warnings.extend(PairSet::name_rows(rows_where(4, |gain| gain > FAR_LIKELIER)).map(|rows| {
            format!("An answer is far likelier with a leading space in {rows}. Answers are scored exactly as typed; add the space.")
        }));
        warnings.extend(PairSet::name_rows(wrong).map(|rows| {
            let verdict = if untouched.accuracy < MIN_ACCURACY {
                "The model fails this task, so the results do not trace its answer: it"
            } else {
                "The untouched model"
            };
            format!("{verdict} does not prefer the correct answer on the clean prompt of {rows}.")
        }));
        warnings.extend(untouched.rounding_error.filter(|&error| error > NOTICEABLE).map(|error| {
            format!("On a sample of the pairs, bf16 moves the objective by {error:.3} of the gap between the two runs, so effects may be off by as much; use f32 for this model.")
        }));
        if in_shares && self.objective != Objective::Kl {
            let gap = self
                .estimates((&values.row(0) - &values.row(1)).insert_axis(ndarray::Axis(0)).view(), |_, _| {
                    1.0
                })[0];
            warnings.extend((gap.low.unwrap_or(gap.mean) <= 0.0).then(|| {
                format!("The objective is not clearly higher on the clean prompts than on the corrupted ones (by {:.3}), and effects are shares of that gap.", gap.mean)
            }));
        }
        Ok((untouched, warnings))
    }
}
