//! The texts or pairs on which pretrained models are compared.

use std::collections::HashMap;

use serde::Serialize;

use super::{DiffOptions, TEST_INPUTS};
use crate::jobs::PairsInput;
use data::{Result, error::usage, options::option};
use hub::Checkpoint;
use interp::{
    causal::{CustomObjective, Objective},
    diff::EvalSet,
    observe::{Signature, Spans, without_spans},
    prompts::{LeftOut, PairSet, TextUse, Texts, tokenize_pairs},
};
use model::Prompt;
use text::watch::Subject;

/// The number of pairs that a built-in task gives.
const GENERATED: usize = 64;

/// Without a skill, the models are snapshots of runs, and are measured on their own test sets.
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
    Texts(Texts),
    Pairs(PairsInput),
    /// The test examples of an experience of the model's run, by name or number; by default, of the one that was
    /// being trained at the snapshot.
    OfRun(Option<String>),
}

/// A skill's inputs as one model reads them.
pub(super) struct Tokenized {
    pub eval_set: EvalSet,
    /// The texts that a later tokenizer must cut in the same way.
    pub texts: Vec<String>,
    /// The prompts for head scores, and the signatures that are among those scores.
    pub prompts: Vec<(Prompt, Spans)>,
    pub signatures: Vec<Signature>,
    pub pairs: Option<PairSet>,
}

/// What a report says of an evaluation set.
#[derive(Clone, Debug, Serialize)]
pub struct EvalSummary {
    pub source: String,
    pub inputs: usize,
    pub measure: String,
    pub left_out: LeftOut,
}

impl From<&EvalSet> for EvalSummary {
    fn from(eval_set: &EvalSet) -> Self {
        Self {
            source: eval_set.source.clone(),
            inputs: eval_set.inputs(),
            measure: eval_set.measure.clone(),
            left_out: eval_set.left_out.clone(),
        }
    }
}

impl SkillInput {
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
            Self::Texts(given) => {
                let fitted = given.first_prompts(checkpoint, TextUse::Scored, count.unwrap_or(usize::MAX))?;
                let mut eval_set = EvalSet::of_texts(checkpoint, &given.source, &fitted.examples())?;
                eval_set.warnings.extend(fitted.left_out.warnings(&given.source));
                eval_set.left_out = fitted.left_out;
                let kept = eval_set.examples.iter().map(|example| &fitted.items[example.number - 1]);
                let texts = kept.clone().map(|item| item.text.clone()).collect();
                let kept = Texts::new(&given.source, kept.map(|item| item.example.clone()).collect());
                let prompts = without_spans(kept.prompts(checkpoint, TextUse::Read)?.prompts());
                Ok(Tokenized { eval_set, prompts, signatures: Vec::new(), texts, pairs: None })
            }
            Self::OfRun(on) => {
                let (subject, count) =
                    (Subject::new(checkpoint, on.as_deref())?, count.unwrap_or(TEST_INPUTS));
                let source = format!("test set {}", subject.experience.name);
                let eval_set = EvalSet::of_texts(checkpoint, &source, &subject.examples(count)?)?;
                let prompts = subject.watched(Some(count))?;
                // A circuit is tested on the half of the pairs that did not choose it.
                let pairs =
                    options.row.circuit.as_ref().map(|_| subject.experience.pairs(checkpoint, 2 * count, 1));
                Ok(Tokenized {
                    texts: eval_set.examples.iter().map(|example| example.name.clone()).collect(),
                    signatures: subject.signatures_on(&prompts)?,
                    pairs: pairs.map(|pairs| tokenize_pairs(checkpoint, &pairs?)).transpose()?,
                    prompts,
                    eval_set,
                })
            }
            Self::Pairs(input) => {
                let texts = input.texts(checkpoint, count, options.pairs.seed, GENERATED)?;
                let pairs = tokenize_pairs(checkpoint, &texts)?;
                let objective = options.pairs.objective.unwrap_or(Objective::usual(&pairs));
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
                    prompts: without_spans(
                        eval_set.examples.iter().map(|example| example.prompt.without_answers()),
                    ),
                    signatures: Vec::new(),
                    pairs: Some(pairs),
                    eval_set,
                })
            }
        }
    }
}
