//! What a pretrained model is given to read.

use std::{borrow::Cow, path::Path};

use super::AnyModel;
use data::{
    Result,
    error::{require, usage},
    options::{option, refuse},
};
use hub::Checkpoint;
use interp::prompts::{Columns, Task, TextPairs, generate_pairs};
use text::watch::Subject;

/// Pairs of prompts: a user's own, those of a built-in task, or those of a run on text.
#[derive(Clone, Debug)]
pub enum PairsInput {
    Given(TextPairs),
    Task(Task),
    /// Those of an experience, by its name or number; by default, the one that was being trained at the snapshot.
    OfRun(Option<String>),
}

impl PairsInput {
    /// A file, or else a task's name. Call it before a model is opened, so that a fault in a file costs no download.
    pub fn read(name: &Path, columns: &Columns) -> Result<Self> {
        match name.to_str().filter(|_| !name.is_file()).map(str::parse::<Task>) {
            Some(Ok(task)) => {
                refuse(
                    &[("columns", !columns.is_empty())],
                    &format!("names the columns of a file, and `{task}` is a built-in task"),
                )?;
                Ok(Self::Task(task))
            }
            Some(Err(error)) if !name.exists() && name.extension().is_none() => {
                Err(usage!("{} names no file, and is an {error}", option("pairs")))
            }
            _ => TextPairs::read(name, columns).map(Self::Given),
        }
    }

    /// The given pairs. Without any, a run on text has those of the experience `on`, and any other model has none.
    pub fn or_own<'a>(
        given: Option<&'a Self>,
        model: AnyModel<'_>,
        on: Option<&str>,
    ) -> Option<Cow<'a, Self>> {
        let own = || model.of_run_on_text().map(|_| Cow::Owned(Self::OfRun(on.map(String::from))));
        given.map(Cow::Borrowed).or_else(own)
    }

    /// The first `count` pairs. Without a count, a task or a run gives `usual` pairs, and a user's own are all taken.
    pub fn texts(
        &self,
        checkpoint: &Checkpoint,
        count: Option<usize>,
        seed: Option<u64>,
        usual: usize,
    ) -> Result<TextPairs> {
        match self {
            Self::Task(task) => generate_pairs(checkpoint, *task, count.unwrap_or(usual), seed.unwrap_or(1)),
            Self::OfRun(on) => {
                let experience = Subject::new(checkpoint, on.as_deref())?.experience;
                experience.pairs(checkpoint, count.unwrap_or(usual), seed.unwrap_or(1))
            }
            Self::Given(pairs) => {
                require!(seed.is_none(), "a file's pairs have no seed; leave {} out", option("seed"));
                require!(count != Some(0), "the number of pairs must be at least 1");
                pairs.refuse_ids_as_digits(checkpoint)?;
                let mut pairs = pairs.clone();
                pairs.truncate(count.unwrap_or(usize::MAX));
                Ok(pairs)
            }
        }
    }
}
