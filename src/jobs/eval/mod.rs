//! A model's accuracy and loss: on a run's test sets, or on a file of examples.

mod chains;
mod texts;

use std::path::PathBuf;

use serde::Deserialize;

pub use chains::ChainScores;
pub use texts::{SetScore, TextScores};

use super::{AnyModel, ChainOptions, Outcome, Progress};
use data::{Result, options::refuse, text_file::columns::Columns};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct EvalOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub chains: ChainOptions,
    /// Score this file of examples instead of a run's test sets. This works with any model that reads text
    #[arg(long, value_name = "FILE")]
    pub examples: Option<PathBuf>,
    /// Map the expected column names to the names in your file, as in prompt=question,answer=reply
    #[arg(long, value_name = "NAME=KEY,...")]
    pub columns: Option<Columns>,
    /// The maximum number of examples per test set [default: all texts, or 6000 LEGO chains]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
}

#[derive(Debug)]
pub enum EvalReport {
    Chains(ChainScores),
    Texts(TextScores),
}

/// A run on text is scored on every test set, unless the options choose one.
pub fn eval(model: AnyModel<'_>, options: &EvalOptions, progress: &dyn Progress) -> Result<EvalReport> {
    let has_no_file = options.columns.is_some() && options.examples.is_none();
    refuse(&[("columns", has_no_file)], "names the columns of a file, and none is read")?;
    match model {
        AnyModel::Pretrained(checkpoint) => texts::eval(checkpoint, options, progress).map(EvalReport::Texts),
        AnyModel::Snapshot(..) => {
            refuse(
                &[("examples", options.examples.is_some())],
                "is for a model that reads text, and a LEGO run reads chains",
            )?;
            chains::eval(model, options).map(EvalReport::Chains)
        }
    }
}

impl EvalReport {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Chains(scores) => scores.outcome(),
            Self::Texts(scores) => scores.outcome(),
        }
    }
}
