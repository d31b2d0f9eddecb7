//! The models that are compared. Those that are given by name are opened only when their turn comes, so that a row
//! of checkpoints never holds more than two in memory.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
};

use crate::jobs::{AnyModel, lego_snapshot, short_name};
use data::{
    Result,
    error::{require, usage},
    options::option,
    store::split_snapshot,
};
use hub::{Checkpoint, Loading, is_pretrained, text_run};
use lego::runs::{Pick, Run};

#[derive(Clone)]
pub enum DiffModel<'a> {
    Open(AnyModel<'a>),
    /// A Hugging Face model, an adapter, an import, a trainer's folder, a whole run, or `RUN@SNAPSHOT`.
    Named(PathBuf),
}

pub struct DiffModels<'a> {
    /// The earliest first.
    pub all: Vec<DiffModel<'a>>,
    /// How the named models are run, if none is open.
    pub loading: Option<Loading>,
}

fn holds_a_model(folder: &Path) -> bool {
    ["config.json", "adapter_config.json"].iter().any(|file| folder.join(file).exists())
}

/// For `out/checkpoint-500`, the name without its number, and the number.
fn trainer_step(model: &DiffModel<'_>) -> Option<(String, u64)> {
    let name = model.name()?.to_str()?.trim_end_matches('/');
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let step = name[stem.len()..].parse().ok()?;
    stem.ends_with("checkpoint-").then(|| (stem.to_owned(), step))
}

impl<'a> DiffModels<'a> {
    /// A trainer's folder stands for its `checkpoint-N` folders. Checkpoints are put in the order of their numbers,
    /// since a shell puts `checkpoint-1000` before `checkpoint-500`; but just two stay in the order given.
    pub fn new(given: &[DiffModel<'a>]) -> Result<Self> {
        require!(!given.is_empty(), "give an earlier model and a later one");
        let (mut all, mut has_trainer_folder) = (Vec::new(), false);
        for model in given {
            let folder = model.name().filter(|folder| given.len() == 1 || !holds_a_model(folder));
            let entries = folder.into_iter().flat_map(Path::read_dir).flatten().flatten();
            let inside = entries.map(|entry| DiffModel::Named(entry.path()));
            let checkpoints = Vec::from_iter(inside.filter(|model| trainer_step(model).is_some()));
            has_trainer_folder |= !checkpoints.is_empty();
            all.extend(if checkpoints.is_empty() { vec![model.clone()] } else { checkpoints });
        }
        if all.len() > 2 || has_trainer_folder {
            let are_of_one_run = |a: &DiffModel<'_>, b: &DiffModel<'_>| {
                trainer_step(a).zip(trainer_step(b)).is_some_and(|(a, b)| a.0 == b.0)
            };
            all.chunk_by_mut(are_of_one_run).for_each(|run| run.sort_by_key(trainer_step));
        }
        Ok(Self { all, loading: None })
    }

    /// For a row: each whole run on text stands for its snapshots, one for each step.
    pub(super) fn with_all_snapshots(&self) -> Result<Self> {
        let mut all = Vec::new();
        for model in &self.all {
            let whole =
                model.name().filter(|name| model.is_run_on_text() && split_snapshot(name).1.is_none());
            let Some(name) = whole.map(|name| name.components().collect::<PathBuf>()) else {
                all.push(model.clone());
                continue;
            };
            let run = text::Run::open(&name)?;
            run.snapshot(Pick::Last)?;
            let labels = run.distinct_snapshots().map(|snapshot| &snapshot.label);
            all.extend(labels.map(|label| DiffModel::Named(format!("{}@{label}", name.display()).into())));
        }
        Ok(Self { all, loading: self.loading })
    }

    /// Opens a pretrained model, unless it is open. It is run as the first open model is, since another precision,
    /// device or start token would show as a difference between the models.
    pub(super) fn checkpoint(
        &self,
        index: usize,
        earlier: Option<&Checkpoint>,
    ) -> Result<Box<dyn Deref<Target = Checkpoint> + 'a>> {
        let loading = self.all.iter().find_map(|model| match model {
            DiffModel::Open(AnyModel::Pretrained(open)) => Some(open.loading()),
            _ => None,
        });
        Ok(match &self.all[index] {
            DiffModel::Open(model) => Box::new(model.pretrained()?),
            DiffModel::Named(name) => Box::new(Box::new(Checkpoint::open_after(
                earlier,
                name,
                loading.or(self.loading).unwrap_or_default(),
            )?)),
        })
    }

    /// Refuses a mistyped name before any checkpoint is measured.
    pub(super) fn check_names(&self) -> Result<()> {
        let mut unknown =
            self.all.iter().filter_map(DiffModel::name).filter(|name| !name.exists() && !is_pretrained(name));
        unknown.try_for_each(|name| Checkpoint::open(name, Loading::default()).map(drop))
    }
}

impl DiffModel<'_> {
    /// `None` for a model that is open.
    pub fn name(&self) -> Option<&Path> {
        match self {
            Self::Open(_) => None,
            Self::Named(name) => Some(name),
        }
    }

    pub fn is_run_on_text(&self) -> bool {
        match self {
            Self::Open(model) => model.of_run_on_text().is_some(),
            Self::Named(name) => text_run(name).is_some(),
        }
    }

    /// `gpt2` for `hf:openai-community/gpt2`; a folder's own name.
    pub fn short_name(&self) -> String {
        match self {
            Self::Open(model) => model.short_name(),
            Self::Named(name) => short_name(name),
        }
    }

    /// The LEGO run, and the step of the snapshot that `RUN@after-1` or `RUN@2500` names; no step for a whole run.
    pub(super) fn snapshot(&self) -> Result<(Run, Option<u64>)> {
        let needs_inputs = |name: &str| {
            usage!(
                "{name} is a pretrained model, which needs inputs; add {} or {}",
                option("text-file"),
                option("pairs")
            )
        };
        let model = match *self {
            Self::Open(AnyModel::Snapshot(run, pick)) => {
                return Ok((run.clone(), Some(run.snapshot(pick)?.step)));
            }
            Self::Open(AnyModel::Pretrained(checkpoint)) => return Err(needs_inputs(&checkpoint.source)),
            Self::Named(ref name) => name,
        };
        let typed = model.to_string_lossy();
        require!(!self.is_run_on_text(), "{typed} is a run on text, and cannot be compared with a LEGO run");
        if typed.starts_with("hf:") || holds_a_model(model) {
            return Err(needs_inputs(&typed));
        }
        let (run, pick) = lego_snapshot(model)?;
        let step = pick.map(|pick| run.snapshot(pick).map(|snapshot| snapshot.step)).transpose()?;
        Ok((run, step))
    }
}
