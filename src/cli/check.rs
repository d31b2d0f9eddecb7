use std::path::PathBuf;

use super::{
    attn_texts::ColumnFlags,
    checkpoint::CheckpointOptions,
    delivery::Delivery,
    options::{Json, snapshot_name},
};
use crate::{
    check::{Conditions, needs_inputs},
    jobs::{BaselineFile, CheckInputs, CheckedModel, PairsInput, Texts, check, lego_snapshot},
};
use data::{Result, store::split_snapshot};
use hub::{is_pretrained, text_run};
use interp::causal::Objective;

/// Save a model's loss, accuracy and attention as a baseline, or exit with 1 if they have moved from one
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("file").required(true),
    group = clap::ArgGroup::new("texts").multiple(true),
    after_help = "Examples:\n  lego-interp check --ckpt run7 --save-baseline run7.toml\n  \
        lego-interp check --ckpt run7 --baseline run7.toml"
)]
pub struct Arguments {
    /// A run's folder, a name under checkpoints/, or the built-in run7, each with an optional @after-K or @step-N; with
    /// --text-file or --pairs, also a Hugging Face folder, hf:NAME[@REVISION] or an import
    #[arg(long, value_name = "MODEL")]
    ckpt: PathBuf,
    /// Measure a pretrained model on a file with one text on each line, or on a .jsonl, .json or .csv file of examples
    #[arg(long, value_name = "FILE", group = "texts")]
    text_file: Option<PathBuf>,
    /// Measure a pretrained model on a file of pairs of prompts; or on ioi, greater-than or agreement
    #[arg(long, value_name = "PAIRS", group = "texts")]
    pairs: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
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
        let given = [self.text_file.is_some(), self.pairs.is_some()];
        let [of_texts, of_pairs] =
            CheckInputs::share_columns(self.columns.of_file(given.contains(&true))?, given);
        let inputs = CheckInputs {
            texts: self.text_file.as_deref().map(|file| Texts::read(file, &of_texts)).transpose()?,
            pairs: self.pairs.as_deref().map(|name| PairsInput::read(name, &of_pairs)).transpose()?,
            objective: self.objective,
            custom_objective: None,
        };
        let (mut conditions, is_given) = (self.conditions, inputs.texts.is_some() || inputs.pairs.is_some());
        let name = snapshot_name(&self.ckpt, conditions.after, conditions.step)?;
        let report = if is_given || text_run(&self.ckpt).is_some() {
            let checkpoint = self.checkpoint.open(&name)?;
            match checkpoint.snapshot.as_ref().filter(|_| split_snapshot(&self.ckpt).1.is_some()) {
                _ if is_given => (conditions.after, conditions.step) = (None, None),
                Some(named) => conditions.name_snapshot(&named.label, named.step),
                None => {}
            }
            check(CheckedModel::Pretrained(&checkpoint), &inputs, file, &conditions)?
        } else if is_pretrained(&self.ckpt) {
            return Err(needs_inputs());
        } else {
            let (run, pick) = lego_snapshot(&self.ckpt)?;
            self.checkpoint.refuse()?;
            if let Some(named) = pick.map(|pick| run.snapshot(pick)).transpose()? {
                conditions.name_snapshot(&named.label, named.step);
            }
            check(CheckedModel::Run(&run), &inputs, file, &conditions)?
        };
        Ok(report.outcome().into())
    }
}
