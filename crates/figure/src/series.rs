//! One curve or set of marks in a chart, and making one from a table.

use super::style::{Color, Dash};
use data::{
    Result,
    analysis::{PromptEstimate, Rows, mean, standard_deviation},
};

/// A value at x, with the ends of its band or error bar.
#[derive(Clone, Copy, Debug)]
pub struct Datum {
    pub x: f64,
    pub y: f64,
    pub spread: Option<(f64, f64)>,
}

impl Datum {
    pub fn plain(x: f64, y: f64) -> Self {
        Self { x, y, spread: None }
    }

    pub fn estimated(x: f64, PromptEstimate { mean, low, high }: PromptEstimate) -> Self {
        Self { x, y: mean, spread: low.zip(high) }
    }

    /// The mean, with one standard deviation either way.
    pub fn deviation(x: f64, values: &[f64]) -> Option<Self> {
        mean(values).map(|y| Self {
            x,
            y,
            spread: standard_deviation(values).map(|reach| (y - reach, y + reach)),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// With a band, and with dots if it has few points.
    Line(Dash),
    /// With error bars.
    Dots,
    /// Single runs.
    Specks,
    Bars,
}

/// What a legend shows of a series.
#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub name: String,
    pub color: Color,
    pub mark: Mark,
}

#[derive(Clone, Debug)]
pub struct Series {
    pub key: Key,
    pub data: Vec<Datum>,
}

impl Series {
    /// A series without a name is left out of the legend.
    pub fn new(name: impl Into<String>, color: Color, mark: Mark, data: Vec<Datum>) -> Self {
        Self { key: Key { name: name.into(), color, mark }, data }
    }
}

/// One of `groups` series of means that stand side by side at x = 1, 2, …, and beside each mean its seeds.
pub fn beside_their_seeds(
    (name, color): (&str, Color),
    (index, groups): (usize, usize),
    means: Vec<(Datum, Vec<f64>)>,
) -> [Series; 2] {
    let room = 0.7 / groups.max(2) as f64;
    let shift = room * (index as f64 - (groups - 1) as f64 / 2.0 - 0.2);
    let specks = means
        .iter()
        .flat_map(|(mean, seeds)| seeds.iter().map(|&y| Datum::plain(mean.x + shift + 0.4 * room, y)));
    let specks = Series::new(name, color, Mark::Specks, specks.collect());
    let dots = means
        .into_iter()
        .filter(|(mean, _)| mean.y.is_finite())
        .map(|(mean, _)| Datum { x: mean.x + shift, ..mean });
    [Series::new(name, color, Mark::Dots, dots.collect()), specks]
}

/// Column `y` against column `x`: the mean of the rows at each x.
pub fn means(rows: &Rows<'_>, x: &str, y: &str) -> Result<Vec<Datum>> {
    let datum = |(_, rows): (&str, Rows<'_>)| {
        Ok(mean(&rows.numbers(y)?).zip(rows.first()?.optional(x)?).map(|(y, x)| Datum::plain(x, y)))
    };
    rows.by(x)?.into_iter().map(datum).filter_map(Result::transpose).collect()
}

/// Each seed's mean of a column.
pub fn seed_means(rows: &Rows<'_>, column: &str) -> Result<Vec<f64>> {
    rows.by("seed")?
        .iter()
        .filter_map(|(_, rows)| rows.numbers(column).map(|values| mean(&values)).transpose())
        .collect()
}

/// Rows that already hold `mean`, `low` and `high`.
pub fn summarised(rows: &Rows<'_>, x: &str) -> Result<Vec<Datum>> {
    let datum = |row: data::analysis::Row<'_>| {
        Ok(Datum {
            x: row.number(x)?,
            y: row.number("mean")?,
            spread: row.optional("low")?.zip(row.optional("high")?),
        })
    };
    rows.iter().map(datum).collect()
}

/// The last epoch of every experience but the last.
pub fn switches(rows: &Rows<'_>) -> Result<Vec<f64>> {
    let end = |(_, rows): &(&str, Rows<'_>)| Ok(rows.numbers("epoch")?.into_iter().fold(0.0, f64::max));
    let mut ends = rows.by("trained_on")?.iter().map(end).collect::<Result<Vec<_>>>()?;
    ends.pop();
    Ok(ends)
}
