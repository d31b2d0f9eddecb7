//! A circuit as a layered graph, from the embedding at the bottom to the logits at the top.
//!
//! A node's row is its place in the model, and its column its span, if it has one. That leaves only the order within
//! a row to choose, which is done so that few lines pass behind a box.

use std::collections::{BTreeMap, BTreeSet};

use data::Result;
use figure::{
    canvas::{Canvas, Frame, Point, Type},
    numbers::Number,
    page::Panel,
    series::{Key, Mark},
    style::{BLUE, Dash, FAINT, GREY, INK, SMALL, VERMILION, WHITE},
};
use interp::circuit::{
    Behaviour, Circuit,
    graph::{Graph, Link, Node, Port, Step},
    select::select,
};

const LEAST_SLOTS: usize = 9;
const SWEEPS: usize = 6;
/// In slots: how far a line bows for each row that it passes, where columns are fixed.
const BOW: f64 = 0.5;
/// A label of more letters takes two lines.
const LINE_LETTERS: usize = 15;
const LINE_HEIGHT: f64 = 7.8;

pub(crate) struct Wiring {
    graph: Graph,
    /// The weakest first, so that the strongest lie on top.
    edges: Vec<(Link, f64)>,
    behaviours: Vec<Behaviour>,
    /// The steps that have a row.
    steps: Vec<Step>,
    /// The spans that have a column, and the slots in each.
    columns: Vec<usize>,
    slots: usize,
    places: BTreeMap<Node, usize>,
}

impl Wiring {
    /// Draws at most `shown` of a circuit's best edges.
    pub fn new(circuit: &Circuit, behaviours: &[Behaviour], shown: usize) -> Result<Self> {
        let (graph, links) = (circuit.graph(), circuit.links()?);
        let best = select(&links, shown, graph.last_stage());
        let drawn = BTreeSet::from_iter(if best.is_empty() || links.len() <= shown {
            &links[..links.len().min(shown.max(1))]
        } else {
            &best
        });
        let scored = links.iter().zip(&circuit.edges).filter(|(link, _)| drawn.contains(link));
        let mut edges = Vec::from_iter(scored.map(|(&link, edge)| (link, edge.score)));
        edges.sort_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));

        let nodes = BTreeSet::from_iter(drawn.iter().flat_map(|link| [link.from, link.to]));
        let steps = Vec::from_iter(BTreeSet::from_iter(nodes.iter().map(|node| node.step())));
        let columns = Vec::from_iter(BTreeSet::from_iter(nodes.iter().map(|node| node.span)));
        let cell = |node: Node| {
            nodes.iter().filter(move |other| (other.step(), other.span) == (node.step(), node.span))
        };
        let fullest = nodes.iter().map(|&node| cell(node).count()).max().unwrap_or(1);
        let slots = if graph.spans.is_empty() { fullest.max(LEAST_SLOTS) } else { fullest };
        let spread = |&node: &Node| {
            let before = cell(node).filter(|&&other| other < node).count();
            (node, (2 * before + 1) * slots / (2 * cell(node).count()))
        };
        let places = nodes.iter().map(spread).collect();
        let mut wiring =
            Self { graph, edges, behaviours: behaviours.to_vec(), steps, columns, slots, places };
        wiring.untangle();
        Ok(wiring)
    }

    pub fn edges(&self) -> usize {
        self.edges.len()
    }

    pub fn height(&self) -> f64 {
        let lines = self.places.keys().map(|&node| self.label(node).len()).max().unwrap_or(0).max(1);
        let (rows, least) = (self.steps.len() as f64, 24.2 + LINE_HEIGHT * lines as f64);
        (rows * 60.0).min(300.0).max(rows * least) + 36.0
    }

    /// The lines under a node's name, which say what it does or which dictionary it belongs to.
    fn label(&self, node: Node) -> Vec<&str> {
        if let Some(dictionary) = self.graph.dictionary_at(node.step()) {
            return Vec::from_iter(dictionary.name.rsplit('/').next());
        }
        let name = self.graph.name(node);
        let Some(Behaviour { behaviour: text, .. }) = self.behaviours.iter().find(|head| head.name == name)
        else {
            return Vec::new();
        };
        let spaces = text.match_indices(' ').map(|(at, _)| at).filter(|_| text.len() > LINE_LETTERS);
        match spaces.min_by_key(|at| at.abs_diff(text.len() / 2)) {
            Some(at) => vec![&text[..at], &text[at + 1..]],
            None => vec![text],
        }
    }

    /// A node's centre, in slots and rows.
    fn centre(&self, node: Node) -> Point {
        let slot = self.columns.partition_point(|&span| span < node.span) * self.slots + self.places[&node];
        (slot as f64 + 0.5, self.steps.partition_point(|&step| step < node.step()) as f64)
    }

    /// The point at a share of an edge's length.
    fn along(&self, link: &Link, share: f64) -> Point {
        let (from, to) = (self.centre(link.from), self.centre(link.to));
        let is_upright = from.0 == to.0 && to.1 - from.1 > 1.0;
        let bow =
            if is_upright { BOW * (1.0 - 1.0 / (to.1 - from.1)) * 4.0 * share * (1.0 - share) } else { 0.0 };
        (from.0 + share * (to.0 - from.0) + bow, from.1 + share * (to.1 - from.1))
    }

    /// The number of times that a line passes behind a box, plus a small penalty for each line's horizontal length.
    fn clutter(&self) -> f64 {
        let boxes = Vec::from_iter(self.places.keys().map(|&node| self.centre(node)));
        let of_edge = |(link, _): &(Link, f64)| {
            let (from, to) = (self.centre(link.from), self.centre(link.to));
            let reach = 0.45 + 0.3 * (to.0 - from.0).abs() / (to.1 - from.1);
            let passed = boxes.iter().filter(|at| from.1 < at.1 && at.1 < to.1);
            let hit = passed.filter(|at| {
                (from.0 + (at.1 - from.1) / (to.1 - from.1) * (to.0 - from.0) - at.0).abs() < reach
            });
            hit.count() as f64 + 0.04 * (to.0 - from.0).abs()
        };
        self.edges.iter().map(of_edge).sum()
    }

    /// Moves each node in turn to its best slot, trading places with any node there.
    fn untangle(&mut self) {
        let (nodes, mut least) = (Vec::from_iter(self.places.keys().copied()), self.clutter());
        for (&node, slot) in (0..SWEEPS)
            .flat_map(|_| &nodes)
            .flat_map(|node| (0..self.slots).map(move |slot| (node, slot)))
            .collect::<Vec<_>>()
        {
            let before = self.places.clone();
            let holder = nodes
                .iter()
                .find(|other| (other.step(), other.span, before[other]) == (node.step(), node.span, slot));
            self.places.extend(holder.map(|&other| (other, before[&node])).into_iter().chain([(node, slot)]));
            match self.clutter() {
                clutter if clutter < least - 1e-9 => least = clutter,
                _ => self.places = before,
            }
        }
    }
}

