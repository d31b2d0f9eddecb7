use super::{
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::{Json, SnapshotOptions},
    report::deliver_grids,
};
use crate::jobs::{
    AnyModel,
    causal::{ChainTestOptions, explain},
};
use data::Result;

/// Say whether a model runs a loop or a shortcut, from a battery of interventions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp explain --ckpt run7")]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    #[command(flatten)]
    options: ChainTestOptions,
    #[command(flatten)]
    out: FigureOut,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        self.out.check(4)?;
        let (run, pick) = self.snapshot.lego()?;
        let report = explain(AnyModel::Snapshot(&run, pick), &self.options)?;
        Ok(deliver_grids(explicit, &self.out, "explain", &[], &report))
    }
}
