//! Choosing a circuit, on half of the pairs.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use rand::seq::SliceRandom;

use super::{
    Circuit, DictionaryNodes,
    graph::{Graph, Link},
    hooks::check_hooks,
    judge::Judge,
    neurons::MAX_NEURONS,
    prune::{pruned_to_faithfulness, pruned_to_size},
    select::select,
};
use crate::{
    causal::{Experiment, Objective},
    prompts::{Pair, PairSet},
};
use data::{
    Error, Result,
    error::{require, usage},
    names::named_enum,
    random::{Purpose, stream},
};
use model::{Backward, Basis};

const MAX_STEPS: usize = 1000;

named_enum! {
    /// The method that scores edges, to choose a circuit from them.
    pub enum Ranking as "method" {
        /// By edge attribution, with the gradient of the clean run.
        Eap = "eap",
        /// By edge attribution, with the mean gradient over inputs between the corrupted and the clean embedding.
        EapIg = "eap-ig",
        /// By edge attribution under RelP's backward rules, halfway between the corrupted and the clean embedding.
        Relp = "relp",
        /// By removing, round after round, those of `Relp`'s best edges that the others can do without.
        Pruning = "pruning",
    }
}

/// How large a circuit is to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// A fixed number of edges.
    Edges(usize),
    /// As few as reach this faithfulness on the choosing pairs, in both the objective and KL. An objective that
    /// overshoots the clean run's counts as missing it by as much.
    Faithfulness(f64),
}

/// The settings of [`Experiment::find_circuit`].
#[derive(Clone, Debug)]
pub struct Search {
    pub size: Size,
    pub ranking: Ranking,
    /// The number of inputs that EAP-IG averages the gradient over.
    pub steps: usize,
    /// Whether each node is split by the pairs' named spans.
    pub by_span: bool,
    /// How many neurons are nodes of their own. Those with the largest attribution are taken.
    pub neurons: usize,
    /// The nodes of each of these take the place of its site.
    pub dictionaries: Vec<Arc<dyn Basis>>,
    /// How many of their features are nodes of their own. Those with the largest attribution are taken.
    pub features: usize,
    /// Decides which pairs choose the circuit.
    pub seed: u64,
}

impl Search {
    /// A search by RelP, over nodes that are not split by span.
    pub fn new(size: Size) -> Self {
        Self {
            size,
            ranking: Ranking::Relp,
            steps: 5,
            by_span: false,
            neurons: 0,
            dictionaries: Vec::new(),
            features: 0,
            seed: 1,
        }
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
        require!(
            self.neurons.max(self.features) <= MAX_NEURONS,
            "at most {MAX_NEURONS} neurons or features may be nodes, not {}",
            self.neurons.max(self.features)
        );
        match self.size {
            Size::Edges(edges) => {
                require!(edges > 0, "a circuit needs at least 1 edge");
            }
            Size::Faithfulness(share) => {
                require!(
                    share > 0.0 && share < 1.0,
                    "the faithfulness must lie between 0 and 1, such as 0.9, not {share}"
                );
            }
        }
        Ok(())
    }

    pub(super) fn is_pruned(&self) -> bool {
        self.ranking == Ranking::Pruning
    }

    fn backward(&self) -> Backward {
        match self.ranking {
            Ranking::Relp | Ranking::Pruning => Backward::Relevance,
            Ranking::Eap | Ranking::EapIg => Backward::Gradient,
        }
    }

    /// How far each input lies from the corrupted embedding towards the clean one.
    pub(super) fn shares(&self) -> Vec<f32> {
        let midpoints = (0..self.steps).map(|step| (step as f32 + 0.5) / self.steps as f32);
        match self.ranking {
            Ranking::Eap => vec![1.0],
            Ranking::Relp | Ranking::Pruning => vec![0.5],
            Ranking::EapIg => midpoints.collect(),
        }
    }
}

