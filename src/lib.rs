//! Find out what algorithm a transformer learned: in a pretrained model, or in BERT and ALBERT on continual LEGO.
//!
//! For any model, open a [`hub::Checkpoint`], give it [`prompts`], and run a [`causal::Experiment`] or a
//! [`model::Hook`] of your own. For LEGO, a [`config`] describes a [`task`] to [`train`] on; [`inspect`] and
//! [`causal`] measure the run in its [`store`], and a [`study`] does so over a grid.
//! What this documentation hides serves the program and the Python package alone, and may change.
//! Layers, heads, clauses, epochs and experiences count from 1 wherever they are not indices into an array.

// Some private items serve only the program, or only downloads.
#![cfg_attr(not(all(feature = "cli", feature = "hub")), allow(dead_code, unused_imports))]

pub mod analysis;
pub mod causal;
pub mod check;
pub mod circuit;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod diff;
mod error;
pub mod figure;
pub mod hub;
mod interrupt;
mod lego;
pub mod model;
mod names;
pub mod observe;
mod paper;
mod printable;
pub mod prompts;
mod random;
mod released;
mod spreadsheet;
pub mod store;
pub mod study;
pub mod tensorboard;
mod text_file;

pub use error::{Error, Result};
#[doc(hidden)]
pub use interrupt::interruptible;
pub use lego::{config, engine, inspect, task, train};
/// The versions whose arrays and tensors appear in this crate's signatures.
pub use {ndarray, tch};
