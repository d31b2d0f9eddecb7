//! Excerpts of text in which each token is shaded by a value.

use super::{
    canvas::{Canvas, Frame, Type},
    numbers::Number,
    page::Panel,
    style::{BLUE, Color, Colors, FAINT, INK, SMALL, ink_on},
};
use data::Result;

const ROW: f64 = 14.0;
/// The share of the width that lies before the token that an excerpt is about.
const BEFORE: f64 = 0.72;

#[derive(Clone, Debug)]
pub struct Excerpt {
    /// What stands before the tokens, such as their value and their line.
    pub label: String,
    /// A token without a value is grey.
    pub tokens: Vec<(String, Option<f32>)>,
    /// The index of the token that the excerpt is about.
    pub focus: usize,
    /// The index of the token that it attends to.
    pub attended: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Shaded {
    pub excerpts: Vec<Excerpt>,
    /// The value that gets the deepest red. Its negative gets the deepest blue.
    pub reach: f32,
    pub unit: String,
}

impl Shaded {
    pub fn height(&self) -> f64 {
        24.0 + ROW * self.excerpts.len() as f64
    }

    pub(super) fn color(&self, value: Option<f32>) -> Color {
        let share = |value: f32| 0.5 + 0.4 * f64::from(value / self.reach.max(f32::MIN_POSITIVE));
        value.map_or(FAINT, |value| Colors::Diverging.at(share(value)))
    }
}

impl Panel for Shaded {
    fn numbers(&self) -> Vec<Number> {
        let mut numbers = Vec::new();
        for Excerpt { label, tokens, .. } in &self.excerpts {
            numbers.extend(tokens.iter().filter_map(|(token, value)| {
                let (x, y, quantity) = (token.clone(), label.clone(), self.unit.clone());
                Some(Number { x, y, quantity, value: f64::from((*value)?), ..Number::default() })
            }));
        }
        numbers
    }

    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        let small = Type::new(SMALL);
        let labels = self.excerpts.iter().map(|excerpt| small.width(&excerpt.label)).fold(0.0, f64::max);
        let text = frame.inset([labels + 8.0, 0.0, 0.0, 0.0]);
        for (excerpt, row) in self.excerpts.iter().zip(0..) {
            let (top, mut outlines) = (text.top + ROW * f64::from(row), Vec::new());
            let middle = top + (ROW - 3.0) / 2.0;
            canvas.text(&excerpt.label, (frame.left, middle), small.starting())?;
            let width = |(token, _): &(String, _)| {
                (small.width(token.trim()) + 4.0).min((1.0 - BEFORE) * text.width - 1.0)
            };
            let mut left =
                text.at(BEFORE, 0.0).0 - excerpt.tokens[..excerpt.focus].iter().map(width).sum::<f64>();
            for (index, token) in excerpt.tokens.iter().enumerate() {
                let area = Frame { left, top, width: width(token), height: ROW - 3.0 };
                left = area.right();
                if area.left < text.left || area.right() > text.right() {
                    continue;
                }
                let (color, word) = (self.color(token.1), token.0.trim());
                canvas.fill(area, color)?;
                canvas.text(
                    word,
                    area.at(0.5, 0.5),
                    small.color(ink_on(color)).fitting(word, area.width - 2.0),
                )?;
                outlines.extend((excerpt.attended == Some(index)).then_some((area, BLUE)));
                outlines.extend((excerpt.focus == index).then_some((area, INK)));
            }
            outlines.into_iter().try_for_each(|(area, color)| canvas.outline(area, color, 1.0))?;
        }
        Ok(())
    }
}
