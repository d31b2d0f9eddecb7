use super::{
    default_name::ExplicitFlags,
    options::{Analyses, Json},
    output::{note, print_files},
};
use crate::jobs::{FiguresOptions, Manuscript, figures};
use data::{Error, Result};

/// Draw figures from the saved tables under analyses/, without running a model
///
/// If analyses/ has no tables for a figure, the figure is drawn from the tables that ship with lego-interp.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp figures fig4 run7 --format pdf\n  \
    lego-interp figures fig4 --panels G,H --no-title --no-caption --width 120mm --out paper")]
pub struct Arguments {
    #[command(flatten)]
    options: FiguresOptions,
    #[command(flatten)]
    analyses: Analyses,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    manuscript: Manuscript,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<()> {
        // A cropped figure, or one of other tables, must not replace the usual one unasked.
        let suffix = match explicit.has("out") {
            true => String::new(),
            false => explicit.suffix(&["names", "format", "preset"]),
        };
        self.analyses.warn_of_stale_tables(self.options.preset);
        let report = figures(&self.analyses.analyses, &self.options, &self.manuscript, &suffix)?;
        report.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        print_files(&report.files, self.json.json)?;
        if report.failures.is_empty() { Ok(()) } else { Err(Error::Failed(report.failures.join("\n  "))) }
    }
}
