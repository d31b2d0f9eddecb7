//! x
pub mod config;
pub mod engine;
mod error;
pub mod model;
mod names;
mod random;
pub mod task;
pub use error::{Error, Result};
