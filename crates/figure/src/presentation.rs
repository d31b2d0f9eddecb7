//! Fitting a figure to a manuscript.

use std::sync::Arc;

use super::{
    Figure,
    heatmap::Heatmap,
    page::{MARGIN, Panel},
    pattern::fit_scale,
};
use data::{
    Result,
    error::{require, usage},
};

const INCHES: std::ops::RangeInclusive<f64> = 2.0..=30.0;
/// A panel shrinks to this share of its width before it is given a row of its own.
const SQUEEZE: f64 = 0.7;

/// The range of a figure's heatmaps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColorScale {
    /// Heatmaps of one quantity all get the widest of their ranges.
    Shared,
    /// Every heatmap goes from the first value to the second.
    Fixed(f64, f64),
}

/// How [`Figure::presented`] changes a figure. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Presentation {
    /// The letters of the panels to keep, in order; all if it is empty. Without the caption, they are lettered anew.
    pub panels: Vec<String>,
    pub without_title: bool,
    pub without_caption: bool,
    /// The width in inches. Type keeps its size, and panels move to further rows if they must.
    pub width: Option<f64>,
    /// Another range for the heatmaps.
    pub color_scale: Option<ColorScale>,
    /// Whether to leave out the rows and columns of tokens such as `[CLS]`. The other values stay as they are.
    pub hide_special: bool,
}

impl Presentation {
    /// Refuses a width or a range that no figure could have.
    pub fn check(&self) -> Result<()> {
        if let Some(width) = self.width {
            require!(
                INCHES.contains(&width),
                "a figure's width must be 2 to 30 inches, not {width}; for other units, write 84mm or 8.4cm"
            );
        }
        if let Some(ColorScale::Fixed(low, high)) = self.color_scale {
            require!(
                low < high && (high - low).is_finite(),
                "a colour scale cannot go from {low} to {high}; give the lower end first"
            );
        }
        Ok(())
    }
}

/// A panel, with the room that its figure gave it.
#[derive(Clone)]
struct Placed {
    letter: String,
    title: String,
    panel: Arc<dyn Panel>,
    width: f64,
    height: f64,
}

impl Figure {
    /// A copy with other panels, words, width or colour scale.
    pub fn presented(&self, wanted: &Presentation) -> Result<Self> {
        wanted.check()?;
        let mut figure = self.clone();
        if !wanted.panels.is_empty() || wanted.width.is_some() {
            let chosen = self.chosen(&wanted.panels)?;
            // The caption refers to panels by their letters.
            let keeps_letters = !wanted.without_caption && self.panels().count() > 1;
            figure.letters =
                keeps_letters.then(|| chosen.iter().map(|placed| placed.letter.clone()).collect());
            figure.lay_out(&chosen, wanted.width);
        }
        if wanted.hide_special {
            figure.hide_special_tokens();
        }
        wanted.color_scale.into_iter().for_each(|scale| figure.set_color_scale(scale));
        for (words, is_left_out) in
            [(&mut figure.title, wanted.without_title), (&mut figure.caption, wanted.without_caption)]
        {
            if is_left_out {
                words.clear();
            }
        }
        Ok(figure)
    }

    fn chosen(&self, letters: &[String]) -> Result<Vec<Placed>> {
        let (mut all, mut own) = (Vec::new(), self.letters().into_iter());
        for (height, row) in &self.rows {
            let (width, height) = ((self.width - 2.0 * MARGIN) / row.len() as f64, *height);
            let lettered = row.iter().flatten().cloned().zip(&mut own);
            all.extend(lettered.map(|((title, panel), letter)| Placed {
                letter,
                title,
                panel,
                width,
                height,
            }));
        }
        let find = |letter: &String| {
            all.iter().find(|placed| placed.letter.eq_ignore_ascii_case(letter.trim())).cloned().ok_or_else(
                || usage!("the figure has no panel `{letter}`; choose from: {}", self.letters().join(", ")),
            )
        };
        if letters.is_empty() { Ok(all) } else { letters.iter().map(find).collect() }
    }

    /// Arranges panels in rows. Neighbours of equal width share a row.
    fn lay_out(&mut self, panels: &[Placed], inches: Option<f64>) {
        let groups = || panels.chunk_by(|a, b| a.width == b.width);
        let widest = groups().map(|group| group[0].width * group.len() as f64).fold(0.0, f64::max);
        self.width = inches.map_or(self.width.min(widest + 2.0 * MARGIN), |inches| 100.0 * inches);
        self.rows.clear();
        let room = self.width - 2.0 * MARGIN;
        for group in groups() {
            let least = group[0].width * if inches.is_some() { SQUEEZE } else { 1.0 };
            let most = ((room / least + 1e-6) as usize).clamp(1, group.len());
            let across = group.len().div_ceil(group.len().div_ceil(most));
            let height = |placed: &Placed| match placed.panel.heatmap() {
                Some(heatmap) if heatmap.square => placed.height * room / across as f64 / placed.width,
                _ => placed.height,
            };
            for row in group.chunks(across) {
                let titled = row.iter().map(|placed| Some((placed.title.clone(), placed.panel.clone())));
                self.grid(row.iter().map(height).fold(0.0, f64::max), across, titled.collect());
            }
        }
    }

    /// Lets `change` alter the heatmaps, one group at a time. A group is the heatmaps with the same `key`.
    fn change_heatmaps<K: PartialEq>(
        &mut self,
        key: impl Fn(&Heatmap) -> K,
        mut change: impl FnMut(&mut [Heatmap]),
    ) {
        let all = self.rows.iter_mut().flat_map(|row| row.1.iter_mut().flatten()).map(|(_, panel)| panel);
        let mut left = Vec::from_iter(all.filter(|panel| panel.heatmap().is_some()));
        while let Some(first) = left.first().map(|panel| panel.heatmap().map(&key)) {
            let group = Vec::from_iter(left.extract_if(.., |panel| panel.heatmap().map(&key) == first));
            let mut heatmaps = Vec::from_iter(group.iter().filter_map(|panel| panel.heatmap().cloned()));
            change(&mut heatmaps);
            group.into_iter().zip(heatmaps).for_each(|(panel, heatmap)| *panel = Arc::new(heatmap));
        }
    }

    fn hide_special_tokens(&mut self) {
        let mut hid_attention = false;
        self.change_heatmaps(
            |heatmap| (heatmap.unit.clone(), heatmap.range.1.to_bits(), heatmap.rows.tokens.len()),
            |group| {
                let mut hid_any = false;
                for heatmap in group.iter_mut() {
                    if let Some(smaller) = heatmap.without_special_tokens() {
                        (*heatmap, hid_any) = (smaller, true);
                    }
                }
                if hid_any && group[0].most_blocks.is_some() {
                    fit_scale(group);
                    hid_attention = true;
                }
            },
        );
        if hid_attention {
            self.caption +=
                " Special tokens are hidden, and the attention that they get is not spread over the others.";
        }
    }

    fn set_color_scale(&mut self, scale: ColorScale) {
        self.change_heatmaps(
            |heatmap| (heatmap.unit.clone(), heatmap.colors),
            |group| {
                let widest = group.iter().fold(group[0].range, |(low, high), heatmap| {
                    (low.min(heatmap.range.0), high.max(heatmap.range.1))
                });
                let range = if let ColorScale::Fixed(low, high) = scale { (low, high) } else { widest };
                group.iter_mut().for_each(|heatmap| heatmap.range = range);
            },
        );
    }
}
