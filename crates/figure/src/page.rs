//! Laying out a figure: a title, rows of lettered panels, legends below them, and a caption.

use std::sync::Arc;

use super::{
    canvas::{Canvas, Frame, Point, Type},
    heatmap::Heatmap,
    numbers::Number,
    series::{Key, Mark},
    style::{LABEL, SMALL, TITLE},
};
use data::{Result, error::require};

/// Seven inches, the text width of a two-column paper.
const FULL_WIDTH: f64 = 700.0;
pub(super) const MARGIN: f64 = 8.0;
const PANEL_TITLE: f64 = 18.0;
const LINE: f64 = 12.0;
/// About 60 MB of SVG.
const MAX_CELLS: usize = 600_000;
const SWATCH: f64 = 22.0;

/// Something that draws itself into a frame.
pub trait Panel: Send + Sync {
    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()>;

    /// The panel as a heatmap, if it is one.
    fn heatmap(&self) -> Option<&Heatmap> {
        None
    }

    /// The values that the panel draws.
    fn numbers(&self) -> Vec<Number> {
        Vec::new()
    }

    /// The panel's entries in the legend.
    fn keys(&self) -> Vec<Key> {
        Vec::new()
    }
}

/// A panel under a title; `None` leaves its place empty.
pub type Titled = Option<(String, Arc<dyn Panel>)>;

pub fn titled(title: impl Into<String>, panel: impl Panel + 'static) -> Titled {
    Some((title.into(), Arc::new(panel)))
}

/// The letter of a panel, counted from 0; after Z comes AA.
pub fn panel_letter(index: usize) -> String {
    let digit = |index: usize| char::from(b'A' + (index % 26) as u8);
    String::from_iter((index / 26).checked_sub(1).map(digit).into_iter().chain([digit(index)]))
}

/// The reverse of [`panel_letter`], in any case.
pub fn panel_index(letter: &str) -> Option<usize> {
    (0..26 * 27).find(|&index| panel_letter(index).eq_ignore_ascii_case(letter.trim()))
}

/// A figure, ready to be saved.
#[derive(Clone)]
pub struct Figure {
    pub(super) title: String,
    pub(super) caption: String,
    pub(super) width: f64,
    pub(super) rows: Vec<(f64, Vec<Titled>)>,
    /// The panels' letters, if they are not A, B, C and so on.
    pub(super) letters: Option<Vec<String>>,
}

