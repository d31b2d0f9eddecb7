//! Statistics across the inputs of one model.

/// The 97.5% point of the normal distribution.
const Z: f64 = 1.959_963_984_540_054;

/// A value measured on some inputs, with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Wilson's interval on a proportion of `inputs` independent inputs. If each input gives a mean of several
    /// outcomes, the interval is conservative.
    pub fn share(value: f64, inputs: usize) -> Self {
        let weight = Z * Z / inputs as f64;
        let centre = (value + weight / 2.0) / (1.0 + weight);
        let half_width = (weight * (value * (1.0 - value) + weight / 4.0)).sqrt() / (1.0 + weight);
        Self {
            value,
            low: (centre - half_width).clamp(0.0, value),
            high: (centre + half_width).clamp(value, 1.0),
        }
    }

    /// Newcombe's interval on the difference of two shares.
    pub fn minus(self, other: Self) -> Self {
        let value = self.value - other.value;
        Self {
            value,
            low: value - (self.value - self.low).hypot(other.high - other.value),
            high: value + (self.high - self.value).hypot(other.value - other.low),
        }
    }

    /// Applies an increasing function to the value and to both ends.
    pub fn map(self, increasing: impl Fn(f64) -> f64) -> Self {
        Self { value: increasing(self.value), low: increasing(self.low), high: increasing(self.high) }
    }

    /// Combines two estimates by a function that increases with each, such as their maximum.
    pub fn combine(self, other: Self, increasing: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            value: increasing(self.value, other.value),
            low: increasing(self.low, other.low),
            high: increasing(self.high, other.high),
        }
    }

    pub fn holds(self, level: f64) -> bool {
        (self.low..=self.high).contains(&level)
    }
}

#[test]
fn the_intervals_are_those_that_newcombe_published() {
    // The worked examples of his two papers in Statistics in Medicine 17 (1998).
    let ends = |found: Estimate| [found.low, found.high].map(|end| (end * 1e4).round() as i64);
    let share =
        |right: u32, inputs: u32| Estimate::share(f64::from(right) / f64::from(inputs), inputs as usize);
    assert_eq!([ends(share(81, 263)), ends(share(0, 20))], [[2553, 3662], [0, 1611]]);
    assert_eq!(ends(share(56, 70).minus(share(48, 80))), [524, 3339]);
    assert_eq!(ends(share(10, 10).minus(share(0, 20))), [6791, 10_000]);
}
