//! A probe's inputs from pairs of prompts: each pair gives two labelled prompts, and a couple to swap between.

use std::collections::BTreeSet;

use super::set::{Couple, Item, ProbeSet, Selection, without_sink};
use crate::{
    causal::{Objective, Tokens},
    prompts::{Pair, PairSet, Side},
};
use data::{Result, error::require};
use model::Model;

/// Where the labels of a pair's two prompts come from.
#[derive(Clone, Copy)]
pub enum PairLabels<'a> {
    /// They are `clean` and `corrupted`.
    Sides,
    /// They are the correct and the incorrect answer, whose tokens this function names.
    Answers(&'a dyn Fn(&[u32]) -> String),
}

impl<'a> PairLabels<'a> {
    /// The answers, if all pairs choose between the same two. Either of them may then be the clean prompt's.
    pub fn usual(pairs: &PairSet, name: &'a dyn Fn(&[u32]) -> String) -> Self {
        let answers = BTreeSet::from_iter(pairs.pairs.iter().flat_map(Pair::first_answers));
        if pairs.has_incorrect() && answers.len() == 2 { Self::Answers(name) } else { Self::Sides }
    }

    fn of(self, pair: &Pair, side: Side) -> String {
        match self {
            Self::Sides => ["clean", "corrupted"][side as usize].to_owned(),
            Self::Answers(name) => name(&pair.first_answers()[side as usize]),
        }
    }
}

impl ProbeSet {
    pub fn of_pairs(
        model: &Model,
        pairs: &PairSet,
        labels: PairLabels<'_>,
        selection: Selection<'_>,
    ) -> Result<Self> {
        let source = &pairs.source;
        require!(
            pairs.has_corruption(),
            "a probe compares two prompts, and {source} has no corrupted ones; add a column `corrupted`"
        );
        let chosen = selection.span.map_or(Ok(Tokens::Readout), |span| Tokens::named(span, pairs))?;
        let (groups, mut items) = (pairs.groups(), Vec::new());
        for (pair, &group) in pairs.pairs.iter().zip(&groups) {
            for side in Side::BOTH {
                let (prompt, mut tokens) = (pair.prompt(side).without_answers(), chosen.own(pair, side));
                tokens.retain(|&index| index < prompt.tokens.len());
                require!(
                    !tokens.is_empty(),
                    "{source}: {} has no token in the span `{}`; name the span in every row, or choose another",
                    pair.row,
                    selection.span.unwrap_or_default()
                );
                let tokens = without_sink(tokens, model.is_causal());
                items.push(Item {
                    row: pair.row.clone(),
                    prompt,
                    tokens,
                    label: labels.of(pair, side),
                    group: group as u64,
                });
            }
        }
        let label = selection.label.or(matches!(labels, PairLabels::Sides).then_some("clean"));
        let mut set = Self::new(source, items, model.is_causal(), Selection { label, ..selection })?;
        let couples = pairs.pairs.iter().enumerate().map(|(index, pair)| Couple {
            items: [2 * index, 2 * index + 1],
            prompts: [pair.clean.clone(), pair.corrupted.clone()],
            answers: pair.answers.clone(),
        });
        set.couples =
            couples.filter(|couple| set.classes[couple.items[0]] != set.classes[couple.items[1]]).collect();
        (set.objective, set.left_out) = (Ok(Objective::usual(pairs)), pairs.left_out.clone());
        set.warnings.splice(0..0, pairs.warnings.iter().cloned());
        Ok(set)
    }
}
