use super::{
    checkpoint::CheckpointOptions,
    delivery::Delivery,
    options::{Json, SnapshotOptions},
    output::Bar,
};
use crate::jobs::{AnyModel, EvalOptions, eval};
use data::Result;

/// Measure accuracy and loss on a run's test sets or on a file of examples
///
/// An answer counts as correct if each of its tokens is the model's top prediction. Text without answers is
/// scored token by token. A LEGO run is scored at each position of the chain.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp eval --ckpt run7 --after 2 --on 1\n  \
    lego-interp eval --ckpt hf:distilbert/distilgpt2 --examples examples/sentences.txt")]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    #[command(flatten)]
    options: EvalOptions,
    #[command(flatten)]
    json: Json,
    #[command(flatten, next_help_heading = "Pretrained models and runs on text")]
    checkpoint: CheckpointOptions,
}

impl Arguments {
    pub fn run(self) -> Result<Delivery> {
        if hub::is_pretrained(&self.snapshot.ckpt) {
            let checkpoint = self.checkpoint.open(&self.snapshot.name()?)?;
            return Ok(eval(AnyModel::Pretrained(&checkpoint), &self.options, &Bar::new())?.outcome().into());
        }
        let (run, pick) = self.snapshot.lego()?;
        self.checkpoint.refuse()?;
        Ok(eval(AnyModel::Snapshot(&run, pick), &self.options, &Bar::new())?.outcome().into())
    }
}