fn dash(port: Port) -> Dash {
    match port {
        Port::Queries => Dash::Dashed,
        Port::Keys => Dash::Dotted,
        Port::Values | Port::Stream => Dash::Solid,
    }
}

impl Panel for Wiring {
    fn numbers(&self) -> Vec<Number> {
        let name = |node: Node| {
            let span = self.graph.spans.get(node.span).map(|span| format!(" at {span}"));
            self.graph.name(node) + &span.unwrap_or_default()
        };
        let number = |&(link, value): &(Link, f64)| Number {
            series: format!("into {:?}", link.port).to_lowercase(),
            x: name(link.from),
            y: name(link.to),
            quantity: "score".to_owned(),
            value,
            ..Number::default()
        };
        self.edges.iter().rev().map(number).collect()
    }

    fn keys(&self) -> Vec<Key> {
        let keys = [
            ("for the correct answer", BLUE, Port::Stream),
            ("against it", VERMILION, Port::Stream),
            ("into values, an MLP or the logits", INK, Port::Values),
            ("into queries", INK, Port::Queries),
            ("into keys", INK, Port::Keys),
        ];
        keys.map(|(name, color, port)| Key { name: name.to_owned(), color, mark: Mark::Line(dash(port)) })
            .into()
    }

    fn draw(&self, canvas: &Canvas<'_>, frame: Frame) -> Result<()> {
        let plot = frame.inset([0.0, 12.0, 0.0, if self.graph.spans.is_empty() { 12.0 } else { 28.0 }]);
        let (across, down) = ((self.columns.len() * self.slots) as f64, (self.steps.len() - 1).max(1) as f64);
        let place = |(x, y): Point| plot.at(x / across, 1.0 - y / down);
        let slot = plot.width / across;
        for (index, name) in self.columns.iter().filter_map(|&span| self.graph.spans.get(span)).enumerate() {
            let (middle, room) =
                (place(((index as f64 + 0.5) * self.slots as f64, 0.0)).0, slot * self.slots as f64);
            canvas.text(
                name,
                (middle, frame.bottom() - 8.0),
                Type::new(SMALL).bold().fitting(name, room - 4.0),
            )?;
            if index > 0 {
                canvas.rule(
                    (middle - room / 2.0, frame.top),
                    (middle - room / 2.0, frame.bottom()),
                    FAINT,
                )?;
            }
        }
        let width = (slot * if self.graph.spans.is_empty() { 0.9 } else { 0.7 }).min(66.0);
        let largest = self.edges.iter().fold(f64::MIN_POSITIVE, |largest, edge| edge.1.abs().max(largest));
        for (link, score) in &self.edges {
            // Queries, keys and values enter a head side by side.
            let entry = [-0.25, 0.25, 0.0, 0.0][link.port as usize] * width;
            let point = |step: u8| {
                let share = f64::from(step) / 16.0;
                let (x, y) = place(self.along(link, share));
                (x + entry * share, y)
            };
            let (color, thickness) =
                (if *score < 0.0 { VERMILION } else { BLUE }, 0.3 + 3.2 * score.abs() / largest);
            canvas.line(&Vec::from_iter((0..=16).map(point)), color, thickness, dash(link.port))?;
        }
        for &node in self.places.keys() {
            let (name, (x, y)) = (self.graph.name(node), place(self.centre(node)));
            let (name, label) = (name.rsplit(':').next().unwrap_or_default(), self.label(node));
            let height = 13.0 + LINE_HEIGHT * label.len() as f64;
            let area = Frame { left: x - width / 2.0, top: y - height / 2.0, width, height };
            canvas.fill(area, if self.graph.is_head(node) { WHITE } else { FAINT })?;
            canvas.outline(area, GREY, 0.7)?;
            canvas.text(name, (x, area.top + 6.8), Type::new(SMALL).fitting(name, width - 3.0))?;
            for (line, index) in label.into_iter().zip(0..) {
                let top = area.top + 15.4 + LINE_HEIGHT * f64::from(index);
                canvas.text(line, (x, top), Type::new(7.2).fitting(line, width - 3.0))?;
            }
        }
        Ok(())
    }
}
