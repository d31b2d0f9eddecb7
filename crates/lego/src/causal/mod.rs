//! Interventions on chains, by clause and role, and a verdict from them.

mod ablate;
mod behaviours;
mod carriers;
mod chain_order;
mod diff;
mod edges;
mod explain;
mod forgetting;
mod interchange;
mod lens;
mod pairs;
mod patch;
mod resample_edges;
mod selection;
mod verdict;

pub use ablate::{AblationRow, ablate};
pub(crate) use carriers::carriers;
pub use edges::{Edge, EdgeRule, cut_edges};
pub(crate) use explain::battery;
pub use explain::{Explanation, explain, resamples_edges};
pub use forgetting::{DriftRow, Forgetting, SwapRow, TransplantRow, drift, forgetting, swaps, transplants};
pub use interchange::{InterchangeRow, interchange};
pub use lens::{LensRow, lens, rollout, solved_layers};
pub use pairs::ChainPairs;
pub use patch::{PatchRow, PathRow, Paths, patch, patch_paths};
pub use resample_edges::resample_edges;
pub use selection::{By, Selection};
pub use verdict::{Algorithm, LEARNED, Need, SignRow, Signs};
pub(crate) use verdict::{BROKEN, SURVIVED};
