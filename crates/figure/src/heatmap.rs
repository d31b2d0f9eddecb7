//! A panel of coloured cells with a colour bar.

use ndarray::Array2;

pub use super::side::Side;
use super::{
    axis::Axis,
    canvas::{Canvas, Frame, Type},
    numbers::Number,
    page::Panel,
    style::{Color, Colors, Dash, FAINT, INK, LABEL, SMALL, WHITE, ink_on},
};
use data::Result;

const BAR_STEPS: u32 = 48;
/// Cells overlap by this much, or hairlines would show between them.
const SEAM: f64 = 0.3;
/// With more cells than this, colours are rounded to `SHADES` shades, and neighbours of one colour are drawn as one.
const FEW_CELLS: usize = 2500;
const SHADES: f64 = 63.0;

#[derive(Clone, Debug)]
pub struct Heatmap {
    /// `[row, column]`; NaN where there is no value.
    pub values: Array2<f64>,
    pub rows: Side,
    pub columns: Side,
    pub colors: Colors,
    pub range: (f64, f64),
    /// What the colour bar measures.
    pub unit: String,
    /// A level to point at on the colour bar.
    pub level: Option<f64>,
    /// Lines are drawn before these rows and columns.
    pub borders: Vec<usize>,
    pub framed: Option<(usize, usize)>,
    /// Cells that get a `*` after their value.
    pub starred: Vec<(usize, usize)>,
    pub square: bool,
    /// If above 1, the cells form tiles of this side, and each label is that of a tile.
    pub tile: usize,
    /// In a pattern of attention, the most cells to a side; more tokens than that are drawn in blocks.
    pub most_blocks: Option<usize>,
}

impl Heatmap {
    pub fn new(values: Array2<f64>, rows: Side, columns: Side, unit: &str, range: (f64, f64)) -> Self {
        let (colors, unit) = (Colors::Sequential, unit.to_owned());
        Self {
            values,
            rows,
            columns,
            colors,
            range,
            unit,
            level: None,
            borders: Vec::new(),
            framed: None,
            starred: Vec::new(),
            square: false,
            tile: 1,
            most_blocks: None,
        }
    }

    /// Red above 0 and blue below, out to `reach` either way.
    pub fn diverging(self, reach: f64) -> Self {
        Self { colors: Colors::Diverging, range: (-reach, reach), ..self }
    }

    /// How many cells are drawn.
    pub(super) fn cells(&self) -> usize {
        self.values.len() / self.block().pow(2)
    }

    fn color(&self, value: f64, scale: &Axis) -> Color {
        let share = match self.colors {
            // White stays at 0 on a scale that reaches further one way.
            Colors::Diverging => {
                let (low, high) = self.range;
                0.5 + 0.5 * value.max(low).min(high) / low.abs().max(high.abs())
            }
            Colors::Sequential => scale.share(value),
        };
        match value.is_finite() {
            true if self.values.len() > FEW_CELLS => self.colors.at((share * SHADES).round() / SHADES),
            true => self.colors.at(share),
            false => FAINT,
        }
    }

    fn draw_cells(&self, canvas: &Canvas<'_>, plot: Frame, scale: &Axis) -> Result<()> {
        let (rows, columns) = self.values.dim();
        let (width, height) = (plot.width / columns as f64, plot.height / rows as f64);
        let cell = |(row, column): (usize, usize)| Frame {
            left: plot.left + column as f64 * width,
            top: plot.top + row as f64 * height,
            width,
            height,
        };
        let colors = self.values.mapv(|value| self.color(value, scale));
        for (row, colors) in colors.outer_iter().enumerate() {
            let mut column = 0;
            for run in colors.to_vec().chunk_by(|a, b| a == b) {
                let frame = Frame { width: width * run.len() as f64, ..cell((row, column)) };
                canvas.fill(frame.inset([0.0, 0.0, -SEAM, -SEAM]), run[0])?;
                column += run.len();
            }
        }
        if width >= 17.0 && height >= 9.0 && self.tile == 1 {
            for (place, &value) in self.values.indexed_iter() {
                let number = format!("{value:.2}").replace("-0.00", "0.00").replace('-', "−");
                let text = if value.is_finite() { number } else { "–".to_owned() };
                let text = if self.starred.contains(&place) { text + "*" } else { text };
                let kind = Type::new(SMALL.max(width.min(height) / 5.0)).color(ink_on(colors[place]));
                canvas.text(
                    &text,
                    cell(place).at(0.5, 0.5),
                    kind.fitting("00.00", width - 1.0).fitting(&text, width - 2.0),
                )?;
            }
        }
        let tiles = |count: usize| (self.tile..count).step_by(self.tile).filter(|_| self.tile > 1);
        let thickness = if self.tile > 1 { 1.5 } else { 0.5 };
        for border in self.borders.iter().copied().chain(tiles(columns)) {
            let left = cell((0, border)).left;
            canvas.line(&[(left, plot.top), (left, plot.bottom())], WHITE, thickness, Dash::Solid)?;
        }
        for border in self.borders.iter().copied().chain(tiles(rows)) {
            let top = cell((border, 0)).top;
            canvas.line(&[(plot.left, top), (plot.right(), top)], WHITE, thickness, Dash::Solid)?;
        }
        self.framed.map_or(Ok(()), |place| {
            canvas.outline(cell(place), WHITE, 2.4).and_then(|()| canvas.outline(cell(place), INK, 1.0))
        })
    }

