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

/// Test whether a LEGO model computes with a loop or a shortcut
///
/// A loop resolves the clauses of a chain one after another. A shortcut reaches the answer in some other way.
/// The verdict rests on several interventions.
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
