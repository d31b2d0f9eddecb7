//! Means over seeds, with intervals that stay within the range of their column.

use figure::series::{Datum, seed_means};

use crate::studies::range_of;
use data::{
    Result,
    analysis::{Interval, Rows},
};

/// The mean of a column's values, with Student's 95% interval.
pub(super) fn mean_at(x: f64, column: &str, values: &[f64]) -> Option<Datum> {
    let Interval { mean, low, high, .. } = Interval::student_within(values, range_of(column))?;
    Some(Datum { x, y: mean, spread: low.zip(high) })
}

/// Column `y` against column `x`: the mean within each seed, then the interval over seeds.
pub(super) fn over_seeds(rows: &Rows<'_>, x: &str, y: &str) -> Result<Vec<Datum>> {
    let datum =
        |(_, rows): (&str, Rows<'_>)| Ok(mean_at(rows.first()?.number(x)?, y, &seed_means(&rows, y)?));
    rows.by(x)?.into_iter().map(datum).filter_map(Result::transpose).collect()
}
