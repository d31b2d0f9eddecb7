//! Figures, and the viewer's page.

pub use ::figure::*;

pub use crate::paper::catalog::{draw, names};
