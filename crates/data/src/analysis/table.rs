//! Tidy tables of text cells: what analyses produce, files hold and figures read.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde::Serialize;
use serde_json::Value;

use super::{Interval, range::Range};
use crate::{Error, Result};

/// Named columns and rows of text. An empty cell is a missing value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// The table's name in error messages.
    source: PathBuf,
    columns: Vec<String>,
    cells: Vec<Vec<String>>,
}

/// Six significant digits: past any result's precision, and short enough to read and to commit.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => {
            let rounded = number.as_f64().and_then(|number| format!("{number:.5e}").parse::<f64>().ok());
            match rounded.unwrap_or(f64::NAN) + 0.0 {
                tiny if tiny != 0.0 && tiny.abs() < 1e-4 => format!("{tiny:e}"),
                number => number.to_string(),
            }
        }
        other => other.to_string(),
    }
}

impl Table {
    pub fn new(source: &Path, columns: Vec<String>, cells: Vec<Vec<String>>) -> Self {
        Self { source: source.to_owned(), columns, cells }
    }

    /// One row for each record, which must serialise as a flat struct or map.
    pub fn of<T: Serialize>(records: impl IntoIterator<Item = T>) -> Self {
        let mut table = Self::default();
        for record in records {
            let Ok(Value::Object(fields)) = serde_json::to_value(record) else { continue };
            if table.columns.is_empty() {
                table.columns = fields.keys().cloned().collect();
            }
            table.cells.push(
                table.columns.iter().map(|name| fields.get(name).map(cell).unwrap_or_default()).collect(),
            );
        }
        table
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub fn cells(&self) -> &[Vec<String>] {
        &self.cells
    }

    /// All rows, to select from.
    pub fn rows(&self) -> Rows<'_> {
        Rows { table: self, chosen: (0..self.cells.len()).collect() }
    }

    /// The same rows with these columns, in this order. A column that the table lacks is empty.
    #[must_use]
    pub fn with_columns(&self, columns: &[String]) -> Self {
        let places =
            Vec::from_iter(columns.iter().map(|column| self.columns.iter().position(|own| own == column)));
        let cells = |row: &Vec<String>| {
            places.iter().map(|place| place.map_or(String::new(), |place| row[place].clone())).collect()
        };
        Self::new(&self.source, columns.to_vec(), self.cells.iter().map(cells).collect())
    }

    /// Adds another table's rows, with constant columns put in front of them.
    pub fn append(&mut self, labels: &[(String, String)], other: &Self) {
        if other.cells.is_empty() {
            return;
        }
        let own = |name: &&(String, String)| !other.columns.contains(&name.0);
        let (names, values): (Vec<_>, Vec<_>) = labels.iter().filter(own).cloned().unzip();
        self.columns = [names, other.columns.clone()].concat();
        self.cells.extend(other.cells.iter().map(|row| [&values[..], row].concat()));
    }

    /// Gives each row the cells of the row of `other` that agrees with it in `keys`, if there is one.
    pub fn overwrite(&mut self, keys: &[&str], other: &Self) -> Result<()> {
        let places = other.columns.iter().map(|column| self.index(column)).collect::<Result<Vec<_>>>()?;
        let sources: HashMap<_, _> = other.rows().groups(keys)?.into_iter().collect();
        let mut pairs = Vec::new();
        for (key, rows) in self.rows().groups(keys)? {
            pairs.extend(sources.get(&key).map(|source| (rows.chosen[0], source.chosen[0])));
        }
        for (row, source) in pairs {
            places
                .iter()
                .zip(&other.cells[source])
                .for_each(|(&place, cell)| self.cells[row][place].clone_from(cell));
        }
        Ok(())
    }

    /// Replaces `seed` and the `dropped` columns by the interval of `value` over the rows that agree
    /// in all the others.
    pub fn over_seeds(&self, value: &str, range: Range, dropped: &[&str]) -> Result<Self> {
        let kept = |name: &&str| *name != "seed" && *name != value && !dropped.contains(name);
        let keys: Vec<&str> = self.columns.iter().map(String::as_str).filter(kept).collect();
        let mut summary = Self::default();
        for (key, rows) in self.rows().groups(&keys)? {
            let labels: Vec<_> =
                keys.iter().zip(key).map(|(name, text)| (name.to_string(), text.to_owned())).collect();
            summary
                .append(&labels, &Self::of(Interval::student_within(&rows.numbers(value)?, range.clone())));
        }
        Ok(summary)
    }

    pub fn problem(&self, problem: impl Into<String>) -> Error {
        Error::file(&self.source, problem)
    }

    fn index(&self, column: &str) -> Result<usize> {
        let index = self.columns.iter().position(|name| name == column);
        index.ok_or_else(|| self.problem(format!("has no column `{column}`; make the table again")))
    }
}

/// Tables, each under the name of its file.
pub type NamedTables = Vec<(String, Table)>;

