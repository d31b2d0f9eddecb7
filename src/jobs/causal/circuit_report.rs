//! The reports on a tested circuit, and on two circuits that are compared.

use std::path::Path;

use serde_json::{Value, json};

use super::wording::{describe_untouched, estimate, first_pair, in_words, warning_lines};
use crate::{
    draw::circuit_figure,
    jobs::{
        Outcome,
        common::text::{bold, caption_warnings, grid, heading, merged, model, number},
    },
};
use data::Result;
use hub::Checkpoint;
use interp::{
    causal::Objective,
    circuit::{Behaviour, Circuit, CircuitTest, Comparison, Edge},
    prompts::PairSet,
};
use lego::{inspect::About, task::Change};

pub struct CircuitReport {
    pub tested_on: TestedOn,
    /// Where the pairs came from.
    pub pairs: String,
    pub objective: Objective,
    /// What the circuit's heads attend to.
    pub behaviours: Vec<Behaviour>,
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

/// A table of the first `top` edges, with what their heads attend to.
fn edge_table(edges: &[Edge], top: usize, behaviours: &[Behaviour]) -> String {
    let end = |name: &str, span: &Option<String>| {
        let habit = behaviours.iter().find(|habit| name.split('.').next() == Some(&habit.name));
        let place = span.as_ref().map(|span| format!(" at {span}")).unwrap_or_default();
        format!("{name}{place}{}", habit.map(|habit| format!(" ({})", habit.behaviour)).unwrap_or_default())
    };
    let row = |edge: &Edge| {
        let layer = edge.layer().map_or("-".to_owned(), |layer| layer.to_string());
        vec![end(&edge.from, &edge.from_span), end(&edge.to, &edge.to_span), layer, number(edge.score)]
    };
    let table = grid(["from", "to", "in layer", "score"], edges.iter().take(top).map(row));
    match edges.len().saturating_sub(top) {
        0 => table,
        more => format!("{table}\n{more} more are not shown; --json has all."),
    }
}

fn row(edge: &Edge) -> Value {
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

    fn method(&self) -> String {
        format!(
            "Every edge outside a circuit carries its corrupted value. Faithfulness is 0 at the corrupted run's {} and 1 at the \
             clean run's; KL is from the clean run. Intervals are 95% bootstrap intervals over prompts.",
            in_words(self.objective)
        )
    }

    pub fn outcome(&self) -> Outcome {
        let (title, heading, about) = self.tested_on.headings();
        let Self { circuit, test, behaviours, .. } = self;
        let untouched = describe_untouched(self.objective, &test.untouched);
        let caption = format!(
            "{} {} {untouched}{}",
            self.summary().replace('\n', " "),
            self.method(),
            caption_warnings(&test.warnings)
        );
        let figure = circuit_figure([&title, &caption], (circuit, test), behaviours, self.drawn_edges);
        let json = merged([
            about,
            json!({
                "pairs": self.pairs, "objective": self.objective, "method": circuit.method, "edges": circuit.edges.len(),
                "possible_edges": circuit.possible_edges, "choosing_pairs": circuit.chosen_on.len(),
            }),
            json!(test),
            json!({
                "faithfulness": test.faithfulness.mean, "low": test.faithfulness.low, "high": test.faithfulness.high,
                "intervals": "95% bootstrap over prompts", "behaviours": behaviours, "results": Vec::from_iter(circuit.edges.iter().map(row)),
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
            "{}\n{untouched}\n{}\n\n{}\n\n{}\n\nNames count from 0, and layers from 1. A score is a share of the gap between the runs. In brackets is a head's habit of attention.\n{}\n{}",
            heading,
            self.method(),
            self.summary(),
            grid(["edges", "faithfulness", "KL", "without them", "KL", "random circuits", "KL"], rows),
            edge_table(&circuit.edges, self.printed_edges, behaviours),
            warning_lines(&test.warnings)
        );
        Outcome { circuit: Some(circuit.clone()), figure: Some(figure), ..Outcome::new(text, json) }
    }
}

pub struct ComparisonReport {
    /// The two circuits' files.
    pub names: [String; 2],
    pub comparison: Comparison,
    pub printed_edges: usize,
}

/// How far two saved circuits overlap, and which edges each has.
pub fn compare_circuits([first, second]: [&Path; 2], printed_edges: usize) -> Result<ComparisonReport> {
    let comparison = Circuit::read(first)?.compare(&Circuit::read(second)?)?;
    let names = [first, second].map(|path| path.to_string_lossy().into_owned());
    Ok(ComparisonReport { names, comparison, printed_edges })
}

impl ComparisonReport {
    pub fn outcome(&self) -> Outcome {
        let Self { names: [first, second], comparison: found, printed_edges } = self;
        let owned = [("both", &found.shared), ("first", &found.only_first), ("second", &found.only_second)];
        let rows = owned.into_iter().flat_map(|(owner, edges)| {
            edges.iter().map(move |edge| merged([row(edge), json!({ "in": owner })]))
        });
        let json = json!({
                "first": first, "second": second, "edge_overlap": found.edge_overlap, "chance_overlap": found.chance_overlap,
                "node_overlap": found.node_overlap, "results": Vec::from_iter(rows),
        });
        let mut lines = vec![format!(
            "The overlap, what both have over what either has, is {:.3} in edges (by chance {:.3}) and {} in heads and MLPs.",
            found.edge_overlap,
            found.chance_overlap,
            number(found.node_overlap)
        )];
        let groups = [
            ("both".into(), &found.shared),
            (format!("{first} alone"), &found.only_first),
            (format!("{second} alone"), &found.only_second),
        ];
        for (owner, edges) in groups {
            lines.push(format!("\n{}", bold(format!("{} edges in {owner}", edges.len()))));
            lines.extend((!edges.is_empty()).then(|| edge_table(edges, *printed_edges, &[])));
        }
        Outcome::new(lines.join("\n"), json)
    }
}
