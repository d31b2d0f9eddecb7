//! From each pair's numbers to rows with intervals.

use std::collections::BTreeMap;

use ndarray::{Array1, ArrayView1, ArrayView2, Axis};
use serde::Serialize;

use super::{Direction, Experiment, Objective, Place, experiment::Measured, tokens::Target};
use crate::prompts::Pair;
use data::{
    Error, Result,
    analysis::{PromptEstimate, grouped_bootstrap},
};

/// Two runs that differ by less than this share of their size are the same but for rounding.
const ROUNDING: f64 = 1e-5;

/// One row of results: a mean over pairs, with its 95% bootstrap interval.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Effect {
    /// Which run was patched, if either was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direction: Option<Direction>,
    /// The site, in a report of several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    #[serde(flatten)]
    pub place: Place,
    /// The value; each method of [`Experiment`] says what it measures.
    pub effect: f64,
    /// The ends of the interval. A single pair has none.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// The number of pairs that the mean is over. It is given at a position, and wherever some pairs lack the tokens.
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
    /// The effect within each named group that has the row's tokens.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupEffect>,
    /// With [`Experiment::keeps_each_pair`], the numbers that the mean is over.
    #[serde(skip)]
    pub each_pair: Vec<PairEffect>,
}

/// A row's effect on one group alone, with an interval over the group's distinct pairs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GroupEffect {
    pub group: String,
    pub pairs: usize,
    pub effect: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

/// A row's effect on one pair.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PairEffect {
    /// The pair's index in its set.
    pub index: usize,
    /// What was measured, in the objective's own units.
    pub value: f64,
    /// The value in the row's units. A share is of the mean gap, so that the row's effect is the mean of these.
    pub effect: f64,
}

