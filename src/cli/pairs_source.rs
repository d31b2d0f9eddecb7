//! What `--pairs` names: a file, or a built-in task.

use std::path::Path;

use super::call::Call;
use data::{Error, Result};
use hub::Checkpoint;
use interp::prompts::{PairSet, Task, TextPairs};

pub enum PairsSource {
    File(TextPairs),
    Task { task: Task, count: Option<usize>, seed: u64 },
}

/// Never replaces other pairs, which may be a user's own.
fn save(path: &Path, lines: &str) -> Result<()> {
    if std::fs::read(path).is_ok_and(|old| old != lines.as_bytes()) {
        return Err(Error::Usage(format!(
            "{} exists, and is left alone; choose another file",
            path.display()
        )));
    }
    data::store::write_file(path, lines.as_bytes())
}

impl PairsSource {
    /// Call it before the model is opened, so that a fault in a file costs no download.
    pub fn read(call: &Call<'_>, path: &Path, count: Option<usize>, seed: Option<u64>) -> Result<Self> {
        let supplied = call.pairs(path);
        match path.to_str().filter(|_| supplied.is_none() && !path.is_file()).map(str::parse::<Task>) {
            Some(Ok(task)) => Ok(Self::Task { task, count, seed: seed.unwrap_or(1) }),
            Some(Err(error)) if !path.exists() && path.extension().is_none() => {
                Err(Error::Usage(format!("--pairs names no file, and is an {error}")))
            }
            _ if seed.is_some() => Err(Error::Usage("a file's pairs have no seed; leave --seed out".into())),
            _ if count == Some(0) => Err(Error::Usage("the number of pairs must be at least 1".into())),
            _ => {
                let mut texts = supplied.map_or_else(|| TextPairs::read(path), Ok)?;
                texts.truncate(count.unwrap_or(usize::MAX));
                Ok(Self::File(texts))
            }
        }
    }

    pub fn is_task(&self) -> bool {
        matches!(self, Self::Task { .. })
    }

    /// A task gives `usual` pairs unless a number was asked for.
    pub fn texts(self, checkpoint: &Checkpoint, usual: usize) -> Result<TextPairs> {
        match self {
            Self::File(texts) => Ok(texts),
            Self::Task { task, count, seed } => {
                interp::prompts::generate_pairs(checkpoint, task, count.unwrap_or(usual), seed)
            }
        }
    }

    /// The same as a model's tokens. `copy` gets them as text.
    pub fn pairs(self, checkpoint: &Checkpoint, usual: usize, copy: Option<&Path>) -> Result<PairSet> {
        let texts = self.texts(checkpoint, usual)?;
        copy.iter().try_for_each(|path| save(path, &texts.to_json_lines()))?;
        interp::prompts::tokenize_pairs(checkpoint, &texts)
    }
}
