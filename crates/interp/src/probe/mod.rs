//! Linear probes: the direction that separates some labels at a site, and whether the model uses that direction.
//!
//! A [`ProbeSet`] holds labelled prompts, split three ways. [`search`] fits a direction at each site on the training
//! split, chooses a site on the validation split, and reports on the test split.

mod alignment_search;
mod effects;
mod examples;
mod fit;
mod logistic;
mod pairs;
mod partners;
mod read;
mod ridge;
mod saved;
mod search;
mod set;
mod shift;
mod split;

pub use effects::Effects;
pub use pairs::PairLabels;
pub use read::read_vectors;
pub use ridge::{FittedRidge, RidgeProbes, cross_validate};
pub use saved::{DirectionOrigin, SavedDirection};
pub use search::{Controlled, ProbeFindings, ProbeMethod, ProbeRow, Search, search};
pub use set::{ProbeSet, Selection};
pub use split::Split;
