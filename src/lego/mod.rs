//! Continual LEGO: the task, its runs, training, and what is measured on them.

pub(crate) mod causal;
pub mod config;
pub(crate) mod exchange;
pub(crate) mod figures;
mod input;
pub mod inspect;
pub(crate) mod runs;
pub(crate) mod signatures;
pub(crate) mod studies;
pub mod task;
pub mod train;

// MOVED: crate::lego::engine=train::engine
pub use ::train::engine;
