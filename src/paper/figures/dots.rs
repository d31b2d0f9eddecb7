//! Panels that set conditions side by side, each with its seeds.

use crate::{
    Result,
    analysis::{Grid, Rows, Table},
    figure::{
        chart::Chart,
        series::{Datum, Mark, Series},
        style::{GREY, model_color},
    },
};

const VERDICTS: [&str; 4] = ["loop", "mixed", "shortcut", "not learned"];

pub(super) const READING: &str =
    "Large dots are means with 95% intervals over seeds, and small dots are single seeds.";

/// An ALBERT's values of a column, by condition; a condition's name is broken after a comma, or else at its last space.
pub(super) fn by_condition(chart: Chart, rows: &Rows<'_>, column: &str) -> Result<Chart> {
    let (groups, mut means, mut seeds) = (rows.by("condition")?, Vec::new(), Vec::new());
    for ((_, rows), x) in groups.iter().zip((1..).map(f64::from)) {
        let values = rows.numbers(column)?;
        // The interval of two seeds is many times the scale, and would flatten all the rest.
        means.extend(Datum::interval(x, column, &values).filter(|_| values.len() > 2));
        seeds.extend(values.into_iter().map(|value| Datum::plain(x + 0.2, value)));
    }
    let broken = |name: &str| {
        let space = name.find(", ").map(|comma| comma + 1).or_else(|| name.rfind(' '));
        space.map_or(name.to_owned(), |at| format!("{}\n{}", &name[..at], &name[at + 1..]))
    };
    let mut chart = chart.named(groups.iter().map(|(name, _)| broken(name)));
    chart.add(Series::new("", model_color("albert"), Mark::Dots, means));
    chart.add(Series::new("", GREY, Mark::Specks, seeds));
    Ok(chart)
}

/// The share of seeds with each verdict in a column, for each named group of rows.
pub(super) fn tally<'a>(groups: impl IntoIterator<Item = (String, Rows<'a>)>, column: &str) -> Result<Grid> {
    let mut records = Vec::new();
    // Only the league tells a forgotten experience from one that was never learned.
    let forgotten = column.starts_with("verdict_on").then_some("forgotten");
    for (condition, rows) in groups {
        for verdict in VERDICTS.into_iter().chain(forgotten) {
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
