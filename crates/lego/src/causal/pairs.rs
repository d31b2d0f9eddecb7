//! Minimal pairs of chains, as the pairs of prompts that an [`Experiment`] runs on.

use ndarray::Array1;

use super::{Selection, chain_order::InChainOrder};
use crate::{
    inspect::{Inputs, Subject},
    task::{Batch, Chain, Change},
};
use data::{
    Error, Result,
    error::{index_of, require},
};
use interp::{
    causal::{Direction, Effect, Experiment, Findings, GapRule, Objective},
    prompts::{Pair, PairSet, TextPairs},
};
use model::{Model, NoHook, Prompt, Prompts};

/// Below this many logits between a pair's two runs, a ratio would be mostly noise.
const LEAST_GAP: f64 = 0.1;
/// Chains are short and their models are small, so batches are larger than for text.
const BATCH_TOKENS: usize = 2048;

/// Test chains, each with a copy that differs in one thing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChainPairs {
    pub change: Change,
    /// The clause whose relation differs, if one does.
    pub clause: usize,
    /// The chain position of the variable whose logits are read.
    pub target: usize,
    pub count: usize,
    pub directions: Vec<Direction>,
}

impl ChainPairs {
    /// `count` pairs, patched in both directions and read at the last supervised variable. If a relation changes, it is
    /// that of clause 2.
    pub fn new(subject: &Subject<'_>, change: Change, count: usize) -> Self {
        let target = subject.config().task.supervised;
        Self { change, clause: 2, target, count, directions: Direction::ALL.to_vec() }
    }

    pub(super) fn check_count(count: usize) -> Result<()> {
        let limit = TextPairs::MAX_PAIRS;
        require!(count <= limit, "{count} pairs are past the limit of {limit}");
        Ok(())
    }

    fn changes_the_answer(&self) -> bool {
        matches!(self.change, Change::Root | Change::Relation)
    }

    /// The pairs as prompts, with a span for each clause. The incorrect answer is that of the changed chain.
    pub fn prompts(&self, subject: &Subject<'_>) -> Result<PairSet> {
        require!(
            self.changes_the_answer(),
            "other {} change no answer, so nothing tells the two chains apart; change the root or a relation",
            if self.change == Change::Order { "orders" } else { "letters" }
        );
        let clauses = Selection::stream(subject.config()).split(super::By::Clause, subject.config())?;
        self.pair_set(subject, &clauses, |batch| {
            let prompts = (0..batch.inputs()).map(|input| batch.prompt(input, self.target..=self.target));
            (prompts.collect(), batch)
        })
    }

    /// `lay_out` turns a batch into prompts, and returns the batch that says which clause and role their tokens have.
    fn pair_set(
        &self,
        subject: &Subject<'_>,
        spans: &[(String, Selection)],
        lay_out: impl Fn(Batch) -> (Vec<Prompt>, Batch),
    ) -> Result<PairSet> {
        let (config, &Self { change, clause, target, .. }) = (subject.config(), self);
        Self::check_count(self.count)?;
        index_of("variable", target, config.task.length)?;
        require!(
            change != Change::Relation || clause <= target,
            "the relation of clause {clause} has no bearing on a{target}; choose a later target"
        );
        let (chains, vocabulary, mut pairs) = (subject.test_chains()?, config.vocabulary(), Vec::new());
        for range in Inputs::ranges(self.count, config.task.encoding.positions(config.task.length))? {
            let (originals, changed): (Vec<Chain>, Vec<Chain>) =
                range.map(|index| chains.pair(index, change, clause)).collect::<Result<_>>()?;
            let (clean, original) = lay_out(vocabulary.encode(&originals)?);
            let (corrupted, changed) = lay_out(vocabulary.encode(&changed)?);
            for (input, prompts) in clean.into_iter().zip(corrupted).enumerate() {
                let answers =
                    [&original, &changed].map(|batch| vec![vec![batch.labels[[input, target - 1]] as u32]]);
                let pair = Pair::new(format!("chain {}", pairs.len() + 1), prompts.into(), &answers, false);
                let spans = spans.iter().map(|(_, span)| span.tokens(&original, input)).collect();
                pairs.push(Pair { spans, ..pair });
            }
        }
        let changed = match change {
            Change::Relation => format!("relation in clause {clause}"),
            _ => change.to_string(),
        };
        let about = subject.about();
        Ok(PairSet {
            source: format!("test set {} with another {changed}, read at a{target}", about.tested_on),
            pairs,
            spans: spans.iter().map(|(name, _)| name.clone()).collect(),
            warnings: about.warnings,
            ..PairSet::default()
        })
    }

