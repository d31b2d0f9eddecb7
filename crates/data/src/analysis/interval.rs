//! Statistics across seeds.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::range::Range;

/// The arithmetic mean; `None` if there are no values.
pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// The sample standard deviation; `None` if there are fewer than two values.
pub fn standard_deviation(values: &[f64]) -> Option<f64> {
    let centre = mean(values).filter(|_| values.len() > 1)?;
    Some(
        (values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / (values.len() - 1) as f64).sqrt(),
    )
}

/// A mean over seeds with its 95% interval. One seed has no interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Interval {
    pub mean: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// The number of seeds. For a difference, it is the size of the smaller sample.
    pub seeds: usize,
}

impl Interval {
    /// Student's t interval on the mean; `None` if there are no values.
    pub fn student(values: &[f64]) -> Option<Self> {
        let spread = variance_of_mean(values).map(|variance| (variance, values.len() as f64 - 1.0));
        Some(Self::around(mean(values)?, spread, values.len()))
    }

    /// Welch's interval on the mean of `first` minus the mean of `second`.
    pub fn welch(first: &[f64], second: &[f64]) -> Option<Self> {
        let spread = variance_of_mean(first).zip(variance_of_mean(second)).map(|(a, b)| {
            let weights = a * a / (first.len() - 1) as f64 + b * b / (second.len() - 1) as f64;
            (a + b, (a + b).powi(2) / weights)
        });
        Some(Self::around(mean(first)? - mean(second)?, spread, first.len().min(second.len())))
    }

    /// Clips the interval to the values that the quantity can take. The true mean lies in that range, so the coverage
    /// does not change. If the mean is outside the range, the range does not apply and nothing is clipped.
    #[must_use]
    pub fn within(self, range: Range) -> Self {
        const ROUNDING: f64 = 1e-6;
        if self.mean < range.start() - ROUNDING || self.mean > range.end() + ROUNDING {
            return self;
        }
        let (least, most) = (range.start().min(self.mean), range.end().max(self.mean));
        Self { low: self.low.map(|low| low.max(least)), high: self.high.map(|high| high.min(most)), ..self }
    }

    /// Student's interval, cut off at the ends of the quantity's range.
    pub fn student_within(values: &[f64], range: Range) -> Option<Self> {
        Self::student(values).map(|interval| interval.within(range))
    }

    fn around(mean: f64, variance_and_freedom: Option<(f64, f64)>, seeds: usize) -> Self {
        // With no variance at all, Welch's degrees of freedom are 0 / 0 and the interval is a point.
        let half_width = variance_and_freedom.map(|(variance, freedom)| {
            StudentsT::new(0.0, 1.0, freedom).map_or(0.0, |t| t.inverse_cdf(0.975) * variance.sqrt())
        });
        Self {
            mean,
            low: half_width.map(|half_width| mean - half_width),
            high: half_width.map(|half_width| mean + half_width),
            seeds,
        }
    }
}

impl std::fmt::Display for Interval {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = formatter.precision().unwrap_or(2);
        write!(formatter, "{:.digits$}", self.mean)?;
        match self.low.zip(self.high) {
            Some((low, high)) => write!(formatter, " [{low:.digits$}, {high:.digits$}]"),
            None => Ok(()),
        }
    }
}

fn variance_of_mean(values: &[f64]) -> Option<f64> {
    standard_deviation(values).map(|deviation| deviation * deviation / values.len() as f64)
}

/// Kendall's τ-b between two scorings of the same things; `None` if either ties them all.
pub fn kendall_tau(scores: &[(f64, f64)]) -> Option<f64> {
    let sign = |a: f64, b: f64| f64::from(i8::from(a > b) - i8::from(a < b));
    let (mut agreement, mut untied) = (0.0, (0.0, 0.0));
    for (index, one) in scores.iter().enumerate() {
        for other in &scores[..index] {
            let (x, y) = (sign(one.0, other.0), sign(one.1, other.1));
            agreement += x * y;
            untied = (untied.0 + x.abs(), untied.1 + y.abs());
        }
    }
    (untied.0 * untied.1 > 0.0).then(|| agreement / (untied.0 * untied.1).sqrt())
}

#[test]
fn a_range_that_does_not_hold_the_mean_cuts_nothing() {
    let [inside, outside] = [[0.8, 1.0], [11.0, 13.0]].map(|values| Interval::student(&values).unwrap());
    assert_eq!(inside.within(super::range::SHARE).high, Some(1.0));
    assert_eq!(outside.within(super::range::SHARE), outside);
}