/// Half of the pairs. Those of one group stay together, as do those with the same two prompts, in either order.
fn choosing_half(pairs: &PairSet, seed: u64) -> Result<PairSet> {
    let key = |pair: &Pair| pair.group.clone().ok_or_else(|| pair.key());
    let mut keys = Vec::from_iter(BTreeSet::from_iter(pairs.pairs.iter().map(key)));
    require!(
        keys.len() > 1,
        "{} has only one {}, and a circuit is chosen on some pairs and tested on others; give more",
        pairs.source,
        if keys.iter().any(std::result::Result::is_ok) { "group" } else { "distinct pair" }
    );
    keys.shuffle(&mut stream(seed, Purpose::CircuitSplit, [0, 0]));
    let chosen = HashSet::<_>::from_iter(&keys[..keys.len() / 2]);
    Ok(pairs.filter(|pair| chosen.contains(&key(pair))))
}

impl Experiment<'_> {
    /// Scores every edge on half of the pairs, and chooses a circuit. [`Experiment::test_circuit`] uses the other half.
    pub fn find_circuit(&self, search: &Search) -> Result<Circuit> {
        search.check(self.objective)?;
        self.pairs.require_corruption("a circuit")?;
        check_hooks(self.model, search.neurons > 0, !search.dictionaries.is_empty())?;
        let mut graph = Graph::new(self.model, self.pairs, search.by_span)?;
        for basis in &search.dictionaries {
            let dictionary = DictionaryNodes::new(self.model, basis)?;
            if let Some(other) = graph.dictionary_at(dictionary.step()) {
                return Err(usage!(
                    "{} and {} reconstruct the same site; give one of them",
                    other.name,
                    dictionary.name
                ));
            }
            graph.dictionaries.push(dictionary);
        }
        graph.dictionaries.sort_by_key(DictionaryNodes::step);
        // A pair that is too long to test is refused before the search.
        self.testing_tokens(&graph)?;
        let pairs = choosing_half(self.pairs, search.seed)?;
        let is_pruned = search.is_pruned();
        let is_quick = matches!(search.size, Size::Edges(_)) && !is_pruned;
        let scoring = if is_quick { 1.0 } else { 0.3 };
        let (first, second) = (
            |done| (self.progress)(scoring * done),
            |done| (self.progress)(scoring + (1.0 - scoring) * done),
        );
        let choosing = Experiment { pairs: &pairs, progress: &first, ..*self };
        graph.neurons = choosing.strongest_neurons(&graph, search.neurons)?;
        choosing.add_strongest_features(&mut graph, search.features)?;
        let links = graph.links(self.model, self.pairs)?;

        let scores = choosing.edge_scores(&graph, &links, &search.shares(), search.backward())?;
        // An edge that carried nothing has no rank, so only a circuit of the whole graph includes it.
        let is_whole = matches!(search.size, Size::Edges(edges) if edges >= links.len());
        let mut scored =
            Vec::from_iter(links.iter().copied().zip(scores).filter(|edge| is_whole || edge.1 != 0.0));
        scored.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        let ranked = Vec::from_iter(scored.iter().map(|edge| edge.0));
        let scores = HashMap::<Link, f64>::from_iter(scored);

        let judge = || Judge::new(choosing.held_batches(&graph)?);
        let mut kept = match search.size {
            Size::Edges(edges) if is_pruned => pruned_to_size(&judge()?, &ranked, edges, &second)?,
            Size::Edges(edges) => select(&ranked, edges.min(ranked.len()), graph.last_stage()),
            Size::Faithfulness(share) if is_pruned => {
                pruned_to_faithfulness(&judge()?, &ranked, share, &second)?
            }
            Size::Faithfulness(share) => judge()?.smallest(&ranked, share)?,
        };
        if is_pruned {
            kept.sort_by(|a, b| scores[b].abs().total_cmp(&scores[a].abs()));
        }
        if kept.is_empty() {
            return Err(Error::Failed(
                "no path from the embedding to the logits was found with so few edges; ask for more"
                    .to_owned(),
            ));
        }
        let kept = Vec::from_iter(kept.into_iter().map(|link| (link, scores[&link])));
        Ok(Circuit::new(&graph, &kept, links.len(), &choosing, search.ranking))
    }
}
