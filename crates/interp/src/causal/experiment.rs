//! A model, pairs and an objective; and the loop that every measurement on them shares.

use std::cell::Cell;

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use tch::Tensor;

use super::{
    CustomObjective, Objective,
    budget::Floats,
    chunk::{Chunk, batches},
};
use crate::prompts::PairSet;
use data::{Error, Result, error::require};
use model::{Model, Site, convert::to_array, memory};

const CPU_TOKENS: usize = 256;
/// One number is kept for each pair and row of results.
const MAX_VALUES: usize = 1 << 28;
/// The most rows in a table of results for each pair or for each group.
const MAX_BREAKDOWN: usize = 1 << 20;
/// The number of rows that [`Chunk::untouched`] gives.
const UNTOUCHED: usize = 5;

/// Maps the objective on the clean and on the corrupted prompts to how far a full effect would move each pair's.
pub type GapRule<'a> = dyn Fn([Array1<f64>; 2]) -> Result<Array1<f64>> + 'a;

/// Interventions on one model and one set of pairs.
#[derive(Clone, Copy)]
pub struct Experiment<'a> {
    pub model: &'a Model,
    pub pairs: &'a PairSet,
    pub objective: Objective,
    pub custom: Option<&'a CustomObjective>,
    pub progress: &'a dyn Fn(f64),
    /// Is told about how many floating-point operations a job will take, before it begins.
    pub announce: &'a dyn Fn(f64),
    /// How many tokens go through the model at once, if they fit in memory.
    pub batch_tokens: usize,
    /// The denominator of patching effects. By default, the difference between the clean and the corrupted run.
    pub gap_rule: Option<&'a GapRule<'a>>,
    /// Gives only the rows, in the sweep's order: no ranks, no intervals, and no row for all of them together.
    pub rows_only: bool,
    /// Whether each row keeps its number for every pair.
    pub keeps_each_pair: bool,
}

/// Collects one chunk's rows of results, and reports the progress that they make.
pub struct RowCollector<'a> {
    blocks: Vec<Tensor>,
    rows: Cell<f64>,
    report: &'a dyn Fn(f64),
}

impl RowCollector<'_> {
    /// Adds the next `rows` rows, `[row, input]`. `compute` may report each share of them that it finishes.
    pub fn add(&mut self, rows: i64, compute: impl FnOnce(&dyn Fn(f64)) -> Result<Tensor>) -> Result<()> {
        let before = self.rows.get();
        let block = compute(&|share| {
            self.rows.set(self.rows.get() + share * rows as f64);
            (self.report)(self.rows.get());
        })?;
        self.blocks.push(block);
        self.rows.set(before + rows as f64);
        (self.report)(self.rows.get());
        Ok(())
    }

    pub fn push(&mut self, block: Tensor) -> Result<()> {
        self.add(block.size2()?.0, |_| Ok(block))
    }
}

/// The untouched objective and every row of results, for each pair.
pub struct Measured(Array2<f32>);

impl Measured {
    /// `[quantity, pair]`, as in [`Chunk::untouched`].
    pub fn untouched(&self) -> ArrayView2<'_, f32> {
        self.0.slice(s![..UNTOUCHED, ..])
    }

    /// `[row, pair]`.
    pub fn rows(&self) -> ArrayView2<'_, f32> {
        self.0.slice(s![UNTOUCHED.., ..])
    }
}

impl<'a> Experiment<'a> {
    /// The pairs must have been tokenised for this model.
    pub fn new(model: &'a Model, pairs: &'a PairSet, objective: Objective) -> Self {
        let batch_tokens = memory::fastest_batch(model.device(), CPU_TOKENS);
        Self {
            model,
            pairs,
            objective,
            custom: None,
            progress: &|_| {},
            announce: &|_| {},
            batch_tokens,
            gap_rule: None,
            rows_only: false,
            keeps_each_pair: false,
        }
    }

    /// Measures a custom function in place of the objective.
    #[must_use]
    pub fn with_objective(self, custom: &'a CustomObjective) -> Self {
        Self { objective: Objective::Custom, custom: Some(custom), ..self }
    }

    /// Reports the share of the work that is done, from time to time.
    #[must_use]
    pub fn with_progress(self, progress: &'a dyn Fn(f64)) -> Self {
        Self { progress, ..self }
    }

    /// Runs the pairs in chunks of at most `tokens` tokens, or fewer if memory is short, keeping `sites`. Each chunk
    /// comes with its pairs' indices.
    pub fn chunks(
        &self,
        sites: &[Site],
        tokens: usize,
    ) -> impl Iterator<Item = Result<(Vec<usize>, Chunk<'a>)>> {
        let batches = match self.fitting_tokens(tokens, sites, Floats::default()) {
            Ok(tokens) => Vec::from_iter(batches(self.pairs, self.model, tokens).into_iter().map(Ok)),
            Err(error) => vec![Err(error)],
        };
        batches.into_iter().map(move |batch| {
            let batch = batch?;
            let pairs = batch.iter().map(|&index| &self.pairs.pairs[index]).collect();
            Ok((batch, Chunk::new(self.model, pairs, (self.objective, self.custom), sites)?))
        })
    }

    /// Runs every chunk with `sites` kept, and gathers the `rows` rows that `each` adds for it.
    pub fn measure(
        &self,
        sites: &[Site],
        rows: usize,
        mut each: impl FnMut(&Chunk<'_>, &mut RowCollector<'_>) -> Result<()>,
    ) -> Result<Measured> {
        let count = self.pairs.pairs.len();
        require!(
            rows * count <= MAX_VALUES,
            "{rows} results for each of {count} pairs are past the limit of {MAX_VALUES} numbers; choose fewer layers or pairs"
        );
        let (parts, noun) =
            if self.keeps_each_pair { (count, "pairs") } else { (self.pairs.named_groups().len(), "groups") };
        require!(
            rows * parts <= MAX_BREAKDOWN,
            "a table of {rows} results for each of {parts} {noun} is past the limit of {MAX_BREAKDOWN} rows; choose fewer layers or {noun}"
        );
        let (mut values, mut done) = (Array2::zeros((UNTOUCHED + rows, count)), 0.0);
        for chunk in self.chunks(sites, self.batch_tokens) {
            let (batch, chunk) = chunk?;
            let report = |filled: f64| {
                (self.progress)((done + batch.len() as f64 * filled / rows as f64) / count as f64)
            };
            let mut collector =
                RowCollector { blocks: vec![chunk.untouched()?], rows: Cell::new(0.0), report: &report };
            each(&chunk, &mut collector)?;
            let block: Array2<f32> = to_array(&Tensor::f_cat(&collector.blocks, 0)?)?;
            for (&index, column) in batch.iter().zip(block.axis_iter(Axis(1))) {
                if !column.iter().all(|value| value.is_finite()) {
                    return Err(Error::Failed(format!(
                        "the objective is NaN or infinite on {} of {}; check {}",
                        self.pairs.pairs[index].row,
                        self.pairs.source,
                        if self.custom.is_some() {
                            "its function"
                        } else {
                            "the model's weights, or copy them again"
                        }
                    )));
                }
                values.column_mut(index).assign(&column);
            }
            done += batch.len() as f64;
        }
        Ok(Measured(values))
    }
}
