use super::{
    delivery::Delivery,
    options::{Json, SnapshotOptions},
};
use crate::jobs::{AnyModel, EvalOptions, eval};
use data::Result;

/// Measure a snapshot's accuracy at each chain position
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp eval --ckpt run7 --after 2 --on 1")]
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
        let run = self.snapshot.run()?;
        Ok(eval(AnyModel::Snapshot(&run, self.snapshot.pick()), &self.options)?.outcome().into())
    }
}
