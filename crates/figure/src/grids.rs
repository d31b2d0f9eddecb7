//! A page of heatmaps of grids: the figure of every causal command.

use super::{
    Figure,
    heatmap::{Heatmap, Side},
    page::titled,
};
use data::analysis::Grid;

/// The kind of quantity in a grid, which decides its colour scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    /// From 0 to 1, with a level to mark, such as chance.
    Share(Option<f64>),
    /// An effect: 0 is none, and 1 is whole.
    Effect,
    /// From 0 to the most that is possible, which is marked.
    UpTo(f64),
}

/// One heatmap of a figure, with its labels.
pub type GridPanel = (String, Grid, Scale);

pub fn heatmap(grid: &Grid, scale: Scale) -> Heatmap {
    let [rows, columns, unit] = &grid.names;
    // A label such as `clause 3` says its own name; the axis's title then says it once for all.
    let side = |name: &str, labels: &[String]| match labels.first().and_then(|first| first.split_once(' ')) {
        Some((word, _)) if labels.iter().all(|label| label.starts_with(word)) => {
            Side::new(word, labels.iter().map(|label| label[word.len()..].trim()))
        }
        _ if name == "position" => Side::new("variable", labels.iter().map(|label| format!("a{label}"))),
        _ if ["condition", "patched"].contains(&name) => Side::new("", labels),
        _ => Side::new(name, labels),
    };
    let values = grid.values.mapv(|value| value.unwrap_or(f64::NAN));
    let reach = values.fold(1.0, |reach: f64, value| reach.max((value.abs() * 10.0).round() / 10.0));
    let heatmap =
        Heatmap::new(values, side(rows, &grid.rows), side(columns, &grid.columns), unit, (0.0, 1.0));
    match scale {
        Scale::Share(level) => Heatmap { level, ..heatmap },
        Scale::UpTo(most) => Heatmap { level: Some(most), range: (0.0, most), ..heatmap },
        Scale::Effect => heatmap.diverging(reach),
    }
}

/// Draws grids two abreast, or one to a row if any has many columns.
pub fn grids_figure(title: &str, caption: &str, panels: &[GridPanel]) -> Figure {
    let widest = panels.iter().map(|(_, grid, _)| grid.columns.len()).max().unwrap_or(0);
    let across = if panels.len() == 1 || widest > 12 { 1 } else { 2 };
    let mut figure =
        Figure::new(title, caption).narrow(if panels.len() == 1 && widest <= 12 { 460.0 } else { 700.0 });
    for row in panels.chunks(across) {
        let height = |(_, grid, _): &GridPanel| {
            let upright = grid.columns.iter().any(|label| label.len() > 8 && !label.starts_with("clause"));
            (grid.rows.len() as f64 * 16.0).clamp(90.0, 800.0) + if upright { 95.0 } else { 52.0 }
        };
        let drawn = row.iter().map(|(title, grid, scale)| titled(title, heatmap(grid, *scale)));
        figure.grid(row.iter().map(height).fold(0.0, f64::max), across, drawn.collect());
    }
    figure
}
