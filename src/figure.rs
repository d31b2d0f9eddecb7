//! Figures, and the viewer's page.

pub use ::figure::*;

pub use crate::paper::catalog::{draw, names};

// MOVED: crate::figure::NAME=crate::draw::NAME for each of these, and crate::figure=figure for all else
pub use crate::draw::{
    TextTimeline, circuit_figure, diff_figure, effects_figure, place_label, trajectory_figure,
};
