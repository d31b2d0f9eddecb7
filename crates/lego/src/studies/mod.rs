//! Studies of LEGO runs: how their runs are trained, the tables that can be made of a run, and the built-in studies.

mod analyze;
mod built_in;
mod circuits;
mod domain;
mod keys;
mod league;
mod measures;
mod reach;
mod shared;
mod transfer;
mod usual_plots;

pub use analyze::{analysis, analyze};
pub use domain::{Lego, estimate_seconds};
pub use league::{Standing, league, standings};
pub use measures::{Measure, range_of};
pub use shared::{compute_variants, hardware, own_strategy_in, with_own_strategy};
pub use transfer::metrics_of_table;

pub type Study = study::Study<Lego>;
