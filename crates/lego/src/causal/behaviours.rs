//! What a model's heads attend to in chains, for the labels of a circuit.

use crate::{inspect::Subject, signatures::Queries};
use data::Result;
use interp::circuit::Behaviour;
use model::HeadName;

const CHAINS: usize = 128;

impl Subject<'_> {
    /// The heads that give 0.3 or more of their attention to the previous clause or to the first.
    pub fn behaviours(&self) -> Result<Vec<Behaviour>> {
        let mut named = Vec::new();
        for (summary, layer) in self.attention(&self.test_inputs(CHAINS))?.iter().zip(1..) {
            for head in 1..=summary.heads() {
                let found = summary.signatures(Queries::of(Some(head), None))?;
                let habits = [
                    ("previous clause", found.previous_clause_mass),
                    ("first clause", found.first_clause_mass),
                ];
                named.extend(Behaviour::strongest(HeadName::new(layer, head), &habits));
            }
        }
        Ok(named)
    }
}
