//! Any column of a study's tables against its axes, summed up over seeds.

mod draw;
mod layout;
mod source;
mod summary;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Domain, Level, Measure, Study, lacking_runs};
use data::{Result, error::require};
pub use source::Source;

/// What to draw. Columns may be named in any letter case, and an axis by its setting, such as `train.replay`.
#[derive(Clone, Debug, clap::Args, Deserialize)]
#[serde(bound = "")]
pub struct Plot<M: Measure> {
    /// A column or a metric, such as accuracy, forward_transfer or verdict; several may be joined by commas
    #[arg(long, value_name = "COLUMN", required = true, value_delimiter = ',')]
    #[serde(default)]
    pub y: Vec<String>,
    /// An axis of the study, or a column such as layer or epoch [default: an axis]
    #[arg(long, value_name = "AXIS")]
    pub x: Option<String>,
    /// An axis or column with a colour for each value [default: another axis]
    #[arg(long, value_name = "AXIS")]
    pub color: Option<String>,
    /// An axis or column with a panel for each value
    #[arg(long, value_name = "AXIS", value_delimiter = ',')]
    #[serde(default)]
    pub facet: Vec<String>,
    /// Keep only these rows, such as position=5 or layer=4,5,6; may be repeated
    #[arg(long = "where", value_name = "COLUMN=VALUES")]
    #[serde(default, rename = "where")]
    pub filters: Vec<String>,
    /// Average over this column within each seed, such as head
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    #[serde(default)]
    pub mean_over: Vec<String>,
    /// Draw each seed's difference from this condition, such as replay=0
    #[arg(long, value_name = "AXIS=VALUE")]
    pub against: Option<String>,
    /// The table to read [default: the first that has the columns]
    #[arg(long)]
    pub table: Option<M>,
}

/// One plotted point: a mean over seeds, with its interval.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PlotRow {
    /// What was measured.
    pub y: String,
    /// The point's value in each column that is drawn: the panels' columns, the colours' column, then the column along
    /// x.
    #[serde(flatten)]
    pub labels: Map<String, Value>,
    pub mean: f64,
    /// The ends of the 95% interval; a single seed has none.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// The number of seeds that have a value.
    pub seeds: usize,
    /// Each seed's value; empty if the table holds only means.
    pub values: Vec<f64>,
    #[serde(skip)]
    level: Option<Level>,
}

/// The numbers of a plot, from [`Study::plot`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plotted<M> {
    /// The study and what is drawn of it.
    pub title: String,
    /// The table that was read.
    pub table: M,
    /// The column along x, if any.
    pub x: Option<String>,
    /// The column whose values have colours.
    pub color: Option<String>,
    /// The columns whose values have panels.
    pub facets: Vec<String>,
    /// The condition that was subtracted.
    pub against: Option<String>,
    /// Which rows were taken, and what the intervals are.
    pub method: String,
    /// Runs and values that are left out.
    pub warnings: Vec<String>,
    /// There is at least one row.
    pub results: Vec<PlotRow>,
    /// The values along x and of the colours, in the table's order.
    #[serde(skip)]
    levels: [Vec<String>; 2],
}

impl<D: Domain> Study<D> {
    /// Sums up a column over seeds. Nothing else is averaged unless the plot says so: a column that it does not place
    /// becomes a colour or a panel, or else takes a default that [`Plotted::method`] names.
    pub fn plot(&self, plot: &Plot<D::Measure>) -> Result<Plotted<D::Measure>> {
        require!(!plot.y.is_empty(), "there is nothing to draw; name a column");
        let runs = self.read_runs()?;
        let source = Source::choose(self, plot)?;
        let mut plotted = summary::sum_up(self, &source, &layout::Layout::new(&source, plot)?)?;
        let stale = "The tables are from other settings than the study's file now gives, or from older measures; run the study again.";
        plotted.warnings.splice(0..0, lacking_runs(&runs)?.map(|lacking| lacking + "."));
        plotted.warnings.extend(self.has_stale_tables().then(|| stale.to_owned()));
        plotted.warnings.extend(self.warnings());
        plotted.method.extend(D::caption(&runs)?.map(|sentence| format!(" {sentence}")));
        Ok(plotted)
    }
}
