//! Why we differ from the paper: the minimal models against dropout, training length and width.

use super::{MODELS, Studies, dots, seeds::mean_at, studies::precision};
use data::{Result, analysis::Rows};
use figure::{
    Figure,
    chart::Chart,
    grids::{Scale, heatmap},
    page::titled,
    series::{beside_their_seeds, seed_means},
    style::model_color,
};

/// For each factor: the prefix of its conditions' names, and its axis label. The rest of a name is the factor's value.
const FACTORS: [(&str, &str); 3] =
    [("dropout", "dropout"), ("steps", "steps an experience"), ("width", "width")];

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let runs = studies.read("scale", "runs")?;
    let caption = format!(
        "The minimal models with one setting of their preset changed at a time, after and on experience 3 ({} seeds{}). The \
         learning rate falls in proportion to the width. The paper has dropout 0.1, 12,000 steps of 500 chains where ours hold 64, \
         and width 768. Previous-clause mass is a mean over layers 4 to 6. {}",
        runs.rows().distinct("seed")?.len(),
        precision(runs.rows().first()?),
        dots::READING
    );
    let mut figure =
        Figure::new("Generalisation and the loop, against dropout, training length and width", caption);
    let [windows, signatures, verdicts] =
        ["windows", "signatures", "explain"].map(|table| studies.read("scale", table));
    let (windows, signatures, verdicts) = (windows?, signatures?, verdicts?);
    let windows = windows.rows().with("trained_on", 3)?.with("tested_on", 3)?;
    let late = signatures.rows().with("snapshot", "after-3")?.with("tested_on", 3)?.with("role", "all")?;
    let late = late.within("layer", &["4", "5", "6"])?;
    let uniform = ("uniform", late.first()?.number("uniform_mass")?);
    for (rows, column, label, (level, height)) in [
        (windows.with("position", 5)?, "accuracy", "accuracy on a5", ("chance on a flip-flop", 0.5)),
        (windows.with("position", 6)?, "accuracy", "accuracy on a6", ("chance on a flip-flop", 0.5)),
        (late, "previous_clause_mass", "previous-clause mass", uniform),
    ] {
        let panel = |(factor, axis)| {
            let chart = Chart::new(axis, label).of_shares().level(level, height);
            Ok(titled(
                format!("{label}, by {factor}"),
                by_model(chart, &dots::levels(&rows, factor)?, column)?,
            ))
        };
        figure.row(135.0, FACTORS.into_iter().map(panel).collect::<Result<Vec<_>>>()?);
    }
    let verdicts = verdicts.rows().with("snapshot", "after-3")?;
    for model in MODELS {
        let panel = |(factor, _): (&str, &str)| {
            let groups = dots::levels(&verdicts.with("arch", model)?, factor)?;
            let mut tally =
                dots::tally(groups.into_iter().map(|(value, rows)| (value.to_owned(), rows)), "verdict")?;
            tally.names[0] = factor.to_owned();
            Ok(titled(
                format!("{} verdicts, by {factor}", model.to_uppercase()),
                heatmap(&tally, Scale::Share(None)),
            ))
        };
        figure.row(150.0, FACTORS.into_iter().map(panel).collect::<Result<Vec<_>>>()?);
    }
    Ok(figure)
}

fn by_model(chart: Chart, levels: &[(&str, Rows<'_>)], column: &str) -> Result<Chart> {
    let mut chart = chart.named(levels.iter().map(|level| level.0));
    for (index, model) in MODELS.into_iter().enumerate() {
        let mut means = Vec::new();
        for ((_, rows), x) in levels.iter().zip((1..).map(f64::from)) {
            let seeds = seed_means(&rows.matching("arch", model)?, column)?;
            means.extend(mean_at(x, column, &seeds).map(|mean| (mean, seeds)));
        }
        let series =
            beside_their_seeds((&model.to_uppercase(), model_color(model)), (index, MODELS.len()), means);
        series.into_iter().for_each(|series| chart.add(series));
    }
    Ok(chart)
}
