//! Figures of attention: heatmaps of some patterns, and an overview of every head.

use ndarray::{Array2, Array3, s};

use super::{
    Figure,
    heatmap::{Heatmap, Side},
    page::{Titled, titled},
    pattern::{SHORT_TEXT, fit_scale},
};

/// The most cells along a side of a large heatmap, of one among several, and of a tile.
pub const LARGE_BLOCKS: usize = 128;
const SMALL_BLOCKS: usize = 64;
const TILE_BLOCKS: usize = 20;

const READING: &str = "Each row is one query and sums to 1. The arrow beside the colour bar marks uniform attention; a pointed \
    end means that some values lie beyond it.";

/// How the patterns of one input are drawn.
#[derive(Clone, Debug)]
pub struct PatternStyle {
    /// One for each position.
    pub labels: Vec<String>,
    /// Whether each position holds a special token.
    pub special: Vec<bool>,
    /// The positions before which a line is drawn.
    pub borders: Vec<usize>,
    /// Follows "query" and "key" in the axes' titles.
    pub arrangement: &'static str,
    pub marks_uniform: bool,
    /// Spread over many tokens, attention would be all dark on a scale up to 1.
    pub fits_scale: bool,
    /// With more positions than this, a cell stands for a block of them.
    pub most_blocks: usize,
    /// The figure's width and the panel's height, if there is only one panel.
    pub single_size: (f64, f64),
    /// Whether three panels abreast would be too small for the labels.
    pub needs_wide_panels: bool,
    /// The end of the caption, which says how to read the heatmaps.
    pub reading: &'static str,
}

impl PatternStyle {
    /// The style of a figure that shows `patterns` patterns on one text.
    pub fn of_text(labels: &[String], special: &[bool], patterns: usize) -> Self {
        Self {
            labels: labels.to_vec(),
            special: special.to_vec(),
            borders: Vec::new(),
            arrangement: "",
            marks_uniform: true,
            fits_scale: labels.len() > SHORT_TEXT,
            most_blocks: if patterns > 1 { SMALL_BLOCKS } else { LARGE_BLOCKS },
            single_size: (560.0, 520.0),
            needs_wide_panels: (19..=SHORT_TEXT).contains(&labels.len()),
            reading: READING,
        }
    }

    /// The heatmap of a pattern, `[query, key]`. `unit` labels the colour bar.
    pub fn heatmap(&self, pattern: Array2<f64>, unit: &str) -> Heatmap {
        let side = |name| {
            Side::new(&format!("{name}{}", self.arrangement), &self.labels)
                .of_tokens(self.special.iter().copied())
        };
        Heatmap {
            level: self.marks_uniform.then(|| 1.0 / pattern.nrows() as f64),
            borders: self.borders.clone(),
            square: true,
            most_blocks: Some(self.most_blocks),
            ..Heatmap::new(pattern, side("query"), side("key"), unit, (0.0, 1.0))
        }
    }

    /// A panel for each titled pattern. `source` begins the caption.
    pub fn figure(
        &self,
        title: &str,
        source: &str,
        unit: &str,
        patterns: Vec<(String, Array2<f64>)>,
    ) -> Figure {
        let heatmaps = patterns.into_iter().map(|(name, pattern)| (name, self.heatmap(pattern, unit)));
        let panels = on_one_scale(heatmaps.collect(), self.fits_scale);
        let mut figure = Figure::new(title, format!("{source} {}", self.reading));
        match panels.len() {
            1 => {
                figure = figure.narrow(self.single_size.0);
                figure.row(self.single_size.1, panels);
            }
            count if count == 2 || count == 4 || self.needs_wide_panels => figure.grid(315.0, 2, panels),
            _ => figure.grid(205.0, 3, panels),
        }
        figure
    }
}

/// Titled heatmaps as panels. Their scale runs from 0 to 1, or else is fitted to all of them.
pub fn on_one_scale(heatmaps: Vec<(String, Heatmap)>, fits_scale: bool) -> Vec<Titled> {
    let (titles, mut heatmaps): (Vec<_>, Vec<_>) = heatmaps.into_iter().unzip();
    if fits_scale {
        fit_scale(&mut heatmaps);
    }
    titles.into_iter().zip(heatmaps).map(|(title, heatmap)| titled(title, heatmap)).collect()
}

/// Every head's pattern in small, from each layer's `[head, query, key]`.
pub fn tiles_figure(title: &str, source: &str, special: &[bool], layers: &[Array3<f32>]) -> Figure {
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
        most_blocks: Some(TILE_BLOCKS),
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
