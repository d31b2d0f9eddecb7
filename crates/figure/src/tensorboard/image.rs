//! One layer's attention as a bare picture.

use ndarray::Array2;
use resvg::tiny_skia::{ColorU8, Pixmap};

use crate::attention_color;
use data::{Error, Result};

/// Cells are enlarged until a head is about this many pixels wide, since TensorBoard blurs small images.
const HEAD_PIXELS: usize = 192;
const GAP: usize = 4;
const HEADS_IN_A_ROW: usize = 4;

pub struct Png {
    pub(super) width: u32,
    pub(super) height: u32,
    pub(super) bytes: Vec<u8>,
}

/// Each head's pattern, with queries down and keys across. The colours go up to `top`; without it, up to the largest
/// value, since attention that is spread over many tokens would be all dark on a scale up to 1.
pub fn heads_side_by_side(heads: &[Array2<f64>], top: Option<f64>) -> Result<Png> {
    let top = top.unwrap_or_else(|| heads.iter().flatten().fold(0.1, |top: f64, &value| top.max(value)));
    let positions = heads[0].nrows();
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
