//! A circuit as plain data, in JSON and in DOT.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    path::Path,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    DictionaryNodes, Ranking,
    graph::{Graph, Link, Node, Port},
    neurons::MAX_NEURONS,
};
use crate::{
    causal::{Experiment, Objective},
    prompts::Pair,
};
use data::{
    Error, Result,
    error::require,
    store::{check_format, write_file},
    text_file::read_json,
};
use hub::blame;
use model::{Basis, MAX_LAYERS, Model, Unit};

/// Format 2 adds `neurons`, and format 3 `dictionaries`. A circuit is written in the first format that holds it.
const FORMAT: i64 = 3;

/// One edge of a circuit. Names count from 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    /// The sender: `embedding`, `L9H9`, `L9MLP`, `L9N25`, or a dictionary's path with `:123`, `:others` or `:remainder`.
    pub from: String,
    /// The receiver: `L9H9.q`, `.k`, `.v`, `L9MLP`, `L9N25`, a node of a dictionary, or `logits`.
    pub to: String,
    /// The tokens at which the sender writes, if nodes are split by span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_span: Option<String>,
    /// The tokens at which the receiver works; for keys and values, the queries that look at them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to_span: Option<String>,
    /// The layer of a receiver that is a node of a dictionary, since its name does not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to_layer: Option<usize>,
    /// The attribution, as a share of the gap between the runs. Below 0, the edge works against the correct answer.
    #[serde(default)]
    pub score: f64,
}

impl Edge {
    /// The receiver's layer, from 1; the logits have none.
    pub fn layer(&self) -> Option<usize> {
        if self.to.contains(':') {
            return self.to_layer;
        }
        let digits = self.to.split(|letter: char| !letter.is_ascii_digit()).nth(1)?;
        digits.parse::<usize>().ok()?.checked_add(1)
    }
}

impl fmt::Display for Edge {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = |span: &Option<String>| span.as_ref().map(|span| format!(" at {span}")).unwrap_or_default();
        write!(formatter, "{}{} → {}{}", self.from, at(&self.from_span), self.to, at(&self.to_span))
    }
}

/// Some edges of a model's graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Circuit {
    pub layers: usize,
    /// The heads in each layer.
    pub heads: usize,
    /// The spans that nodes are split by, if they are.
    #[serde(default)]
    pub spans: Vec<String>,
    /// The neurons that are nodes of their own. Their block's node stands for its other neurons.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub neurons: Vec<Unit>,
    /// The dictionaries whose nodes take the place of their sites, in the model's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dictionaries: Vec<DictionaryNodes>,
    /// The number of edges in the whole graph.
    pub possible_edges: usize,
    /// The file or task that the circuit was found on.
    pub pairs: String,
    pub objective: Objective,
    pub method: Ranking,
    /// The best edge is first.
    pub edges: Vec<Edge>,
    /// A hash of each distinct pair that chose the circuit, so that no such pair is used to test it.
    #[serde(default)]
    pub chosen_on: Vec<String>,
}

impl Circuit {
    pub(super) fn new(
        graph: &Graph,
        links: &[(Link, f64)],
        possible_edges: usize,
        choosing: &Experiment<'_>,
        method: Ranking,
    ) -> Self {
        let edge = |&(Link { to, port, from }, score): &(Link, f64)| Edge {
            from: graph.name(from),
            to: graph.name(to) + port.suffix(),
            from_span: graph.spans.get(from.span).cloned(),
            to_span: graph.spans.get(to.span).cloned(),
            to_layer: graph.dictionary_at(to.step()).map(|dictionary| dictionary.layer),
            score,
        };
        Self {
            layers: graph.layers,
            heads: graph.heads,
            spans: graph.spans.clone(),
            neurons: graph.neurons.iter().map(|neuron| neuron.unit()).collect(),
            dictionaries: graph.dictionaries.clone(),
            possible_edges,
            pairs: choosing.pairs.source.clone(),
            objective: choosing.objective,
            method,
            edges: links.iter().map(edge).collect(),
            chosen_on: Vec::from_iter(BTreeSet::from_iter(choosing.pairs.pairs.iter().map(Self::mark))),
        }
    }

    /// Gives a circuit that was read from a file its dictionaries, in any order, so that it can be tested.
    pub fn attach(&mut self, model: &Model, mut bases: Vec<Arc<dyn Basis>>) -> Result<()> {
        require!(
            bases.len() == self.dictionaries.len(),
            "the circuit has {} dictionaries, and {} are given; give the same ones, or none",
            self.dictionaries.len(),
            bases.len()
        );
        bases.sort_by_key(|basis| basis.writes());
        self.dictionaries
            .iter_mut()
            .zip(&bases)
            .try_for_each(|(dictionary, basis)| dictionary.attach(model, basis))
    }

    /// The names of the features that are nodes of their own.
    pub fn features(&self) -> Vec<String> {
        let graph = self.graph();
        graph.nodes().into_iter().filter(|node| node.is_feature()).map(|node| graph.name(node)).collect()
    }

    pub(super) fn mark(pair: &Pair) -> String {
        format!("{:016x}", pair.key())
    }

    pub fn graph(&self) -> Graph {
        let neurons = Vec::from_iter(BTreeSet::from_iter(self.neurons.iter().copied().filter_map(Node::of)));
        Graph {
            layers: self.layers,
            heads: self.heads,
            spans: self.spans.clone(),
            neurons,
            dictionaries: self.dictionaries.clone(),
        }
    }

