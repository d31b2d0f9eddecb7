use super::{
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
}

impl Arguments {
    pub fn run(self) -> Result<Delivery> {
        if hub::is_pretrained(&self.snapshot.ckpt) {
            let checkpoint = match self.snapshot.pick() {
                lego::runs::Pick::Last => {
                    hub::Checkpoint::open(&self.snapshot.ckpt, hub::Loading::default())?
                }
                pick => text::Run::open(&self.snapshot.ckpt)?.checkpoint(pick, hub::Loading::default())?,
            };
            return Ok(eval(AnyModel::Pretrained(&checkpoint), &self.options, &Bar::new())?.outcome().into());
        }
        let run = self.snapshot.run()?;
        Ok(eval(AnyModel::Snapshot(&run, self.snapshot.pick()), &self.options, &Bar::new())?.outcome().into())
    }
}
