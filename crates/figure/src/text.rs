//! Attention on any text: heads, an overview of all of them, and rollout.

use ndarray::{Array2, Array3, ArrayView2, s};

use super::{
    Figure,
    heatmap::{Heatmap, Side},
    page::titled,
    pattern::{SHORT_TEXT, fit_scale},
};

/// The most cells along a side of one large heatmap, of one among several, and of a tile.
const BLOCKS: [usize; 3] = [128, 64, 20];

const READING: &str = "Each row is one query and sums to 1. The arrow beside the colour bar marks uniform attention; a pointed \
    end means that some values lie beyond it.";

/// A heatmap for each titled pattern, `[query, key]`, of one text; `unit` labels the colour bar.
pub fn heads_figure(
    [title, source, unit]: [&str; 3],
    (tokens, special): (&[String], &[bool]),
    patterns: &[(String, ArrayView2<'_, f32>)],
) -> Figure {
    let side = |title| Side::new(title, tokens).of_tokens(special.iter().copied());
    let heatmap = |(_, pattern): &(String, ArrayView2<'_, f32>)| Heatmap {
        level: Some(1.0 / tokens.len() as f64),
        square: true,
        most_blocks: Some(BLOCKS[usize::from(patterns.len() > 1)]),
        ..Heatmap::new(pattern.mapv(f64::from), side("query"), side("key"), unit, (0.0, 1.0))
    };
    let mut heatmaps = Vec::from_iter(patterns.iter().map(heatmap));
    if tokens.len() > SHORT_TEXT {
        fit_scale(&mut heatmaps);
    }
    let panels =
        Vec::from_iter(patterns.iter().zip(heatmaps).map(|((name, _), heatmap)| titled(name, heatmap)));
    let mut figure = Figure::new(title, format!("{source} {READING}"));
    match panels.len() {
        1 => {
            figure = figure.narrow(560.0);
            figure.row(520.0, panels);
        }
        count if count == 2 || count == 4 || (19..=SHORT_TEXT).contains(&tokens.len()) => {
            figure.grid(315.0, 2, panels)
        }
        _ => figure.grid(205.0, 3, panels),
    }
    figure
}

/// Every head's pattern in small, from each layer's `[head, query, key]`.
pub fn tiles_figure([title, source]: [&str; 2], special: &[bool], layers: &[Array3<f32>]) -> Figure {
    let (heads, size, _) = layers.first().map_or((0, 0, 0), Array3::dim);
    let mut values = Array2::zeros((layers.len() * size, heads * size));
    for (layer, patterns) in layers.iter().enumerate() {
        for (head, pattern) in patterns.outer_iter().enumerate() {
            values
                .slice_mut(s![layer * size..(layer + 1) * size, head * size..(head + 1) * size])
                .assign(&pattern.mapv(f64::from));
        }
    }
    let side = |title, count| Side::new(title, 1..=count).of_tokens(special.iter().copied());
    let mut tiles = [Heatmap {
        level: Some(1.0 / size as f64),
        tile: size,
        square: true,
        most_blocks: Some(BLOCKS[2]),
        ..Heatmap::new(values, side("layer", layers.len()), side("head", heads), "attention", (0.0, 1.0))
    }];
    if size > SHORT_TEXT {
        fit_scale(&mut tiles);
    }
    let caption = format!(
        "{source} Each tile is one head, with queries from top to bottom and keys from left to right. {READING}"
    );
    let side = (620.0 / heads.max(1) as f64).min(840.0 / layers.len().max(1) as f64).min(110.0);
    let mut figure = Figure::new(title, caption).narrow((side * heads as f64 + 90.0).clamp(380.0, 700.0));
    figure.row(side * layers.len() as f64 + 50.0, tiles.map(|tiles| titled("", tiles)));
    figure
}
