//! The model that a job runs on.

use std::path::Path;

use serde::Deserialize;

use data::{Result, error::usage, options::refuse};
use hub::Checkpoint;
use lego::{
    inspect::Subject,
    runs::{Pick, Run},
};

/// `gpt2` for `hf:openai-community/gpt2`; a folder's own name.
pub fn short_name(model: &Path) -> String {
    let whole =
        model.canonicalize().ok().filter(|_| model.file_name().is_none()).unwrap_or_else(|| model.to_owned());
    whole.file_name().unwrap_or_default().to_string_lossy().trim_start_matches("hf:").to_owned()
}

/// An open model of either kind.
#[derive(Clone, Copy)]
pub enum AnyModel<'a> {
    /// A model that reads text.
    Pretrained(&'a Checkpoint),
    /// One snapshot of a LEGO run, which reads chains.
    Snapshot(&'a Run, Pick),
}

impl<'a> AnyModel<'a> {
    /// The model's name in titles and file names.
    pub fn short_name(self) -> String {
        match self {
            Self::Pretrained(checkpoint) => short_name(checkpoint.source().as_ref()),
            Self::Snapshot(run, _) => run.name().to_owned(),
        }
    }

    /// The checkpoint, for a job on texts or pairs. A LEGO run is refused.
    pub fn pretrained(self) -> Result<&'a Checkpoint> {
        match self {
            Self::Pretrained(checkpoint) => Ok(checkpoint),
            Self::Snapshot(run, _) => {
                Err(usage!("{} is a LEGO run, which reads chains; leave the texts or pairs out", run.name()))
            }
        }
    }

    /// The run and its snapshot, for a job on chains. A pretrained model is refused.
    pub fn snapshot(self) -> Result<(&'a Run, Pick)> {
        match self {
            Self::Snapshot(run, pick) => Ok((run, pick)),
            Self::Pretrained(checkpoint) => Err(usage!(
                "{} is a pretrained model, not a LEGO run; give it texts or pairs, in a function that takes those",
                checkpoint.source()
            )),
        }
    }

    /// The snapshot, loaded to be measured on some chains.
    pub fn subject(self, chains: &ChainOptions) -> Result<Subject<'a>> {
        let (run, pick) = self.snapshot()?;
        let subject = Subject::new(run, pick, chains.on.as_deref())?;
        let subject = chains.length.into_iter().try_fold(subject, Subject::with_length)?;
        chains.layers.into_iter().try_fold(subject, Subject::with_layers)
    }
}

/// What a snapshot of a LEGO run is measured on.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct ChainOptions {
    /// The test set: an experience's number, or full [default: the experience then being trained]
    #[arg(long, value_name = "SET")]
    pub on: Option<String>,
    /// Clauses in a test chain [default: the run's own]
    #[arg(long, value_name = "T")]
    pub length: Option<usize>,
    /// Run ALBERT's block this many times, or only the first layers of BERT [default: the run's own depth]
    #[arg(long, value_name = "L")]
    pub layers: Option<usize>,
}

impl ChainOptions {
    /// Refuses these options, for a job that is running on a pretrained model.
    pub fn refuse(&self) -> Result<()> {
        let given =
            [("on", self.on.is_some()), ("length", self.length.is_some()), ("layers", self.layers.is_some())];
        refuse(&given, "is for the chains of a LEGO run")
    }
}
