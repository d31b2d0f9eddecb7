use super::{
    checkpoint::CheckpointOptions,
    delivery::Delivery,
    options::{Json, SnapshotOptions},
    output::Bar,
};
use crate::jobs::{AnyModel, EvalOptions, eval};
use data::Result;

/// Measure accuracy and loss: of a run on its test sets, or of any model on a file of examples
///
/// An answer is right if every one of its tokens is the likeliest; text without answers counts single tokens. A LEGO
/// run is measured at each chain position.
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
    #[command(flatten, next_help_heading = "On a pretrained model or a run on text")]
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