    /// The edges as links of the graph. Their names may have been typed by hand.
    pub fn links(&self) -> Result<Vec<Link>> {
        let (graph, mut seen) = (self.graph(), HashSet::new());
        require!(!self.edges.is_empty(), "the circuit has no edges; list some under `edges`");
        require!(self.layers <= MAX_LAYERS, "no model has {} layers; correct `layers`", self.layers);
        require!(
            self.neurons.len() <= MAX_NEURONS,
            "at most {MAX_NEURONS} neurons may be nodes; list fewer under `neurons`"
        );
        for unit in &self.neurons {
            require!(
                matches!(unit, Unit::Neuron { .. }) && unit.layer() <= self.layers,
                "`neurons` lists {unit}, which is no neuron of a model with {} layers; write names such as L0N5",
                self.layers
            );
        }
        let steps = Vec::from_iter(self.dictionaries.iter().map(DictionaryNodes::checked_step));
        let is_sound = |dictionary: &DictionaryNodes| {
            let features = &dictionary.features;
            dictionary.layer <= self.layers
                && features.len() <= MAX_NEURONS
                && features.is_sorted_by(|a, b| a < b)
                && features.iter().all(|&feature| u32::try_from(feature).is_ok())
        };
        require!(
            !steps.contains(&None)
                && steps.is_sorted_by(|a, b| a < b)
                && self.dictionaries.iter().all(is_sound),
            "`dictionaries` must list different sites of the stream or of blocks' outputs in the model's order, each with \
             at most {MAX_NEURONS} features in ascending order; correct it, or find the circuit again"
        );
        let link = |edge: &Edge| {
            let (from, leaves) = graph.parse(&edge.from, edge.from_span.as_deref())?;
            let (to, port) = graph.parse(&edge.to, edge.to_span.as_deref())?;
            require!(
                leaves == Port::Stream
                    && graph.is_head(to) != (port == Port::Stream)
                    && from.step() < to.step(),
                "{edge} is no edge; one goes from the embedding, a head, an MLP or a neuron to a later head's .q, .k or .v, an MLP, a neuron or the logits"
            );
            require!(seen.insert(Link { to, port, from }), "the edge {edge} is listed twice; remove one");
            Ok(Link { to, port, from })
        };
        self.edges.iter().map(link).collect()
    }

    pub(super) fn check_fits(&self, graph: &Graph) -> Result<()> {
        require!(
            (self.layers, self.heads) == (graph.layers, graph.heads),
            "the circuit is of a model with {} layers of {} heads, and the other has {} of {}; use models of one shape",
            self.layers,
            self.heads,
            graph.layers,
            graph.heads
        );
        require!(
            self.spans == graph.spans,
            "the circuit's nodes are split by the spans [{}], and the other's by [{}]; use the same spans, in the same order",
            self.spans.join(", "),
            graph.spans.join(", ")
        );
        require!(
            self.dictionaries.len() == graph.dictionaries.len()
                && self.dictionaries.iter().zip(&graph.dictionaries).all(|(own, other)| own.is_same(other)),
            "the circuits have different dictionaries, so their nodes do not correspond; find both with the same ones"
        );
        Ok(())
    }

    /// Reads a file that [`Circuit::save`] wrote.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (path, remedy) = (path.as_ref(), "write one with `lego-interp circuit --save`");
        let json = read_json(path, remedy)?;
        let no_circuit =
            |cause: &dyn fmt::Display| Error::file(path, format!("is no saved circuit ({cause}); {remedy}"));
        check_format(
            json["format"].as_i64().ok_or_else(|| no_circuit(&"it has no whole number as its `format`"))?,
            FORMAT,
            path,
        )?;
        let circuit = Self::deserialize(json).map_err(|error| no_circuit(&error))?;
        circuit.links().map_err(blame(path))?;
        Ok(circuit)
    }

    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut json = serde_json::json!(self);
        json["format"] = match (&self.neurons[..], &self.dictionaries[..]) {
            ([], []) => 1,
            (_, []) => 2,
            _ => FORMAT,
        }
        .into();
        write_file(path.as_ref(), format!("{json:#}\n").as_bytes())
    }

    /// Writes Graphviz's language. Edges that work against the answer are red.
    pub fn save_dot(&self, path: impl AsRef<Path>) -> Result<()> {
        let graph = self.graph();
        let quoted = |node: Node| {
            let escaped = |text: &String| {
                data::printable::line(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
            };
            let span = graph.spans.get(node.span).map(|span| format!("\\n{}", escaped(span)));
            format!("\"{}{}\"", escaped(&graph.name(node)), span.unwrap_or_default())
        };
        let largest =
            self.edges.iter().fold(f64::MIN_POSITIVE, |largest, edge| edge.score.abs().max(largest));
        let line = |(link, &Edge { score, .. }): (Link, &Edge)| {
            format!(
                "  {} -> {} [label=\"{}\", score=\"{score}\", penwidth={:.2}, color=\"{}\"];\n",
                quoted(link.from),
                quoted(link.to),
                link.port.suffix().trim_start_matches('.'),
                0.3 + 4.0 * (score.abs() / largest).sqrt(),
                if score < 0.0 { "#d55e00" } else { "#0072b2" }
            )
        };
        let lines = String::from_iter(self.links()?.into_iter().zip(&self.edges).map(line));
        write_file(
            path.as_ref(),
            format!("digraph circuit {{\n  rankdir=BT;\n  node [shape=box];\n{lines}}}\n").as_bytes(),
        )
    }
}
