//! Train BERT and ALBERT on continual LEGO, capture their attention, and find out what algorithm they learned.
//!
//! Data flows one way, and each module uses only those before it: [`task`], [`analysis`], [`model`],
//! [`config`], [`store`], [`engine`], [`inspect`], [`train`], [`causal`], [`study`], [`figure`],
//! [`tensorboard`].
//! What this documentation hides serves the program alone, and may change.
//! Layers, heads, clauses, epochs and experiences count from 1 wherever they are not indices into an array.

pub mod analysis;
pub mod causal;
pub mod check;
mod error;
pub mod figure;
pub mod hub;
mod lego;
pub mod model;
mod names;
pub mod observe;
mod paper;
pub mod prompts;
mod random;
mod released;
mod spreadsheet;
pub mod store;
pub mod study;
pub mod tensorboard;
mod text_file;

pub use error::{Error, Result};
pub use lego::{config, engine, inspect, task, train};
/// The versions whose arrays and tensors appear in this crate's signatures.
pub use {ndarray, tch};
