//! The values that a quantity can take. Whoever defines a quantity states its range.

use std::ops::RangeInclusive;

/// From the least possible value to the greatest.
pub type Range = RangeInclusive<f64>;

pub const ANY: Range = f64::NEG_INFINITY..=f64::INFINITY;
pub const NOT_NEGATIVE: Range = 0.0..=f64::INFINITY;
pub const SHARE: Range = 0.0..=1.0;
pub const CORRELATION: Range = -1.0..=1.0;
/// An intervention can help. On a flip-flop, a model that is right 90% of the time can gain a quarter.
const SKILL: Range = -1.25..=1.25;

// SHIM: callers state the range. Those left are `check::measure::range_of`, `Datum::interval` and `series::over_seeds`.
pub fn of(quantity: &str) -> Range {
    let has = |words: &[&str]| quantity.split('_').any(|word| words.contains(&word));
    match quantity {
        "attention_cosine" | "interchange" | "retention" | "separator" | "overlap" | "chance_overlap" => {
            SHARE
        }
        "performance_maintenance" | "forgetting" | "backward_transfer" => CORRELATION,
        "forward_transfer" | "relearning" | "entropy" | "loss" | "memory_kb" | "step_ms"
        | "relative_time" => NOT_NEGATIVE,
        _ if has(&["accuracy", "mass", "concentration", "probe", "cka", "token", "followed"]) => SHARE,
        _ if has(&["cosine"]) => CORRELATION,
        _ if has(&["skill"]) => SKILL,
        _ => ANY,
    }
}

/// The range of one quantity minus another.
pub fn of_difference(first: &Range, second: &Range) -> Range {
    first.start() - second.end()..=first.end() - second.start()
}
