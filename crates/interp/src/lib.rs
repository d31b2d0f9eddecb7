//! Interpretability on any model: pairs of prompts, interventions on them, circuits, and what changed between two models.

pub mod causal;
pub mod circuit;
pub mod dictionary;
pub mod diff;
pub mod inspect;
pub mod observe;
pub mod probe;
pub mod prompts;
pub mod steer;
pub mod units;
