use std::path::PathBuf;

use super::{
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::{Analyses, Json},
};
use crate::{
    jobs::{PlotOptions, plot},
    study::Study,
};
use data::Result;
use lego::config::Preset;

/// Draw any column of a study's tables against its axes, with each seed and the mean's interval
///
/// Nothing is averaged but seeds, unless --mean-over says so. A column that you do not place becomes a colour or a
/// panel, except that time defaults to the end of training, and the test set to the one then being trained.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lego-interp plot replay --y performance_maintenance --x replay --color arch\n  \
    lego-interp plot replay --y accuracy --where tested_on=1 --where position=4 --against replay=0 --out kept.pdf"
)]
pub struct Arguments {
    /// A study's name, its folder or its file
    study: PathBuf,
    #[command(flatten)]
    options: PlotOptions,
    /// Use the tables that `study --preset` made at this size
    #[arg(long)]
    preset: Option<Preset>,
    #[command(flatten)]
    analyses: Analyses,
    #[command(flatten)]
    out: FigureOut,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let study = Study::open(&self.study, &self.analyses.analyses, self.preset)?;
        let spelled: &[&str] = if self.study.as_os_str() == study.name.as_str() { &["study"] } else { &[] };
        let file = self.out.named_after(explicit, spelled, "plot", &study.name)?;
        Ok(Delivery::with_figure(plot(&study, &self.options)?.outcome(), file, "figure"))
    }
}
