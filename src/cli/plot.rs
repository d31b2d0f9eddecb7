use std::path::PathBuf;

use super::{
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::{Analyses, Json},
};
use crate::jobs::{PlotInput, PlotOptions, plot};
use data::Result;
use lego::config::Preset;

/// Plot any column of a study's tables, a run's logs or a CSV file
///
/// The plot shows each seed, and the mean with its confidence interval. Only seeds are averaged, unless you
/// give --mean-over. Any other column that varies becomes a colour or a panel.
///
/// For a study, the default is to plot the end of training, and on LEGO the test set of the experience that
/// was being trained. For a run's logs or a CSV file, time goes on the x axis.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lego-interp plot replay --y performance_maintenance --x replay --color arch\n  \
    lego-interp plot replay --y accuracy --where tested_on=1 --where position=4 --against replay=0 --out kept.pdf\n  \
    lego-interp plot run7 --y accuracy --where position=4"
)]
pub struct Arguments {
    /// A study (its name, folder or file), a run, or a CSV file with one row per observation
    #[arg(value_name = "SOURCE")]
    study: PathBuf,
    #[command(flatten)]
    options: PlotOptions,
    /// Use the tables that `study --preset` wrote for this preset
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
        let input = PlotInput::open(&self.study, &self.analyses.analyses, self.preset)?;
        let name = input.name();
        let spelled: &[&str] = if self.study.as_os_str() == name.as_str() { &["study"] } else { &[] };
        let file = self.out.named_after(explicit, spelled, "plot", &name)?;
        Ok(Delivery::with_figure(plot(&input, &self.options)?.outcome(), file, "figure"))
    }
}
