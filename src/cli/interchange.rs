use super::{
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::{Json, SnapshotOptions},
    report::deliver_grids,
};
use crate::jobs::{
    AnyModel,
    causal::{ChainTestOptions, interchange},
};
use data::Result;

/// Run interchange interventions on a LEGO model
///
/// The residual stream at one clause is replaced with the stream from another chain. The command measures
/// whether the later variables then take the values that follow from the replacement.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp interchange --ckpt run7")]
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
        self.out.check(3)?;
        let (run, pick) = self.snapshot.lego()?;
        let report = interchange(AnyModel::Snapshot(&run, pick), &self.options)?;
        Ok(deliver_grids(explicit, &self.out, "interchange", &[], &report))
    }
}
