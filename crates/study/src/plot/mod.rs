//! Any column of a table against the others, summed up over seeds.

mod draw;
mod labels;
mod layout;
mod looks;
mod of_study;
mod of_table;
mod source;
mod summary;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Level;
use data::{Result, error::require};
pub use source::Source;

/// What to draw. Columns may be named in any letter case, and an axis by its setting, such as `train.replay`.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
pub struct Plot {
    /// The column or metric to plot, such as accuracy, forward_transfer or verdict. Separate several with
    /// commas
    #[arg(long, value_name = "COLUMN", required = true, value_delimiter = ',')]
    #[serde(default)]
    pub y: Vec<String>,
    /// The study axis or column on the x axis, such as layer or epoch [default: an axis of the study]
    #[arg(long, value_name = "AXIS")]
    pub x: Option<String>,
    /// Give each value of this axis or column its own colour [default: another axis of the study]
    #[arg(long, value_name = "AXIS")]
    pub color: Option<String>,
    /// Give each value of this axis or column its own panel
    #[arg(long, value_name = "AXIS", value_delimiter = ',')]
    #[serde(default)]
    pub facet: Vec<String>,
    /// Keep only the rows that match, such as position=5 or layer=4,5,6. May be repeated
    #[arg(long = "where", value_name = "COLUMN=VALUES")]
    #[serde(default, rename = "where")]
    pub filters: Vec<String>,
    /// Average over this column, such as head, within each seed
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    #[serde(default)]
    pub mean_over: Vec<String>,
    /// Plot the difference from this condition, such as replay=0, paired by seed
    #[arg(long, value_name = "AXIS=VALUE")]
    pub against: Option<String>,
    /// The study table or run log to read [default: the first that has the columns]
    #[arg(long)]
    pub table: Option<String>,
    /// The column of a CSV file that identifies repeats, such as run or fold [default: seed]
    #[arg(long, value_name = "COLUMN")]
    pub seeds: Option<String>,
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

/// The numbers of a plot.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plotted {
    /// The study, run or file, and what is drawn of it.
    pub title: String,
    /// The table that was read.
    pub table: String,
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
    #[serde(skip)]
    looks: looks::Looks,
}

impl Plot {
    /// The first few of a user's own measures, over training.
    pub fn of_recorded(source: &Source) -> Self {
        Self {
            y: source.values.iter().take(6).cloned().collect(),
            x: Some("step".to_owned()),
            ..Self::default()
        }
    }

    fn check(&self) -> Result<()> {
        require!(!self.y.is_empty(), "there is nothing to draw; name a column");
        Ok(())
    }

    /// The columns that it names, apart from those on the y axis.
    fn labels(&self) -> Vec<&str> {
        let filtered = self.filters.iter().chain(self.against.iter().filter(|against| against.contains('=')));
        let placed = self.x.iter().chain(&self.color).chain(&self.facet).chain(&self.mean_over);
        placed.map(String::as_str).chain(filtered.filter_map(|filter| filter.split('=').next())).collect()
    }
}

impl Plotted {
    /// Whether its points are means of several values, and so may have intervals.
    pub fn has_repeats(&self) -> bool {
        self.looks.repeats != source::Repeats::None
    }
}

impl Source {
    fn plot(&self, plot: &Plot) -> Result<Plotted> {
        summary::sum_up(self, &layout::Layout::new(self, plot)?)
    }
}
