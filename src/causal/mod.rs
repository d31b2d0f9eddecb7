//! Interventions: ablation, patching, lenses and probes, and a verdict from them. All are hooks.
//!
//! ```
//! use lego_interp::{causal::{Algorithm, explain}, inspect::Subject, store::{Pick, Run}};
//!
//! let run = Run::open("run7")?;
//! let explanation = explain(&Subject::new(&run, Pick::Step(0), None)?, 64)?;
//! assert_eq!(explanation.verdict, Algorithm::NotLearned);
//! # Ok::<(), lego_interp::Error>(())
//! ```

mod ablate;
mod align;
mod edges;
mod effect;
mod explain;
mod forgetting;
mod interchange;
mod lens;
mod patch;
mod paths;
mod probe;
mod replace;
mod selection;

pub use ablate::{Ablation, AblationRow, ablate};
pub use edges::{Edge, EdgeRule, cut_edges};
pub use effect::{Direction, Pairs};
pub(crate) use explain::signs;
pub use explain::{Algorithm, Explanation, LEARNED, Signs, explain};
pub use forgetting::{DriftRow, Forgetting, SwapRow, TransplantRow, WeightGroup, forgetting, swap_weights};
pub(crate) use forgetting::{drift, swaps, transplants};
pub use interchange::{InterchangeRow, interchange};
pub use lens::{LensRow, lens, rollout, solved_layers};
pub use patch::{Method, PatchRow, patch};
pub use paths::{PathRow, Paths, patch_paths};
pub use replace::Replace;
pub use selection::{By, Selection};
