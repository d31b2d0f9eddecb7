//! The report on a tested circuit.

use serde_json::{Value, json};

use super::wording::{describe_untouched, estimate, first_pair, in_words, warning_lines};
use crate::{
    draw::circuit_figure,
    jobs::{
        Outcome,
        common::text::{bold, caption_warnings, grid, heading, merged, model, number},
    },
};
use data::options::option;
use hub::Checkpoint;
use interp::{
    causal::Objective,
    circuit::{Behaviour, Circuit, CircuitTest, Control, ControlName, Edge, NodeRow},
    dictionary::FitReport,
    prompts::{LeftOut, PairSet},
};
use lego::{inspect::About, task::Change};

pub struct CircuitReport {
    pub tested_on: TestedOn,
    /// Where the pairs came from.
    pub pairs: String,
    pub left_out: LeftOut,
    /// Whether the pairs came in groups, which were split and resampled whole.
    pub is_grouped: bool,
    pub objective: Objective,
    /// What the circuit's heads do.
    pub behaviours: Vec<Behaviour>,
    /// How well each dictionary fits the model on the pairs.
    pub fits: Vec<FitReport>,
    pub circuit: Circuit,
    pub test: CircuitTest,
    pub printed_edges: usize,
    pub drawn_edges: usize,
}

/// The model that a circuit was tested on, and its kind of input.
pub enum TestedOn {
    /// A pretrained model's name, and the first pair's tokens as text and as JSON.
    Texts {
        source: String,
        first_pair: (String, Value),
    },
    Chains(About, Change),
}

impl TestedOn {
    pub(super) fn texts(checkpoint: &Checkpoint, pairs: &PairSet) -> Self {
        Self::Texts { source: checkpoint.source().to_owned(), first_pair: first_pair(checkpoint, pairs) }
    }

    /// The figure's title, the first lines of text, and the first keys of JSON.
    fn headings(&self) -> (String, String, Value) {
        match self {
            Self::Texts { source, first_pair: (text, json) } => {
                let title = format!("{source}: a circuit");
                let heading = format!("{}\n{text}", bold(&title));
                (title, heading, json!({ "source": source, "first_pair": json }))
            }
            Self::Chains(about, _) => (
                format!("{} ({}), {}: a circuit", about.run, model(about), about.snapshot),
                heading(about, format!("chains of {} clauses", about.length)),
                json!(about),
            ),
        }
    }
}

/// A node's or a port's name, with its span and what its head does.
fn labelled(name: &str, span: Option<&str>, behaviours: &[Behaviour]) -> String {
    let found = behaviours.iter().find(|head| name.split('.').next() == Some(&head.name));
    let place = span.map(|span| format!(" at {span}")).unwrap_or_default();
    format!("{name}{place}{}", found.map(|head| format!(" ({})", head.behaviour)).unwrap_or_default())
}

fn first_rows<T>(header: [&str; 4], items: &[T], top: usize, row: impl Fn(&T) -> Vec<String>) -> String {
    let table = grid(header, items.iter().take(top).map(row));
    match items.len().saturating_sub(top) {
        0 => table,
        more => format!("{table}\n{more} more are not shown; --json has all."),
    }
}

fn control_row(control: &Control) -> Vec<String> {
    let measure = match control.control {
        ControlName::Objective => "its faithfulness",
        ControlName::Kl => "the share of KL that it removes",
        ControlName::Specificity => "its faithfulness, less that of random ones",
        ControlName::Necessity => "the harm of cutting it, less that of random ones",
    };
    let result = if control.passed { "passed" } else { "FAILED" };
    let (name, value) = (control.control.name(), estimate(control.value));
    [name, measure, &value, &control.needs, result].map(str::to_owned).into()
}

/// A table of the first `top` edges, with what their heads do.
pub(super) fn edge_table(edges: &[Edge], top: usize, behaviours: &[Behaviour]) -> String {
    let end = |name: &str, span: &Option<String>| labelled(name, span.as_deref(), behaviours);
    let row = |edge: &Edge| {
        let layer = edge.layer().map_or("-".to_owned(), |layer| layer.to_string());
        vec![end(&edge.from, &edge.from_span), end(&edge.to, &edge.to_span), layer, number(edge.score)]
    };
    first_rows(["from", "to", "in layer", "score"], edges, top, row)
}

pub(super) fn row(edge: &Edge) -> Value {
    merged([json!(edge), json!({ "layer": edge.layer() })])
}

impl CircuitReport {
    fn summary(&self) -> String {
        let Self { circuit, test, .. } = self;
        format!(
            "{} of {} edges, chosen by {} on {} distinct pairs of {}; {} work against the answer.\nOn {} other pairs of {}, the \
             faithfulness is {} and KL is {}; with no edges, KL is {:.3}.",
            circuit.edges.len(),
            circuit.possible_edges,
            circuit.method,
            circuit.chosen_on.len(),
            circuit.pairs,
            circuit.edges.iter().filter(|edge| edge.score < 0.0).count(),
            test.tested_pairs,
            self.pairs,
            estimate(test.faithfulness),
            estimate(test.kl),
            test.empty_kl.mean
        )
    }

