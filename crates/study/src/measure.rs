//! What a study must be told about the tables that it gathers.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use data::{
    Error, Result,
    analysis::{Row, Table, range::Range},
};
use figure::style::Color;
use serde::{Serialize, de::DeserializeOwned};

/// The column that says why a metric has no value.
pub const REASON: &str = "undefined_because";

/// How the tables of single runs become a study's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Every run's rows, with its axes and its seed in front.
    Rows,
    /// Like `Rows`, for the first seed only.
    FirstSeed,
    /// Like `Rows`, where each row has a `metric` and its `value`.
    Metrics,
    /// Like `Rows`, where each row has a user's own `measure` and its `value`. Each measure has its own steps.
    Recorded,
    /// The mean of the column `value` over seeds, with its interval. The `dropped` columns are left out.
    Means { value: &'static str, dropped: &'static [&'static str] },
}

impl Form {
    /// The column that names each row's `value`, if there is one.
    pub(crate) fn column_of_names(self) -> Option<&'static str> {
        match self {
            Self::Metrics => Some("metric"),
            Self::Recorded => Some("measure"),
            _ => None,
        }
    }
}

/// A column that tells rows apart, such as `epoch` or `layer`.
#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    /// Whether its values follow one another, so that a plot joins them by lines.
    pub is_sequence: bool,
    /// Whether it counts training time. Such an axis is a numeric scale, and may have any number of values.
    pub is_time: bool,
    /// Stands before each of its values in a figure, and may be typed before one.
    pub prefix: &'static str,
    /// Whether a figure shows its values in capitals.
    pub is_in_capitals: bool,
    /// Whether a figure shows its values without the column's name.
    pub needs_no_label: bool,
    /// Whether its values have the same colours in every figure, so that a plot puts it in colours first.
    pub has_own_colors: bool,
    /// Whether a plot over time marks where its value changes.
    pub divides_time: bool,
    /// The rows that a plot keeps if it is not told where to draw this column, and those rows in words.
    pub usual: Option<(Usual, &'static str)>,
}

/// Which value of a [`Key`] is kept.
#[derive(Clone, Copy)]
pub enum Usual {
    Value(&'static str),
    Last,
    /// A value that depends on the rest of the row.
    OfRow(fn(Row<'_>) -> Option<&str>),
}

/// The tables that can be made of a run, as an enum. Each is displayed as its name.
pub trait Measure:
    Copy + Ord + Debug + Display + FromStr<Err = Error> + Serialize + DeserializeOwned + Send + Sync + 'static
{
    const ALL: &[Self];
    /// What a study gathers if it names no tables.
    const USUAL: &[Self];
    /// The keys of all tables, in the order in which a plot settles them.
    const KEYS: &[Key] = &[];

    /// The values that a column of results, or a metric, can take. Intervals are cut off at the ends.
    fn range(self, column: &str) -> Range;

    fn form(self) -> Form {
        Form::Rows
    }

    /// Raise it whenever a change alters this table, so that it alone is measured again.
    fn revision(self) -> u32 {
        1
    }

    /// Corrects a study's table by its list of runs, whenever the table is written or read.
    fn corrected(self, table: Table, _runs: &Table) -> Result<Table> {
        Ok(table)
    }

    /// The column that [`REASON`] is about, in a table whose rows name no `metric`.
    fn column_with_reason(self) -> Option<&'static str> {
        None
    }

    /// The colour of one of a column's values, if that colour is the same in every figure.
    fn color(_column: &str, _values: &[String], _index: usize) -> Option<Color> {
        None
    }

    fn file(self) -> String {
        format!("{self}.csv")
    }
}

impl Key {
    pub const STEP: Self =
        Self { usual: Some((Usual::Last, "the last step")), is_time: true, ..Self::sequence("step") };
    pub const EPOCH: Self =
        Self { usual: Some((Usual::Last, "the last epoch")), is_time: true, ..Self::sequence("epoch") };
    pub const TRAINED_ON: Self = Self {
        usual: Some((Usual::Last, "the last experience (trained_on)")),
        divides_time: true,
        ..Self::sequence("trained_on")
    };
    /// The axis of a study's named sets of settings.
    pub const CONDITION: Self = Self { needs_no_label: true, ..Self::new("condition") };

    /// A key whose values have no order, and none of which is the usual one.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            is_sequence: false,
            is_time: false,
            prefix: "",
            is_in_capitals: false,
            needs_no_label: false,
            has_own_colors: false,
            divides_time: false,
            usual: None,
        }
    }

    pub const fn sequence(name: &'static str) -> Self {
        Self { is_sequence: true, ..Self::new(name) }
    }
}
