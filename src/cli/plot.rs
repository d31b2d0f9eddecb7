use std::path::PathBuf;

use serde_json::json;

use super::{
    call::Call,
    figure_out::FigureOut,
    options::{Analyses, Json},
    outcome::Outcome,
    output::{grid, number},
    pairs_report::interval,
};
use crate::{
    config::Preset,
    study::{Measure, Plot, PlotRow, Study},
};
use data::Result;

/// The rows that are printed.
const ROWS: usize = 60;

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
    /// A column or a metric, such as accuracy, forward_transfer or verdict; several may be joined by commas
    #[arg(long, value_name = "COLUMN", required = true, value_delimiter = ',')]
    y: Vec<String>,
    /// An axis of the study, or a column such as layer or epoch [default: an axis]
    #[arg(long, value_name = "AXIS")]
    x: Option<String>,
    /// An axis or column with a colour for each value [default: another axis]
    #[arg(long, value_name = "AXIS")]
    color: Option<String>,
    /// An axis or column with a panel for each value
    #[arg(long, value_name = "AXIS", value_delimiter = ',')]
    facet: Vec<String>,
    /// Keep only these rows, such as position=5 or layer=4,5,6; may be repeated
    #[arg(long = "where", value_name = "COLUMN=VALUES")]
    filters: Vec<String>,
    /// Average over this column within each seed, such as head
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    mean_over: Vec<String>,
    /// Draw each seed's difference from this condition, such as replay=0
    #[arg(long, value_name = "AXIS=VALUE")]
    against: Option<String>,
    /// The table to read [default: the first that has the columns]
    #[arg(long)]
    table: Option<Measure>,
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
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        let study = Study::open(&self.study, &self.analyses.analyses, self.preset)?;
        let spelled: &[&str] = if self.study.as_os_str() == study.name.as_str() { &["study"] } else { &[] };
        let file = self.out.named_after(call, spelled, "plot", &study.name)?;
        let Self { y, x, color, facet: facets, filters, mean_over, against, table, .. } = self;
        let plotted = study.plot(&Plot { y, x, color, facets, filters, mean_over, against, table })?;

        let columns = plotted.results[0].labels.keys().map(String::as_str);
        let cells = |row: &PlotRow| {
            let labels = row.labels.values().map(|label| label.as_str().unwrap_or_default().to_owned());
            let numbers = [number(row.mean), interval(row.low, row.high), row.seeds.to_string()];
            [row.y.clone()].into_iter().chain(labels).chain(numbers).collect()
        };
        let header = ["y"].into_iter().chain(columns).chain([
            if plotted.against.is_some() { "difference" } else { "mean" },
            "95% interval",
            "seeds",
        ]);
        let mut lines = vec![
            console::style(&plotted.title).bold().to_string(),
            format!("{}\n", plotted.method),
            grid(header, plotted.results.iter().take(ROWS).map(cells)),
        ];
        let more = plotted.results.len().saturating_sub(ROWS);
        lines.extend((more > 0).then(|| format!("{more} more rows are not shown; --json has all.")));
        lines.extend(plotted.warnings.iter().map(|warning| format!("Warning: {warning}")));
        Ok(Outcome::new(lines.join("\n"), json!(plotted)).with_figure(Ok(plotted.figure()), file, "figure"))
    }
}
