//! A panel with two axes: curves, dots or bars.

use super::{
    axis::Axis,
    canvas::{Canvas, Frame, Point, Type},
    numbers::Number,
    page::Panel,
    series::{Datum, Key, Mark, Series},
    style::{Dash, FAINT, GREY, INK, LABEL, SMALL},
};
use data::Result;

/// A curve with at most this many points shows them.
const MAX_MARKED_POINTS: usize = 16;
/// Half a bar's width, in categories.
const BAR_HALF_WIDTH: f64 = 0.17;

#[derive(Clone, Debug, Default)]
pub struct Chart {
    x_label: String,
    y_label: String,
    names: Option<Vec<String>>,
    skips_names: bool,
    y_holds: Vec<f64>,
    is_share: bool,
    /// The width of a histogram's bars, along the x axis.
    bin_width: Option<f64>,
    origin: f64,
    series: Vec<Series>,
    level: Option<(String, f64)>,
    dividers: Vec<f64>,
}

impl Chart {
    pub fn new(x_label: &str, y_label: &str) -> Self {
        Self { x_label: x_label.to_owned(), y_label: y_label.to_owned(), ..Self::default() }
    }

    /// Puts names at x = 1, 2, ….
    pub fn named<T: ToString>(self, names: impl IntoIterator<Item = T>) -> Self {
        Self { names: Some(names.into_iter().map(|name| name.to_string()).collect()), ..self }
    }

    /// Starts the x axis at this value, not at 0.
    pub fn starting_at(self, origin: f64) -> Self {
        Self { origin, ..self }
    }

    /// Leaves out some names if all would not be legible, for names that follow one another.
    pub fn skipping_names(self) -> Self {
        Self { skips_names: true, ..self }
    }

    /// Makes the y axis reach a value, whatever the data.
    pub fn reaching(mut self, y: f64) -> Self {
        self.y_holds.push(y);
        self
    }

    /// Fixes the y axis at 0 to 1; a band that goes past is cut off there.
    pub fn of_shares(self) -> Self {
        Self { is_share: true, ..self }
    }

    /// Makes bars as wide as their bins, and the y axis, which then holds counts, logarithmic.
    pub fn histogram(self, bin_width: f64) -> Self {
        Self { bin_width: Some(bin_width), ..self }
    }

    /// A dotted level, such as chance.
    pub fn level(self, name: &str, y: f64) -> Self {
        Self { level: Some((name.to_owned(), y)), ..self }
    }

    /// Faint upright lines, where experiences change.
    pub fn divided(self, dividers: Vec<f64>) -> Self {
        Self { dividers, ..self }
    }

    pub fn add(&mut self, series: Series) {
        self.series.push(series);
    }

    fn axes(&self) -> (Axis, Axis) {
        let data = || self.series.iter().flat_map(|series| &series.data);
        if let Some(width) = self.bin_width {
            let edges = data().flat_map(|bin| [bin.x - width / 2.0, bin.x + width / 2.0]);
            return (Axis::around(edges, 0.01), Axis::of_counts(data().map(|bin| bin.y).fold(1.0, f64::max)));
        }
        let numbered = || Axis::around(data().map(|datum| datum.x).chain([self.origin]), 0.01);
        let x = self.names.as_deref().map_or_else(numbered, Axis::named);
        let ys = data().flat_map(|datum| <[f64; 2]>::from(datum.spread.unwrap_or((datum.y, datum.y))));
        let ys = ys.chain(self.y_holds.iter().copied()).chain(self.level.iter().map(|level| level.1));
        (x, if self.is_share { Axis::around([0.0, 1.0], 0.02) } else { Axis::around(ys, 0.04) })
    }

    fn draw_series(
        &self,
        canvas: &Canvas<'_>,
        Series { key, data }: &Series,
        place: &dyn Fn(f64, f64) -> Point,
    ) -> Result<()> {
        let hold = |y: f64| if self.is_share { y.clamp(0.0, 1.0) } else { y };
        let ends = |datum: &Datum| {
            datum.spread.map(|(low, high)| (place(datum.x, hold(low)), place(datum.x, hold(high))))
        };
        let points: Vec<Point> = data.iter().map(|datum| place(datum.x, datum.y)).collect();
        let dots = |radius| points.iter().try_for_each(|&point| canvas.disc(point, radius, key.color));
        let error_bars = |color| {
            data.iter().filter_map(ends).try_for_each(|(low, high)| {
                canvas.line(&[low, high], color, 1.0, Dash::Solid)?;
                [low, high].iter().try_for_each(|&(x, y)| canvas.rule((x - 2.5, y), (x + 2.5, y), color))
            })
        };
        match key.mark {
            Mark::Line(dash) => {
                let (lows, highs): (Vec<_>, Vec<_>) = data.iter().filter_map(ends).unzip();
                if !lows.is_empty() {
                    canvas.polygon(
                        &Vec::from_iter(lows.into_iter().chain(highs.into_iter().rev())),
                        key.color,
                        0.16,
                    )?;
                }
                canvas.line(&points, key.color, 1.2, dash)?;
                if points.len() <= MAX_MARKED_POINTS { dots(1.7) } else { Ok(()) }
            }
            Mark::Dots => error_bars(key.color).and_then(|()| dots(2.6)),
            Mark::Specks => dots(1.1),
            Mark::Bars => {
                let half_width = self.bin_width.map_or(BAR_HALF_WIDTH, |width| 0.45 * width);
                for datum in data {
                    let ((left, top), (right, base)) = (
                        place(datum.x - half_width, datum.y.max(0.0)),
                        place(datum.x + half_width, datum.y.min(0.0)),
                    );
                    canvas.fill(Frame { left, top, width: right - left, height: base - top }, key.color)?;
                }
                error_bars(INK)
            }
        }
    }
}

