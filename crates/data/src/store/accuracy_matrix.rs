//! A square matrix of accuracies, as NumPy, pandas or a spreadsheet saves one.

use crate::spreadsheet::{Sheet, one_spelling};

/// `[experience just trained][test set]`. Cells above the diagonal may be empty.
pub(super) type Matrix = Vec<Vec<Option<f64>>>;

/// The most columns of labels or of margin before the numbers.
const LABEL_COLUMNS: usize = 3;
/// A row and a column of means would pass for one more experience.
const SUMMARIES: [&str; 5] = ["mean", "avg", "average", "all", "total"];

/// The matrix in a sheet, if there is one and everything around it is plainly a label.
pub(super) fn find_matrix(sheet: &Sheet) -> Option<Matrix> {
    let clean = |cell: &str| one_spelling(cell, true);
    // NumPy separates its numbers by spaces.
    let mut grids = sheet.grids(clean).chain([sheet.grid(b' ', clean)]);
    grids.find_map(|rows| (0..=LABEL_COLUMNS).find_map(|left| bottom_right_square(&rows, left)))
}

fn bottom_right_square(rows: &[Vec<String>], left: usize) -> Option<Matrix> {
    let size = rows.last()?.len().checked_sub(left).filter(|&size| size > 1)?;
    let (above, body) = rows.split_at(rows.len().checked_sub(size)?);
    // The same names in another order would put each experience's own accuracy off the diagonal.
    let is_shuffled = above.last().zip(left.checked_sub(1)).is_some_and(|(header, column)| {
        let (tested, trained) =
            (&header[header.len().saturating_sub(size)..], body.iter().filter_map(|row| row.get(column)));
        trained.clone().all(|name| tested.contains(name)) && !trained.eq(tested)
    });
    let labelled = !is_shuffled
        && above.iter().all(|row| are_labels(row.iter().skip(left)))
        && (0..left).all(|column| are_labels(body.iter().filter_map(|row| row.get(column))))
        && body.iter().all(|row| row.len() <= left + size)
        && !body[size - 1][..left].iter().any(|label| SUMMARIES.contains(&label.trim_end_matches('.')));
    let cell = |row: usize, column: usize| match body[row].get(left + column).map_or("", String::as_str) {
        "" | "-" | "NaN" if column > row => Some(None),
        text => text.parse().ok().filter(|accuracy| (0.0..=1.0).contains(accuracy)).map(Some),
    };
    labelled.then(|| (0..size).map(|row| (0..size).map(|column| cell(row, column)).collect()).collect())?
}

/// Whether cells are words, or count up from 0 or 1.
fn are_labels<'a>(cells: impl Iterator<Item = &'a String>) -> bool {
    let numbers = Vec::from_iter(cells.filter_map(|cell| cell.parse::<f64>().ok()));
    [0, 1]
        .into_iter()
        .any(|first| numbers.iter().zip(first..).all(|(&number, index)| number == f64::from(index)))
}
