//! One test of a claim: an interval set against a bound.

use serde::Serialize;

use super::sample::Sample;
use data::{
    analysis::{Interval, range},
    names::named_enum,
};

named_enum! {
    /// Whether a test's interval lies on the claim's side of its bound.
    pub enum Finding as "finding" {
        /// The interval lies wholly where the claim needs it.
        Holds = "holds",
        /// The interval lies wholly outside that range.
        Fails = "fails",
        /// The interval crosses the bound, or there is no interval, or a seed is missing from it.
        Open = "open",
    }
}

/// Where a claim needs a value to be.
#[derive(Clone, Copy, Debug)]
pub(super) enum Bound {
    Above(f64),
    Below(f64),
    Between(f64, f64),
}

impl Bound {
    fn judge(self, low: f64, high: f64) -> Finding {
        let (least, most) = match self {
            Self::Above(least) => (least, f64::INFINITY),
            Self::Below(most) => (f64::NEG_INFINITY, most),
            Self::Between(least, most) => (least, most),
        };
        if low > least && high < most {
            Finding::Holds
        } else if high <= least || low >= most {
            Finding::Fails
        } else {
            Finding::Open
        }
    }

    fn text(self) -> String {
        match self {
            Self::Above(least) => format!("> {least}"),
            Self::Below(most) => format!("< {most}"),
            Self::Between(least, most) => format!("{least} to {most}"),
        }
    }
}

/// One test of a claim.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Evidence {
    /// What was measured.
    pub quantity: String,
    /// Where the claim needs it to be.
    pub needs: String,
    /// Our value; `None` if no seed has one.
    pub ours: Option<Interval>,
    /// The planned seeds that have no value, since their run failed or the metric is undefined.
    pub missing: usize,
    pub finding: Finding,
    /// For an open test of a direction (above or below 0): the largest effect in that direction that the interval
    /// allows.
    pub largest_effect: Option<f64>,
    /// Whether it counts toward the verdict; runs with aids and superseded tests are only shown beside the others.
    pub decides: bool,
    /// Whether a follow-up study repeats it on fresh seeds, and counts instead.
    pub superseded: bool,
    pub study: &'static str,
    /// The study's preset. A test on several studies lists each one's.
    pub preset: String,
    pub encoding: String,
    pub aids: String,
}

impl Evidence {
    fn new(quantity: String, ours: Option<Interval>, samples: &[&Sample], bound: Bound) -> Self {
        let missing =
            samples.iter().flat_map(|sample| sample.by_seed.values()).filter(|value| value.is_none()).count();
        let ends = ours.and_then(|ours| ours.low.zip(ours.high)).filter(|_| missing == 0);
        let origin = samples[0].origin.clone();
        let mut presets = Vec::from_iter(samples.iter().map(|sample| sample.origin.preset.as_str()));
        presets.retain(|preset| !preset.is_empty());
        presets.dedup();
        let finding = ends.map_or(Finding::Open, |(low, high)| bound.judge(low, high));
        let largest_effect = ends.filter(|_| finding == Finding::Open).and_then(|(low, high)| match bound {
            Bound::Above(0.0) => Some(high),
            Bound::Below(0.0) => Some(low),
            _ => None,
        });
        Self {
            quantity,
            needs: bound.text(),
            ours,
            missing,
            finding,
            largest_effect,
            decides: origin.study != "tokens" || origin.aids == "none",
            superseded: false,
            study: origin.study,
            preset: presets.join(" and "),
            encoding: origin.encoding,
            aids: origin.aids,
        }
    }

    pub(super) fn supersede(self) -> Self {
        Self { decides: false, superseded: true, ..self }
    }

    /// Student's interval on one sample.
    pub(super) fn level(quantity: impl Into<String>, sample: &Sample, bound: Bound) -> Self {
        let ours = Interval::student(&sample.values()).map(|ours| ours.within(sample.range.clone()));
        Self::new(quantity.into(), ours, &[sample], bound)
    }

    /// Welch's interval on the difference between two models.
    pub(super) fn difference(
        quantity: impl Into<String>,
        first: &Sample,
        second: &Sample,
        bound: Bound,
    ) -> Self {
        Self::new(
            quantity.into(),
            Interval::welch(&first.values(), &second.values())
                .map(|ours| ours.within(range::of_difference(&first.range, &second.range))),
            &[first, second],
            bound,
        )
    }

    /// Counts the runs whose value is 1. A claim that something *can* happen needs at least one. A count has no
    /// interval.
    pub(super) fn count(quantity: &str, samples: &[Sample]) -> Self {
        let values: Vec<f64> = samples.iter().flat_map(Sample::values).collect();
        let (count, seeds) = (
            values.iter().sum::<f64>() + 0.0,
            samples.iter().map(|sample| sample.values().len()).min().unwrap_or(0),
        );
        let point =
            (seeds > 0).then_some(Interval { mean: count, low: Some(count), high: Some(count), seeds });
        let judged = Self::new(
            format!("{quantity}, of {}", values.len()),
            point,
            &Vec::from_iter(samples),
            Bound::Above(0.0),
        );
        Self { ours: point.map(|point| Interval { low: None, high: None, ..point }), ..judged }
    }
}