impl Panel for Chart {
    fn numbers(&self) -> Vec<Number> {
        let name = |x: f64| self.names.as_ref()?.get((x.round() as usize).checked_sub(1)?);
        let mut numbers = Vec::new();
        for Series { key, data } in &self.series {
            numbers.extend(data.iter().map(|datum| Number {
                series: match key.mark {
                    Mark::Specks if key.name != "one seed" => {
                        format!("one seed {}", key.name).trim().to_owned()
                    }
                    _ => key.name.clone(),
                },
                x: name(datum.x).map_or_else(|| datum.x.to_string(), |name| name.replace('\n', " ")),
                quantity: self.y_label.clone(),
                value: datum.y,
                low: datum.spread.map(|spread| spread.0),
                high: datum.spread.map(|spread| spread.1),
                ..Number::default()
            }));
        }
        let level = self.level.iter().filter(|level| !level.0.is_empty());
        numbers.extend(level.map(|(name, value)| Number {
            series: name.clone(),
            quantity: self.y_label.clone(),
            value: *value,
            ..Number::default()
        }));
        numbers
    }

    fn keys(&self) -> Vec<Key> {
        let level = self.level.iter().map(|(name, _)| Key {
            name: name.clone(),
            color: GREY,
            mark: Mark::Line(Dash::Dotted),
        });
        // Single seeds have the colour of their mean, whose key serves for both.
        let has_mean = |key: &Key| {
            self.series.iter().any(|other| other.key.name == key.name && other.key.mark != key.mark)
        };
        let keys = self.series.iter().map(|series| series.key.clone());
        keys.filter(|key| key.mark != Mark::Specks || !has_mean(key)).chain(level).collect()
    }

    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        let ((x, y), small) = (self.axes(), Type::new(SMALL));
        let lines = x.ticks.iter().map(|(_, label)| label.lines().count()).max().unwrap_or(1) as f64;
        let below = 8.0 + 10.0 * lines + if self.x_label.is_empty() { 0.0 } else { 13.0 };
        let plot = frame.inset([small.widest(&y.labels()) + 21.0, 2.0, 6.0, below]);
        let place = |at_x: f64, at_y: f64| plot.at(x.share(at_x), 1.0 - y.share(at_y));
        for (value, label) in &y.ticks {
            let level = place(0.0, *value).1;
            canvas.rule((plot.left - 3.0, level), (plot.left, level), INK)?;
            canvas.text(label, (plot.left - 5.0, level), small.ending())?;
        }
        let least_room = if self.skips_names { 0.7 * small.widest(&x.labels()) + 4.0 } else { 0.0 };
        let every = x.ticks.len().div_ceil((plot.width / least_room.max(14.0)).max(1.0) as usize).max(1);
        let (ticks, room) = (x.ticks.iter().step_by(every), plot.width * every as f64 / x.ticks.len() as f64);
        // One size for all, at which no two neighbours touch.
        let width = |label: &str| label.lines().map(|line| small.width(line)).fold(0.0, f64::max);
        let widths = Vec::from_iter(ticks.clone().map(|(_, label)| width(label)));
        let needed = widths
            .windows(2)
            .map(|pair| (pair[0] + pair[1]) / 2.0)
            .fold(widths.first().map_or(0.0, |first| first / 2.0), f64::max);
        let kind = Type::new(SMALL * ((room - 4.0) / needed).clamp(0.3, 1.0));
        for (value, label) in ticks {
            let across = place(*value, 0.0).0;
            canvas.rule((across, plot.bottom()), (across, plot.bottom() + 3.0), INK)?;
            for (line, index) in label.lines().zip(0..) {
                canvas.text(line, (across, plot.bottom() + 10.0 + 10.0 * f64::from(index)), kind)?;
            }
        }
        for across in self.dividers.iter().map(|&at| place(at, 0.0).0) {
            canvas.line(&[(across, plot.top), (across, plot.bottom())], FAINT, 1.0, Dash::Solid)?;
        }
        self.series.iter().try_for_each(|series| self.draw_series(canvas, series, &place))?;
        if let Some(level) = self.level.as_ref().map(|level| place(0.0, level.1).1) {
            canvas.line(&[(plot.left, level), (plot.right(), level)], GREY, 1.0, Dash::Dotted)?;
        }
        canvas.line(&[plot.at(0.0, 0.0), plot.at(0.0, 1.0), plot.at(1.0, 1.0)], INK, 0.7, Dash::Solid)?;
        let label = Type::new(LABEL);
        canvas.text(
            &self.x_label,
            (plot.at(0.5, 0.0).0, frame.bottom() - 7.0),
            label.fitting(&self.x_label, frame.width),
        )?;
        canvas.text(
            &self.y_label,
            (frame.left + 6.0, plot.at(0.0, 0.5).1),
            label.upright().fitting(&self.y_label, plot.height + 12.0),
        )
    }
}
