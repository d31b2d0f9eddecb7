//! Find out what algorithm a transformer learned: in a pretrained model, or in BERT and ALBERT on continual LEGO.
//!
//! For any model, open a [`hub::Checkpoint`], give it [`prompts`], and run a [`causal::Experiment`] or a
//! [`model::Hook`] of your own. For LEGO, a [`config`] describes a [`task`] to [`train`] on; [`inspect`] and
//! [`causal`] measure the run in its [`store`], and a [`study`] does so over a grid.
//! What this documentation hides serves the program and the Python package alone, and may change.
//! Layers, heads, clauses, epochs and experiences count from 1 wherever they are not indices into an array.

pub mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod draw;
pub mod figure;
pub mod jobs;
mod lego;
mod paper;
pub mod tensorboard;

pub use data::{Error, Result, interrupt::interruptible, options::spell_with as spell_options_with};
pub use interp::{circuit, diff, observe, prompts};
pub use lego::{config, engine, inspect, task, train};
pub use model;
/// The versions whose arrays and tensors appear in this crate's signatures.
pub use {ndarray, tch};

/// Attention signatures, the metrics of continual learning, tables and statistics.
pub mod analysis {
    pub use crate::lego::signatures::{AttentionSummary, Order, Queries, Signatures};
    pub use data::analysis::*;
}

/// Interventions: an `Experiment` on any model and pairs of prompts, and the functions that test a LEGO run.
pub mod causal {
    pub use crate::lego::causal::*;
    pub use interp::causal::*;
}

/// Pretrained models.
pub mod hub {
    pub use crate::lego::exchange::{is_pretrained, open, open_after};
    pub use ::hub::*;
}

/// Runs, imports, and the files that they are made of.
pub mod store {
    pub use crate::lego::{
        exchange::{Import, Imported, TextModel, export},
        runs::{
            Capture, CaptureInfo, NUMERICS, Pick, Provenance, Run, Snapshot, read_weights, write_weights,
        },
    };
    pub use data::store::*;
}

/// Grids of LEGO runs, here or on Slurm, and the paper's claims that rest on them.
pub mod study {
    pub use crate::{
        lego::studies::{Measure, Study, *},
        paper::claims::*,
    };
    pub use ::study::*;
}