impl Experiment<'_> {
    /// A row's effect on the pairs as a whole: a position that few prompts reach does little for them.
    pub(super) fn weighted(&self, rows: &[Effect]) -> Vec<f64> {
        let all = self.pairs.count();
        Vec::from_iter(rows.iter().map(|row| row.effect * row.pairs.unwrap_or(all) as f64 / all as f64))
    }

    /// Sorts rows from the largest weighted effect down, or from the smallest up, and numbers them.
    pub(super) fn ranked(&self, mut rows: Vec<Effect>, descending: bool) -> Vec<Effect> {
        if self.rows_only {
            return rows;
        }
        rows.retain(|row| row.pairs != Some(0));
        let sign = if descending { -1.0 } else { 1.0 };
        let mut keyed =
            Vec::from_iter(self.weighted(&rows).into_iter().map(|key| sign * key + 0.0).zip(rows));
        keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
        keyed.into_iter().zip(1..).map(|((_, row), rank)| Effect { rank: Some(rank), ..row }).collect()
    }

    /// For each row of `values`, `[quantity, pair]`: the row's sum divided by the sum of its weights, with an interval
    /// from resampling the groups, or else the distinct pairs.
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

    /// [`Self::estimates`] within one group, over its distinct pairs.
    pub(super) fn estimates_within(
        &self,
        members: &[usize],
        values: ArrayView2<'_, f32>,
        weight: impl Fn(usize, usize) -> f64,
    ) -> Vec<PromptEstimate> {
        let values = values.select(Axis(1), members);
        grouped_bootstrap(
            values.view(),
            |row, member| weight(row, members[member]),
            &self.pairs.copies_among(members),
        )
    }

    /// A row for each place, from the clean run's `values`, `[place, pair]`, in the objective's own units.
    pub(super) fn effects(
        &self,
        places: &[Place],
        values: ArrayView2<'_, f32>,
        target: Target,
    ) -> Vec<Effect> {
        self.rows(places, values, target, &Array1::ones(values.ncols()))
    }

    /// A row for each place, from the changes that patches made, `[place, pair]`.
    pub(super) fn patching_effects(
        &self,
        measured: &Measured,
        (places, values): (&[Place], ArrayView2<'_, f32>),
        direction: Direction,
    ) -> Result<Vec<Effect>> {
        // Causal tracing reports the objective's own units. As with a share, a move towards the other run is positive.
        let rises = (direction == Direction::Denoise) != (self.objective == Objective::Kl);
        let units = match self.pairs.noise() {
            Some(_) => Array1::from_elem(values.ncols(), if rises { 1.0 } else { -1.0 }),
            None => self.gaps(measured, direction)?,
        };
        let rows = self.rows(places, values, direction.into(), &units);
        Ok(rows.into_iter().map(|row| Effect { direction: Some(direction), ..row }).collect())
    }

    /// Each row is the sum of its values over the sum of `units`, among the pairs that have its tokens.
    fn rows(
        &self,
        places: &[Place],
        values: ArrayView2<'_, f32>,
        target: Target,
        units: &Array1<f64>,
    ) -> Vec<Effect> {
        let (pairs, all, mut having) = (&self.pairs.pairs, self.pairs.count(), BTreeMap::new());
        for Place { tokens, .. } in places {
            let has = |pair: &Pair| {
                tokens.is_empty() || tokens.iter().any(|tokens| !tokens.of(pair, target).is_empty())
            };
            having.entry(tokens).or_insert_with(|| Vec::from_iter(pairs.iter().map(has)));
        }
        let having = Vec::from_iter(places.iter().map(|place| &having[&place.tokens]));
        let weight = |row: usize, pair: usize| if having[row][pair] { units[pair] } else { 0.0 };
        let count = |row: usize, among: &[usize]| {
            among.iter().filter(|&&pair| having[row][pair] && pairs[pair].is_first_draw()).count()
        };
        // Adding 0 turns a negative zero into a plain one.
        let plain = |PromptEstimate { mean, low, high }| {
            (mean + 0.0, low.map(|low| low + 0.0), high.map(|high| high + 0.0))
        };

        let (everyone, mut rows) = (Vec::from_iter(0..pairs.len()), Vec::new());
        for (row, (place, estimate)) in places.iter().zip(self.estimates(values, weight)).enumerate() {
            let ((effect, low, high), count) = (plain(estimate), count(row, &everyone));
            let kept =
                Vec::from_iter((0..pairs.len()).filter(|&pair| self.keeps_each_pair && having[row][pair]));
            let unit = kept.iter().map(|&pair| units[pair]).sum::<f64>() / kept.len() as f64;
            let of_pair = |index: usize| {
                let value = f64::from(values[[row, index]]);
                PairEffect { index, value, effect: value / unit + 0.0 }
            };
            rows.push(Effect {
                place: place.clone(),
                effect: if count == 0 { 0.0 } else { effect },
                low,
                high,
                pairs: (place.position.is_some() || count < all).then_some(count),
                each_pair: kept.into_iter().map(of_pair).collect(),
                ..Effect::default()
            });
        }
        for (name, members) in self.pairs.named_groups() {
            for (row, estimate) in self.estimates_within(&members, values, weight).into_iter().enumerate() {
                let ((effect, low, high), pairs) = (plain(estimate), count(row, &members));
                rows[row].groups.extend((pairs > 0).then(|| GroupEffect {
                    group: name.to_owned(),
                    pairs,
                    effect,
                    low,
                    high,
                }));
            }
        }
        rows
    }

    /// How far a full effect would move the objective of each pair's patched run.
    pub(crate) fn gaps(&self, measured: &Measured, direction: Direction) -> Result<Array1<f64>> {
        let gaps = self.checked_gaps([0, 1].map(|row| measured.untouched().row(row).mapv(f64::from)))?;
        Ok(if direction == Direction::Denoise { gaps } else { -gaps })
    }

    /// The objective on each clean prompt minus the objective on its corrupted prompt. Fails if the total gap is mere
    /// rounding.
    pub(crate) fn checked_gaps(&self, [clean, corrupted]: [Array1<f64>; 2]) -> Result<Array1<f64>> {
        self.pairs.require_corruption("a share of the gap between two runs")?;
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
}
