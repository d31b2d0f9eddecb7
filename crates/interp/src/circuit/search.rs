//! Choosing a circuit, on half of the pairs.

use std::collections::{BTreeSet, HashMap, HashSet};

use rand::seq::SliceRandom;

use super::{
    Circuit,
    batch::{Batch, batch_tokens, needed_sites},
    graph::{Graph, Link},
    pass::Edges,
    prune::{CANDIDATES, rerank},
    select::select,
};
use crate::{
    causal::{Experiment, Objective},
    prompts::{Pair, PairSet},
};
use data::{
    Error, Result,
    error::require,
    names::named_enum,
    random::{Purpose, stream},
};
use model::Backward;

const MAX_STEPS: usize = 1000;
/// Pruning keeps a graph for the gradient of every candidate edge.
const MAX_PRUNED: usize = 1000;
/// The batches of choosing pairs that stay in memory during pruning, or during a search for a faithfulness.
const HELD_BATCHES: usize = 8;

named_enum! {
    /// The method that scores edges, to choose a circuit from them.
    pub enum Ranking as "method" {
        /// By edge attribution, with the gradient of the clean run.
        Eap = "eap",
        /// By edge attribution, with the mean gradient over inputs between the corrupted and the clean embedding.
        EapIg = "eap-ig",
        /// By edge attribution under RelP's backward rules, halfway between the corrupted and the clean embedding.
        Relp = "relp",
        /// By weights that are learned for the best edges of `EapIg`, so that they work together.
        Pruning = "pruning",
    }
}

/// How large a circuit is to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// A fixed number of edges.
    Edges(usize),
    /// Just large enough for this faithfulness on the choosing pairs: with one edge less, it falls short.
    Faithfulness(f64),
}

/// The settings of [`Experiment::find_circuit`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Search {
    pub size: Size,
    pub ranking: Ranking,
    /// The number of inputs that EAP-IG averages the gradient over.
    pub steps: usize,
    /// Whether each node is split by the pairs' named spans.
    pub by_span: bool,
    /// Decides which pairs choose the circuit, and pruning's noise.
    pub seed: u64,
}

impl Search {
    /// A search by RelP, over nodes that are not split by span.
    pub fn new(size: Size) -> Self {
        Self { size, ranking: Ranking::Relp, steps: 5, by_span: false, seed: 1 }
    }

    /// Refuses what no model could be searched for.
    pub fn check(&self, objective: Objective) -> Result<()> {
        require!(
            (1..=MAX_STEPS).contains(&self.steps),
            "the steps must be 1 to {MAX_STEPS}, not {}",
            self.steps
        );
        require!(
            self.ranking != Ranking::Eap || objective != Objective::Kl,
            "KL has no gradient at the clean run, so eap would score every edge 0; choose relp or eap-ig"
        );
        let is_pruned = self.ranking == Ranking::Pruning;
        match self.size {
            Size::Edges(edges) => {
                require!(edges > 0, "a circuit needs at least 1 edge");
                require!(
                    !is_pruned || edges <= MAX_PRUNED,
                    "pruning keeps at most {MAX_PRUNED} edges; choose fewer, or another method"
                );
            }
            Size::Faithfulness(share) => {
                require!(
                    share > 0.0 && share < 1.0,
                    "the faithfulness must lie between 0 and 1, such as 0.9, not {share}"
                );
                require!(!is_pruned, "pruning needs a number of edges; give one, or choose another method");
            }
        }
        Ok(())
    }

    fn backward(&self) -> Backward {
        if self.ranking == Ranking::Relp { Backward::Relevance } else { Backward::Gradient }
    }

    /// How far each input lies from the corrupted embedding towards the clean one.
    fn shares(&self) -> Vec<f32> {
        let midpoints = (0..self.steps).map(|step| (step as f32 + 0.5) / self.steps as f32);
        match self.ranking {
            Ranking::Eap => vec![1.0],
            Ranking::Relp => vec![0.5],
            Ranking::EapIg | Ranking::Pruning => midpoints.collect(),
        }
    }
}

/// Half of the pairs. Pairs with the same two prompts, in either order, stay together.
fn choosing_half(pairs: &PairSet, seed: u64) -> Result<PairSet> {
    let mut keys = Vec::from_iter(BTreeSet::from_iter(pairs.pairs.iter().map(Pair::key)));
    require!(
        keys.len() > 1,
        "{} has only one distinct pair, and a circuit is chosen on some pairs and tested on others; give more",
        pairs.source
    );
    keys.shuffle(&mut stream(seed, Purpose::CircuitSplit, [0, 0]));
    let chosen = HashSet::<&u64>::from_iter(&keys[..keys.len() / 2]);
    Ok(pairs.filter(|pair| chosen.contains(&pair.key())))
}

