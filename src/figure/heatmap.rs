//! A panel of coloured cells with a colour bar.

use ndarray::Array2;

use super::{
    axis::Axis,
    canvas::{Canvas, Frame, Type},
    page::Panel,
    style::{Colors, Dash, FAINT, INK, LABEL, SMALL, WHITE, ink_on},
};
use crate::Result;

const BAR_STEPS: u32 = 48;
/// Cells overlap by this much, or hairlines would show between them.
const SEAM: f64 = 0.3;

/// One side of a heatmap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Side {
    pub title: String,
    pub labels: Vec<String>,
}

impl Side {
    pub fn new<T: ToString>(title: &str, labels: impl IntoIterator<Item = T>) -> Self {
        Self { title: title.to_owned(), labels: labels.into_iter().map(|label| label.to_string()).collect() }
    }

    /// How many cells each label has to itself: more than one where its neighbours are blank.
    fn spacing(&self) -> f64 {
        let places = Vec::from_iter((0..self.labels.len()).filter(|&place| !self.labels[place].is_empty()));
        places.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(1) as f64
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Heatmap {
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
    /// The cell that is framed.
    pub framed: Option<(usize, usize)>,
    /// Cells that get a `*` after their value.
    pub starred: Vec<(usize, usize)>,
    pub square: bool,
    /// If above 1, the cells form tiles of this side, and each label is that of a tile.
    pub tile: usize,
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
        }
    }

    /// Red above 0 and blue below, out to `reach` either way.
    pub fn diverging(self, reach: f64) -> Self {
        Self { colors: Colors::Diverging, range: (-reach, reach), ..self }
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
        for (place, &value) in self.values.indexed_iter() {
            let color = if value.is_finite() { self.colors.at(scale.share(value)) } else { FAINT };
            canvas.fill(cell(place).inset([0.0, 0.0, -SEAM, -SEAM]), color)?;
            if width >= 17.0 && height >= 9.0 && self.tile == 1 {
                let number = format!("{value:.2}").replace("-0.00", "0.00").replace('-', "−");
                let text = if value.is_finite() { number } else { "–".to_owned() };
                let text = if self.starred.contains(&place) { text + "*" } else { text };
                let kind = Type::new(SMALL.max(width.min(height) / 5.0)).color(ink_on(color));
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
            canvas.fill(piece, self.colors.at(1.0 - (f64::from(index) + 0.5) / f64::from(BAR_STEPS)))?;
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
    fn cells(&self) -> usize {
        self.values.len()
    }

    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        let scale = Axis::around([self.range.0, self.range.1], 0.0);
        let (rows, columns) = (
            (self.values.nrows() / self.tile).max(1) as f64,
            (self.values.ncols() / self.tile).max(1) as f64,
        );
        let beside =
            Type::new(SMALL - 1.0).widest(&scale.labels()) + if self.unit.is_empty() { 19.0 } else { 30.0 };
        // The labels' size and the room for the cells depend on each other; twice round settles both.
        let (mut plot, mut kind, mut upright) = (frame, Type::new(SMALL), false);
        for _ in 0..2 {
            let (down, across) =
                (plot.height / rows * self.rows.spacing(), plot.width / columns * self.columns.spacing());
            kind = Type::new(down.min(across).min(SMALL));
            upright = kind.widest(&self.columns.labels) > across - 1.0;
            let below = if upright { kind.widest(&self.columns.labels) + 18.0 } else { 28.0 };
            plot = frame.inset([kind.widest(&self.rows.labels) + 18.0, 2.0, beside, below]);
            if self.square {
                let side = (plot.width / columns).min(plot.height / rows);
                (plot.width, plot.height) = (side * columns, side * rows);
            }
        }
        self.draw_cells(canvas, plot, &scale)?;
        self.draw_bar(canvas, Frame { left: plot.right() + 6.0, width: 6.0, ..plot }, &scale)?;
        for (label, index) in self.rows.labels.iter().zip(0..) {
            canvas.text(
                label,
                (plot.left - 3.0, plot.at(0.0, (f64::from(index) + 0.5) / rows).1),
                kind.ending(),
            )?;
        }
        for (label, index) in self.columns.labels.iter().zip(0..) {
            let x = plot.at((f64::from(index) + 0.5) / columns, 0.0).0;
            let (y, kind) = if upright { (3.0, kind.upright().ending()) } else { (8.0, kind) };
            canvas.text(label, (x, plot.bottom() + y), kind)?;
        }
        let (below, title) =
            (if upright { kind.widest(&self.columns.labels) + 11.0 } else { 21.0 }, Type::new(LABEL));
        canvas.text(
            &self.columns.title,
            (plot.at(0.5, 0.0).0, plot.bottom() + below),
            title.fitting(&self.columns.title, frame.width),
        )?;
        canvas.text(
            &self.rows.title,
            (frame.left + 6.0, plot.at(0.0, 0.5).1),
            title.upright().fitting(&self.rows.title, frame.height),
        )
    }
}
