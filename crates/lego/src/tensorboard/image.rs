//! One layer's attention as a bare picture.

use resvg::tiny_skia::{ColorU8, Pixmap};

use crate::{
    signatures::{AttentionSummary, Order},
    task::Encoding,
};
use data::{Error, Result};
use figure::attention_color;

/// Cells are enlarged until a head is about this many pixels wide, since TensorBoard blurs small images.
const HEAD_PIXELS: usize = 192;
const GAP: usize = 4;
const HEADS_IN_A_ROW: usize = 4;

pub(super) struct Png {
    pub width: u32,
    pub height: u32,
    pub bytes: Vec<u8>,
}

/// Each head's mean pattern in chain order, with queries down and keys across.
pub(super) fn heads_side_by_side(summary: &AttentionSummary) -> Result<Png> {
    let heads = (1..=summary.heads()).map(|head| summary.token_matrix(Order::Chain, Some(head)));
    let heads = heads.collect::<Result<Vec<_>>>()?;
    // Spread over many tokens, attention would be all dark on a scale up to 1.
    let top = match summary.encoding() {
        Encoding::Compact => 1.0,
        _ => heads.iter().flatten().fold(0.1, |top: f64, &value| top.max(value)),
    };
    let positions = summary.encoding().positions(summary.clauses());
    let cell = (HEAD_PIXELS / positions).max(1);
    let (pitch, columns) = (positions * cell + GAP, heads.len().min(HEADS_IN_A_ROW));
    let [width, height] = [columns, heads.len().div_ceil(columns)].map(|count| count * pitch - GAP);
    let failed =
        |why: &dyn std::fmt::Display| Error::Failed(format!("cannot draw attention for TensorBoard: {why}"));
    let mut image = Pixmap::new(width as u32, height as u32).ok_or_else(|| failed(&"it is too large"))?;
    for (head, pattern) in heads.iter().enumerate() {
        for ((query, key), value) in pattern.indexed_iter() {
            let [[red, green, blue], _] = attention_color(value / top);
            let (x, y) = (head % columns * pitch + key * cell, head / columns * pitch + query * cell);
            for line in y..y + cell {
                image.pixels_mut()[line * width + x..][..cell]
                    .fill(ColorU8::from_rgba(red, green, blue, 255).premultiply());
            }
        }
    }
    Ok(Png {
        width: image.width(),
        height: image.height(),
        bytes: image.encode_png().map_err(|error| failed(&error))?,
    })
}
