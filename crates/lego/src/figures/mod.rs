//! Figures of a LEGO run.

pub mod attention;
pub(crate) mod run;
