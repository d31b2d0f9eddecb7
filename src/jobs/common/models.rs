//! The model that a job runs on.

use std::{path::Path, sync::Arc};

use serde::Deserialize;

use data::{
    Result,
    error::usage,
    options::refuse,
    store::{find_snapshot, split_snapshot},
};
use hub::Checkpoint;
use lego::{
    inspect::Subject,
    runs::{Pick, Run},
};
use model::Intervention;

/// `gpt2` for `hf:openai-community/gpt2`; a folder's own name.
pub fn short_name(model: &Path) -> String {
    let whole =
        model.canonicalize().ok().filter(|_| model.file_name().is_none()).unwrap_or_else(|| model.to_owned());
    whole.file_name().unwrap_or_default().to_string_lossy().trim_start_matches("hf:").to_owned()
}

/// A LEGO run by `RUN` or `RUN@SNAPSHOT`, and the snapshot if the name has one.
pub fn lego_snapshot(name: &Path) -> Result<(Run, Option<Pick>)> {
    let (run, asked) = split_snapshot(name);
    // `hf:NAME@REVISION` is refused under its whole name.
    let run = Run::open(if hub::is_pretrained(name) { name } else { run })?;
    let Some(asked) = asked else { return Ok((run, None)) };
    let listed = Vec::from_iter(run.snapshots().iter().map(|one| (one.step, one.label.as_str())));
    let (step, label) = find_snapshot(run.name(), asked, &listed)?;
    let pick = label
        .strip_prefix("after-")
        .and_then(|number| number.parse().ok())
        .map_or(Pick::Step(step), Pick::After);
    Ok((run, Some(pick)))
}

/// What a job measures a model on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    /// The test chains of a LEGO run.
    Chains,
    /// The test examples or the pairs of a run on text.
    Own,
    /// The caller's texts or pairs.
    Given,
}

impl InputKind {
    pub fn of(is_run_on_text: bool, is_given: bool) -> Self {
        match (is_given, is_run_on_text) {
            (true, _) => Self::Given,
            (false, true) => Self::Own,
            (false, false) => Self::Chains,
        }
    }
}

/// An open model of either kind.
#[derive(Clone, Copy)]
pub enum AnyModel<'a> {
    /// A model that reads text: a pretrained one, or a snapshot of a run on text.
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

    /// The checkpoint, if it is a snapshot of a run on text.
    pub fn of_run_on_text(self) -> Option<&'a Checkpoint> {
        self.pretrained().ok().filter(|checkpoint| checkpoint.snapshot.is_some())
    }

    /// `is_given` says whether the caller has texts or pairs.
    pub fn input_kind(self, is_given: bool) -> InputKind {
        InputKind::of(self.of_run_on_text().is_some(), is_given)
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
            Self::Pretrained(checkpoint) if checkpoint.snapshot.is_some() => {
                Err(usage!("{} is a run on text, and this is only for LEGO runs", checkpoint.source()))
            }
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
        let subject = chains.layers.into_iter().try_fold(subject, Subject::with_layers)?;
        Ok(subject.with_intervention(chains.intervention.clone()))
    }
}

/// What a snapshot of a run is measured on. A run on text takes only `on`.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct ChainOptions {
    /// The run's test set: an experience's name or number, or full on LEGO [default: the experience that the
    /// snapshot was training on]
    #[arg(long, value_name = "SET")]
    pub on: Option<String>,
    /// LEGO only: the number of clauses per test chain [default: the run's setting]
    #[arg(long, value_name = "T")]
    pub length: Option<usize>,
    /// LEGO only: apply ALBERT's shared block L times, or run only the first L layers of BERT [default: the
    /// run's depth]
    #[arg(long, value_name = "L")]
    pub layers: Option<usize>,
    /// A change to make in every pass of a LEGO run. A checkpoint carries its own.
    #[arg(skip)]
    #[serde(skip)]
    pub intervention: Option<Arc<dyn Intervention>>,
}

impl ChainOptions {
    /// Refuses those of the options that mean nothing on these inputs.
    pub fn check(&self, inputs: InputKind) -> Result<()> {
        if inputs == InputKind::Chains {
            return Ok(());
        }
        refuse(
            &[("length", self.length.is_some()), ("layers", self.layers.is_some())],
            "is for the chains of a LEGO run",
        )?;
        refuse(&[("on", inputs == InputKind::Given && self.on.is_some())], FOR_OWN_INPUTS)
    }
}

/// Why an option is refused beside the caller's texts or pairs.
pub const FOR_OWN_INPUTS: &str =
    "is for the test sets of a run, and cannot be used with other texts or pairs";
