//! A pretrained model's likeliest answers.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Outcome, Texts,
    common::text::{bold, grid, merged, number, quoted},
};
use data::Result;
use hub::Checkpoint;
use interp::observe::{self, Prediction};
use model::Output;

const TOP: usize = 5;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct PredictOptions {
    /// The number of answers to show [default: 5]
    #[arg(long, value_name = "K")]
    pub top: Option<usize>,
}

#[derive(Debug)]
pub struct PredictReport {
    /// The model's name.
    pub source: String,
    pub output: Output,
    pub warnings: Vec<String>,
    pub texts: Vec<PredictedText>,
}

#[derive(Debug, Serialize)]
pub struct PredictedText {
    pub text: String,
    /// The second sentence.
    pub pair: Option<String>,
    /// The tokens as the tokenizer's vocabulary spells them.
    pub tokens: Vec<String>,
    /// The tokens as readable text, each in quotes.
    #[serde(skip)]
    pub quoted: Vec<String>,
    /// One for each position at which the model answers.
    #[serde(skip)]
    pub predictions: Vec<Prediction>,
}

pub fn predict(checkpoint: &Checkpoint, texts: &Texts, options: &PredictOptions) -> Result<PredictReport> {
    let output = checkpoint.model().output()?;
    let (prompts, warnings) = texts.prompts(checkpoint)?;
    let predictions = observe::predict(checkpoint, &prompts, options.top.unwrap_or(TOP))?;
    let predicted =
        prompts.iter().zip(predictions).enumerate().map(|(index, (prompt, predictions))| PredictedText {
            text: texts.texts[index].clone(),
            pair: texts.seconds.get(index).cloned(),
            tokens: checkpoint.tokens(prompt.tokens()),
            quoted: prompt.tokens().iter().map(|&id| quoted(checkpoint, &[id])).collect(),
            predictions,
        });
    Ok(PredictReport { source: checkpoint.source().to_owned(), output, warnings, texts: predicted.collect() })
}

impl PredictReport {
    pub fn outcome(&self) -> Outcome {
        let rows = self.texts.iter().flat_map(|text| {
            text.predictions.iter().map(move |prediction| merged([json!(text), json!(prediction)]))
        });
        let json = json!({
            "source": self.source, "output": self.output, "warnings": self.warnings, "results": Vec::from_iter(rows),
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
        for Prediction { position, top, .. } in &text.predictions {
            for (rank, answer) in top.iter().enumerate() {
                let at = if rank == 0 {
                    format!("{position} {}", text.quoted[position - 1])
                } else {
                    String::new()
                };
                let shown = if is_label { answer.token.clone() } else { format!("{:?}", answer.token) };
                rows.push(vec![
                    at,
                    shown,
                    answer.id.to_string(),
                    number(answer.logit),
                    number(answer.probability),
                ]);
            }
        }
        let table = grid(["read at", self.output.name(), "id", "logit", "probability"], rows);
        format!("Tokens: {}\n{table}", text.quoted.join(" "))
    }
}
