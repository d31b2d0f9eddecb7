//! A table that is ready to be plotted, with its columns sorted into kinds.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

use crate::{Key, LevelOf};
use data::{
    Result,
    analysis::{Rows, Table, range::Range},
    store::column_name,
};
use figure::style::Color;

/// What a plot's means and intervals are taken over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Repeats {
    /// The values of the column `seed`.
    Seeds,
    /// The table holds only means over seeds, with their intervals.
    Means,
    /// Rows that agree in every label. The column `seed` only numbers them, so they cannot be paired.
    Rows,
    /// Nothing is repeated, and the column `seed` has one value.
    None,
}

/// A study's table, a run's log or anyone's table, with a column for each metric.
pub struct Source {
    /// The study, the run or the file.
    pub name: String,
    pub table_name: String,
    pub table: Table,
    /// The columns that tell conditions apart, such as a study's axes.
    pub axes: Vec<String>,
    /// The columns that tell one run's rows apart.
    pub keys: Vec<String>,
    /// The columns of results.
    pub values: Vec<String>,
    pub(super) repeats: Repeats,
    /// Whether the rows are in the order that a study's file gives. Otherwise, numbers are sorted.
    pub(super) is_in_order: bool,
    /// Whether an empty cell only means that another measure was recorded at that step.
    pub(super) is_sparse: bool,
    pub(super) known_keys: &'static [Key],
    pub(super) range: Box<dyn Fn(&str) -> Range>,
    pub(super) color: fn(&str, &[String], usize) -> Option<Color>,
    pub(super) level: LevelOf,
    /// Each metric that some run lacks, with a reason that the table gives.
    pub(super) reasons: BTreeSet<(String, String)>,
}

/// A table whose rows have a `value` and name it in the column `names`, with a column for each name instead.
/// Only the columns `labels` are kept; one that has the name of a new column gets `axis_` before it.
pub(super) fn with_a_column_for_each(
    names: &str,
    labels: &[&str],
    table: &Table,
    path: &Path,
) -> Result<Table> {
    let (metrics, mut cells) = (table.rows().distinct(names)?, Vec::new());
    let places: HashMap<_, _> = metrics.iter().copied().zip(labels.len()..).collect();
    for (mut wide, rows) in table.rows().groups(labels)? {
        wide.resize(labels.len() + metrics.len(), "");
        for row in rows.iter() {
            let name = row.text(names)?;
            if !std::mem::replace(&mut wide[places[name]], row.text("value")?).is_empty() {
                return Err(row.problem(&format!("{name} has a second value; remove one")));
            }
        }
        cells.push(wide.into_iter().map(String::from).collect());
    }
    let apart =
        |label: &&str| if places.contains_key(label) { format!("axis_{label}") } else { label.to_string() };
    Ok(Table::new(
        path,
        labels.iter().map(apart).chain(metrics.iter().map(ToString::to_string)).collect(),
        cells,
    ))
}

/// The one of `columns` that a typed name means.
pub(super) fn find<'a>(typed: &str, columns: impl IntoIterator<Item = &'a String>) -> Option<&'a str> {
    let columns = Vec::from_iter(columns.into_iter().map(String::as_str));
    let whole = column_name(typed);
    let last = crate::definition::column_of(&whole);
    // A setting's whole name means the axis, even where the table has a column of that name too.
    let names = [whole.clone(), format!("axis_{last}"), last.to_owned()];
    let alike = |name: &String| columns.iter().copied().find(|column| column_name(column) == *name);
    columns.iter().copied().find(|column| *column == typed).or_else(|| names.iter().find_map(alike))
}

impl Source {
    /// What is known of a column.
    pub(super) fn key(&self, column: &str) -> Key {
        self.known_keys.iter().copied().find(|key| key.name == column).unwrap_or(Key::new(""))
    }

    pub(super) fn has_seeds(&self) -> bool {
        self.repeats != Repeats::Means
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = &String> {
        self.axes.iter().chain(&self.keys)
    }

    /// A column's values in some rows, in the order in which they are drawn.
    pub(super) fn levels<'a>(&self, rows: &Rows<'a>, column: &str) -> Result<Vec<&'a str>> {
        let mut levels = rows.distinct(column)?;
        if (!self.is_in_order || self.key(column).is_time) && are_numbers(&levels) {
            let number = |level: &str| level.parse().unwrap_or(f64::NAN);
            levels.sort_by(|a, b| number(a).total_cmp(&number(b)));
        }
        Ok(levels)
    }

    /// The table's reasons why runs lack these metrics, in brackets after a space; empty if it gives none.
    pub(super) fn why_undefined(&self, metrics: &[&str]) -> String {
        let given = self.reasons.iter().filter(|(metric, _)| metrics.contains(&metric.as_str()));
        let reasons = Vec::from_iter(BTreeSet::from_iter(given.map(|(_, reason)| reason.as_str())));
        if reasons.is_empty() {
            String::new()
        } else {
            format!(" (the table's reasons: {})", reasons.join("; "))
        }
    }
}

pub(super) fn are_numbers(cells: &[&str]) -> bool {
    cells.iter().all(|cell| cell.parse::<f64>().is_ok_and(f64::is_finite))
}

/// Each reason that a table gives for a missing value, with its metric. Where rows name no `metric`, a reason is
/// about those of `columns` that its row leaves empty.
pub(super) fn reasons_in(table: &Table, columns: &[&str]) -> BTreeSet<(String, String)> {
    let mut reasons = BTreeSet::new();
    for row in table.rows().iter() {
        let Some(reason) = row.text(crate::REASON).ok().filter(|reason| !reason.is_empty()) else { continue };
        let empty =
            || columns.iter().copied().filter(|column| row.text(column).is_ok_and(str::is_empty)).collect();
        let metrics: Vec<&str> = row.text("metric").map_or_else(|_| empty(), |metric| vec![metric]);
        reasons.extend(metrics.into_iter().map(|metric| (metric.to_owned(), reason.to_owned())));
    }
    reasons
}
