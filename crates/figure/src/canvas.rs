//! Shapes and text at fractional coordinates, on plotters' SVG backend.

use std::sync::Once;

use plotters::{
    coord::Shift,
    prelude::{Circle, DrawingArea, IntoDrawingArea, PathElement, Polygon, Rectangle, SVGBackend},
    style::{
        Color as _, FontDesc, FontFamily, FontStyle, FontTransform, register_font,
        text_anchor::{HPos, Pos, VPos},
    },
};

use super::{
    fonts::is_built_in,
    style::{Color, Dash, INK},
};
use data::{Error, Result};

/// The first is built in; the others are for a viewer of an SVG who lacks it.
const FAMILY: &str = "DejaVu Sans, Verdana, sans-serif";
/// plotters has whole-number coordinates, so one unit of the page is this many of its units.
const SUBDIVISIONS: f64 = 10.0;
/// plotters divides font sizes by this.
const FONT_FACTOR: f64 = 1.24;

pub type Point = (f64, f64);

/// A rectangle of the page; y grows downwards.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub left: f64,
    pub top: f64,
    pub width: f64,
    pub height: f64,
}

impl Frame {
    pub fn right(self) -> f64 {
        self.left + self.width
    }

    pub fn bottom(self) -> f64 {
        self.top + self.height
    }

    /// The point at shares of the width and height.
    pub fn at(self, x: f64, y: f64) -> Point {
        (self.left + x * self.width, self.top + y * self.height)
    }

    /// The frame without margins at the left, top, right and bottom.
    pub fn inset(self, [left, top, right, bottom]: [f64; 4]) -> Self {
        let (width, height) = ((self.width - left - right).max(1.0), (self.height - top - bottom).max(1.0));
        Self { left: self.left + left, top: self.top + top, width, height }
    }
}

/// How to set a line of text. It is centred vertically on its point.
#[derive(Clone, Copy)]
pub struct Type {
    size: f64,
    color: Color,
    anchor: HPos,
    style: FontStyle,
    upright: bool,
}

impl Type {
    pub fn new(size: f64) -> Self {
        Self { size, color: INK, anchor: HPos::Center, style: FontStyle::Normal, upright: false }
    }

    pub fn color(self, color: Color) -> Self {
        Self { color, ..self }
    }

    pub fn starting(self) -> Self {
        Self { anchor: HPos::Left, ..self }
    }

    pub fn ending(self) -> Self {
        Self { anchor: HPos::Right, ..self }
    }

    pub fn bold(self) -> Self {
        Self { style: FontStyle::Bold, ..self }
    }

    /// Turns the text to read from bottom to top.
    pub fn upright(self) -> Self {
        Self { upright: true, ..self }
    }

    fn font(self) -> FontDesc<'static> {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            for (style, bytes) in
                [(FontStyle::Normal, dejavu::sans::regular()), (FontStyle::Bold, dejavu::sans::bold())]
            {
                assert!(register_font(FAMILY, style, bytes).is_ok(), "the built-in font is valid");
            }
        });
        FontDesc::new(FontFamily::Name(FAMILY), self.size * SUBDIVISIONS * FONT_FACTOR, self.style)
    }

    pub fn width(self, text: &str) -> f64 {
        // A letter of another font is given an em, so that the layout is the same on every machine.
        let (own, others): (String, String) = text.chars().partition(|&letter| is_built_in(letter));
        // plotters measures by the font's line height, 1.164 em, but draws by its em.
        let own = self
            .font()
            .box_size(&own)
            .map_or(0.0, |(width, _)| f64::from(width) / SUBDIVISIONS * 1.164 / FONT_FACTOR);
        own + self.size * others.chars().count() as f64
    }

    /// The width of the widest text.
    pub fn widest(self, texts: &[String]) -> f64 {
        texts.iter().map(|text| self.width(text)).fold(0.0, f64::max)
    }

    /// Makes the type smaller if the text would not fit in `room`.
    pub fn fitting(self, text: &str, room: f64) -> Self {
        Self { size: self.size * (room / self.width(text)).clamp(0.3, 1.0), ..self }
    }
}

pub struct Canvas<'a>(DrawingArea<SVGBackend<'a>, Shift>);

fn to_backend((x, y): Point) -> (i32, i32) {
    ((x * SUBDIVISIONS).round() as i32, (y * SUBDIVISIONS).round() as i32)
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("cannot draw the figure: {error}"))
}

