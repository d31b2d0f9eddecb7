//! The models that are compared. Those that are given by name are opened only when their turn comes, so that a row
//! of checkpoints never holds more than two in memory.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
};

use crate::jobs::{AnyModel, short_name};
use data::{
    Result,
    error::{require, usage},
    options::option,
};
use hub::{Checkpoint, Loading, is_pretrained};
use lego::runs::Run;

#[derive(Clone)]
pub enum DiffModel<'a> {
    Open(AnyModel<'a>),
    /// A Hugging Face model, an adapter, an import, a trainer's folder, a whole run, or `RUN@SNAPSHOT`.
    Named(PathBuf),
}

pub struct DiffModels<'a> {
    /// The earliest first.
    pub all: Vec<DiffModel<'a>>,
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
        Ok(Self { all })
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
            DiffModel::Named(name) => {
                Box::new(Box::new(Checkpoint::open_after(earlier, name, loading.unwrap_or_default())?))
            }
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

    /// `gpt2` for `hf:openai-community/gpt2`; a folder's own name.
    pub fn short_name(&self) -> String {
        match self {
            Self::Open(model) => model.short_name(),
            Self::Named(name) => short_name(name),
        }
    }

    /// The run, and the step of the snapshot that `RUN@after-1` or `RUN@2500` names; no step for a whole run.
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
        if typed.starts_with("hf:") || holds_a_model(model) {
            return Err(needs_inputs(&typed));
        }
        let Some((name, label)) = typed.rsplit_once('@').filter(|_| !model.exists()) else {
            return Ok((Run::open(model)?, None));
        };
        let run = Run::open(name)?;
        let named = run.snapshots().iter().find(|snapshot| {
            snapshot.label.eq_ignore_ascii_case(label) || snapshot.step.to_string() == label
        });
        let step = named.map(|snapshot| snapshot.step).ok_or_else(|| {
            let labels = Vec::from_iter(run.snapshots().iter().map(|snapshot| snapshot.label.as_str()));
            usage!("{name} has no snapshot `{label}`; choose a step, or one of: {}", labels.join(", "))
        })?;
        Ok((run, Some(step)))
    }
}
