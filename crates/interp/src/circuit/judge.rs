//! Whether a circuit is faithful on the choosing pairs, and the search for the least size at which a ranking is.

use tch::Tensor;

use super::{batch::Batch, graph::Link, pass::Edges, select::select};
use data::{Error, Result};

const FIRST_SIZE: usize = 8;

/// The choosing pairs that stay in memory.
pub(super) struct Judge<'a> {
    pub batches: Vec<Batch<'a>>,
    /// For each pair, the clean run's objective minus the corrupted run's.
    pub gaps: Tensor,
    /// The mean KL of the circuit with no edges.
    pub empty_kl: f64,
}

/// A circuit with its results on the choosing pairs.
pub(super) struct Judged {
    pub links: Vec<Link>,
    /// `[2, pair]`: the objective, from the corrupted run's, and KL.
    pub values: Tensor,
    /// The lesser of its faithfulness in the objective and in KL. An objective that overshoots counts as short of 1.
    pub faithfulness: f64,
}

pub(super) fn mean(values: &Tensor) -> Result<f64> {
    Ok(values.f_mean(None)?.f_double_value(&[])?)
}

/// [`Judged::values`].
fn measure(batches: &[Batch<'_>], links: &[Link]) -> Result<Tensor> {
    let of_batch = |batch: &Batch<'_>| {
        let states = batch.rewired(Edges::Kept, links)?;
        Ok(Tensor::f_cat(&batch.objective_and_kl(&states)?, 0)?)
    };
    Ok(Tensor::f_cat(&batches.iter().map(of_batch).collect::<Result<Vec<_>>>()?, 1)?)
}

impl<'a> Judge<'a> {
    pub fn new(batches: Vec<Batch<'a>>) -> Result<Self> {
        let gaps = batches.iter().map(|batch| Ok(batch.scores[0].f_sub(&batch.scores[1])?));
        let gaps = Tensor::f_cat(&gaps.collect::<Result<Vec<_>>>()?, 1)?.f_squeeze_dim(0)?;
        let empty_kl = mean(&measure(&batches, &[])?.f_get(1)?)?;
        if mean(&gaps)? == 0.0 {
            return Err(Error::Failed(
                "the objective is the same in both runs on the pairs that choose the size; give a number of edges".to_owned(),
            ));
        }
        // Prompts may differ only in what a long answer's later tokens show. Rounding must not then decide.
        Ok(Self { batches, gaps, empty_kl: empty_kl.max(1e-5) })
    }

    /// Measures the best edges of a ranking.
    pub fn best(&self, ranked: &[Link], size: usize) -> Result<Judged> {
        let links = select(ranked, size.min(ranked.len()), self.batches[0].graph.last_stage());
        let values = measure(&self.batches, &links)?;
        let missed = (mean(&values.f_get(0)?)? / mean(&self.gaps)? - 1.0).abs();
        let faithfulness = 1.0 - missed.max(mean(&values.f_get(1)?)? / self.empty_kl);
        Ok(Judged { links, values, faithfulness })
    }

    /// Doubles the size until the best edges of a ranking reach a faithfulness of `share`, or all are taken.
    pub fn first_faithful(&self, ranked: &[Link], share: f64) -> Result<Judged> {
        let mut size = FIRST_SIZE;
        loop {
            let circuit = self.best(ranked, size)?;
            if circuit.faithfulness >= share || size >= ranked.len() {
                return Ok(circuit);
            }
            size *= 2;
        }
    }

    /// The best edges of a ranking, at a size that reaches `share` while one edge less does not.
    pub fn smallest(&self, ranked: &[Link], share: f64) -> Result<Vec<Link>> {
        let (mut short, mut enough) = (0, self.first_faithful(ranked, share)?.links);
        while enough.len() > short + 1 {
            let size = short.midpoint(enough.len());
            match self.best(ranked, size)? {
                circuit if circuit.faithfulness >= share => enough = circuit.links,
                _ => short = size,
            }
        }
        Ok(enough)
    }
}
