//! Any column of a study's tables against its axes, summed up over seeds.

mod draw;
mod layout;
mod source;
mod summary;
mod usual;

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Measure, Study, lacking_runs};
use data::{Result, error::require};

/// What to draw. Columns may be named in any letter case, and an axis by its setting, such as `train.replay`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plot {
    /// Columns of results, or metrics, of one table. One of words gives the share of seeds with each word.
    pub y: Vec<String>,
    /// The column along the horizontal axis; by default, an axis of the study.
    pub x: Option<String>,
    /// The column whose values get colours.
    pub color: Option<String>,
    /// The columns whose values get panels.
    pub facets: Vec<String>,
    /// The rows to keep, each as `COLUMN=VALUE,VALUE`.
    pub filters: Vec<String>,
    /// The columns to average over within each seed.
    pub mean_over: Vec<String>,
    /// A condition, as `COLUMN=VALUE` or its value alone, whose value is subtracted from the same seed's others.
    pub against: Option<String>,
    /// By default, the first table that has all these columns.
    pub table: Option<Measure>,
}

impl Plot {
    /// One column, with all else left to the defaults.
    pub fn of(y: &str) -> Self {
        Self { y: vec![y.to_owned()], ..Self::default() }
    }
}

/// One plotted point: a mean over seeds, with its interval.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PlotRow {
    /// What was measured.
    pub y: String,
    /// Its value in each column that is drawn: the panels', the colours', then that along x.
    #[serde(flatten)]
    pub labels: Map<String, Value>,
    /// The mean over seeds.
    pub mean: f64,
    /// The lower end of its 95% interval; one seed has none.
    pub low: Option<f64>,
    /// The upper end.
    pub high: Option<f64>,
    /// The number of seeds that have a value.
    pub seeds: usize,
    /// Their values; none if the table holds only means.
    pub values: Vec<f64>,
    /// The chance or uniform level, and its name.
    #[serde(skip)]
    level: Option<(&'static str, f64)>,
}

/// The numbers of a plot, from [`Study::plot`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plotted {
    /// The study and what is drawn of it.
    pub title: String,
    /// The table that was read.
    pub table: Measure,
    /// The column along x, if any.
    pub x: Option<String>,
    /// That of the colours.
    pub color: Option<String>,
    /// Those of the panels.
    pub facets: Vec<String>,
    /// The condition that was subtracted.
    pub against: Option<String>,
    /// Which rows were taken, and what the intervals are.
    pub method: String,
    /// Runs and values that are left out.
    pub warnings: Vec<String>,
    /// At least one.
    pub results: Vec<PlotRow>,
    /// The values along x and of the colours, in the table's order.
    #[serde(skip)]
    levels: [Vec<String>; 2],
}

impl Study {
    /// Sums up a column over seeds. Nothing else is averaged unless the plot says so: a column that it does not place
    /// becomes a colour or a panel, or else takes a default that [`Plotted::method`] names.
    pub fn plot(&self, plot: &Plot) -> Result<Plotted> {
        require!(!plot.y.is_empty(), "there is nothing to draw; name a column");
        let runs = self.read_runs()?;
        let source = source::Source::choose(self, plot)?;
        let mut plotted = summary::sum_up(self, &source, &layout::Layout::new(&source, plot)?)?;
        let stale = "The tables are from other settings than the study's file now gives, or from older measures; run the study again.";
        let limits = self.runs.iter().flat_map(|run| run.job.config.warnings(run.job.config.task.length));
        plotted.warnings.splice(0..0, lacking_runs(&runs)?.map(|lacking| lacking + "."));
        plotted.warnings.extend(self.has_stale_tables().then(|| stale.to_owned()));
        plotted.warnings.extend(std::collections::BTreeSet::from_iter(limits));
        let aids = runs.rows().distinct("aids")?.join(" or ");
        plotted.method += &if aids == "none" { String::new() } else { format!(" Aids: {aids}.") };
        Ok(plotted)
    }
}
