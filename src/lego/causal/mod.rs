//! Interventions on chains, by clause and role, and a verdict from them.

mod ablate;
mod align;
mod carriers;
mod circuit;
mod diff;
mod edges;
mod effect;
mod explain;
mod forgetting;
mod interchange;
mod lens;
mod patch;
mod paths;
mod resample_edges;
mod selection;
mod verdict;

pub use ablate::{AblationRow, ablate};
pub(crate) use carriers::carriers;
pub use edges::{Edge, EdgeRule, cut_edges};
pub use effect::Pairs;
pub use explain::{Explanation, explain};
pub(crate) use explain::{battery, resamples_edges};
pub use forgetting::{DriftRow, Forgetting, SwapRow, TransplantRow, WeightGroup, forgetting, swap_weights};
pub(crate) use forgetting::{drift, swaps, transplants};
pub use interchange::{InterchangeRow, interchange};
pub use lens::{LensRow, lens, rollout, solved_layers};
pub use patch::{PatchRow, patch};
pub use paths::{PathRow, Paths, patch_paths};
pub use resample_edges::resample_edges;
pub use selection::{By, Selection};
pub use verdict::{Algorithm, LEARNED, Need, SignRow, Signs};
pub(crate) use verdict::{BROKEN, SURVIVED};
