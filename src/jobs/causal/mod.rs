//! The jobs that intervene in a model: on a pretrained model with pairs of prompts, or on a LEGO run with its chains.

mod ablate;
mod circuit;
mod circuit_comparison;
mod circuit_report;
mod explain;
mod features;
mod grid_report;
mod interchange;
mod lens;
mod options;
mod patch;
mod patch_chains;
mod per_pair;
mod ranking_report;
mod ranking_text;
mod setup;
mod trace;
mod wording;

use serde::Serialize;

pub use ablate::{AblateOptions, AblationResults, ablate};
pub use circuit::{CircuitOptions, circuit};
pub use circuit_comparison::{ComparisonReport, compare_circuits};
pub use circuit_report::{CircuitReport, TestedOn};
pub use explain::explain;
pub use features::FeatureOptions;
pub use grid_report::{GridReport, Grids};
pub use interchange::{InterchangeResults, interchange};
pub use lens::{LensOptions, LensResults, RolloutRow, lens};
pub use options::{CHAINS, ChainTestOptions, ChangeOptions, PairOptions, PartOptions};
pub use patch::{PatchOptions, patch};
pub use patch_chains::PatchResults;
pub use ranking_report::{Description, RankingReport};
pub use trace::NoiseOptions;
pub use wording::{estimate, in_words, interval, warning_lines};

use super::Outcome;

/// The report of `patch`, `ablate` or `lens`.
#[allow(clippy::large_enum_variant)]
pub enum CausalReport<'a, T> {
    Chains(GridReport<T>),
    Pairs(RankingReport<'a>),
}

impl<T: Serialize> CausalReport<'_, T> {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Chains(report) => report.outcome(),
            Self::Pairs(report) => report.outcome(),
        }
    }
}
