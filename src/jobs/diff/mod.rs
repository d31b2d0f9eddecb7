//! What training changed: between two models, or along a row of checkpoints.

mod features;
mod features_report;
mod inputs;
mod models;
mod options;
mod repair;
mod report;
mod row;
mod row_report;
mod two_models;

pub use features_report::FeatureReport;
pub use inputs::{DiffInputs, EvalSummary, SkillInput};
pub use models::{DiffModel, DiffModels};
pub use options::{DiffOptions, DiffPairOptions, RepairOptions, RowOptions, TestSetOptions};
pub use report::TwoModelReport;
pub use row::CheckpointRow;
pub use row_report::RowReport;

use super::{Outcome, Progress};
use data::Result;

/// The number of test chains or examples on which a snapshot is measured, unless the options say otherwise.
const TEST_INPUTS: usize = 256;

pub enum DiffReport {
    TwoModels(Box<TwoModelReport>),
    Row(Box<RowReport>),
    Features(Box<FeatureReport>),
}

/// Compares two models. More than two, or any option of a row, are followed as a row of checkpoints. With a
/// dictionary, the two models are compared through its features instead of their weights.
pub fn diff(
    models: &DiffModels<'_>,
    inputs: &DiffInputs,
    options: &DiffOptions,
    progress: &dyn Progress,
) -> Result<DiffReport> {
    options.check(models, inputs)?;
    if let Some(address) = &options.dictionary {
        // A shell completes a folder's name with a slash, which a feature's name does without.
        let address = address.components().as_path().to_string_lossy();
        let report = features::compare(models, inputs, &address, options, progress)?;
        return Ok(DiffReport::Features(report.into()));
    }
    Ok(match options.is_row(models) {
        true => DiffReport::Row(row::follow(models, inputs, options, progress)?.into()),
        false => DiffReport::TwoModels(two_models::compare(models, inputs, options, progress)?.into()),
    })
}

impl DiffReport {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::TwoModels(mut report) => {
                Outcome { failure: report.save_failure.take(), ..report.outcome() }
            }
            Self::Features(report) => report.outcome(),
            Self::Row(mut report) => Outcome { failure: report.first_failure.take(), ..report.outcome(&[]) },
        }
    }
}
