//! Drawings of graphs of group elements.

use std::f64::consts::{PI, TAU};

use crate::task::{Element, Graph, Group};
use data::Result;
use figure::{
    canvas::{Canvas, Frame, Point, Type},
    page::Panel,
    style::{Color, Dash, FAINT, GREY, INK, SMALL},
};

pub(super) const NODE: f64 = 18.0;

pub(super) fn towards((x, y): Point, angle: f64, distance: f64) -> Point {
    (x + distance * angle.cos(), y + distance * angle.sin())
}

pub(super) fn arrowhead(canvas: &Canvas<'_>, tip: Point, angle: f64, color: Color) -> Result<()> {
    canvas.polygon(
        &[tip, towards(tip, angle + PI - 0.4, 7.0), towards(tip, angle + PI + 0.4, 7.0)],
        color,
        1.0,
    )
}

/// An arrow between the rims of two nodes.
pub(super) fn arrow(canvas: &Canvas<'_>, from: Point, to: Point, color: Color) -> Result<()> {
    let angle = (to.1 - from.1).atan2(to.0 - from.0);
    canvas.line(
        &[towards(from, angle, NODE + 4.0), towards(to, angle, -NODE - 4.0)],
        color,
        1.1,
        Dash::Solid,
    )?;
    arrowhead(canvas, towards(to, angle, -NODE - 1.0), angle, color)
}

pub(super) fn node(canvas: &Canvas<'_>, at: Point, name: &str) -> Result<()> {
    canvas.disc(at, NODE, FAINT)?;
    canvas.text(name, at, Type::new(SMALL))
}

/// Flip-flop graphs side by side, with an arrow from each to the next.
pub(super) struct Sequence {
    pub group: Group,
    pub graphs: Vec<Graph>,
}

impl Sequence {
    /// A graph's elements along its path, from one end.
    fn path(&self, graph: &Graph) -> Vec<Element> {
        let steps = || {
            graph
                .edges()
                .map(|(from, by)| (from, self.group.compose(from, by)))
                .filter(|(from, to)| from != to)
        };
        let end = graph
            .elements()
            .into_iter()
            .min_by_key(|&element| steps().filter(|step| step.0 == element).count());
        let mut path = Vec::from_iter(end);
        while let Some((_, next)) = steps().find(|(from, to)| path.last() == Some(from) && !path.contains(to))
        {
            path.push(next);
        }
        path
    }
}

impl Panel for Sequence {
    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        let (small, each) = (Type::new(SMALL).color(GREY), frame.height / self.graphs.len() as f64);
        for (graph, index) in self.graphs.iter().zip(0..) {
            let (path, level) = (self.path(graph), frame.top + each * (f64::from(index) + 0.5) + 8.0);
            let place = |element| {
                let rank = path.iter().position(|&other| other == element).unwrap_or_default() as f64;
                (frame.at(0.55, 0.0).0 + 76.0 * (rank - (path.len() - 1) as f64 / 2.0), level)
            };
            if self.graphs.len() > 1 {
                canvas.text(&format!("{}.", index + 1), (frame.left + 8.0, level), Type::new(SMALL))?;
            }
            for (from, by) in graph.edges() {
                let (start, end, name) =
                    (place(from), place(self.group.compose(from, by)), self.group.name(by));
                if start == end {
                    let centre = (start.0, level - NODE - 2.0);
                    let ring: Vec<_> =
                        (0..=24).map(|step| towards(centre, TAU * f64::from(step) / 24.0, 8.0)).collect();
                    canvas.line(&ring, INK, 0.9, Dash::Solid)?;
                    canvas.text(name, (centre.0 + 11.0, centre.1 - 4.0), small.starting())?;
                } else {
                    arrow(canvas, start, end, INK)?;
                    if start < end {
                        canvas.text(name, ((start.0 + end.0) / 2.0, level + 11.0), small)?;
                    }
                }
            }
            path.iter().try_for_each(|&element| node(canvas, place(element), self.group.name(element)))?;
        }
        Ok(())
    }
}