impl Canvas<'_> {
    /// The SVG of a white page with whatever `draw` puts on it.
    pub fn svg(size: Point, draw: impl FnOnce(&Canvas<'_>) -> Result<()>) -> Result<String> {
        let (mut svg, (width, height)) = (String::new(), to_backend(size));
        let canvas =
            Canvas(SVGBackend::with_string(&mut svg, (width as u32, height as u32)).into_drawing_area());
        canvas.0.fill(&super::style::WHITE).map_err(failed)?;
        draw(&canvas)?;
        canvas.0.present().map_err(failed)?;
        drop(canvas);
        let inches = format!(r#"width="{:.2}in" height="{:.2}in""#, size.0 / 100.0, size.1 / 100.0);
        Ok(svg
            .replacen(&format!(r#"width="{width}" height="{height}""#), &inches, 1)
            .replace(r#" opacity="1""#, ""))
    }

    pub fn text(&self, text: &str, at: Point, kind: Type) -> Result<()> {
        // XML has no way to write most control characters.
        let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}");
        let font = if kind.upright { kind.font().transform(FontTransform::Rotate270) } else { kind.font() };
        let style = font.color(&kind.color).pos(Pos::new(kind.anchor, VPos::Center));
        if text.is_empty() { Ok(()) } else { self.0.draw_text(&text, &style, to_backend(at)).map_err(failed) }
    }

    pub fn line(&self, points: &[Point], color: Color, width: f64, dash: Dash) -> Result<()> {
        let style = color.stroke_width((width * SUBDIVISIONS) as u32);
        let stroke = |piece: Vec<Point>| {
            self.0.draw(&PathElement::new(Vec::from_iter(piece.into_iter().map(to_backend)), style))
        };
        dashes(points, dash.pattern()).into_iter().try_for_each(stroke).map_err(failed)
    }

    pub fn rule(&self, from: Point, to: Point, color: Color) -> Result<()> {
        self.line(&[from, to], color, 0.7, Dash::Solid)
    }

    pub fn fill(&self, frame: Frame, color: Color) -> Result<()> {
        let corners = [to_backend(frame.at(0.0, 0.0)), to_backend(frame.at(1.0, 1.0))];
        self.0.draw(&Rectangle::new(corners, color.filled())).map_err(failed)
    }

    pub fn outline(&self, frame: Frame, color: Color, width: f64) -> Result<()> {
        // A path, since plotters' SVG rectangles ignore the stroke's width. It overlaps to close the corner.
        let corners = [(0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0), (0.0, 0.0), (1.0, 0.0)];
        self.line(&corners.map(|(x, y)| frame.at(x, y)), color, width, Dash::Solid)
    }

    pub fn polygon(&self, points: &[Point], color: Color, opacity: f64) -> Result<()> {
        self.0
            .draw(&Polygon::new(Vec::from_iter(points.iter().copied().map(to_backend)), color.mix(opacity)))
            .map_err(failed)
    }

    pub fn disc(&self, centre: Point, radius: f64, color: Color) -> Result<()> {
        self.0
            .draw(&Circle::new(to_backend(centre), (radius * SUBDIVISIONS) as u32, color.filled()))
            .map_err(failed)
    }
}

/// The inked pieces of a path; plotters' own dashes have no dash-dot.
fn dashes(points: &[Point], pattern: &[f64]) -> Vec<Vec<Point>> {
    let (Some(&first), Some(&(mut left))) = (points.first(), pattern.first()) else {
        return vec![points.to_vec()];
    };
    let mut pieces = vec![vec![first]];
    for pair in points.windows(2) {
        let (mut from, to) = (pair[0], pair[1]);
        let mut length = (to.0 - from.0).hypot(to.1 - from.1);
        while length > left {
            from = (from.0 + (to.0 - from.0) * left / length, from.1 + (to.1 - from.1) * left / length);
            pieces.last_mut().into_iter().for_each(|piece| piece.push(from));
            (length, left) = (length - left, pattern[pieces.len() % pattern.len()]);
            pieces.push(vec![from]);
        }
        left -= length;
        pieces.last_mut().into_iter().for_each(|piece| piece.push(to));
    }
    pieces.into_iter().step_by(2).collect()
}
