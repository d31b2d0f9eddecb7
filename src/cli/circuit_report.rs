//! What `circuit` prints and draws.

use std::path::PathBuf;

use crate::figure::circuit_figure;
use data::Result;
use interp::{
    causal::Objective,
    circuit::{Behaviour, Circuit, CircuitTest, Edge},
};
use serde_json::{Value, json};

use super::{
    figure_out::FigureFile,
    outcome::Outcome,
    output::{caption_warnings, grid, merged, number},
    pairs_report::{describe_untouched, estimate, in_words},
};

pub struct CircuitReport<'a> {
    pub title: String,
    /// The first lines of text, and the first keys of JSON.
    pub heading: String,
    pub about: Value,
    /// What it was tested on.
    pub pairs: &'a str,
    pub objective: Objective,
    pub behaviours: Vec<Behaviour>,
    pub circuit: Circuit,
    pub test: CircuitTest,
}

/// The first of some edges, with what their heads attend to.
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

impl CircuitReport<'_> {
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

    /// Draws `drawn` edges, and lists `top` of them.
    pub fn finish(mut self, file: FigureFile, (top, drawn): (usize, usize)) -> Outcome {
        let edges = &self.circuit.edges;
        self.behaviours.retain(|habit| edges.iter().any(|edge| edge.from == habit.name));
        let Self { circuit, test, behaviours, .. } = &self;
        let untouched = describe_untouched(self.objective, &test.untouched);
        let caption = format!(
            "{} {} {untouched}{}",
            self.summary().replace('\n', " "),
            self.method(),
            caption_warnings(&test.warnings)
        );
        let figure = circuit_figure([&self.title, &caption], (circuit, test), behaviours, drawn);
        let json = merged([
            self.about.clone(),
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
            self.heading,
            self.method(),
            self.summary(),
            grid(["edges", "faithfulness", "KL", "without them", "KL", "random circuits", "KL"], rows),
            edge_table(&circuit.edges, top, behaviours),
            String::from_iter(test.warnings.iter().map(|warning| format!("\nWarning: {warning}")))
        );
        Outcome {
            circuit: Some(self.circuit),
            ..Outcome::new(text, json).with_figure(figure, file, "figure")
        }
    }
}

pub fn comparison(paths: [&PathBuf; 2], top: usize) -> Result<Outcome> {
    let found = Circuit::read(paths[0])?.compare(&Circuit::read(paths[1])?)?;
    let [first, second] = paths.map(|path| path.to_string_lossy());
    let owned = [("both", &found.shared), ("first", &found.only_first), ("second", &found.only_second)];
    let rows = owned
        .into_iter()
        .flat_map(|(owner, edges)| edges.iter().map(move |edge| merged([row(edge), json!({ "in": owner })])));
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
        lines.push(format!("\n{}", console::style(format!("{} edges in {owner}", edges.len())).bold()));
        lines.extend((!edges.is_empty()).then(|| edge_table(edges, top, &[])));
    }
    Ok(Outcome::new(lines.join("\n"), json))
}
