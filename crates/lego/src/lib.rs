//! Continual LEGO: the task, its runs, training, and what is measured on them.

pub mod causal;
pub mod config;
pub mod exchange;
pub mod figures;
mod input;
pub mod inspect;
pub mod paper;
pub mod runs;
pub mod signatures;
pub mod studies;
pub mod task;
pub mod tensorboard;
pub mod train;
