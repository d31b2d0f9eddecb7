//! Grids of runs, on this machine or on Slurm, and plots of their tables.
//!
//! A [`Study`] is read from a `study.toml`. Its runs are kept in a [`Cache`] that all studies share, and are trained by
//! [`run_locally`] or through [`Slurm`]. [`gather`] then writes the study's tables, and [`Study::plot`] draws them.
//!
//! This crate knows no task and no model. A [`Domain`] says how a run is configured and trained, and its [`Measure`]s
//! are the tables that can be made of a run.

mod cache;
mod definition;
mod domain;
mod earlier;
mod gather;
mod local;
mod location;
mod measure;
mod plot;
mod run_tables;
mod slurm;
mod tables;

pub use cache::{Cache, Job, Status, Tally};
pub use definition::{Study, StudyRun};
pub use domain::{Domain, Hardware, Level, LevelOf};
pub use gather::{Gathered, gather};
pub use local::{StudyObserver, Trainer, run_locally, run_locally_with};
pub use location::{find_file, gives_key, tables_folder};
pub use measure::{Form, Key, Measure, REASON, Usual};
pub use plot::{Plot, PlotRow, Plotted, Source};
pub use run_tables::{AnalysedRun, write_tables};
pub use slurm::{Slurm, run_task};
pub use tables::{RUNS, lacking_runs, read_results};
