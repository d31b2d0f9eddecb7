//! Linear probes: the direction that separates some labels at a site, and whether the model uses that direction.

mod ridge;
mod saved;

pub use ridge::{FittedRidge, RidgeProbes};
pub use saved::{DirectionOrigin, SavedDirection};
