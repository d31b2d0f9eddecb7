//! How far the loop runs, and why it fades without decoys and score noise.

use super::{Studies, seeds::over_seeds};
use data::{Result, analysis::Rows};
use figure::{
    Figure,
    chart::Chart,
    grids::{Scale, heatmap},
    page::titled,
    series::{Mark, Series},
    style::{Color, Dash, GREEN, GREY, INK, ORANGE, PURPLE, SKY, model_color},
};

const STEPS: [Color; 5] = [ORANGE, SKY, PURPLE, GREEN, GREY];

fn deepest<'a>(rows: &Rows<'a>) -> Result<Rows<'a>> {
    rows.with("layers", rows.numbers("layers")?.into_iter().fold(0.0, f64::max))
}

/// A curve for each condition.
fn curves<'a>(
    mut chart: Chart,
    rows: &Rows<'a>,
    y: &str,
    pick: impl Fn(&Rows<'a>) -> Result<Rows<'a>>,
) -> Result<Chart> {
    let mut steps = STEPS.into_iter().cycle();
    for (name, rows) in rows.by("condition")? {
        let color = match name {
            "BERT" | "ALBERT" => model_color(&name.to_lowercase()),
            "looped" => INK,
            _ => steps.next().unwrap_or(INK),
        };
        chart.add(Series::new(
            name,
            color,
            Mark::Line(Dash::Solid),
            over_seeds(&pick(&rows)?, "position", y)?,
        ));
    }
    Ok(chart)
}

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "Every model is trained on chains of 6 clauses with a1 to a4 in the loss, at a depth of 6 layers (BERT, which cannot run more, \
         and ALBERT), 4 to 6 (looped) or 6 to 8 (the rest, which all have injection). A-D: lines are \
         means and bands are 95% intervals over {} seeds. C and D are at the greatest depth, 64 for all but BERT; chance in C is uniform attention. E-H: mean \
         accuracy on chains of 24; the arrow on a colour bar marks chance.",
        studies.read("looped", "runs")?.rows().distinct("seed")?.len()
    );
    let (mut figure, table) =
        (Figure::new("Running the shared block more often", caption), studies.read("looped", "reach")?);
    let (short, long) = (table.rows().with("length", 12)?, table.rows().with("length", 24)?);
    let accuracy =
        || Chart::new("chain position", "accuracy").starting_at(1.0).of_shares().level("chance", 0.5);
    let at = |layers: usize| {
        move |rows: &Rows<'_>| -> Result<f64> {
            Ok(rows
                .numbers("layers")?
                .into_iter()
                .filter(|&depth| depth <= layers as f64)
                .fold(0.0, f64::max))
        }
    };
    let attention = Chart::new("chain position", "previous-clause mass")
        .starting_at(1.0)
        .of_shares()
        .level("chance", 1.0 / 24.0);
    let panels = vec![
        titled(
            "12 clauses, 16 layers",
            curves(accuracy(), &short, "accuracy", |rows| rows.with("layers", at(16)(rows)?))?,
        ),
        titled(
            "24 clauses, 24 layers",
            curves(accuracy(), &long, "accuracy", |rows| rows.with("layers", at(24)(rows)?))?,
        ),
        titled(
            "24 clauses: the last layer's attention",
            curves(attention, &long, "previous_clause_mass", deepest)?,
        ),
        titled(
            "24 clauses: only own and previous clause seen",
            curves(accuracy(), &long, "accuracy_with_local_edges", deepest)?,
        ),
    ];
    figure.grid(165.0, 2, panels);
    let by_depth = |name: &str| {
        let means = long.with("condition", name)?.groups(&["layers", "position"])?;
        let cell = |(key, rows): (Vec<&str>, Rows<'_>)| {
            Ok(
                serde_json::json!({ "layers": key[0], "chain position": key[1], "accuracy": data::analysis::mean(&rows.numbers("accuracy")?) }),
            )
        };
        let cells = data::analysis::Table::of(means.into_iter().map(cell).collect::<Result<Vec<_>>>()?);
        Ok(titled(
            name,
            heatmap(&cells.rows().grid("layers", "chain position", "accuracy")?, Scale::Share(Some(0.5))),
        ))
    };
    figure.grid(
        115.0,
        2,
        ["BERT", "ALBERT", "injection and random depth", "looped"]
            .into_iter()
            .map(by_depth)
            .collect::<Result<_>>()?,
    );
    Ok(figure)
}
