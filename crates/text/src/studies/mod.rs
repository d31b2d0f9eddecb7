//! Studies of runs on text: how their runs are trained, and the tables that can be made of a run.

mod carriers;
mod chain_accuracy;
mod chains;
mod domain;
mod estimate;
mod mastery;
mod measures;
mod usual_plots;

pub use domain::{NoPreset, Text};
pub use estimate::estimate_seconds;
pub use measures::Measure;

pub type Study = study::Study<Text>;
