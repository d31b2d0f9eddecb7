//! A model's likeliest answers to some texts, or to a run's test examples.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Outcome, Texts,
    common::FOR_OWN_INPUTS,
    common::text::{bold, grid, merged, number},
};
use data::{
    Result,
    error::require,
    options::{option, refuse},
};
use hub::Checkpoint;
use interp::{
    observe::{self, Prediction},
    prompts::{LeftOut, Masks, TextPrompt, TextPrompts, TextUse},
};
use model::Output;
use text::watch::Subject;

const TOP: usize = 5;
const EXAMPLES: usize = 4;
/// A long test example is predicted only at its last few targets.
const TARGETS: usize = 8;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct PredictOptions {
    /// The number of predictions to show [default: 5]
    #[arg(long, value_name = "K")]
    pub top: Option<usize>,
    /// For a run, predict on the test examples of this experience, given by name or number [default: the
    /// experience that the snapshot was training on]
    #[arg(long, value_name = "SET")]
    pub on: Option<String>,
    /// The number of test examples [default: 4]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
}

#[derive(Debug)]
pub struct PredictReport {
    /// The model's name.
    pub source: String,
    pub output: Output,
    pub warnings: Vec<String>,
    pub left_out: LeftOut,
    pub texts: Vec<PredictedText>,
}

#[derive(Debug, Serialize)]
pub struct PredictedText {
    pub text: String,
    /// The line of the file on which it begins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// The second sentence.
    pub pair: Option<String>,
    /// The tokens as the tokenizer's vocabulary spells them.
    pub tokens: Vec<String>,
    /// The tokens as readable text.
    pub labels: Vec<String>,
    pub ids: Vec<u32>,
    /// One for each position at which the model answers.
    #[serde(skip)]
    pub predictions: Vec<Prediction>,
    /// In a test example, the right answer at each of those positions.
    #[serde(skip)]
    pub correct: Vec<String>,
}

pub fn predict(checkpoint: &Checkpoint, texts: &Texts, options: &PredictOptions) -> Result<PredictReport> {
    refuse(&[("on", options.on.is_some()), ("inputs", options.inputs.is_some())], FOR_OWN_INPUTS)?;
    checkpoint.model().output()?;
    let texts = texts.prompts(checkpoint, TextUse::Prompt)?;
    for (text, number) in texts.items.iter().zip(1..) {
        checkpoint.check_readouts(&text.example.name(number), &text.prompt)?;
    }
    report(checkpoint, texts, options)
}

/// Predicts some test examples of the run on text that the checkpoint is a snapshot of. Each answer's later tokens are
/// predicted from its right earlier ones.
pub fn predict_examples(checkpoint: &Checkpoint, options: &PredictOptions) -> Result<PredictReport> {
    require!(
        checkpoint.snapshot.is_some(),
        "{} is no run on text, so it has no test examples; give it a text with {}",
        checkpoint.source(),
        option("text")
    );
    let examples =
        Subject::new(checkpoint, options.on.as_deref())?.examples(options.inputs.unwrap_or(EXAMPLES))?;
    let (mut items, mut correct) = (Vec::new(), Vec::new());
    for example in examples {
        let mut tokenized = example.tokenize(checkpoint, "a test example", Masks::Fixed)?;
        let skipped = tokenized.targets.len().saturating_sub(TARGETS);
        tokenized.prompt.readouts.drain(..skipped);
        correct
            .push(Vec::from_iter(tokenized.targets[skipped..].iter().map(|&id| checkpoint.class_name(id))));
        let (text, prompt, offsets) = (tokenized.text, tokenized.prompt, tokenized.offsets);
        items.push(TextPrompt { example, text, second: None, prompt, offsets });
    }
    let texts = TextPrompts { items, left_out: LeftOut::default(), warnings: checkpoint.warnings().to_vec() };
    let mut report = report(checkpoint, texts, options)?;
    report.texts.iter_mut().zip(correct).for_each(|(text, correct)| text.correct = correct);
    Ok(report)
}

fn report(checkpoint: &Checkpoint, texts: TextPrompts, options: &PredictOptions) -> Result<PredictReport> {
    let (source, output) = (checkpoint.source().to_owned(), checkpoint.model().output()?);
    let predictions = observe::predict(checkpoint, &texts.prompts(), options.top.unwrap_or(TOP))?;
    let TextPrompts { items, left_out, warnings } = texts;
    let predicted = items.into_iter().zip(predictions).map(|(item, predictions)| PredictedText {
        line: item.example.line,
        tokens: checkpoint.tokens(item.prompt.tokens()),
        labels: checkpoint.readable(item.prompt.tokens()),
        ids: item.prompt.tokens().to_vec(),
        text: item.text,
        pair: item.second,
        predictions,
        correct: Vec::new(),
    });
    Ok(PredictReport { source, output, warnings, left_out, texts: predicted.collect() })
}

impl PredictReport {
    pub fn outcome(&self) -> Outcome {
        let rows = self.texts.iter().flat_map(|text| {
            text.predictions.iter().enumerate().map(move |(index, prediction)| {
                let correct = text.correct.get(index).map(|answer| json!({ "correct": answer }));
                merged([json!(text), json!(prediction)].into_iter().chain(correct))
            })
        });
        let json = json!({
            "source": self.source, "output": self.output, "warnings": self.warnings, "left_out": self.left_out,
            "results": Vec::from_iter(rows),
        });
        let tables = Vec::from_iter(self.texts.iter().map(|text| self.table(text))).join("\n\n");
        Outcome {
            notes: self.warnings.clone(),
            ..Outcome::new(format!("{}\n{tables}", bold(&self.source)), json)
        }
    }

    fn table(&self, text: &PredictedText) -> String {
        let is_label = matches!(self.output, Output::SequenceLabel | Output::TokenLabel);
        let mut rows = Vec::new();
        let shown = |answer: &String| if is_label { answer.clone() } else { format!("{answer:?}") };
        for (index, Prediction { position, top, .. }) in text.predictions.iter().enumerate() {
            for (rank, answer) in top.iter().enumerate() {
                let at = if rank == 0 {
                    format!("{position} {:?}", text.labels[position - 1])
                } else {
                    String::new()
                };
                let correct =
                    text.correct.get(index).map(|right| if rank == 0 { shown(right) } else { String::new() });
                let cells = [
                    at,
                    shown(&answer.token),
                    answer.id.to_string(),
                    number(answer.logit),
                    number(answer.probability),
                ];
                rows.push(cells.into_iter().chain(correct).collect());
            }
        }
        let header = ["read at", self.output.name(), "id", "logit", "probability"];
        let table = grid(header.into_iter().chain((!text.correct.is_empty()).then_some("correct")), rows);
        format!(
            "Tokens: {}\n{table}",
            Vec::from_iter(text.labels.iter().map(|token| format!("{token:?}"))).join(" ")
        )
    }
}
