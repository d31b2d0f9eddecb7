//! Attention on any text: heads, an overview of all of them, and rollout.

use ndarray::{Array2, Array3, ArrayView2, s};

use super::{
    Figure,
    heatmap::{Heatmap, Side},
    page::titled,
};

const READING: &str =
    "Each row is one query and sums to 1; the arrow on the colour bar marks uniform attention.";

fn heatmap(pattern: ArrayView2<'_, f32>, tokens: &[String], unit: &str) -> Heatmap {
    let sides = ["query", "key"].map(|side| Side::new(side, tokens));
    let [rows, columns] = sides;
    Heatmap {
        level: Some(1.0 / tokens.len() as f64),
        square: true,
        ..Heatmap::new(pattern.mapv(f64::from), rows, columns, unit, (0.0, 1.0))
    }
}

/// A heatmap for each titled pattern, `[query, key]`, of one text; `unit` labels the colour bar.
#[doc(hidden)]
pub fn text_figure(
    title: &str,
    source: &str,
    tokens: &[String],
    unit: &str,
    patterns: &[(String, ArrayView2<'_, f32>)],
) -> Figure {
    let panels = Vec::from_iter(
        patterns.iter().map(|(name, pattern)| titled(name, heatmap(pattern.view(), tokens, unit))),
    );
    let mut figure = Figure::new(title, format!("{source} {READING}"));
    match panels.len() {
        1 => {
            figure = figure.narrow(560.0);
            figure.row(520.0, panels);
        }
        count if count == 2 || count == 4 || tokens.len() > 18 => figure.grid(315.0, 2, panels),
        _ => figure.grid(205.0, 3, panels),
    }
    figure
}

/// Every head's pattern in small, from each layer's `[head, query, key]`.
#[doc(hidden)]
pub fn overview_figure(title: &str, source: &str, layers: &[Array3<f32>]) -> Figure {
    let (heads, size, _) = layers.first().map_or((0, 0, 0), Array3::dim);
    let mut values = Array2::zeros((layers.len() * size, heads * size));
    for (layer, patterns) in layers.iter().enumerate() {
        for (head, pattern) in patterns.outer_iter().enumerate() {
            values
                .slice_mut(s![layer * size..(layer + 1) * size, head * size..(head + 1) * size])
                .assign(&pattern.mapv(f64::from));
        }
    }
    let tiles = Heatmap {
        level: Some(1.0 / size as f64),
        tile: size,
        square: true,
        ..Heatmap::new(
            values,
            Side::new("layer", 1..=layers.len()),
            Side::new("head", 1..=heads),
            "attention",
            (0.0, 1.0),
        )
    };
    let caption = format!(
        "{source} Each tile is one head, with queries from top to bottom and keys from left to right. {READING}"
    );
    let side = (620.0 / heads.max(1) as f64).min(840.0 / layers.len().max(1) as f64).min(110.0);
    let mut figure = Figure::new(title, caption).narrow((side * heads as f64 + 90.0).clamp(380.0, 700.0));
    figure.row(side * layers.len() as f64 + 50.0, [titled("", tiles)]);
    figure
}
