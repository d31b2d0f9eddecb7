//! Anyone's tidy table: a header, and a row for each observation.

use std::path::Path;

use crate::{
    Error, Result,
    analysis::Table,
    error::suggest,
    names::normal,
    spreadsheet::{Header, Problem, Sheet, one_spelling, unguarded},
};

/// How pandas, R and spreadsheets write a missing number.
const MISSING: [&str; 8] = ["", "na", "n/a", "#n/a", "null", "none", "-", "#div/0!"];

/// A column's name as it is compared: in lower case, with `_` for spaces and hyphens.
pub fn column_name(cell: &str) -> String {
    normal(
        &cell
            .trim_matches(|letter: char| letter == '"' || letter.is_whitespace())
            .replace(char::is_whitespace, "_"),
    )
}

/// Reads the table whose header names all the columns of one of the `required` sets.
///
/// Titles, empty rows and columns without a name are left out. In a column of numbers, every number gets one
/// spelling, and one that is missing or not finite becomes an empty cell. Other columns keep their text.
pub fn parse_tidy_table(path: &Path, text: &str, required: &[&[&str]]) -> Result<Table> {
    let sheet = Sheet::trimmed(text);
    let header = sheet.header(required, column_name);
    let lacking = required[0].iter().find(|column| !header.names.iter().any(|name| name == *column));
    if let Some(column) = lacking.filter(|_| !header.missing().is_empty()) {
        let widest = sheet.grids(column_name).filter_map(|rows| rows.into_iter().rev().max_by_key(Vec::len));
        let names = widest.max_by_key(Vec::len).unwrap_or_default();
        return Err(match names.is_empty() {
            true => Error::file(path, "is empty; a table needs a header and at least one row"),
            false => Error::file(path, format!("has no column `{column}`; {}", suggest(column, &names))),
        });
    }
    table(path, &header, required[0]).map_err(|problem| Error::file(path, problem))
}

fn table(path: &Path, header: &Header<'_>, wanted: &[&str]) -> Problem<Table> {
    let (places, names): (Vec<_>, Vec<_>) =
        header.names.iter().cloned().enumerate().filter(|(_, name)| !name.is_empty()).unzip();
    let mut seen = std::collections::HashSet::new();
    if let Some(twice) = names.iter().find(|name| !seen.insert(*name)) {
        return Err(format!("has two columns named {twice}; rename or remove one"));
    }
    let (mut lines, mut cells) = (Vec::new(), Vec::new());
    for row in header.rows()? {
        let (line, row) = row?;
        let cell = |&place: &usize| unguarded(row.get(place).unwrap_or_default()).to_owned();
        lines.push(line);
        cells.push(Vec::from_iter(places.iter().map(cell)));
    }
    if cells.is_empty() {
        return Err("has a header but no rows".to_owned());
    }
    for (index, name) in names.iter().enumerate() {
        let column = Vec::from_iter(cells.iter().map(|row| row[index].as_str()));
        let Some(numbers) = column.iter().map(|cell| number(cell)).collect::<Option<Vec<_>>>() else {
            continue;
        };
        // `1,250` is 1.25 if another cell shows that the comma is a decimal one. Otherwise it may be a thousand and more.
        let mut with_comma = column.iter().zip(&lines).filter(|(cell, _)| cell.contains(','));
        match with_comma.clone().next().filter(|_| with_comma.all(|(cell, _)| may_be_thousands(cell))) {
            None => cells.iter_mut().zip(numbers).for_each(|(row, number)| row[index] = number),
            Some((cell, line)) if wanted.contains(&name.as_str()) => {
                return Err(format!(
                    "line {line} has {name} `{cell}`, whose comma may mark decimals or thousands; write numbers \
                     with a decimal point, and no separator of thousands"
                ));
            }
            Some(_) => {}
        }
    }
    Ok(Table::new(path, names, cells))
}

fn may_be_thousands(cell: &str) -> bool {
    let digits = cell.trim_start_matches(['-', '+', '−']).trim_end_matches(['%', ' ']);
    digits.split_once(',').is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
    })
}

/// A cell as a number in one spelling, which is empty for a missing one; `None` if the cell is a word.
fn number(cell: &str) -> Option<String> {
    // A long seed has more digits than a float keeps.
    if let Ok(whole) = cell.parse::<i128>() {
        return Some(whole.to_string());
    }
    let spelled = one_spelling(&cell.replace('−', "-"), true);
    match spelled.parse::<f64>() {
        Ok(number) => Some(if number.is_finite() { spelled } else { String::new() }),
        Err(_) => MISSING.contains(&spelled.as_str()).then(String::new),
    }
}

#[test]
fn numbers_get_one_spelling_and_words_keep_theirs() {
    let read = |text: &str| parse_tidy_table(Path::new("t.csv"), text, &[&["test_loss"]]);
    let table = read("Results\n\n;Method;Test Loss\r\n0;Adam;0,50\r\n1;none;1,250\r\n2;'=x;NaN\r\n").unwrap();
    assert_eq!(table.columns(), ["method", "test_loss"]);
    assert_eq!(table.cells(), [["Adam", "0.5"], ["none", "1.25"], ["=x", ""]]);
    for (text, problem) in [
        ("a;test_loss\nx;2\ny;1,250", "line 3 has test_loss `1,250`"),
        ("a;test_los\nx;2", "did you mean `test_los`"),
        ("test_loss,Test Loss\n1,2", "two columns"),
        ("test_loss\n", "no rows"),
        ("", "is empty"),
    ] {
        assert!(read(text).unwrap_err().to_string().contains(problem), "{text}");
    }
}
