use std::path::PathBuf;

use super::{checkpoint::CheckpointOptions, delivery::Delivery, options::Json};
use crate::jobs::{PredictOptions, Texts, predict};
use data::Result;
use interp::prompts::read_texts;

/// Show a pretrained model's likeliest next tokens, masked tokens or labels
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lego-interp predict --ckpt hf:openai-community/gpt2 --text \"The capital of France is\"\n  \
    lego-interp predict --ckpt hf:google-bert/bert-base-uncased --text \"The keys [MASK] on the table.\""
)]
#[command(group = clap::ArgGroup::new("texts").required(true))]
pub struct Arguments {
    /// A Hugging Face folder, hf:NAME[@REVISION], or an import
    #[arg(long, value_name = "MODEL")]
    ckpt: PathBuf,
    /// A text; may be repeated
    #[arg(long, group = "texts", allow_hyphen_values = true)]
    text: Vec<String>,
    /// A UTF-8 file with one text on each line
    #[arg(long, value_name = "FILE", group = "texts")]
    text_file: Option<PathBuf>,
    /// A second sentence, for a model that reads two; one for each --text
    #[arg(long, value_name = "TEXT", conflicts_with = "text_file", allow_hyphen_values = true)]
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
        let checkpoint = self.checkpoint.open(&self.ckpt)?;
        Ok(predict(&checkpoint, &Texts { texts, seconds: self.pair }, &self.options)?.outcome().into())
    }
}
