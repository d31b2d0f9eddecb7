//! The report on two saved circuits that are compared.

use std::path::Path;

use serde_json::json;

use super::circuit_report::{edge_table, row};
use crate::jobs::{
    Outcome,
    common::text::{bold, merged, number},
};
use data::Result;
use interp::circuit::{Circuit, Comparison};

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
