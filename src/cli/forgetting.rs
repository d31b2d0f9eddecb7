use std::path::PathBuf;

use super::{
    default_name::ExplicitFlags, delivery::Delivery, figure_out::FigureOut, options::Json,
    report::deliver_grids,
};
use crate::jobs::{ForgettingOptions, forgetting};
use data::Result;
use lego::runs::Run;

/// Find what a later experience destroyed: swap weights and activations between two snapshots
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp forgetting --ckpt run7 --from 1 --after 2")]
pub struct Arguments {
    /// A run's folder, a name under checkpoints/, or the built-in run7
    #[arg(long, value_name = "RUN")]
    ckpt: PathBuf,
    #[command(flatten)]
    options: ForgettingOptions,
    #[command(flatten)]
    out: FigureOut,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        self.out.check(3)?;
        let report = forgetting(&Run::open(&self.ckpt)?, &self.options)?;
        Ok(deliver_grids(explicit, &self.out, "forgetting", &["from", "from-step"], &report))
    }
}