    fn verdict(&self) -> String {
        let failed = self.test.controls.iter().filter(|control| !control.passed);
        let mut verdict = match &Vec::from_iter(failed.map(|control| control.control.name()))[..] {
            [] => "The circuit passes all four controls.".to_owned(),
            failed => format!("The circuit fails these controls: {}.", failed.join(", ")),
        };
        if self.test.trunk_edges == self.circuit.edges.len() {
            verdict += " It is all trunk, so it moves nothing between tokens.";
        }
        verdict
    }

    /// What the circuit loses without each node.
    fn nodes(&self) -> String {
        let CircuitTest { nodes, untested_nodes, .. } = &self.test;
        let untested = match untested_nodes {
            0 => String::new(),
            count => format!(" {count} nodes were not tested; raise {} to test them.", option("test-nodes")),
        };
        if nodes.is_empty() {
            return format!("No node was tested.{untested}");
        }
        let row = |row: &NodeRow| {
            let name = labelled(&row.node, row.span.as_deref(), &self.behaviours);
            vec![
                name,
                estimate(row.lost),
                estimate(row.lost_in_kl),
                if row.needed { "yes" } else { "no" }.to_owned(),
            ]
        };
        format!(
            "Each of {} nodes was left out of the circuit in turn, and {} are needed.{untested}\n{}",
            nodes.len(),
            nodes.iter().filter(|row| row.needed).count(),
            first_rows(
                ["without", "faithfulness lost", "share of KL added", "needed"],
                nodes,
                self.printed_edges,
                row
            )
        )
    }

    fn resampled(&self) -> &'static str {
        if self.is_grouped { "groups" } else { "prompts" }
    }

    fn method(&self) -> String {
        format!(
            "Every edge outside a circuit carries its corrupted value. Faithfulness is 0 at the corrupted run's {} and 1 at the \
             clean run's; KL is from the clean run. The trunk is the {} edges that touch no head{}. Random circuits keep it, \
             {}; a cut spares it. Intervals are 95% bootstrap intervals over {}.{}",
            in_words(self.objective),
            self.test.trunk_edges,
            match (&self.circuit.neurons[..], &self.circuit.dictionaries[..]) {
                ([], []) => "",
                (_, []) => " or neuron",
                _ => " or feature",
            },
            if self.circuit.heads == 1 {
                "with other edges at random"
            } else {
                "and the wiring, with other heads of the same layers"
            },
            self.resampled(),
            self.dictionaries()
        )
    }

    /// What the nodes of any dictionaries stand for, and how well those dictionaries fit.
    fn dictionaries(&self) -> String {
        if self.circuit.dictionaries.is_empty() {
            return String::new();
        }
        let features = self.circuit.features().len();
        format!(
            " {features} features are nodes of their own, and random circuits take other features that differ within the \
             pairs. A dictionary's node `others` is the rest of its features, and `remainder` is what its features leave \
             unexplained.{}",
            String::from_iter(self.fits.iter().map(|fit| format!(" {}", fit.sentence())))
        )
    }

    pub fn outcome(&self) -> Outcome {
        let (title, heading, about) = self.tested_on.headings();
        let Self { circuit, test, behaviours, .. } = self;
        let untouched = describe_untouched(self.objective, &test.untouched);
        let caption = format!(
            "{} {} {} {untouched}{}",
            self.summary().replace('\n', " "),
            self.verdict(),
            self.method(),
            caption_warnings(&test.warnings)
        );
        let figure = circuit_figure([&title, &caption], (circuit, test), behaviours, self.drawn_edges);
        let json = merged([
            about,
            json!({
                "pairs": self.pairs, "objective": self.objective, "method": circuit.method, "edges": circuit.edges.len(),
                "possible_edges": circuit.possible_edges, "neurons": circuit.neurons, "choosing_pairs": circuit.chosen_on.len(),
            }),
            json!(test),
            match &circuit.dictionaries[..] {
                [] => json!({}),
                _ => json!({ "dictionaries": self.fits, "features": circuit.features() }),
            },
            json!({
                "faithfulness": test.faithfulness.mean, "low": test.faithfulness.low, "high": test.faithfulness.high,
                "intervals": format!("95% bootstrap over {}", self.resampled()), "left_out": self.left_out,
                "behaviours": behaviours, "results": Vec::from_iter(circuit.edges.iter().map(row)),
            }),
        ]);
        let rows = test.sizes.iter().map(|row| {
            let cells =
                [(row.faithfulness, row.kl), (row.without, row.without_kl), (row.random, row.random_kl)];
            let cells = cells
                .into_iter()
                .flat_map(|(share, kl)| [estimate(share), format!("{:.3}", kl.mean.max(0.0))]);
            [row.edges.to_string()].into_iter().chain(cells).collect()
        });
        let text = format!(
            "{}\n{untouched}\n{}\n\n{}\n\n{}\n\n{}\n{}\n\n{}\n\nNames count from 0, and layers from 1. A score is a share of the gap between the runs. In brackets is what a head does.\n{}\n{}",
            heading,
            self.method(),
            self.summary(),
            grid(["edges", "faithfulness", "KL", "without them", "KL", "random circuits", "KL"], rows),
            bold(self.verdict()),
            grid(["control", "measure", "value", "needs", "result"], test.controls.iter().map(control_row)),
            self.nodes(),
            edge_table(&circuit.edges, self.printed_edges, behaviours),
            warning_lines(&test.warnings)
        );
        Outcome { circuit: Some(circuit.clone()), figure: Some(figure), ..Outcome::new(text, json) }
    }
}
