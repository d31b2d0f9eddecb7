//! Testing a circuit by exact intervention, on pairs that had no part in choosing it.

use std::collections::HashSet;

use ndarray::s;
use rand::seq::SliceRandom;
use serde::Serialize;
use tch::Tensor;

use super::{
    Circuit,
    batch::{Batch, batch_tokens, needed_sites},
    graph::{Graph, Link},
    pass::Edges,
    select::select,
};
use crate::{
    causal::{Direction, Experiment, Untouched},
    prompts::PairSet,
};
use data::{
    Result,
    analysis::PromptEstimate,
    error::{require, usage},
    random::{Purpose, stream},
};

const RANDOM_CIRCUITS: u64 = 3;
/// The sizes that are tested, in sixths of the circuit's.
const SIXTHS: [usize; 5] = [1, 2, 3, 4, 6];
/// Each size has the objective and the KL of the circuit, of the model without the circuit, and of random circuits.
const ROWS_PER_SIZE: usize = 6;

/// The test of a circuit's best edges, at one size. Faithfulness is 0 at the corrupted run's objective and 1 at the
/// clean run's. KL is from the clean run's prediction, in nats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct SizeRow {
    pub edges: usize,
    /// The faithfulness of these edges, with every other edge corrupted.
    pub faithfulness: PromptEstimate,
    pub kl: PromptEstimate,
    /// The faithfulness with these edges corrupted, and no other.
    pub without: PromptEstimate,
    pub without_kl: PromptEstimate,
    /// The mean faithfulness of three random circuits of this size.
    pub random: PromptEstimate,
    pub random_kl: PromptEstimate,
}

/// A circuit's faithfulness beside its controls, from [`Experiment::test_circuit`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CircuitTest {
    pub tested_pairs: usize,
    /// How the model does on the test pairs with no intervention.
    pub untouched: Untouched,
    /// The whole circuit's faithfulness.
    pub faithfulness: PromptEstimate,
    pub kl: PromptEstimate,
    /// The KL of no edges at all, which is the corrupted run's.
    pub empty_kl: PromptEstimate,
    /// The results by size. The last size is the whole circuit.
    pub sizes: Vec<SizeRow>,
    pub warnings: Vec<String>,
}

/// `[2, input]`: the mean, over some sets of edges, of the objective's distance from the corrupted run's, and of KL.
fn objective_and_kl(batch: &Batch<'_>, edges: Edges, sets: &[Vec<Link>]) -> Result<Tensor> {
    let states = sets.iter().map(|links| batch.rewired(edges, links, None)).collect::<Result<Vec<_>>>()?;
    let states = Tensor::f_cat(&states, 0)?;
    let both = [batch.scorer.score(&states)?.f_sub(&batch.scores[1])?, batch.divergence.score(&states)?];
    Ok(Tensor::f_stack(&both, 0)?.f_mean_dim(1, false, None)?)
}

