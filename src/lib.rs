//! x
pub mod analysis;
pub mod config;
pub mod engine;
mod error;
pub mod inspect;
pub mod model;
mod names;
mod random;
pub mod store;
pub mod study;
pub mod task;
pub mod train;
pub use error::{Error, Result};
