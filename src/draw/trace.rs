//! The figure of a causal trace, laid out as in Meng et al.: tokens down the side, and layers along the bottom.

use ndarray::Array2;

use super::effects::{counted, place_label};
use figure::{
    Figure,
    chart::Chart,
    heatmap::{Heatmap, Side},
    page::titled,
    series::{Datum, Mark, Series},
    style::{BLUE, Color, Dash, GREEN, GREY, INK, ORANGE, PURPLE, SKY},
};
use interp::causal::{Effect, Portion, Tokens};

/// Heatmaps without curves stand side by side, as the paper's three sites do.
const ABREAST: usize = 3;

/// One site's rows for each choice of tokens, in reading order; and within those by layer, without the embedding.
pub fn traced_rows(rows: &[Effect]) -> Vec<Vec<&Effect>> {
    let is_drawn = |row: &&Effect| row.place.layer > 0 || rows.iter().all(|row| row.place.layer == 0);
    let mut rows = Vec::from_iter(rows.iter().filter(is_drawn));
    rows.sort_by_key(|row| (row.place.order, row.place.layer));
    rows.chunk_by(|a, b| a.place.order == b.place.order).map(<[_]>::to_vec).collect()
}

/// The colour of a curve. Single positions are too many to have curves.
fn color(tokens: &[Tokens]) -> Option<Color> {
    Some(match tokens.first()? {
        Tokens::Position(_) | Tokens::Span(_) => return None,
        Tokens::Portion(_, Portion::First) => SKY,
        Tokens::Portion(_, Portion::Middle) => BLUE,
        Tokens::Portion(_, Portion::Last) => ORANGE,
        Tokens::Before(_) => PURPLE,
        Tokens::Next(_) => GREEN,
        Tokens::Further(_) => GREY,
        Tokens::Readout => INK,
    })
}

fn site_in_words(site: &str) -> String {
    match site {
        "residual" => "Residual stream".to_owned(),
        "feed_forward_output" => "MLP output".to_owned(),
        "attention_output" => "Attention output".to_owned(),
        other => other.replace('_', " "),
    }
}

/// For each site and direction, a heatmap on a scale of its own, and beside it the same rows with their intervals on
/// one scale for all. `site` is that of rows which name none; `tokens` has a label for each position.
pub fn trace_figure(
    mut figure: Figure,
    unit: &str,
    rows: &[Effect],
    site: &str,
    tokens: &[String],
) -> Figure {
    let panels = Vec::from_iter(
        rows.chunk_by(|a, b| (a.direction, &a.site) == (b.direction, &b.site)).map(traced_rows),
    );
    let ends = panels
        .iter()
        .flatten()
        .flatten()
        .flat_map(|row| [row.low, row.high].map(|end| end.unwrap_or(row.effect)));
    let (low, high) = ends.fold((0.0, 0.0), |(low, high): (f64, f64), end| (low.min(end), high.max(end)));
    let has_directions = rows.iter().any(|row| row.direction != rows[0].direction);
    let (mut without_curves, mut height) = (Vec::new(), 0.0);
    for lines in &panels {
        let (first, label) = (lines[0][0], |line: &[&Effect]| place_label(&line[0].place, tokens)[1].clone());
        let direction = first.direction.filter(|_| has_directions).map(|direction| format!(", {direction}"));
        let title = site_in_words(first.site.as_deref().unwrap_or(site)) + &direction.unwrap_or_default();
        let axis =
            if first.place.window.is_some() { "window's centre layer, from 0" } else { "layer, from 0" };
        let layers = Vec::from_iter(lines[0].iter().map(|row| {
            row.place.layer.checked_sub(1).map_or("embedding".to_owned(), |layer| layer.to_string())
        }));

        let values =
            Array2::from_shape_fn((lines.len(), layers.len()), |(line, layer)| lines[line][layer].effect);
        let (least, most) =
            values.fold((0.0, 1e-9), |(least, most): (f64, f64), &value| (least.min(value), most.max(value)));
        let labels = Side::new("", lines.iter().map(|line| counted(label(line), line[0])));
        let map = Heatmap::new(values, labels, Side::new(axis, &layers), unit, (0.0, 1.0)).diverging(1.0);
        let map = titled(&title, Heatmap { range: (least, most), ..map });

        let mut chart = Chart::new(axis, unit)
            .named(&layers)
            .skipping_names()
            .reaching(low)
            .reaching(high)
            .level("", 0.0);
        let colors: Option<Vec<Color>> = lines.iter().map(|line| color(&line[0].place.tokens)).collect();
        let colors =
            colors.filter(|colors| (1..colors.len()).all(|line| !colors[..line].contains(&colors[line])));
        for (line, &color) in lines.iter().zip(colors.iter().flatten()) {
            let datum = |(row, x): (&&Effect, u32)| Datum {
                x: x.into(),
                y: row.effect,
                spread: row.low.zip(row.high),
            };
            chart.add(Series::new(
                label(line),
                color,
                Mark::Line(Dash::Solid),
                line.iter().zip(1..).map(datum).collect(),
            ));
        }
        height = (lines.len() as f64 * 15.0).clamp(110.0, 480.0) + 52.0;
        match colors {
            Some(_) => figure.row(height, [map, titled(format!("{title}, with 95% intervals"), chart)]),
            None => without_curves.push(map),
        }
    }
    figure.grid(height, without_curves.len().min(ABREAST), without_curves);
    figure
}
