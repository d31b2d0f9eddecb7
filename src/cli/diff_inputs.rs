//! The models and the inputs that `diff` is given.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use crate::lego::runs::{Pick, Run};
use data::{Error, Result};
use hub::Checkpoint;
use interp::{
    causal::{CustomObjective, Objective},
    diff::{EvalSet, TextExample},
    prompts::PairSet,
};
use model::Prompt;

use super::{
    call::{Call, IN_MEMORY},
    pairs_source::PairsSource,
};

const GENERATED: usize = 64;

/// What a flag names, before any model is opened.
pub enum Source {
    Texts(String, Vec<TextExample>),
    Pairs(PairsSource),
}

/// The same as one model reads it.
pub struct Inputs {
    pub eval_set: EvalSet,
    /// What a later tokenizer must cut in the same way.
    pub texts: Vec<String>,
    /// The prompts, with no token masked that was not so.
    pub prompts: Vec<Prompt>,
    pub pairs: Option<PairSet>,
}

impl Source {
    pub fn read(
        call: &Call<'_>,
        [texts, pairs]: [&Option<PathBuf>; 2],
        count: Option<usize>,
        seed: Option<u64>,
    ) -> Result<Option<Self>> {
        let Some(path) = texts else {
            return pairs
                .as_ref()
                .map(|path| PairsSource::read(call, path, count, seed).map(Self::Pairs))
                .transpose();
        };
        let mut lines = call.examples(path)?;
        lines.truncate(count.unwrap_or(usize::MAX));
        Ok(Some(Self::Texts(path.display().to_string(), lines)))
    }

    pub fn inputs(
        self,
        checkpoint: &Checkpoint,
        (objective, custom): (Objective, Option<&CustomObjective>),
    ) -> Result<Inputs> {
        match self {
            Self::Texts(source, examples) => {
                let eval_set = EvalSet::of_texts(checkpoint, &source, &examples)?;
                let texts = Vec::from_iter(eval_set.examples.iter().map(|example| example.name.clone()));
                Ok(Inputs { eval_set, prompts: checkpoint.prompts(&texts, &[])?, texts, pairs: None })
            }
            Self::Pairs(source) => {
                let texts = source.texts(checkpoint, GENERATED)?;
                let pairs = interp::prompts::tokenize_pairs(checkpoint, &texts)?;
                let mut eval_set = EvalSet::of_pairs(&pairs, objective, custom)?;
                // Tokenised pairs know only their rows' names, and the report shows numbers and prompts.
                let by_row = HashMap::<_, _>::from_iter(
                    texts.pairs.iter().zip(1..).map(|(pair, number)| (&pair.row, (number, &pair.prompts[0]))),
                );
                for example in &mut eval_set.examples {
                    if let Some(&(number, prompt)) = by_row.get(&example.name) {
                        (example.number, example.name) = (number, prompt.clone());
                    }
                }
                Ok(Inputs {
                    texts: texts.clean_texts().map(String::from).collect(),
                    prompts: eval_set
                        .examples
                        .iter()
                        .map(|example| example.prompt.without_answers())
                        .collect(),
                    pairs: Some(pairs),
                    eval_set,
                })
            }
        }
    }
}

/// A name without its last digits, and their number.
fn numbered(path: &Path) -> Option<(String, u64)> {
    let name = path.to_str()?.trim_end_matches('/');
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    Some((stem.to_owned(), name[stem.len()..].parse().ok()?))
}

/// A trainer's folder stands for its `checkpoint-N` folders. Those are put in the order of their numbers, since a
/// shell puts `checkpoint-1000` before `checkpoint-500`; but two that were typed stay as they are.
pub fn in_order(models: &[PathBuf]) -> Vec<PathBuf> {
    let is_checkpoint =
        |path: &PathBuf| numbered(path).is_some_and(|(stem, _)| stem.ends_with("checkpoint-"));
    let inside = |folder: &PathBuf| {
        let is_model = ["config.json", "adapter_config.json"].iter().any(|file| folder.join(file).exists());
        let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let found =
            Vec::from_iter(entries.filter(|path| (!is_model || models.len() == 1) && is_checkpoint(path)));
        if found.is_empty() { vec![folder.clone()] } else { found }
    };
    let mut all = Vec::from_iter(models.iter().flat_map(inside));
    if all.len() > 2 || all != models {
        let are_of_one_run = |a: &PathBuf, b: &PathBuf| {
            is_checkpoint(a) && numbered(a).map(|a| a.0) == numbered(b).map(|b| b.0)
        };
        all.chunk_by_mut(are_of_one_run).for_each(|run| run.sort_by_key(|path| numbered(path)));
    }
    all
}

/// The run and the snapshot that `RUN@after-1` or `RUN@2500` names; `None` for a bare run.
pub fn snapshot(call: &Call<'_>, model: &Path) -> Result<(Run, Option<Pick>)> {
    let typed = model.to_string_lossy();
    if typed.starts_with("hf:")
        || call.is_supplied(model)
        || ["config.json", "adapter_config.json"].iter().any(|file| model.join(file).exists())
    {
        return Err(Error::Usage(format!(
            "{} is a pretrained model, which needs inputs; add --text-file or --pairs",
            typed.trim_start_matches(IN_MEMORY)
        )));
    }
    let Some((name, label)) = typed.rsplit_once('@').filter(|_| !model.exists()) else {
        return Ok((Run::open(model)?, None));
    };
    let run = Run::open(name)?;
    let is_meant = |snapshot: &&crate::lego::runs::Snapshot| {
        snapshot.label.eq_ignore_ascii_case(label) || snapshot.step.to_string() == label
    };
    let step = run.snapshots().iter().find(is_meant).map(|snapshot| snapshot.step).ok_or_else(|| {
        let labels = Vec::from_iter(run.snapshots().iter().map(|snapshot| snapshot.label.as_str()));
        Error::Usage(format!(
            "{name} has no snapshot `{label}`; choose a step, or one of: {}",
            labels.join(", ")
        ))
    })?;
    Ok((run, Some(Pick::Step(step))))
}
