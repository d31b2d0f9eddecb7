//! The values that a quantity can take. Whoever defines a quantity states its range.

use std::ops::RangeInclusive;

/// From the least possible value to the greatest.
pub type Range = RangeInclusive<f64>;

pub const ANY: Range = f64::NEG_INFINITY..=f64::INFINITY;
pub const NOT_NEGATIVE: Range = 0.0..=f64::INFINITY;
pub const SHARE: Range = 0.0..=1.0;
pub const CORRELATION: Range = -1.0..=1.0;

/// The range of one quantity minus another.
pub fn of_difference(first: &Range, second: &Range) -> Range {
    first.start() - second.end()..=first.end() - second.start()
}