impl Figure {
    pub fn new(title: impl Into<String>, caption: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            caption: caption.into(),
            width: FULL_WIDTH,
            rows: Vec::new(),
            letters: None,
        }
    }

    pub fn narrow(self, width: f64) -> Self {
        Self { width, ..self }
    }

    pub fn add_to_caption(&mut self, sentences: &str) {
        self.caption = format!("{} {sentences}", self.caption);
    }

    /// Adds a row of panels of equal width.
    pub fn row(&mut self, height: f64, panels: impl IntoIterator<Item = Titled>) {
        self.rows.push((height, panels.into_iter().collect()));
    }

    /// Adds as many rows as the panels need.
    pub fn grid(&mut self, height: f64, across: usize, panels: Vec<Titled>) {
        let mut panels = panels.into_iter().peekable();
        while panels.peek().is_some() {
            self.row(height, (0..across).map(|_| panels.next().flatten()).collect::<Vec<_>>());
        }
    }

    pub(super) fn panels(&self) -> impl Iterator<Item = &(String, Arc<dyn Panel>)> {
        self.rows.iter().flat_map(|row| row.1.iter().flatten())
    }

    pub(super) fn letters(&self) -> Vec<String> {
        self.letters.clone().unwrap_or_else(|| (0..self.panels().count()).map(panel_letter).collect())
    }

    /// Each row's legend, broken into lines. If the next row has keys and none of them is new, the two rows share one
    /// legend, below the second.
    fn legends(&self) -> Vec<Vec<Vec<Key>>> {
        let of_row = |(_, panels): &(f64, Vec<Titled>)| {
            let keys = panels
                .iter()
                .flatten()
                .flat_map(|(_, panel)| panel.keys())
                .filter(|key| !key.name.is_empty());
            keys.fold(
                Vec::new(),
                |seen, key| if seen.contains(&key) { seen } else { [seen, vec![key]].concat() },
            )
        };
        let mut keys: Vec<Vec<Key>> = self.rows.iter().map(of_row).collect();
        for row in 1..keys.len() {
            if !keys[row].is_empty() && keys[row].iter().all(|key| keys[row - 1].contains(key)) {
                keys[row] = std::mem::take(&mut keys[row - 1]);
            }
        }
        keys.into_iter().map(|keys| wrap(keys, key_width, self.width - 2.0 * MARGIN)).collect()
    }

    /// The figure as an SVG document.
    pub fn to_svg(&self) -> Result<String> {
        let cells: usize = self.panels().filter_map(|(_, panel)| panel.heatmap()).map(Heatmap::cells).sum();
        require!(
            cells <= MAX_CELLS,
            "the figure would have {cells} cells, past the limit of {MAX_CELLS}; draw fewer panels with --panels"
        );
        let (inner, small, legends) = (self.width - 2.0 * MARGIN, Type::new(SMALL), self.legends());
        let heading = Type::new(TITLE).bold().starting();
        let (title, caption) = (lines(&self.title, heading, inner), lines(&self.caption, small, inner));
        let above = if title.is_empty() { 4.0 } else { 14.0 + 14.0 * title.len() as f64 };
        let below = LINE * (legends.iter().map(Vec::len).sum::<usize>() + caption.len()) as f64;
        let height = above + 4.0 + self.rows.iter().map(|row| row.0 + 4.0).sum::<f64>() + below + MARGIN;
        let is_lettered = self.letters.is_some() || self.panels().count() > 1;
        Canvas::svg((self.width, height), |canvas| {
            for (words, line) in title.iter().zip(0..) {
                canvas.text(words, (MARGIN, 15.0 + 14.0 * f64::from(line)), heading)?;
            }
            let (mut top, mut letters) = (above, self.letters().into_iter().filter(|_| is_lettered));
            for ((height, panels), legend) in self.rows.iter().zip(&legends) {
                let width = inner / panels.len() as f64;
                for (index, (title, panel)) in
                    panels.iter().enumerate().filter_map(|(index, panel)| Some((index, panel.as_ref()?)))
                {
                    let frame = Frame {
                        left: MARGIN + index as f64 * width,
                        top,
                        width: width - 4.0,
                        height: *height,
                    };
                    let letter = letters.next().unwrap_or_default();
                    let indent = if letter.is_empty() { 0.0 } else { 5.0 + 9.0 * letter.len() as f64 };
                    canvas.text(&letter, (frame.left, top + 8.0), Type::new(TITLE).bold().starting())?;
                    canvas.text(
                        title,
                        (frame.left + indent, top + 8.4),
                        Type::new(LABEL).starting().fitting(title, frame.width - indent),
                    )?;
                    panel.draw(canvas, frame.inset([0.0, PANEL_TITLE, 0.0, 0.0]))?;
                }
                top += height;
                for line in legend {
                    let mut left = (self.width - line.iter().map(key_width).sum::<f64>()) / 2.0;
                    for key in line {
                        draw_key(canvas, key, (left, top + LINE / 2.0))?;
                        left += key_width(key);
                    }
                    top += LINE;
                }
                top += 4.0;
            }
            let set = |(words, line): (&String, u32)| {
                canvas.text(words, (MARGIN, top + 9.0 + LINE * f64::from(line)), small.starting())
            };
            caption.iter().zip(0..).try_for_each(set)
        })
    }
}

fn key_width(key: &Key) -> f64 {
    SWATCH + Type::new(SMALL).width(&key.name) + 16.0
}

fn draw_key(canvas: &Canvas<'_>, key: &Key, (x, y): Point) -> Result<()> {
    match key.mark {
        Mark::Line(dash) => canvas.line(&[(x, y), (x + SWATCH - 3.0, y)], key.color, 1.4, dash)?,
        Mark::Dots => canvas.disc((x + SWATCH - 8.0, y), 2.6, key.color)?,
        Mark::Specks => canvas.disc((x + SWATCH - 8.0, y), 1.1, key.color)?,
        Mark::Bars => canvas
            .fill(Frame { left: x + SWATCH - 13.0, top: y - 4.0, width: 9.0, height: 8.0 }, key.color)?,
    }
    canvas.text(&key.name, (x + SWATCH + 1.0, y), Type::new(SMALL).starting())
}

/// Breaks text at spaces, and within a word only if that is longer than a line, as in a script without spaces.
fn lines(text: &str, kind: Type, room: f64) -> Vec<String> {
    let width = |word: &String| kind.width(&format!("{word} .")) - kind.width(".");
    let pieces = text.split_whitespace().flat_map(|word| {
        let letters = wrap(word.chars(), |letter| kind.width(&format!("{letter}.")) - kind.width("."), room);
        letters.into_iter().map(String::from_iter)
    });
    wrap(pieces, width, room).into_iter().map(|words| words.join(" ")).collect()
}

/// Breaks things into lines that fit.
fn wrap<T>(things: impl IntoIterator<Item = T>, width: impl Fn(&T) -> f64, room: f64) -> Vec<Vec<T>> {
    let (mut lines, mut used) = (Vec::<Vec<T>>::new(), f64::INFINITY);
    for thing in things {
        used += width(&thing);
        match lines.last_mut() {
            Some(line) if used <= room => line.push(thing),
            _ => {
                used = width(&thing);
                lines.push(vec![thing]);
            }
        }
    }
    lines
}