impl Experiment<'_> {
    /// The graph, the circuit's edges, all edges, and the pairs that had no part in choosing the circuit.
    fn prepare(&self, circuit: &Circuit) -> Result<(Graph, Vec<Link>, Vec<Link>, PairSet)> {
        let (graph, links) =
            (Graph::new(self.model, self.pairs, !circuit.spans.is_empty())?, circuit.links()?);
        circuit.check_fits(&graph)?;
        let all = graph.links(self.model, self.pairs)?;
        let known = HashSet::<&Link>::from_iter(&all);
        if let Some((_, edge)) = links.iter().zip(&circuit.edges).find(|(link, _)| !known.contains(link)) {
            return Err(usage!(
                "this model and these pairs have no edge {edge}; use those that the circuit was found on"
            ));
        }
        let chosen = HashSet::<&String>::from_iter(&circuit.chosen_on);
        let pairs = self.pairs.filter(|pair| !chosen.contains(&Circuit::mark(pair)));
        require!(
            !pairs.pairs.is_empty(),
            "every pair of {} had a part in choosing this circuit, so none can test it; give other pairs",
            pairs.source
        );
        Ok((graph, links, all, pairs))
    }

    /// The whole circuit's faithfulness alone; `None` if the objective is the same in both runs.
    pub fn faithfulness(&self, circuit: &Circuit) -> Result<Option<PromptEstimate>> {
        let (graph, links, _, pairs) = self.prepare(circuit)?;
        let testing = Experiment { pairs: &pairs, batch_tokens: batch_tokens(self.model), ..*self };
        let measured = testing.measure(&needed_sites(self.model), 2, |chunk, collector| {
            let batch = Batch::new(self.model, &graph, chunk, self.objective)?;
            collector.push(objective_and_kl(&batch, Edges::Kept, std::slice::from_ref(&links))?)
        })?;
        let gaps = testing.gaps(&measured, Direction::Denoise).ok();
        Ok(gaps.map(|gaps| testing.estimates(measured.rows(), |_, pair| gaps[pair])[0]))
    }

    /// Tests a circuit, and its best edges alone, on those of the pairs that did not choose it. The model may be
    /// another model of the same shape.
    pub fn test_circuit(&self, circuit: &Circuit) -> Result<CircuitTest> {
        let (graph, links, mut all, pairs) = self.prepare(circuit)?;
        let best = |&sixths: &usize| match sixths {
            6 => links.clone(),
            _ => select(&links, links.len() * sixths / 6, graph.last_stage()),
        };
        let mut circuits = Vec::from_iter(SIXTHS.iter().map(best).filter(|links| !links.is_empty()));
        circuits.dedup_by_key(|links| links.len());
        let mut random = vec![Vec::new(); circuits.len()];
        for index in 0..RANDOM_CIRCUITS {
            all.shuffle(&mut stream(0, Purpose::RandomCircuit, [index, 0]));
            for (drawn, links) in random.iter_mut().zip(&circuits) {
                drawn.push(select(&all, links.len(), graph.last_stage()));
            }
        }

        let testing = Experiment { pairs: &pairs, batch_tokens: batch_tokens(self.model), ..*self };
        let measured = testing.measure(
            &needed_sites(self.model),
            2 + ROWS_PER_SIZE * circuits.len(),
            |chunk, collector| {
                let batch = Batch::new(self.model, &graph, chunk, self.objective)?;
                collector.push(objective_and_kl(&batch, Edges::Kept, &[Vec::new()])?)?;
                for (own, random) in circuits.chunks(1).zip(&random) {
                    for (edges, sets) in [(Edges::Kept, own), (Edges::Removed, own), (Edges::Kept, random)] {
                        collector.push(objective_and_kl(&batch, edges, sets)?)?;
                    }
                }
                Ok(())
            },
        )?;
        let gaps = testing.gaps(&measured, Direction::Denoise)?;
        let shares = testing.estimates(measured.rows().slice(s![2..;2, ..]), |_, pair| gaps[pair]);
        let divergences = testing.estimates(measured.rows().slice(s![1..;2, ..]), |_, _| 1.0);
        let row = |((links, shares), kl): ((&Vec<Link>, &[PromptEstimate]), &[PromptEstimate])| SizeRow {
            edges: links.len(),
            faithfulness: shares[0],
            kl: kl[0],
            without: shares[1],
            without_kl: kl[1],
            random: shares[2],
            random_kl: kl[2],
        };
        let sizes =
            Vec::from_iter(circuits.iter().zip(shares.chunks(3)).zip(divergences[1..].chunks(3)).map(row));
        let (whole, (untouched, mut warnings)) =
            (sizes[sizes.len() - 1], testing.untouched(&measured, true)?);
        warnings.extend(whole.faithfulness.low.filter(|&low| low > 1.0).map(|_| {
            "The faithfulness is above 1, which is no better than below: edges that work against the answer are missing.".to_owned()
        }));
        Ok(CircuitTest {
            tested_pairs: pairs.pairs.len(),
            untouched,
            faithfulness: whole.faithfulness,
            kl: whole.kl,
            empty_kl: divergences[0],
            sizes,
            warnings,
        })
    }
}
