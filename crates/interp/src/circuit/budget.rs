//! The sizes of a circuit's batches, the pairs that a search holds, and how much work a circuit is.

use super::{
    Extent, Search, Size,
    batch::{Batch, needed_sites},
    graph::Graph,
};
use crate::causal::{
    Experiment,
    budget::{Floats, GRADIENT_PASSES},
    chunk::{Chunk, batches},
};
use data::Result;
use model::{Model, memory};

/// The batches of choosing pairs that stay in memory during pruning, or during a search for a faithfulness.
const HELD_BATCHES: usize = 8;
/// For each token and layer, a [`Batch`] holds about this many vectors of the stream's width.
const BATCH_VECTORS: usize = 8;

// The work of each part of a job, in passes through all layers. A pass over few edges skips many layers.
const PRUNING_PASSES: f64 = 100.0;
const BISECTION_PASSES: f64 = 12.0;
const TEST_PASSES: f64 = 16.0;
const PASSES_PER_NODE: f64 = 0.25;

/// How many tokens a CPU's batch may have, so that its activations take a few hundred megabytes.
pub(super) fn cpu_tokens(model: &Model, graph: &Graph) -> usize {
    // A neuron's node takes about a fortieth of a layer's memory, and a feature's twice that.
    let features: usize = graph.dictionaries.iter().map(|dictionary| dictionary.features.len()).sum();
    tokens_for(model, model.layers() + (graph.neurons.len() + 2 * features) / 40)
}

fn tokens_for(model: &Model, layers: usize) -> usize {
    (6_000_000 / (model.width() * layers)).clamp(64, 2048)
}

impl<'a> Experiment<'a> {
    /// The tokens of one batch of a pass with a gradient.
    pub(super) fn scoring_tokens(&self, graph: &Graph) -> Result<usize> {
        let of_senders = graph.nodes().len() * self.model.width();
        self.circuit_tokens(graph, of_senders.max(2 * self.model.gradient_floats(self.longest())))
    }

    /// The tokens of one batch of exact tests.
    pub(super) fn testing_tokens(&self, graph: &Graph) -> Result<usize> {
        self.circuit_tokens(graph, self.model.gradient_floats(self.longest()))
    }

    fn circuit_tokens(&self, graph: &Graph, floats_of_pass: usize) -> Result<usize> {
        let model = self.model;
        let per_computed_token = BATCH_VECTORS * model.layers() * model.width() + floats_of_pass;
        self.fitting_tokens(
            memory::fastest_batch(model.device(), cpu_tokens(model, graph)),
            &needed_sites(model, graph),
            Floats { per_computed_token, ..Floats::default() },
        )
    }

    /// The pairs that a search measures its circuits on, spread evenly over all. They decide the result, so they
    /// depend neither on the device nor on its free memory.
    pub(super) fn held_batches(&self, graph: &'a Graph) -> Result<Vec<Batch<'a>>> {
        let (model, pairs, size) = (self.model, &self.pairs.pairs, cpu_tokens(self.model, graph));
        let tokens: usize = pairs.iter().map(|pair| pair.clean.tokens.len()).sum();
        let every = tokens.div_ceil(HELD_BATCHES * size / 2);
        let held = Vec::from_iter(batches(self.pairs, model, size / 2).into_iter().step_by(every));
        let (sites, mut all) = (needed_sites(model, graph), Vec::new());
        // A GPU takes several of a CPU's batches at once.
        for indices in held.chunks((self.scoring_tokens(graph)? / size.max(2 * self.longest())).max(1)) {
            // This refuses a further batch if the earlier ones have left no room for its pass.
            self.scoring_tokens(graph)?;
            let pairs = indices.iter().flatten().map(|&index| &pairs[index]).collect();
            let chunk = Chunk::new(model, pairs, (self.objective, self.custom), &sites)?;
            all.push(Batch::new(model, graph, &chunk, self.objective)?);
        }
        Ok(all)
    }

    /// Announces the work of testing a circuit, and of any search for it.
    pub fn announce_circuit(&self, search: Option<&Search>, extent: Extent) {
        let (model, tokens) = (self.model, self.pairs.pairs.iter().map(|pair| pair.longest()).sum::<usize>());
        let edges = match search.map(|search| search.size) {
            Some(Size::Edges(edges)) => edges,
            _ => usize::MAX,
        };
        let nodes = extent.nodes.min(edges / 3).min(model.layers() * model.heads() / 3);
        let testing = TEST_PASSES + PASSES_PER_NODE * nodes as f64;
        let Some(search) = search else { return self.announce_passes(testing) };
        let scoring = (search.shares().len() as f64) * (GRADIENT_PASSES + 1.0);
        let most_held = (HELD_BATCHES * tokens_for(model, model.layers()) / 2).max(self.longest());
        let held_share = (2.0 * most_held as f64 / tokens as f64).min(1.0);
        let searching = match (search.is_pruned(), search.size) {
            (true, _) => PRUNING_PASSES,
            (false, Size::Faithfulness(_)) => BISECTION_PASSES,
            (false, Size::Edges(_)) => 0.0,
        };
        // Half of the pairs choose, and half test.
        self.announce_passes((scoring + held_share * searching + testing) / 2.0);
    }
}
