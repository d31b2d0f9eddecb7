//! Tables, statistics and continual-learning metrics: pure functions on arrays and tables.

mod accuracy;
mod bootstrap;
mod cka;
mod cosine;
mod estimate;
mod fourier;
mod grid;
mod interval;
mod links;
mod measured;
mod metrics;
mod overlap;
pub mod range;
mod table;
mod text;

pub use accuracy::{AccuracyLog, AccuracyRow};
pub use bootstrap::{PromptEstimate, bootstrap, grouped_bootstrap, numbered_groups};
pub use cka::LinearCka;
pub use cosine::AttentionCosine;
pub use estimate::Estimate;
pub use fourier::Spectrum;
pub use grid::Grid;
pub use interval::{Interval, kendall_tau, mean, standard_deviation};
pub use links::{Links, visible_keys};
pub use measured::Measured;
pub use metrics::{METRIC_RANGES, Metric, continual_metrics, end_metrics};
pub use overlap::{Overlap, activation_overlap};
pub use table::{NamedTables, Row, Rows, Table};
pub use text::{HeadScores, HeadSums, ScoredLinks, rollout};
