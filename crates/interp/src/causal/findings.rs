//! An experiment's rows, beside how well the untouched model does.

use serde::Serialize;

use super::{Effect, Experiment, Objective, experiment::Measured, rounding::NOTICEABLE};
use crate::prompts::{Corruption, Pair, PairSet, Side};
use data::{Result, analysis::PromptEstimate, error::require, options::option};

/// From this many nats on, an answer is "far likelier" with a leading space: twenty times.
const FAR_LIKELIER: f32 = 3.0;
/// Below this share of clean prompts answered, the model fails the task.
const MIN_ACCURACY: f64 = 0.75;
/// With fewer groups than this, a percentile interval over them is markedly too narrow.
const FEW_GROUPS: usize = 10;

/// The model's results on the pairs with no intervention: the baseline of every effect.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Untouched {
    /// The objective on the clean prompts.
    pub clean: PromptEstimate,
    /// The objective on the corrupted prompts, for the same answers.
    pub corrupted: PromptEstimate,
    /// The share of clean prompts on which the correct answer is likelier than the incorrect one. Without an incorrect
    /// answer, the share on which it is the likeliest of all.
    pub accuracy: f64,
    /// The same share on the corrupted prompts.
    pub corrupted_accuracy: f64,
    /// In bfloat16: how far the objective lies from that in f32 on a sample of the pairs, as a share of their gap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounding_error: Option<f64>,
    /// That of the first pair. If it is missing, the corrupted figures merely repeat the clean ones.
    #[serde(skip)]
    pub corruption: Corruption,
    #[serde(skip)]
    pub has_incorrect: bool,
}

/// The untouched model's mean results on one group.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GroupBaseline {
    pub group: String,
    pub pairs: usize,
    pub clean: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrupted: Option<f64>,
    pub accuracy: f64,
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
    /// The baseline of each named group.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupBaseline>,
    /// The untouched objective of each pair, in the clean run and in the corrupted one.
    #[serde(skip)]
    pub objectives: Vec<[f64; 2]>,
}

impl Experiment<'_> {
    pub(super) fn findings(
        &self,
        measured: &Measured,
        results: Vec<Effect>,
        mut together: Vec<Effect>,
    ) -> Result<Findings> {
        require!(
            !results.is_empty(),
            "in no pair of {} do the chosen tokens have a counterpart in the other prompt; choose a whole span, or its last token",
            self.pairs.source
        );
        together.retain(|row| row.pairs != Some(0));
        let (untouched, warnings) =
            self.untouched(measured, results.iter().any(|row| row.direction.is_some()))?;
        let values = measured.untouched().mapv(f64::from);
        let baseline = |(name, members): (&str, Vec<usize>)| {
            let mean = |value: &dyn Fn(usize) -> f64| {
                members.iter().map(|&pair| value(pair)).sum::<f64>() / members.len() as f64
            };
            GroupBaseline {
                group: name.to_owned(),
                pairs: members.iter().filter(|&&pair| self.pairs.pairs[pair].is_first_draw()).count(),
                clean: mean(&|pair| values[[0, pair]]),
                corrupted: self.pairs.pairs[0].has_corruption().then(|| mean(&|pair| values[[1, pair]])),
                accuracy: mean(&|pair| f64::from(values[[2, pair]] > 0.0)),
            }
        };
        let groups = self.pairs.named_groups().into_iter().map(baseline).collect();
        let objectives = values.columns().into_iter().map(|pair| [pair[0], pair[1]]).collect();
        Ok(Findings { untouched, warnings, results, together, groups, objectives })
    }

    /// The model's results with no intervention, and any warnings about them. `needs_gap` says whether the effects
    /// rest on a gap between the two runs.
    pub fn untouched(&self, measured: &Measured, needs_gap: bool) -> Result<(Untouched, Vec<String>)> {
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
            corruption: pairs[0].corruption,
            has_incorrect: self.pairs.has_incorrect(),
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
        let moves_sink = |pair: &&Pair| {
            let is_moved =
                |side| (1..pair.prompt(side).tokens().len()).any(|index| pair.source(side, index) == 0);
            needs_gap && self.model.is_causal() && Side::BOTH.into_iter().any(is_moved)
        };
        warnings.extend(PairSet::name_rows(pairs.iter().filter(moves_sink).map(|pair| pair.row.as_str())).map(|rows| {
            format!("One prompt's first token stands for a later token of the other in {rows}. A decoder's first position is an attention sink with far larger activations, so such patches can mislead; begin both prompts alike, or give {}.", option("start-token"))
        }));
        let groups = self.pairs.named_groups().len();
        warnings.extend((1..FEW_GROUPS).contains(&groups).then(|| {
            let verdict = if groups == 1 { "there are none" } else { "they are too narrow" };
            format!("Intervals resample the groups, and with only {groups} {verdict}; compare the groups' own means.")
        }));
        if needs_gap && self.objective != Objective::Kl {
            let gaps = (&values.row(0) - &values.row(1)).insert_axis(ndarray::Axis(0));
            for (name, members) in self.pairs.named_groups() {
                let gap = self.estimates_within(&members, gaps.view(), |_, _| 1.0)[0];
                warnings.extend((gap.low.unwrap_or(gap.mean) <= 0.0).then(|| {
                    format!("In the group `{name}`, the objective is not clearly higher on the clean prompts (by {:.3}). That group's effects are shares of this gap, so they may be far too large.", gap.mean)
                }));
            }
            let gap = self.estimates(gaps.view(), |_, _| 1.0)[0];
            warnings.extend((gap.low.unwrap_or(gap.mean) <= 0.0).then(|| {
                let consequence = if self.pairs.noise().is_some() { "so there is little to restore" } else { "and effects are shares of that gap" };
                format!("The objective is not clearly higher on the clean prompts than on the corrupted ones (by {:.3}), {consequence}.", gap.mean)
            }));
        }
        Ok((untouched, warnings))
    }
}
