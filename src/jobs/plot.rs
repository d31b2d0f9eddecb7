//! Any column of a study's tables against its axes.

use serde_json::json;
use study::{PlotRow, Plotted};

use super::{
    Outcome,
    causal::interval,
    common::text::{bold, grid, number},
};
use data::Result;
use lego::studies::{Measure, Study};

/// The rows that the text shows.
const ROWS: usize = 60;

pub type PlotOptions = study::Plot<Measure>;

#[derive(Debug)]
pub struct PlotReport(pub Plotted<Measure>);

pub fn plot(study: &Study, options: &PlotOptions) -> Result<PlotReport> {
    study.plot(options).map(PlotReport)
}

impl PlotReport {
    pub fn outcome(&self) -> Outcome {
        let plotted = &self.0;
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
            bold(&plotted.title),
            format!("{}\n", plotted.method),
            grid(header, plotted.results.iter().take(ROWS).map(cells)),
        ];
        let more = plotted.results.len().saturating_sub(ROWS);
        lines.extend((more > 0).then(|| format!("{more} more rows are not shown; --json has all.")));
        lines.extend(plotted.warnings.iter().map(|warning| format!("Warning: {warning}")));
        Outcome { figure: Some(Ok(plotted.figure())), ..Outcome::new(lines.join("\n"), json!(plotted)) }
    }
}
