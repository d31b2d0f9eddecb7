//! The accuracy and loss of a model that reads text.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;
use serde_json::json;

use super::EvalOptions;
use crate::jobs::{
    Outcome, Progress,
    common::text::{bold, grid, number},
};
use data::{
    Result,
    error::{require, usage},
    options::{option, refuse},
    printable,
};
use hub::Checkpoint;
use interp::prompts::Reason;
use text::{Counted, ExampleSet, Run, Score};

#[derive(Debug, Serialize)]
pub struct SetScore {
    /// An experience's name, or a file's.
    pub tested_on: String,
    #[serde(flatten)]
    pub score: Score,
    /// How many examples of the whole test set also stand in the run's training data; `None` for a file.
    pub seen_in_training: Option<usize>,
    /// How many texts were split, and how many skipped.
    pub left_out: BTreeMap<Reason, usize>,
}

#[derive(Debug, Serialize)]
pub struct TextScores {
    /// The model's name.
    pub source: String,
    /// The label and the step of a run's snapshot.
    pub snapshot: Option<String>,
    pub step: Option<u64>,
    pub warnings: Vec<String>,
    pub results: Vec<SetScore>,
}

pub(super) fn eval(
    checkpoint: &Checkpoint,
    options: &EvalOptions,
    progress: &dyn Progress,
) -> Result<TextScores> {
    let EvalOptions { chains, examples, columns, inputs } = options;
    refuse(
        &[("length", chains.length.is_some()), ("layers", chains.layers.is_some())],
        "is for the chains of a LEGO run",
    )?;
    require!(*inputs != Some(0), "{} must be at least 1", option("inputs"));
    let (mut results, mut warnings) = (Vec::new(), checkpoint.warnings().to_vec());
    let mut add = |tested_on: String, set: &ExampleSet, seen_in_training| {
        let score = Score::of(checkpoint, set, inputs.unwrap_or(usize::MAX), &|share| {
            progress.report(share, &tested_on)
        });
        score.map(|score| {
            results.push(SetScore { tested_on, score, seen_in_training, left_out: set.left_out() })
        })
    };
    if let Some(file) = examples {
        refuse(
            &[("on", chains.on.is_some())],
            "chooses a run's test set, and cannot be used with a file of examples",
        )?;
        let mut set = ExampleSet::of_file(file, &columns.clone().unwrap_or_default())?;
        set.fit(checkpoint)?;
        warnings.extend(set.warnings("test"));
        add(Path::new(file.file_name().unwrap_or_default()).display().to_string(), &set, None)?;
    } else {
        let run = Run::of(checkpoint)?.ok_or_else(|| {
            let source = checkpoint.source();
            usage!(
                "{source} is a pretrained model, not a run with test sets; give it a file with {}",
                option("examples")
            )
        })?;
        let chosen = chains.on.as_deref().map(|name| run.index_of(name)).transpose()?;
        for (index, experience) in run.experiences()?.iter_mut().enumerate() {
            if chosen.is_none_or(|chosen| chosen == index) {
                experience.test.fit(checkpoint)?;
                warnings.extend(experience.warnings());
                add(experience.name.clone(), &experience.test, Some(experience.seen_in_training))?;
            }
        }
    }
    let snapshot = checkpoint.snapshot.as_ref();
    Ok(TextScores {
        source: checkpoint.source().to_owned(),
        snapshot: snapshot.map(|snapshot| snapshot.label.clone()),
        step: snapshot.map(|snapshot| snapshot.step),
        warnings,
        results,
    })
}

impl TextScores {
    pub fn outcome(&self) -> Outcome {
        let row = |SetScore { tested_on, score, .. }: &SetScore| {
            let [accuracy, chance, loss] = [score.accuracy, score.chance, score.loss].map(number);
            vec![
                tested_on.clone(),
                accuracy,
                number(score.restricted_accuracy),
                chance,
                score.accuracy_of.to_string(),
                loss,
                score.examples.to_string(),
            ]
        };
        let table = grid(
            ["tested on", "accuracy", "restricted", "chance", "counting", "loss", "examples"],
            self.results.iter().map(row),
        );
        let meanings = [
            (
                Counted::Answers,
                "An answer is right if every one of its tokens is the likeliest. Restricted is the accuracy when only \
                 the tokens of the set's answers may be chosen. ",
            ),
            (Counted::Tokens, "Text without answers counts each token that is the likeliest. "),
        ];
        let is_used = |counted: Counted| self.results.iter().any(|set| set.score.accuracy_of == counted);
        let meanings =
            String::from_iter(meanings.iter().filter(|meaning| is_used(meaning.0)).map(|meaning| meaning.1));
        let step = self.step.map(|step| format!(" (step {step})")).unwrap_or_default();
        let title = bold(printable::line(format!("{}{step}", self.source)));
        let text = format!("{title}\n{table}\n{meanings}The loss is that of a target token, in nats.");
        Outcome { notes: self.warnings.clone(), ..Outcome::new(text, json!(self)) }
    }
}
