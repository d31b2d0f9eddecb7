//! A square matrix of accuracies, as NumPy, pandas or a spreadsheet saves one.

use crate::spreadsheet::{Sheet, one_spelling};

/// `[experience just trained][test set]`. Cells above the diagonal may be empty.
pub(super) type Matrix = Vec<Vec<Option<f64>>>;

/// The most columns of labels or of margin before the numbers.
const LABEL_COLUMNS: usize = 3;
/// A row and a column of means would pass for one more experience.
const SUMMARIES: [&str; 5] = ["mean", "avg", "average", "all", "total"];

/// The matrix in a sheet, if there is one and everything around it is plainly a label. Where only one cell is at
/// fault, the error is a sentence that names the cell.
pub(super) fn find_matrix(sheet: &Sheet) -> Result<Matrix, Option<String>> {
    let clean = |cell: &str| one_spelling(cell, true);
    let mut fault = None;
    // NumPy separates its numbers by spaces.
    for rows in sheet.grids(clean).chain([sheet.grid(b' ', clean)]) {
        for (matrix, faults) in (0..=LABEL_COLUMNS).filter_map(|left| bottom_right_square(&rows, left)) {
            match &faults[..] {
                [] => return Ok(matrix),
                [only] => fault = fault.or(Some(only.clone())),
                _ => {}
            }
        }
    }
    Err(fault)
}

/// The square to the right of `left` columns of labels, and a message for each of the first cells that hold no
/// accuracy.
fn bottom_right_square(rows: &[Vec<String>], left: usize) -> Option<(Matrix, Vec<String>)> {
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
    if !labelled {
        return None;
    }
    let (mut matrix, mut faults) = (Matrix::new(), Vec::new());
    for (row, cells) in body.iter().enumerate() {
        let accuracy = |column: usize| {
            let text = cells.get(left + column).map_or("", String::as_str);
            let accuracy = text.parse().ok().filter(|accuracy| (0.0..=1.0).contains(accuracy));
            if accuracy.is_none() && !(column > row && ["", "-", "NaN"].contains(&text)) {
                faults.push(format!("After experience {}, test set {} has `{text}`", row + 1, column + 1));
            }
            accuracy
        };
        matrix.push((0..size).map(accuracy).collect());
        if faults.len() > 1 {
            break;
        }
    }
    Some((matrix, faults))
}

/// Whether cells are words, or count up from 0 or 1.
fn are_labels<'a>(cells: impl Iterator<Item = &'a String>) -> bool {
    let numbers = Vec::from_iter(cells.filter_map(|cell| cell.parse::<f64>().ok()));
    [0, 1]
        .into_iter()
        .any(|first| numbers.iter().zip(first..).all(|(&number, index)| number == f64::from(index)))
}
