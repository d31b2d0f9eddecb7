//! Find out what algorithm a transformer learned: in a pretrained model, or in one that you train.
//!
//! [`jobs`] has a function for each command. For more control over any model, open a [`hub::Checkpoint`], give it
//! [`prompts`], and run a [`causal::Experiment`] or a [`model::Hook`] of your own. For LEGO, a [`config`] describes a
//! [`task`] to [`train`] on; [`inspect`] and [`causal`] measure the run in its [`store`], and a [`study`] does so over
//! a grid.
//!
//! Layers, heads, clauses, epochs and experiences count from 1 wherever they are not indices into an array.

pub mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod draw;
pub mod jobs;

/// The training loop of any task. [`train`] is its form for LEGO.
pub use ::train as training;
pub use data::{
    Error, Result, allocator::keep_freed_memory, interrupt::interruptible,
    options::spell_with as spell_options_with,
};
pub use interp::{circuit, diff, observe, probe, prompts, steer, units};
pub use lego::{config, inspect, task, tensorboard, train};
pub use {::forgetting, ::hub, ::text, ::train::engine, model};
/// The versions whose arrays and tensors appear in this crate's signatures.
pub use {ndarray, tch};

/// Attention signatures, the metrics of continual learning, tables and statistics.
pub mod analysis {
    pub use data::analysis::*;
    pub use lego::signatures::{AttentionSummary, Order, Queries, Signatures};
}

/// Interventions: an `Experiment` on any model and pairs of prompts, and the functions that test a LEGO run.
pub mod causal {
    pub use interp::causal::*;
    pub use lego::causal::*;
}

/// Figures, and the viewer's page.
pub mod figure {
    pub use ::figure::*;
    pub use lego::paper::catalog::{draw, names};
}

/// Runs, imports, and the files that they are made of.
pub mod store {
    pub use data::store::*;
    pub use lego::{
        exchange::{Import, Imported, export},
        runs::{
            Capture, CaptureInfo, NUMERICS, Pick, Provenance, Run, Snapshot, read_weights, write_weights,
        },
    };
}

/// Grids of LEGO runs, here or on Slurm, and the paper's claims that rest on them.
pub mod study {
    pub use ::study::*;
    pub use lego::{
        paper::claims::*,
        studies::{Measure, Study, *},
    };
}
