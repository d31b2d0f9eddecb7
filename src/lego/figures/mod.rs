//! Figures of a LEGO run.

pub(crate) mod attention;
pub(crate) mod run;
