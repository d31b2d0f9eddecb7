//! Panels that set conditions side by side, each with its seeds.

use super::seeds::mean_at;
use data::{
    Result,
    analysis::{Grid, Rows, Table},
};
use figure::{
    chart::Chart,
    series::{Datum, Series, beside_their_seeds},
    style::{Color, model_color},
};

const VERDICTS: [&str; 4] = ["loop", "mixed", "shortcut", "not learned"];

pub(super) const READING: &str =
    "Large dots are means with 95% intervals over seeds, and small dots are single seeds.";

/// For each condition whose name begins with `factor`: the rest of its name, and its rows.
pub(super) fn levels<'a>(rows: &Rows<'a>, factor: &str) -> Result<Vec<(&'a str, Rows<'a>)>> {
    let conditions = rows.by("condition")?.into_iter();
    Ok(conditions.filter_map(|(name, rows)| Some((name.strip_prefix(factor)?.trim(), rows))).collect())
}

/// [`by_group`], with a group for each condition.
pub(super) fn by_condition(chart: Chart, rows: &Rows<'_>, column: &str) -> Result<Chart> {
    by_group(chart, rows.by("condition")?, column)
}

/// Plots a column for each named group of rows, in ALBERT's colour. A name is wrapped after its comma, or else at its
/// last space.
pub(super) fn by_group(chart: Chart, groups: Vec<(&str, Rows<'_>)>, column: &str) -> Result<Chart> {
    let broken = |name: &str| {
        let space = name.find(", ").map(|comma| comma + 1).or_else(|| name.rfind(' '));
        space.map_or(name.to_owned(), |at| format!("{}\n{}", &name[..at], &name[at + 1..]))
    };
    let mut chart = chart.named(groups.iter().map(|(name, _)| broken(name)));
    let series =
        with_seeds(("", model_color("albert")), (0, 1), groups.into_iter().map(|group| Ok(group.1)), column)?;
    series.into_iter().for_each(|series| chart.add(series));
    Ok(chart)
}

/// A column's mean and seeds in each of some groups of rows.
pub(super) fn with_seeds<'a>(
    key: (&str, Color),
    place: (usize, usize),
    groups: impl Iterator<Item = Result<Rows<'a>>>,
    column: &str,
) -> Result<[Series; 2]> {
    let mean = |(rows, x): (Result<Rows<'_>>, u32)| {
        let (values, x) = (rows?.numbers(column)?, f64::from(x));
        // The interval of two seeds is many times the scale, and would flatten all the rest.
        let mean = mean_at(x, column, &values).filter(|_| values.len() > 2);
        Ok((mean.unwrap_or(Datum::plain(x, f64::NAN)), values))
    };
    Ok(beside_their_seeds(key, place, groups.zip(1..).map(mean).collect::<Result<_>>()?))
}

/// The share of seeds with each verdict in a column, for each named group of rows.
pub(super) fn tally<'a>(groups: impl IntoIterator<Item = (String, Rows<'a>)>, column: &str) -> Result<Grid> {
    // Only the league tells a forgotten experience from one that was never learned.
    let forgotten = column.starts_with("verdict_on").then_some("forgotten");
    tally_of(&Vec::from_iter(VERDICTS.into_iter().chain(forgotten)), groups, column)
}

/// [`tally`] with other verdicts than those of `explain`.
pub(super) fn tally_of<'a>(
    verdicts: &[&str],
    groups: impl IntoIterator<Item = (String, Rows<'a>)>,
    column: &str,
) -> Result<Grid> {
    let mut records = Vec::new();
    for (condition, rows) in groups {
        for verdict in verdicts {
            let share = rows.matching(column, verdict)?.iter().count() as f64 / rows.iter().count() as f64;
            records.push(
                serde_json::json!({ "condition": condition, "verdict": verdict, "share of seeds": share }),
            );
        }
    }
    Table::of(records).rows().grid("condition", "verdict", "share of seeds")
}

/// [`tally`] by condition.
pub(super) fn tally_conditions(rows: &Rows<'_>, column: &str) -> Result<Grid> {
    tally(rows.by("condition")?.into_iter().map(|(name, rows)| (name.to_owned(), rows)), column)
}
