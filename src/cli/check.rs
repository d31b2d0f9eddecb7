use std::path::PathBuf;

use super::{checkpoint::CheckpointOptions, delivery::Delivery, options::Json};
use crate::{
    check::{Conditions, needs_inputs},
    jobs::{BaselineFile, CheckInputs, CheckedModel, PairsInput, check},
};
use data::Result;
use hub::is_pretrained;
use interp::{causal::Objective, prompts::read_texts};
use lego::runs::Run;

/// Save a model's loss, accuracy and attention as a baseline, or exit with 1 if they have moved from one
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("file").required(true),
    group = clap::ArgGroup::new("texts").multiple(true),
    after_help = "Examples:\n  lego-interp check --ckpt run7 --save-baseline run7.toml\n  \
        lego-interp check --ckpt run7 --baseline run7.toml"
)]
pub struct Arguments {
    /// A run's folder, a name under checkpoints/, or the built-in run7; with --text-file or --pairs, a Hugging Face
    /// folder, hf:NAME[@REVISION] or an import
    #[arg(long, value_name = "MODEL")]
    ckpt: PathBuf,
    /// Measure a pretrained model on this UTF-8 file, with one text on each line
    #[arg(long, value_name = "FILE", group = "texts")]
    text_file: Option<PathBuf>,
    /// Measure a pretrained model on a file of pairs of prompts; or on ioi, greater-than or agreement
    #[arg(long, value_name = "PAIRS", group = "texts")]
    pairs: Option<PathBuf>,
    /// logit-difference, probability-difference, log-probability or kl [default: the baseline's, or logit-difference]
    #[arg(long)]
    objective: Option<Objective>,
    /// Write what the model gives now to this TOML file
    #[arg(long, value_name = "FILE", group = "file")]
    save_baseline: Option<PathBuf>,
    /// Measure the model again, and compare it with this file
    #[arg(long, value_name = "FILE", group = "file")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<Delivery> {
        let file = BaselineFile::open(self.baseline, self.save_baseline)?;
        let inputs = CheckInputs {
            texts: self.text_file.as_deref().map(read_texts).transpose()?,
            pairs: self.pairs.as_deref().map(PairsInput::read).transpose()?,
            objective: self.objective,
            custom_objective: None,
        };
        let report = if inputs.texts.is_some() || inputs.pairs.is_some() {
            let checkpoint = self.checkpoint.open(&self.ckpt)?;
            check(CheckedModel::Pretrained(&checkpoint), &inputs, file, &self.conditions)?
        } else if is_pretrained(&self.ckpt) {
            return Err(needs_inputs());
        } else {
            check(CheckedModel::Run(&Run::open(&self.ckpt)?), &inputs, file, &self.conditions)?
        };
        Ok(report.outcome().into())
    }
}