/// One row of a [`Table`].
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    table: &'a Table,
    index: usize,
}

impl<'a> Row<'a> {
    pub fn text(self, column: &str) -> Result<&'a str> {
        Ok(&self.table.cells[self.index][self.table.index(column)?])
    }

    /// A cell as a finite number, or `None` if it is empty.
    pub fn optional(self, column: &str) -> Result<Option<f64>> {
        let text = self.text(column)?;
        match text.parse::<f64>() {
            Ok(number) if number.is_finite() => Ok(Some(number)),
            _ if text.is_empty() => Ok(None),
            _ => Err(self.problem(&format!("{column} is `{text}`, which is no finite number"))),
        }
    }

    /// A cell as a finite number.
    pub fn number(self, column: &str) -> Result<f64> {
        self.optional(column)?.ok_or_else(|| self.problem(&format!("{column} is empty")))
    }

    /// A cell as a whole number from 0 up.
    pub fn count(self, column: &str) -> Result<usize> {
        let number = self.number(column)?;
        let whole = number >= 0.0 && number.fract() == 0.0 && number < 1e15;
        whole
            .then_some(number as usize)
            .ok_or_else(|| self.problem(&format!("{column} is {number}, not a count")))
    }

    pub fn problem(self, problem: &str) -> Error {
        self.table.problem(format!("in data row {}, {problem}", self.index + 1))
    }
}

/// Some rows of a [`Table`], in its order.
#[derive(Clone, Debug)]
pub struct Rows<'a> {
    table: &'a Table,
    chosen: Vec<usize>,
}

impl<'a> Rows<'a> {
    pub fn iter(&self) -> impl Iterator<Item = Row<'a>> + '_ {
        self.chosen.iter().map(|&index| Row { table: self.table, index })
    }

    /// The first row; it is an error if there is none.
    pub fn first(&self) -> Result<Row<'a>> {
        self.iter().next().ok_or_else(|| self.table.problem("has no rows; make the table again"))
    }

    /// The rows with this text in a column; there may be none.
    pub fn matching(&self, column: &str, value: impl ToString) -> Result<Self> {
        self.within(column, &[&value.to_string()])
    }

    /// The rows with any of these texts in a column.
    pub fn within(&self, column: &str, values: &[&str]) -> Result<Self> {
        let index = self.table.index(column)?;
        Ok(self.filter(|row| values.contains(&self.table.cells[row.index][index].as_str())))
    }

    pub fn filter(&self, keep: impl Fn(Row<'a>) -> bool) -> Self {
        let chosen = self.chosen.iter().copied().filter(|&index| keep(Row { table: self.table, index }));
        Self { table: self.table, chosen: chosen.collect() }
    }

    /// The rows of several selections from this table, in the table's order.
    pub fn union(&self, parts: impl IntoIterator<Item = Self>) -> Self {
        let mut chosen = Vec::from_iter(parts.into_iter().flat_map(|part| part.chosen));
        chosen.sort_unstable();
        Self { table: self.table, chosen }
    }

    /// The rows with this text in a column; it is an error if there are none.
    pub fn with(&self, column: &str, value: impl ToString) -> Result<Self> {
        let value = value.to_string();
        let rows = self.matching(column, &value)?;
        if rows.chosen.is_empty() {
            return Err(self
                .table
                .problem(format!("lacks rows with {column} = {value}; make the table again")));
        }
        Ok(rows)
    }

    /// A column's numbers, without the empty cells.
    pub fn numbers(&self, column: &str) -> Result<Vec<f64>> {
        self.iter().filter_map(|row| row.optional(column).transpose()).collect()
    }

    /// The rows that agree in some columns, in the order in which they first appear.
    pub fn groups(&self, columns: &[&str]) -> Result<Vec<(Vec<&'a str>, Self)>> {
        let indices = columns.iter().map(|column| self.table.index(column)).collect::<Result<Vec<_>>>()?;
        let (mut groups, mut places) = (Vec::<(Vec<&str>, Self)>::new(), HashMap::new());
        for &row in &self.chosen {
            let key: Vec<&str> = indices.iter().map(|&index| self.table.cells[row][index].as_str()).collect();
            let place = *places.entry(key.clone()).or_insert(groups.len());
            if place == groups.len() {
                groups.push((key, Self { table: self.table, chosen: Vec::new() }));
            }
            groups[place].1.chosen.push(row);
        }
        Ok(groups)
    }

    /// [`Rows::groups`] for one column.
    pub fn by(&self, column: &str) -> Result<Vec<(&'a str, Self)>> {
        Ok(self.groups(&[column])?.into_iter().map(|(key, rows)| (key[0], rows)).collect())
    }

    /// A column's distinct texts, in the order in which they first appear.
    pub fn distinct(&self, column: &str) -> Result<Vec<&'a str>> {
        Ok(self.by(column)?.into_iter().map(|(text, _)| text).collect())
    }
}
