//! A panel of labelled horizontal bars, for a ranking whose labels are too long to stand under an axis.

use super::{
    axis::Axis,
    canvas::{Canvas, Frame, Type},
    numbers::Number,
    page::Panel,
    series::{Key, Mark},
    style::{Color, Dash, INK, LABEL, SMALL},
};
use data::{Result, analysis::PromptEstimate};

const ROW: f64 = 12.0;
/// The room of the axis and its title.
const BELOW: f64 = 31.0;

#[derive(Clone, Debug, Default)]
pub struct Bars {
    unit: String,
    bars: Vec<(String, PromptEstimate, Color)>,
    reach: f64,
    level: Option<(String, f64)>,
}

impl Bars {
    /// The axis holds 0 and `reach`, so that panels which are compared can share a scale.
    pub fn new(unit: &str, reach: f64) -> Self {
        Self { unit: unit.to_owned(), reach, ..Self::default() }
    }

    /// A dotted level, such as chance.
    pub fn level(self, name: &str, value: f64) -> Self {
        Self { level: Some((name.to_owned(), value)), ..self }
    }

    pub fn add(&mut self, label: impl Into<String>, value: impl Into<f64>, color: Color) {
        self.add_estimate(label, PromptEstimate { mean: value.into(), low: None, high: None }, color);
    }

    pub fn add_estimate(&mut self, label: impl Into<String>, value: PromptEstimate, color: Color) {
        self.bars.push((label.into(), value, color));
    }

    /// The height of a row of panels that have this many bars.
    pub fn height(bars: usize) -> f64 {
        22.0 + BELOW + ROW * bars.max(5) as f64
    }
}

impl Panel for Bars {
    fn numbers(&self) -> Vec<Number> {
        let number = |(label, value, _): &(String, PromptEstimate, Color)| Number {
            y: label.clone(),
            quantity: self.unit.clone(),
            value: value.mean,
            low: value.low,
            high: value.high,
            ..Number::default()
        };
        self.bars.iter().map(number).collect()
    }

    fn keys(&self) -> Vec<Key> {
        let key = |(name, _): &(String, f64)| Key {
            name: name.clone(),
            color: INK,
            mark: Mark::Line(Dash::Dotted),
        };
        self.level.iter().map(key).collect()
    }

    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        let (small, level) = (Type::new(SMALL), self.level.as_ref().map(|level| level.1));
        let ends = self.bars.iter().flat_map(|(_, value, _)| [Some(value.mean), value.low, value.high]);
        let axis = Axis::around(ends.chain([Some(0.0), Some(self.reach), level]).flatten(), 0.02);
        let widest = self.bars.iter().map(|bar| small.width(&bar.0)).fold(0.0, f64::max);
        let room = widest.min(0.6 * frame.width);
        let plot = frame.inset([room + 6.0, 2.0, 12.0, BELOW]);
        let across = |value: f64| plot.at(axis.share(value), 0.0).0;
        let step = plot.height / self.bars.len() as f64;
        let height = 0.7 * step.min(2.0 * ROW);
        for ((label, value, color), row) in self.bars.iter().zip(0..) {
            let middle = plot.top + step * (f64::from(row) + 0.5);
            let (left, right) = (across(value.mean.min(0.0)), across(value.mean.max(0.0)));
            canvas.fill(Frame { left, top: middle - height / 2.0, width: right - left, height }, *color)?;
            if let Some((low, high)) = value.low.zip(value.high) {
                canvas.line(&[(across(low), middle), (across(high), middle)], INK, 1.0, Dash::Solid)?;
            }
            canvas.text(label, (plot.left - 4.0, middle), small.ending().fitting(label, room))?;
        }
        let needed = (small.widest(&axis.labels()) + 5.0) * axis.ticks.len() as f64;
        let (every, zero) = (
            (needed / plot.width).ceil().max(1.0) as usize,
            axis.ticks.iter().position(|tick| tick.0 >= 0.0),
        );
        for (value, label) in axis.ticks.iter().skip(zero.unwrap_or(0) % every).step_by(every) {
            canvas.rule((across(*value), plot.bottom()), (across(*value), plot.bottom() + 3.0), INK)?;
            canvas.text(label, (across(*value), plot.bottom() + 10.0), small)?;
        }
        if let Some(level) = level.map(across) {
            canvas.line(&[(level, plot.top), (level, plot.bottom())], INK, 1.0, Dash::Dotted)?;
        }
        canvas.rule((across(0.0), plot.top), (across(0.0), plot.bottom()), INK)?;
        canvas.rule(plot.at(0.0, 1.0), plot.at(1.0, 1.0), INK)?;
        let title = Type::new(LABEL).fitting(&self.unit, plot.width + 20.0);
        canvas.text(&self.unit, (plot.at(0.5, 0.0).0, frame.bottom() - 7.0), title)
    }
}
