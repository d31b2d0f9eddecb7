//! What only a heatmap of tokens needs: blocks for long texts, hiding special tokens, and a scale that shows the rest.

use std::borrow::Cow;

use ndarray::{Array2, Axis};

use super::heatmap::{Heatmap, Side};

/// A longer text gets a fitted scale, since its attention is spread thin.
pub(super) const SHORT_TEXT: usize = 64;
/// With more tokens than this, the brightest cells would leave all the others dark, so a scale ends at a quantile.
const FEW_TOKENS: usize = 24;
const QUANTILE: f64 = 0.99;

impl Heatmap {
    /// The side of a block, in tokens.
    pub(super) fn block(&self) -> usize {
        self.most_blocks.map_or(1, |most| self.rows.tokens.len().div_ceil(most).max(1))
    }

    /// The heatmap as it is drawn. A block's value is its queries' mean attention to all its keys, so rows keep their
    /// sums.
    pub(super) fn in_blocks(&self) -> Cow<'_, Self> {
        let (size, tokens) = (self.block(), self.rows.tokens.len());
        if size == 1 {
            return Cow::Borrowed(self);
        }
        let blocks = tokens.div_ceil(size);
        let place = |cell: usize| cell / tokens * blocks + cell % tokens / size;
        let mut values =
            Array2::zeros((self.values.nrows() / tokens * blocks, self.values.ncols() / tokens * blocks));
        for ((row, column), value) in self.values.indexed_iter() {
            let queries = size.min(tokens - row % tokens / size * size);
            values[[place(row), place(column)]] += value / queries as f64;
        }
        let side = |side: &Side| Side {
            title: side.title.clone(),
            labels: side.labels.iter().step_by(if self.tile > 1 { 1 } else { size }).cloned().collect(),
            // A block is not special because one of its tokens is.
            tokens: side
                .tokens
                .iter()
                .step_by(size)
                .map(|&token| super::side::Token { is_special: false, ..token })
                .collect(),
        };
        let unit = format!("{} to a block of {size} tokens", self.unit);
        Cow::Owned(Self {
            level: self.level.map(|level| level * size as f64),
            tile: if self.tile > 1 { blocks } else { 1 },
            square: self.square,
            ..Self::new(values, side(&self.rows), side(&self.columns), &unit, self.range)
        })
    }

    /// The heatmap without its special tokens; `None` if it has no special token, or no other token.
    pub(super) fn without_special_tokens(&self) -> Option<Self> {
        let kept = |side: &Side, cells| Vec::from_iter((0..cells).filter(|&cell| !side.is_special(cell)));
        let (rows, columns) =
            (kept(&self.rows, self.values.nrows()), kept(&self.columns, self.values.ncols()));
        if (rows.len(), columns.len()) == self.values.dim() || rows.is_empty() || columns.is_empty() {
            return None;
        }
        let side = |side: &Side, kept: &[usize]| Side {
            title: side.title.clone(),
            labels: if self.tile > 1 {
                side.labels.clone()
            } else {
                kept.iter().map(|&cell| side.labels[cell].clone()).collect()
            },
            tokens: side.tokens.iter().copied().filter(|token| !token.is_special).collect(),
        };
        let values = self.values.select(Axis(0), &rows).select(Axis(1), &columns);
        let borders = self.borders.iter().map(|&border| columns.partition_point(|&cell| cell < border));
        Some(Self {
            colors: self.colors,
            level: self.level,
            borders: borders.filter(|border| (1..columns.len()).contains(border)).collect(),
            square: self.square,
            tile: if self.tile > 1 { rows.len() / self.rows.labels.len() } else { 1 },
            most_blocks: self.most_blocks,
            ..Self::new(
                values,
                side(&self.rows, &rows),
                side(&self.columns, &columns),
                &self.unit,
                self.range,
            )
        })
    }
}

/// Gives patterns one scale, from 0 to what their ordinary tokens reach, rounded up to one digit.
pub fn fit_scale(patterns: &mut [Heatmap]) {
    let mut values = Vec::new();
    for pattern in patterns.iter().map(Heatmap::in_blocks) {
        let is_ordinary =
            |(row, column)| !pattern.rows.is_special(row) && !pattern.columns.is_special(column);
        let cells =
            pattern.values.indexed_iter().filter(|&(place, &value)| value > 0.0 && is_ordinary(place));
        values.extend(cells.map(|(_, &value)| value));
    }
    values.sort_by(f64::total_cmp);
    let is_long = patterns.iter().any(|pattern| pattern.rows.tokens.len() > FEW_TOKENS);
    let rank = (values.len() as f64 - 1.0) * if is_long { QUANTILE } else { 1.0 };
    let most = values.get(rank as usize).map_or(1.0, |most| most.clamp(0.01, 1.0));
    let tenths = 10f64.powf(-most.log10().floor());
    patterns.iter_mut().for_each(|pattern| pattern.range = (0.0, (most * tenths - 1e-9).ceil() / tenths));
}

#[test]
fn blocks_keep_each_rows_sum_and_a_diagonal_its_height() {
    let side = || Side::new("", 0..11).of_tokens([false; 11]);
    let whole = Heatmap {
        most_blocks: Some(4),
        ..Heatmap::new(Array2::eye(11), side(), side(), "attention", (0.0, 1.0))
    };
    assert_eq!(whole.in_blocks().values, Array2::<f64>::eye(4));
    assert_eq!(whole.in_blocks().rows.full_label(3), "10 9");
}
