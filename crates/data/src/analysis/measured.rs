//! A number, or the reason why there is none.

/// The value of a metric. An undefined one is never 0 or NaN: it is `Err` with the reason.
pub type Measured = Result<f64, String>;
