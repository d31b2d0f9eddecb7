//! The texts or pairs on which pretrained models are compared.

use std::{collections::HashMap, path::Path};

use serde::Serialize;

use super::DiffOptions;
use crate::jobs::PairsInput;
use data::{Result, error::usage, options::option};
use hub::Checkpoint;
use interp::{
    causal::{CustomObjective, Objective},
    diff::{EvalSet, TextExample},
    prompts::{PairSet, tokenize_pairs},
};
use model::Prompt;

/// The number of pairs that a built-in task gives.
const GENERATED: usize = 64;

/// Without a skill, the models are snapshots of LEGO runs, and are measured on chains.
#[derive(Default)]
pub struct DiffInputs {
    /// What the earlier model could do.
    pub skill: Option<SkillInput>,
    /// What the later model has learned.
    pub new_skill: Option<SkillInput>,
    /// Takes the place of the options' objective.
    pub custom_objective: Option<CustomObjective>,
}

pub enum SkillInput {
    /// `source` is what reports call the examples.
    Texts {
        source: String,
        examples: Vec<TextExample>,
    },
    Pairs(PairsInput),
}

/// A skill's inputs as one model reads them.
pub(super) struct Tokenized {
    pub eval_set: EvalSet,
    /// The texts that a later tokenizer must cut in the same way.
    pub texts: Vec<String>,
    /// The prompts for head scores, without the masks that the loss needs.
    pub prompts: Vec<Prompt>,
    pub pairs: Option<PairSet>,
}

/// What a report says of an evaluation set.
#[derive(Clone, Debug, Serialize)]
pub struct EvalSummary {
    pub source: String,
    pub inputs: usize,
    pub measure: String,
}

impl From<&EvalSet> for EvalSummary {
    fn from(eval_set: &EvalSet) -> Self {
        Self { source: eval_set.source.clone(), inputs: eval_set.inputs(), measure: eval_set.measure.clone() }
    }
}

impl SkillInput {
    pub fn read_texts(path: &Path) -> Result<Self> {
        Ok(Self::Texts { source: path.display().to_string(), examples: TextExample::read(path)? })
    }

    /// The texts or the pairs, whichever were given.
    pub fn either(texts: Option<Self>, pairs: Option<PairsInput>) -> Result<Option<Self>> {
        match (texts, pairs) {
            (Some(_), Some(_)) => {
                Err(usage!("give a skill as {} or as {}, not as both", option("text-file"), option("pairs")))
            }
            (texts, pairs) => Ok(texts.or(pairs.map(Self::Pairs))),
        }
    }

    pub(super) fn tokenize(
        &self,
        checkpoint: &Checkpoint,
        options: &DiffOptions,
        custom: Option<&CustomObjective>,
    ) -> Result<Tokenized> {
        let count = options.repair.inputs;
        match self {
            Self::Texts { source, examples } => {
                let examples = &examples[..examples.len().min(count.unwrap_or(usize::MAX))];
                let eval_set = EvalSet::of_texts(checkpoint, source, examples)?;
                let texts = Vec::from_iter(eval_set.examples.iter().map(|example| example.name.clone()));
                Ok(Tokenized { eval_set, prompts: checkpoint.prompts(&texts, &[])?, texts, pairs: None })
            }
            Self::Pairs(input) => {
                let texts = input.texts(checkpoint, count, options.pairs.seed, GENERATED)?;
                let pairs = tokenize_pairs(checkpoint, &texts)?;
                let objective = options.pairs.objective.unwrap_or(Objective::LogitDifference);
                let mut eval_set = EvalSet::of_pairs(&pairs, objective, custom)?;
                // Tokenized pairs know only their rows' names, and the report shows numbers and prompts.
                let by_row = HashMap::<_, _>::from_iter(
                    texts.pairs.iter().zip(1..).map(|(pair, number)| (&pair.row, (number, &pair.prompts[0]))),
                );
                for example in &mut eval_set.examples {
                    if let Some(&(number, prompt)) = by_row.get(&example.name) {
                        (example.number, example.name) = (number, prompt.clone());
                    }
                }
                Ok(Tokenized {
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
