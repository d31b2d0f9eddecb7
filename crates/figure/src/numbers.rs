//! The numbers behind a figure.

use serde::Serialize;

use super::Figure;
use data::analysis::Table;

/// One mark or cell.
#[derive(Default, Serialize)]
pub struct Number {
    pub series: String,
    /// Its place along the horizontal axis and, in a heatmap, the vertical one.
    pub x: String,
    pub y: String,
    pub quantity: String,
    pub value: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl Figure {
    /// A row for each mark or cell that is drawn: `panel`, `title`, `series`, `x`, `y`, `quantity`, `value`, and
    /// the `low` and `high` end of any band or error bar.
    pub fn numbers(&self) -> Table {
        let mut table = Table::default();
        for (letter, (title, panel)) in self.letters().into_iter().zip(self.panels()) {
            let labels = [("panel".to_owned(), letter), ("title".to_owned(), title.clone())];
            table.append(&labels, &Table::of(panel.numbers()));
        }
        table
    }
}
