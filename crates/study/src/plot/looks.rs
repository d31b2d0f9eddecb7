//! How a plot shows its columns: the scale along x, the colours, and the words for each value.

use std::collections::HashMap;

use super::{
    layout::Layout,
    source::{Repeats, Source, are_numbers},
};
use crate::Key;
use data::Result;
use figure::style::{CONDITION_COLORS, Color, INK, layer_color};

/// In anyone's table, more numbers than this along x are drawn on a numeric scale.
pub(super) const MAX_NAMED_NUMBERS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scale {
    /// Evenly spaced names, with dots.
    Names,
    /// Evenly spaced names that follow one another, with lines.
    Sequence,
    /// A numeric scale, with lines.
    Numbers,
}

impl Scale {
    pub fn of(source: &Source, x: Option<&str>, values: &[&str]) -> Self {
        let key = source.key(x.unwrap_or_default());
        let is_dense = !source.is_in_order && values.len() > MAX_NAMED_NUMBERS;
        match (key.is_time || is_dense) && are_numbers(values) {
            true => Self::Numbers,
            false if key.is_sequence => Self::Sequence,
            false => Self::Names,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Looks {
    /// The values along x and those of the colours, in order.
    pub levels: [Vec<String>; 2],
    pub colors: Vec<Color>,
    pub scale: Scale,
    /// Where a numeric scale starts.
    pub origin: f64,
    /// How far apart the seeds of two colours stand along x.
    pub spacing: f64,
    /// Where experiences end on a scale of training time.
    pub dividers: Vec<f64>,
    pub repeats: Repeats,
    /// For each drawn column: its values' prefix, whether they are in capitals, and whether they need no label.
    wording: HashMap<String, (&'static str, bool, bool)>,
}

pub(super) fn in_words(column: &str) -> String {
    column.trim_start_matches("axis_").replace('_', " ")
}

impl Looks {
    pub fn new(source: &Source, layout: &Layout<'_>, levels: [Vec<String>; 2], scale: Scale) -> Result<Self> {
        let color = |index: usize| {
            let (Some(column), count) = (layout.color, levels[1].len()) else { return INK };
            (source.color)(column, &levels[1], index).unwrap_or_else(|| {
                let is_graded = count > CONDITION_COLORS.len() || column == "layer";
                if is_graded { layer_color(index + 1, count) } else { CONDITION_COLORS[index] }
            })
        };
        let wording = |column: &str| {
            let Key { prefix, is_in_capitals, needs_no_label, .. } = source.key(column);
            (column.to_owned(), (prefix, is_in_capitals, needs_no_label))
        };
        let time = layout.x.filter(|x| source.key(x).is_time && scale == Scale::Numbers);
        let ends =
            [levels[0].first(), levels[0].last()].map(|end| end.and_then(|end| end.parse::<f64>().ok()));
        let (origin, spacing) = match (ends, time) {
            // A scale from 0 would squeeze values such as years into its end.
            ([Some(first), Some(last)], None) if scale == Scale::Numbers => {
                (if first > last - first || last < 0.0 { first } else { 0.0 }, (last - first) / 200.0)
            }
            _ => (0.0, 0.1),
        };
        Ok(Self {
            colors: (0..levels[1].len()).map(color).collect(),
            wording: layout.drawn().into_iter().map(wording).collect(),
            dividers: time.map_or(Ok(Vec::new()), |time| dividers(source, layout, time))?,
            repeats: source.repeats,
            levels,
            scale,
            origin,
            spacing,
        })
    }

    /// What one of the values in a mean is called.
    pub fn repeat(&self) -> &'static str {
        if matches!(self.repeats, Repeats::Rows | Repeats::None) { "row" } else { "seed" }
    }

    pub fn needs_no_label(&self, column: &str) -> bool {
        self.wording.get(column).is_none_or(|wording| wording.2)
    }

    /// A value as an axis shows it.
    pub fn shown(&self, column: &str, value: &str) -> String {
        let (prefix, is_in_capitals, _) = self.wording.get(column).copied().unwrap_or_default();
        if is_in_capitals { value.to_uppercase() } else { format!("{prefix}{value}") }
    }

    /// A value as a legend or a panel's title shows it.
    pub fn named(&self, column: &str, value: &str) -> String {
        let speaks_for_itself = self.needs_no_label(column) || !self.wording[column].0.is_empty();
        if speaks_for_itself { self.shown(column, value) } else { format!("{} {value}", in_words(column)) }
    }
}

/// The time at which each experience but the last ends, if that is the same in all runs.
fn dividers(source: &Source, layout: &Layout<'_>, time: &str) -> Result<Vec<f64>> {
    let experiences =
        source.known_keys.iter().find(|key| key.divides_time).map(|key| layout.rows.by(key.name));
    let mut spans = Vec::new();
    for (_, rows) in experiences.and_then(Result::ok).unwrap_or_default() {
        let times = rows.numbers(time)?.into_iter();
        spans.push(times.fold((f64::MAX, f64::MIN), |(first, last), time| (first.min(time), last.max(time))));
    }
    spans.sort_by(|a, b| a.0.total_cmp(&b.0));
    // A log that skips steps does not show where between two rows an experience ended.
    let are_apart = !source.is_sparse && spans.windows(2).all(|pair| pair[0].1 < pair[1].0);
    Ok(spans.windows(2).filter(|_| are_apart).map(|pair| pair[0].1).collect())
}
