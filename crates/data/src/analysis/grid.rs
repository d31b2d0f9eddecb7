//! One column of a table, spread over the values of two others.

use ndarray::Array2;

use super::Rows;
use crate::Result;

/// Labelled rows and columns of numbers: what a terminal prints as a table, and a figure draws as a heatmap.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    /// The names of the columns that gave the rows, the columns and the values.
    pub names: [String; 3],
    /// The rows' labels, in the order in which they first appear.
    pub rows: Vec<String>,
    /// The columns' labels, in the order in which they first appear.
    pub columns: Vec<String>,
    /// The mean of each cell's values; `None` if it has none.
    pub values: Array2<Option<f64>>,
}

impl Rows<'_> {
    /// Spreads `value` over `row` and `column`.
    pub fn grid(&self, row: &str, column: &str, value: &str) -> Result<Grid> {
        let (rows, columns) = (self.distinct(row)?, self.distinct(column)?);
        let mut values = Array2::default((rows.len(), columns.len()));
        for (key, cell) in self.groups(&[row, column])? {
            let place = |labels: &[&str], label: &str| {
                labels.iter().position(|known| *known == label).unwrap_or_default()
            };
            values[[place(&rows, key[0]), place(&columns, key[1])]] = super::mean(&cell.numbers(value)?);
        }
        let [rows, columns] = [rows, columns].map(|labels| labels.into_iter().map(String::from).collect());
        Ok(Grid { names: [row, column, value].map(|name| name.replace('_', " ")), rows, columns, values })
    }
}
