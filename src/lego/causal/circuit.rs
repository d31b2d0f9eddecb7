//! Chains as pairs of prompts whose spans are clauses, and what a model's heads attend to in them.

use super::Pairs;
use crate::lego::{inspect::Subject, signatures::Queries, task::Change};
use data::{Result, error::require};
use interp::{
    causal::Direction,
    circuit::Behaviour,
    prompts::{Pair, PairSet, TextPairs},
};
use model::HeadName;

const CHAINS: usize = 128;

impl Pairs {
    /// The pairs as prompts, with a span for each clause. The incorrect answer is that of the changed chain.
    pub fn prompts(&self, subject: &Subject<'_>) -> Result<PairSet> {
        require!(
            matches!(self.change, Change::Root | Change::Relation),
            "other {} change no answer, so nothing tells the two chains apart; change the root or a relation",
            if self.change == Change::Order { "orders" } else { "letters" }
        );
        require!(
            self.count <= TextPairs::MAX_PAIRS,
            "{} pairs are past the limit of {}",
            self.count,
            TextPairs::MAX_PAIRS
        );
        let (clauses, mut pairs) = (1..=subject.config().task.length as i64, Vec::new());
        for batches in self.chunks(subject, Direction::Denoise)? {
            let batches = batches?;
            for input in 0..batches[0].inputs() {
                let prompts = batches.each_ref().map(|batch| batch.prompt(input, self.target..=self.target));
                let answers =
                    batches.each_ref().map(|batch| vec![vec![batch.labels[[input, self.target - 1]] as u32]]);
                let of_token = batches[0].clause.row(input);
                let span = |clause| (0..of_token.len()).filter(|&token| of_token[token] == clause).collect();
                let pair = Pair::new(format!("chain {}", pairs.len() + 1), prompts, &answers, false);
                pairs.push(Pair { spans: clauses.clone().map(span).collect(), ..pair });
            }
        }
        let changed = match self.change {
            Change::Root => "root".to_owned(),
            _ => format!("relation in clause {}", self.clause),
        };
        Ok(PairSet {
            source: format!(
                "test set {} with another {changed}, read at a{}",
                subject.about().tested_on,
                self.target
            ),
            pairs,
            spans: clauses.map(|clause| format!("clause {clause}")).collect(),
            warnings: subject.about().warnings,
        })
    }
}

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