    fn draw_bar(&self, canvas: &Canvas<'_>, bar: Frame, scale: &Axis) -> Result<()> {
        let (step, small) = (bar.height / f64::from(BAR_STEPS), Type::new(SMALL - 1.0));
        for index in 0..BAR_STEPS {
            let piece = Frame { top: bar.top + f64::from(index) * step, height: step + SEAM, ..bar };
            let share = 1.0 - (f64::from(index) + 0.5) / f64::from(BAR_STEPS);
            canvas.fill(piece, self.color(scale.at(share), scale))?;
        }
        // A point at an end says that some values lie beyond it.
        let slack = 0.01 * (self.range.1 - self.range.0);
        for (end, outward, beyond) in [(0.0, -5.0, self.range.1 + slack), (1.0, 5.0, self.range.0 - slack)] {
            if self.values.iter().any(|value| (value - beyond) * outward < 0.0) {
                let tip = (bar.at(0.5, end).0, bar.at(0.5, end).1 + outward);
                canvas.polygon(&[bar.at(0.0, end), tip, bar.at(1.0, end)], self.color(beyond, scale), 1.0)?;
            }
        }
        for (value, label) in &scale.ticks {
            let (x, y) = bar.at(1.0, 1.0 - scale.share(*value));
            canvas.rule((x, y), (x + 2.0, y), INK)?;
            canvas.text(label, (x + 3.5, y), small.starting())?;
        }
        if let Some((x, y)) = self.level.map(|level| bar.at(0.0, 1.0 - scale.share(level))) {
            canvas.polygon(&[(x, y), (x - 4.5, y - 2.8), (x - 4.5, y + 2.8)], INK, 1.0)?;
        }
        let at = (bar.right() + small.widest(&scale.labels()) + 10.0, bar.at(0.0, 0.5).1);
        canvas.text(&self.unit, at, Type::new(SMALL).upright().fitting(&self.unit, bar.height + 10.0))
    }
}

impl Panel for Heatmap {
    fn heatmap(&self) -> Option<&Heatmap> {
        Some(self)
    }

    fn numbers(&self) -> Vec<Number> {
        let drawn = self.in_blocks();
        let label = |side: &Side, cell: usize| match drawn.tile {
            1 => side.full_label(cell),
            tile => format!(
                "{} {}, token {}",
                side.title,
                side.labels[cell / tile],
                side.tokens[cell % tile].position
            ),
        };
        let number = |((row, column), &value)| Number {
            x: label(&drawn.columns, column),
            y: label(&drawn.rows, row),
            quantity: drawn.unit.clone(),
            value,
            ..Number::default()
        };
        drawn.values.indexed_iter().map(number).collect()
    }

    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        self.in_blocks().draw_without_blocks(canvas, frame)
    }
}

impl Heatmap {
    fn draw_without_blocks(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        let scale = Axis::around([self.range.0, self.range.1], 0.0);
        let (rows, columns) = (
            (self.values.nrows() / self.tile).max(1) as f64,
            (self.values.ncols() / self.tile).max(1) as f64,
        );
        let beside =
            Type::new(SMALL - 1.0).widest(&scale.labels()) + if self.unit.is_empty() { 19.0 } else { 30.0 };
        // The labels' size and the room for the cells depend on each other; a few rounds settle both.
        let (mut plot, mut kind, mut upright) = (frame, Type::new(SMALL), false);
        let [mut left, mut bottom] = [Side::default(), Side::default()];
        for _ in 0..3 {
            [left, bottom] =
                [self.rows.legible(plot.height / rows), self.columns.legible(plot.width / columns)];
            let (down, across) =
                (plot.height / rows * left.spacing(), plot.width / columns * bottom.spacing());
            kind = Type::new(down.min(across).min(SMALL));
            upright = kind.widest(&bottom.labels) > across - 1.0;
            let below = if upright { kind.widest(&bottom.labels) + 18.0 } else { 28.0 };
            plot = frame.inset([kind.widest(&left.labels) + 18.0, 2.0, beside, below]);
            if self.square {
                let side = (plot.width / columns).min(plot.height / rows);
                (plot.width, plot.height) = (side * columns, side * rows);
            }
        }
        self.draw_cells(canvas, plot, &scale)?;
        self.draw_bar(canvas, Frame { left: plot.right() + 6.0, width: 6.0, ..plot }, &scale)?;
        for (label, index) in left.labels.iter().zip(0..) {
            canvas.text(
                label,
                (plot.left - 3.0, plot.at(0.0, (f64::from(index) + 0.5) / rows).1),
                kind.ending(),
            )?;
        }
        for (label, index) in bottom.labels.iter().zip(0..) {
            let x = plot.at((f64::from(index) + 0.5) / columns, 0.0).0;
            let (y, kind) = if upright { (3.0, kind.upright().ending()) } else { (8.0, kind) };
            canvas.text(label, (x, plot.bottom() + y), kind)?;
        }
        let (below, title) =
            (if upright { kind.widest(&bottom.labels) + 11.0 } else { 21.0 }, Type::new(LABEL));
        canvas.text(
            &bottom.title,
            (plot.at(0.5, 0.0).0, plot.bottom() + below),
            title.fitting(&bottom.title, frame.width),
        )?;
        canvas.text(
            &left.title,
            (frame.left + 6.0, plot.at(0.0, 0.5).1),
            title.upright().fitting(&left.title, frame.height),
        )
    }
}
