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

/// Save a baseline of a model's behaviour, or check a model against a baseline
///
/// A baseline records loss, accuracy and attention. The check exits with status 1 if they have drifted.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("file").required(true),
    group = clap::ArgGroup::new("texts").multiple(true),
    after_help = "Examples:\n  lego-interp check --ckpt run7 --save-baseline run7.toml\n  \
        lego-interp check --ckpt run7 --baseline run7.toml"
)]
pub struct Arguments {
    /// A run folder, a name under checkpoints/, or the built-in run7. Add @after-K or @step-N to choose a
    /// snapshot. With --text-file or --pairs, you can also give a Hugging Face folder, hf:NAME[@REVISION] or
    /// an imported model
    #[arg(long, value_name = "MODEL")]
    ckpt: PathBuf,
    /// Measure a pretrained model on this file: one text per line, or examples in .jsonl, .json or .csv
    #[arg(long, value_name = "FILE", group = "texts")]
    text_file: Option<PathBuf>,
    /// Measure a pretrained model on pairs of prompts: a file, or the built-in task ioi, greater-than or
    /// agreement
    #[arg(long, value_name = "PAIRS", group = "texts")]
    pairs: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    /// The metric on pairs: logit-difference, probability-difference, log-probability or kl [default: the
    /// baseline's metric, or else logit-difference]
    #[arg(long)]
    objective: Option<Objective>,
    /// Measure the model, and save the results to this TOML file as a baseline
    #[arg(long, value_name = "FILE", group = "file")]
    save_baseline: Option<PathBuf>,
    /// Measure the model, and compare the results with this baseline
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