    /// Runs `patch` on the pairs, with the tokens of each named selection as a span. The rows are ordered by direction,
    /// and then as in the sweep.
    pub(super) fn effects(
        &self,
        subject: &Subject<'_>,
        spans: &[(String, Selection)],
        patch: impl Fn(&Experiment<'_>, &[Direction]) -> Result<Findings>,
    ) -> Result<Vec<Effect>> {
        let model = subject.encoder().model();
        let pairs = self.pair_set(subject, spans, |batch| {
            let ordered = InChainOrder::new(&batch);
            let prompts = (0..batch.inputs()).map(|input| ordered.prompt(input, self.target..=self.target));
            (prompts.collect(), ordered.batch)
        })?;
        let run = |pairs: &PairSet, directions: &[Direction], gaps: &GapRule<'_>| {
            let experiment = Experiment {
                gap_rule: Some(gaps),
                rows_only: true,
                batch_tokens: BATCH_TOKENS,
                ..Experiment::new(model, pairs, Objective::LogitDifference)
            };
            patch(&experiment, directions).map(|findings| findings.results)
        };
        if self.changes_the_answer() {
            return run(&pairs, &self.directions, &|[clean, corrupted]| {
                self.require_mean_gap(clean - corrupted)
            });
        }
        // The other chain has the same answer. So a full effect is the patched chain's strongest wrong answer, held as
        // firmly as the right one was. That answer depends on which chain is patched.
        let mut rows = Vec::new();
        for &direction in &self.directions {
            let mut pairs = pairs.clone();
            if direction == Direction::Denoise {
                pairs.pairs.iter_mut().for_each(|pair| std::mem::swap(&mut pair.clean, &mut pair.corrupted));
            }
            contrast_with_strongest_wrong_answer(model, &mut pairs.pairs)?;
            let found = run(&pairs, &[Direction::Noise], &|[clean, _]| self.require_mean_gap(2.0 * clean))?;
            rows.extend(found.into_iter().map(|row| Effect { direction: Some(direction), ..row }));
        }
        Ok(rows)
    }

    fn require_mean_gap(&self, gaps: Array1<f64>) -> Result<Array1<f64>> {
        let mean = gaps.sum() / self.count as f64;
        if mean >= LEAST_GAP {
            return Ok(gaps);
        }
        Err(Error::Failed(format!(
            "the model does not answer a{} on these pairs (their logit difference is {mean:.2}), so there is no effect to trace; \
             choose a snapshot, test set and target that it has learned",
            self.target
        )))
    }
}

/// Makes each pair's incorrect answer the wrong class that the model likes best on the clean prompt.
fn contrast_with_strongest_wrong_answer(model: &Model, pairs: &mut [Pair]) -> Result<()> {
    for batch in pairs.chunks_mut(BATCH_TOKENS.div_ceil(pairs[0].clean.tokens.len())) {
        let input = model.input(&Prompts::new(batch.iter().map(|pair| &pair.clean)))?;
        let logits = model.forward(&input, &mut NoHook)?.f_select(1, 0)?;
        for (pair, logits) in batch.iter_mut().zip(Vec::<Vec<f32>>::try_from(logits)?) {
            let correct = pair.first_answers()[0][0];
            let wrong = (0..).zip(logits).filter(|&(class, _)| class != correct);
            let strongest = wrong.min_by(|a, b| b.1.total_cmp(&a.1)).map_or(correct, |(class, _)| class);
            pair.answers[1] = vec![vec![(0, strongest)]];
        }
    }
    Ok(())
}
