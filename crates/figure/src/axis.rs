//! A range of numbers with its ticks. Every range goes through here, since plotters loops for ever on
//! an infinite one.

use plotters::coord::{ranged1d::Ranged, types::RangedCoordf64};

/// Past this, a value is no result of ours, and arithmetic on the range could overflow.
const LARGEST: f64 = 1e30;

#[derive(Clone, Debug)]
pub struct Axis {
    low: f64,
    high: f64,
    /// Whether `low` and `high` are logarithms to base 10.
    is_logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// The least range that holds the values, widened on each side by a share of itself.
    pub fn around(values: impl IntoIterator<Item = f64>, margin: f64) -> Self {
        let values = values.into_iter().filter(|value| value.abs() < LARGEST);
        let (low, high) =
            values.fold((LARGEST, -LARGEST), |(low, high), value| (low.min(value), high.max(value)));
        let (low, high) = match high - low {
            span if span < 0.0 => (0.0, 1.0),
            span if span <= 1e-9 * high.abs().max(1e-3) => {
                (low - low.abs().max(1.0) / 2.0, high + high.abs().max(1.0) / 2.0)
            }
            span => (low - margin * span, high + margin * span),
        };
        let points = RangedCoordf64::from(low..high + 1e-9 * (high - low)).key_points(6);
        let step = points.get(1).map_or(high - low, |second| second - points[0]);
        let digits = (-(step * 1.001).log10().floor()).max(0.0) as usize;
        let label = |value: f64| {
            format!("{:.digits$}", if value.abs() < step * 1e-6 { 0.0 } else { value }).replace('-', "−")
        };
        Self {
            low,
            high,
            is_logarithmic: false,
            ticks: points.into_iter().map(|value| (value, label(value))).collect(),
        }
    }

    /// Names at 1, 2, ….
    pub fn named(names: &[String]) -> Self {
        let ticks = names.iter().zip(1..).map(|(name, place)| (f64::from(place), name.clone())).collect();
        Self { low: 0.5, high: names.len().max(1) as f64 + 0.5, is_logarithmic: false, ticks }
    }

    /// A logarithmic axis on which a count of 1 still shows.
    pub fn of_counts(most: f64) -> Self {
        let high = most.clamp(10.0, LARGEST).log10() + 0.1;
        let ticks =
            (0..=high as i32).map(|power| (10_f64.powi(power), 10_f64.powi(power).to_string())).collect();
        Self { low: -0.4, high, is_logarithmic: true, ticks }
    }

    /// Where a value lies, from 0 to 1; values outside are held at the edge.
    pub fn share(&self, value: f64) -> f64 {
        let value = if self.is_logarithmic { value.log10() } else { value };
        ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    /// The value at a share of a linear range.
    pub fn at(&self, share: f64) -> f64 {
        self.low + share * (self.high - self.low)
    }

    pub fn labels(&self) -> Vec<String> {
        self.ticks.iter().map(|(_, label)| label.clone()).collect()
    }
}

#[test]
fn no_range_hangs_or_puts_a_value_nowhere() {
    let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, 1e-300, 1e300, -1e29, 1e15, 1e15 + 1.0, 0.5];
    for (a, b) in odd.into_iter().flat_map(|a| odd.map(|b| (a, b))) {
        let axis = Axis::around([a, b], 0.05);
        assert!((1..=12).contains(&axis.ticks.len()) && axis.share(0.25).is_finite(), "{a} to {b}: {axis:?}");
    }
    assert_eq!(Axis::around([0.0, 1.0], 0.0).labels(), ["0.0", "0.2", "0.4", "0.6", "0.8", "1.0"]);
}
