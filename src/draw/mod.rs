//! Figures and pages of the reports that the `interp` crate makes.

mod circuit;
mod dictionary;
mod diff;
mod effects;
mod features;
mod probe;
mod row;
mod trace;
mod trajectory;
mod verdict;
mod wiring;

pub use circuit::circuit_figure;
pub use dictionary::{FitBar, dictionary_figure};
pub use diff::diff_figure;
pub use effects::{effects_figure, place_label, short_unit};
pub use features::features_figure;
pub use probe::probe_figure;
pub use row::RowPage;
pub use trace::{trace_figure, traced_rows};
pub use trajectory::trajectory_figure;
pub use verdict::verdict_panels;
