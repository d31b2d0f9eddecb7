use std::path::PathBuf;

use super::{
    checkpoint::CheckpointOptions,
    delivery::Delivery,
    options::{Json, SnapshotOptions},
};
use crate::jobs::{PredictOptions, Texts, predict, predict_examples};
use data::{Result, error::require};
use interp::prompts::read_texts;

/// Show a model's likeliest next tokens, masked tokens or labels: on any text, or on a run's test examples
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lego-interp predict --ckpt hf:openai-community/gpt2 --text \"The capital of France is\"\n  \
    lego-interp predict --ckpt hf:google-bert/bert-base-uncased --text \"The keys [MASK] on the table.\""
)]
#[command(group = clap::ArgGroup::new("texts"))]
#[command(mut_arg("ckpt", |ckpt| ckpt.value_name("MODEL").help(
    "A Hugging Face folder, hf:NAME[@REVISION], an import, or a run on text with an optional @after-K or @step-N"
)))]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    /// A text; may be repeated
    #[arg(long, group = "texts", allow_hyphen_values = true)]
    text: Vec<String>,
    /// A UTF-8 file with one text on each line
    #[arg(long, value_name = "FILE", group = "texts")]
    text_file: Option<PathBuf>,
    /// A second sentence, for a model that reads two; one for each --text
    #[arg(long, value_name = "TEXT", requires = "text", allow_hyphen_values = true)]
    pair: Vec<String>,
    #[command(flatten)]
    options: PredictOptions,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<Delivery> {
        let texts = self.text_file.as_deref().map_or(Ok(self.text), read_texts)?;
        require!(
            !texts.is_empty() || self.snapshot.is_run_on_text(),
            "only a run on text has test examples to predict; give --text or --text-file"
        );
        let checkpoint = self.checkpoint.open(&self.snapshot.name()?)?;
        let report = match texts.is_empty() {
            true => predict_examples(&checkpoint, &self.options)?,
            false => predict(&checkpoint, &Texts { texts, seconds: self.pair }, &self.options)?,
        };
        Ok(report.outcome().into())
    }
}
