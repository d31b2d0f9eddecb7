//! Colours and strokes. Each means the same in every figure, and all are safe for colour-blind readers
//! (Okabe and Ito's palette, viridis and ColorBrewer's red-blue).

use plotters::style::RGBColor;

pub type Color = RGBColor;

pub const INK: Color = RGBColor(25, 25, 25);
pub const GREY: Color = RGBColor(120, 120, 120);
pub const FAINT: Color = RGBColor(225, 225, 225);
pub const WHITE: Color = RGBColor(255, 255, 255);
pub const BLUE: Color = RGBColor(0, 114, 178);
pub const VERMILION: Color = RGBColor(213, 94, 0);
pub const ORANGE: Color = RGBColor(230, 159, 0);
pub const PURPLE: Color = RGBColor(204, 121, 167);
pub const SKY: Color = RGBColor(86, 180, 233);
pub const GREEN: Color = RGBColor(0, 158, 115);

/// Font sizes, in the page's units: 100 to the inch.
pub const TITLE: f64 = 11.0;
pub const LABEL: f64 = 9.5;
pub const SMALL: f64 = 8.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dash {
    Solid,
    Dashed,
    Dotted,
    Mixed,
}

impl Dash {
    /// The lengths of ink and gap in turn; none for an unbroken line.
    pub fn pattern(self) -> &'static [f64] {
        match self {
            Self::Solid => &[],
            Self::Dashed => &[5.0, 3.0],
            Self::Dotted => &[1.3, 2.2],
            Self::Mixed => &[6.0, 2.0, 1.3, 2.0],
        }
    }

    /// The stroke for a snapshot's label.
    pub fn of_snapshot(label: &str) -> Self {
        match label {
            "after-1" => Self::Solid,
            "after-2" => Self::Dashed,
            "start" | "warm-start" => Self::Dotted,
            _ => Self::Mixed,
        }
    }
}

pub fn model_color(arch: &str) -> Color {
    if arch == "bert" { VERMILION } else { BLUE }
}

/// For a4, a5 and a6; later variables take the colours again.
pub fn position_color(position: usize) -> Color {
    [PURPLE, INK, ORANGE][position % 3]
}

/// For no replay, a little, and more.
pub const REPLAY_COLORS: [Color; 3] = [GREY, SKY, GREEN];

/// For conditions that have no colour of their own; past these, [`layer_color`] serves.
pub const CONDITION_COLORS: [Color; 5] = [GREY, SKY, GREEN, ORANGE, PURPLE];

/// For a layer, from 1.
pub fn layer_color(layer: usize, layers: usize) -> Color {
    // The last of viridis is too pale for a line.
    Colors::Sequential.at(0.88 * (layer - 1) as f64 / (layers.max(2) - 1) as f64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colors {
    Sequential,
    /// White in the middle.
    Diverging,
}

impl Colors {
    /// The colour at a share of the scale, which is clamped.
    pub fn at(self, share: f64) -> Color {
        let share = if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) };
        let color = match self {
            Self::Sequential => colorous::VIRIDIS.eval_continuous(share),
            Self::Diverging => colorous::RED_BLUE.eval_continuous(1.0 - share),
        };
        RGBColor(color.r, color.g, color.b)
    }
}

/// Ink that can be read on a colour.
pub fn ink_on(RGBColor(red, green, blue): Color) -> Color {
    let brightness = 0.299 * f64::from(red) + 0.587 * f64::from(green) + 0.114 * f64::from(blue);
    if brightness > 135.0 { INK } else { WHITE }
}

/// The red, green and blue that heatmaps give to a share of their scale, and those of legible ink on it.
pub fn attention_color(share: f64) -> [[u8; 3]; 2] {
    let color = Colors::Sequential.at(share);
    [color, ink_on(color)].map(|RGBColor(red, green, blue)| [red, green, blue])
}
