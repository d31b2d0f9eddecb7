//! Figure 5: replay, and what it does to attention.

use super::{Studies, seeds::over_seeds};
use data::{Result, analysis::Rows};
use figure::{
    Figure,
    chart::Chart,
    page::{Titled, titled},
    series::{Datum, Mark, Series, summarised, switches},
    style::{Dash, REPLAY_COLORS},
};

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let caption = format!(
        "A-F: held-out accuracy after every epoch; upright lines mark a change of experience, before the first of which the three conditions are one. G-J: the cosine between a layer's \
         attention after experience 1 and after experience 2, on the same chains of experience 1; centred, the uniform level is \
         first taken from every entry. Lines are means and bands are 95% intervals over seeds ({}).",
        studies.describe("replay")?
    );
    let mut figure = Figure::new("Figure 5. Replay in the minimal models", caption);
    let (curves, cosines) = (studies.read("replay", "curves")?, studies.read("replay", "cosine")?);
    let cosines = cosines.rows().with("from", "after-1")?.with("to", "after-2")?.with("tested_on", 1)?;
    let mut last_row = Vec::new();
    for model in ["albert", "bert"] {
        let (name, rows) = (model.to_uppercase(), curves.rows().with("arch", model)?);
        let accuracy = |(position, set): (usize, usize)| {
            let rows = rows.with("position", position)?.with("tested_on", set)?;
            let chart = Chart::new("epoch", "accuracy")
                .of_shares()
                .level("chance on a flip-flop", 0.5)
                .divided(switches(&rows)?);
            by_replay(format!("{name}, a{position} of experience {set}"), chart, &rows, |rows| {
                summarised(rows, "epoch")
            })
        };
        figure.row(160.0, [(5, 1), (5, 2), (4, 1)].into_iter().map(accuracy).collect::<Result<Vec<_>>>()?);
        for (column, label) in
            [("attention_cosine", "cosine"), ("attention_cosine_centered", "centred cosine")]
        {
            let chart =
                Chart::new("layer", label).named(cosines.distinct("layer")?).reaching(0.0).reaching(1.0);
            last_row.push(by_replay(
                format!("{name}, {label}"),
                chart,
                &cosines.with("arch", model)?,
                |rows| over_seeds(rows, "layer", column),
            )?);
        }
    }
    figure.row(160.0, last_row);
    Ok(figure)
}

pub(super) fn by_replay(
    title: String,
    mut chart: Chart,
    rows: &Rows<'_>,
    data: impl Fn(&Rows<'_>) -> Result<Vec<Datum>>,
) -> Result<Titled> {
    for ((_, rows), color) in rows.by("replay")?.into_iter().zip(REPLAY_COLORS.into_iter().cycle()) {
        let share = rows.first()?.number("replay")?;
        let name = if share == 0.0 {
            "no replay".to_owned()
        } else {
            format!("{}% replay", (share * 1e6).round() / 1e4)
        };
        chart.add(Series::new(name, color, Mark::Line(Dash::Solid), data(&rows)?));
    }
    Ok(titled(title, chart))
}
