//! Studies of runs on text: how their runs are trained, and the tables that can be made of a run.

mod domain;
mod estimate;
mod measures;
mod usual_plots;

pub use domain::{NoPreset, Text};
pub use estimate::estimate_seconds;
pub use measures::Measure;

pub type Study = study::Study<Text>;
