use super::{
    attn_texts::TextFlags,
    checkpoint::CheckpointOptions,
    delivery::Delivery,
    options::{Json, SnapshotOptions},
};
use crate::jobs::{PredictOptions, predict, predict_examples};
use data::{Result, error::require};

/// Show a model's top predictions for the next token, a masked token or a label
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lego-interp predict --ckpt hf:openai-community/gpt2 --text \"The capital of France is\"\n  \
    lego-interp predict --ckpt hf:google-bert/bert-base-uncased --text \"The keys [MASK] on the table.\""
)]
#[command(group = clap::ArgGroup::new("texts"))]
#[command(mut_arg("ckpt", |ckpt| ckpt.value_name("MODEL").help(
    "A Hugging Face folder, hf:NAME[@REVISION], an imported model, or a run on text. \
     Add @after-K or @step-N to choose a snapshot of a run"
)))]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    #[command(flatten)]
    texts: TextFlags,
    #[command(flatten)]
    options: PredictOptions,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<Delivery> {
        let texts = self.texts.read()?;
        require!(
            texts.is_some() || self.snapshot.is_run_on_text(),
            "only a run on text has test examples to predict; give --text or --text-file"
        );
        let checkpoint = self.checkpoint.open(&self.snapshot.name()?)?;
        let report = match texts {
            None => predict_examples(&checkpoint, &self.options)?,
            Some(texts) => predict(&checkpoint, &texts, &self.options)?,
        };
        Ok(report.outcome().into())
    }
}
