//! The verdicts of `explain` over seeds, and their evidence.

use super::{MODELS, Studies};
use data::{
    Result,
    analysis::{Grid, Table},
};
use figure::{
    Figure,
    chart::Chart,
    grids::{Scale, heatmap},
    page::titled,
    style::model_color,
};

const STUDIES: [&str; 2] = ["mechanism", "tokens"];

/// Each sign, its title, its axis, and the level that a loop must be on one side of.
const SIGNS: [(&str, &str, &str, Option<f64>); 5] = [
    (
        "skill_with_local_edges",
        "only own and previous clause seen (a loop is above)",
        "skill left",
        Some(0.75),
    ),
    ("interchange", "interchange of a middle clause (a loop is above)", "transfer", Some(0.5)),
    ("skill_without_previous", "previous clause cut (a loop is below)", "skill left", Some(0.5)),
    ("control_accuracy", "control for C: a1 and a2 (a shortcut is above)", "lower accuracy", Some(0.75)),
    ("skill_without_first", "first clause cut", "skill left", None),
];

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "Each run is judged after every experience, on that experience. Skill is accuracy on a3 and a4, scaled so that chance is 0 \
         and the untouched model is 1. On five tokens a cut edge leads to a chain with other values. Transfer is 0 if a swapped state carries nothing of its value, and 1 if all. Large dots are means with 95% intervals over seeds, and small dots are single seeds; one that has not learned has no dot, and a mean needs three. The \
         first group: {}. The second: {}.",
        studies.describe(STUDIES[0])?,
        studies.describe(STUDIES[1])?
    );
    let mut figure = Figure::new("Which algorithm the minimal models run, by intervention", caption);
    let encoding = |study| -> Result<String> {
        Ok(studies.read(study, "runs")?.rows().first()?.text("encoding")?.to_owned())
    };
    let tables = STUDIES
        .into_iter()
        .map(|study| Ok((encoding(study)?, studies.read(study, "explain")?)))
        .collect::<Result<Vec<_>>>()?;
    let tallies = tables.iter().map(|(encoding, table)| {
        Ok(titled(format!("verdicts, {encoding} encoding"), heatmap(&tally(table)?, Scale::Share(None))))
    });
    figure.row(150.0, tallies.collect::<Result<Vec<_>>>()?);

    let mut groups = Vec::new();
    for (encoding, table) in &tables {
        groups.extend(
            table
                .rows()
                .by("snapshot")?
                .into_iter()
                .map(|(snapshot, rows)| (format!("{encoding}\n{}", snapshot.replace('-', " ")), rows)),
        );
    }
    let panel = |(column, title, label, level): (&str, &str, &str, Option<f64>)| {
        let chart =
            Chart::new("", label).named(groups.iter().map(|group| &group.0)).reaching(0.0).reaching(1.0);
        let mut chart = level.into_iter().fold(chart, |chart, level| chart.level("threshold", level));
        for (index, model) in MODELS.into_iter().enumerate() {
            let (name, rows) =
                (model.to_uppercase(), groups.iter().map(|(_, rows)| rows.matching("arch", model)));
            let series =
                super::dots::with_seeds((&name, model_color(model)), (index, MODELS.len()), rows, column)?;
            series.into_iter().for_each(|series| chart.add(series));
        }
        Ok(titled(title, chart))
    };
    figure.grid(170.0, 2, SIGNS.into_iter().map(panel).collect::<Result<_>>()?);
    Ok(figure)
}

/// The share of seeds with each verdict, by model and snapshot.
fn tally(table: &Table) -> Result<Grid> {
    let name = |key: Vec<&str>| format!("{}, {}", key[0].to_uppercase(), key[1].replace('-', " "));
    super::dots::tally(
        table.rows().groups(&["arch", "snapshot"])?.into_iter().map(|(key, rows)| (name(key), rows)),
        "verdict",
    )
}
