//! What a pretrained model is given to read.

use std::path::Path;

use data::{
    Result,
    error::{require, usage},
    options::option,
};
use hub::Checkpoint;
use interp::prompts::{Task, TextPairs, generate_pairs};
use model::Prompt;

/// Some texts, and for a model that reads two sentences, the second of each.
#[derive(Clone, Debug, Default)]
pub struct Texts {
    pub texts: Vec<String>,
    /// Empty, or one for each text.
    pub seconds: Vec<String>,
}

impl Texts {
    /// The texts as a model's prompts, and all that a user should know of the model and of their tokens.
    pub fn prompts(&self, checkpoint: &Checkpoint) -> Result<(Vec<Prompt>, Vec<String>)> {
        let prompts = checkpoint.prompts(&self.texts, &self.seconds)?;
        let warnings = [checkpoint.warnings(), &checkpoint.warnings_about(&prompts)].concat();
        Ok((prompts, warnings))
    }
}

/// Pairs of prompts: a user's own, or those of a built-in task.
#[derive(Clone, Debug)]
pub enum PairsInput {
    Given(TextPairs),
    Task(Task),
}

impl PairsInput {
    /// A file, or else a task's name. Call it before a model is opened, so that a fault in a file costs no download.
    pub fn read(name: &Path) -> Result<Self> {
        match name.to_str().filter(|_| !name.is_file()).map(str::parse::<Task>) {
            Some(Ok(task)) => Ok(Self::Task(task)),
            Some(Err(error)) if !name.exists() && name.extension().is_none() => {
                Err(usage!("{} names no file, and is an {error}", option("pairs")))
            }
            _ => TextPairs::read(name).map(Self::Given),
        }
    }

    /// The first `count` pairs. Without a count, a task gives `usual` pairs, and a user's own are all taken.
    pub fn texts(
        &self,
        checkpoint: &Checkpoint,
        count: Option<usize>,
        seed: Option<u64>,
        usual: usize,
    ) -> Result<TextPairs> {
        match self {
            Self::Task(task) => generate_pairs(checkpoint, *task, count.unwrap_or(usual), seed.unwrap_or(1)),
            Self::Given(pairs) => {
                require!(seed.is_none(), "a file's pairs have no seed; leave {} out", option("seed"));
                require!(count != Some(0), "the number of pairs must be at least 1");
                let mut pairs = pairs.clone();
                pairs.truncate(count.unwrap_or(usize::MAX));
                Ok(pairs)
            }
        }
    }
}
