//! Signatures as rows of a table.

use serde::Serialize;

use crate::signatures::{AttentionSummary, Queries, Signatures};
use data::Result;

/// The signatures of one head and query role, beside their uniform levels.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SignatureRow {
    pub layer: usize,
    pub head: usize,
    /// The role of the query tokens, or `all`.
    pub role: &'static str,
    #[serde(flatten)]
    pub signatures: Signatures,
    /// What uniform attention gives for the previous-clause mass and, unless the model is causal, for the
    /// first-clause mass.
    pub uniform_mass: Option<f64>,
    /// What uniform attention gives for the concentration. The uniform first-clause mass is this value times the number
    /// of tokens in a clause.
    pub uniform_concentration: Option<f64>,
}

/// A row for each head of a layer; and, if a clause has several tokens, one for each of their roles.
pub fn signature_rows(layer: usize, summary: &AttentionSummary) -> Result<Vec<SignatureRow>> {
    let names = summary.encoding().roles();
    let roles = || [None].into_iter().chain((1..=names.len()).filter(|_| names.len() > 1).map(Some));
    let row = |(head, role): (usize, Option<usize>)| {
        let uniform = summary.uniform_of(role);
        Ok(SignatureRow {
            layer,
            head,
            role: role.map_or("all", |role| names[role - 1]),
            signatures: summary.signatures(Queries { head: Some(head), role })?,
            uniform_mass: uniform.previous_clause_mass,
            uniform_concentration: uniform.first_clause_concentration,
        })
    };
    (1..=summary.heads()).flat_map(|head| roles().map(move |role| (head, role))).map(row).collect()
}

/// Columns and their values, to put before a table's own.
pub fn labels<const N: usize>(pairs: [(&str, &dyn ToString); N]) -> [(String, String); N] {
    pairs.map(|(name, value)| (name.to_owned(), value.to_string()))
}