impl Experiment<'_> {
    /// Scores every edge on half of the pairs, and chooses a circuit. [`Experiment::test_circuit`] uses the other half.
    pub fn find_circuit(&self, search: &Search) -> Result<Circuit> {
        search.check(self.objective)?;
        let graph = Graph::new(self.model, self.pairs, search.by_span)?;
        let (links, pairs) = (graph.links(self.model, self.pairs)?, choosing_half(self.pairs, search.seed)?);
        let is_quick = matches!(search.size, Size::Edges(_)) && search.ranking != Ranking::Pruning;
        let scoring = if is_quick { 1.0 } else { 0.4 };
        let (first, second) = (
            |done| (self.progress)(scoring * done),
            |done| (self.progress)(scoring + (1.0 - scoring) * done),
        );
        let choosing = Experiment { pairs: &pairs, progress: &first, ..*self };

        let scores = choosing.edge_scores(&graph, &links, &search.shares(), search.backward())?;
        // An edge that carried nothing has no rank, so only a circuit of the whole graph includes it.
        let is_whole = matches!(search.size, Size::Edges(edges) if edges >= links.len());
        let mut scored =
            Vec::from_iter(links.iter().copied().zip(scores).filter(|edge| is_whole || edge.1 != 0.0));
        scored.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        let mut ranked = Vec::from_iter(scored.iter().map(|edge| edge.0));
        let scores = HashMap::<Link, f64>::from_iter(scored);
        let with_scores =
            |links: Vec<Link>| Vec::from_iter(links.into_iter().map(|link| (link, scores[&link])));

        let size = match search.size {
            Size::Edges(edges) => edges.min(ranked.len()),
            Size::Faithfulness(share) => least_size(&choosing.held_batches(&graph)?, &graph, &ranked, share)?,
        };
        if search.ranking == Ranking::Pruning {
            let candidates = with_scores(select(&ranked, CANDIDATES * size, graph.last_stage()));
            if candidates.len() > size {
                ranked = rerank(&choosing.held_batches(&graph)?, &candidates, (size, search.seed), &second)?;
            }
        }
        let kept = with_scores(select(&ranked, size, graph.last_stage()));
        if kept.is_empty() {
            return Err(Error::Failed(format!(
                "no path from the embedding to the logits was found with so few edges as {size}; ask for more"
            )));
        }
        Ok(Circuit::new(&graph, &kept, links.len(), &choosing, search.ranking))
    }

    /// As many of the pairs as can be held at once, spread evenly over them.
    fn held_batches(&self, graph: &Graph) -> Result<Vec<Batch<'_>>> {
        let (tokens, mut seen) = (batch_tokens(self.model) / 2, 0);
        let all: usize = self.pairs.pairs.iter().map(|pair| pair.clean.tokens.len()).sum();
        let every = all.div_ceil(HELD_BATCHES * tokens).min(self.pairs.pairs.len());
        let pairs = self.pairs.filter(|_| {
            seen += 1;
            seen % every == 0
        });
        let (held, sites) = (Experiment { pairs: &pairs, ..*self }, needed_sites(self.model));
        held.chunks(&sites, tokens)
            .map(|chunk| Batch::new(self.model, graph, &chunk?.1, self.objective))
            .collect()
    }
}

/// The smallest size that reaches a faithfulness of `share`, found by doubling and then bisecting.
fn least_size(batches: &[Batch<'_>], graph: &Graph, ranked: &[Link], share: f64) -> Result<usize> {
    let reaches = |size: usize| -> Result<bool> {
        let (links, mut sums) = (select(ranked, size, graph.last_stage()), [0.0; 2]);
        for batch in batches {
            let [clean, corrupted] = &batch.scores;
            let kept = batch.scorer.score(&batch.rewired(Edges::Kept, &links, None)?)?;
            for (sum, value) in sums.iter_mut().zip([&kept, clean]) {
                *sum += value.f_sub(corrupted)?.f_sum(None)?.f_double_value(&[])?;
            }
        }
        Ok(sums[0] / sums[1] >= share)
    };
    let (mut short, mut enough) = (0, ranked.len());
    while enough - short > 1 {
        let tried = (2 * short).max(4).min(short.midpoint(enough));
        *if reaches(tried)? { &mut enough } else { &mut short } = tried;
    }
    Ok(enough)
}
