//! Testing a circuit by exact intervention, on pairs that had no part in choosing it.

use std::collections::{HashMap, HashSet};

use ndarray::{Array1, Axis, s};
use serde::Serialize;
use tch::Tensor;

use super::{
    Circuit,
    batch::{Batch, needed_sites},
    controls::{Control, ControlName, Peers, random_circuits},
    graph::{Graph, Link},
    hooks::check_hooks,
    necessity::{NodeRow, Omission, nodes},
    pass::{Edges, Rewired},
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
};
use model::Backward;

/// The smaller sizes that are tested, in sixths of the circuit's.
const SIXTHS: [usize; 4] = [1, 2, 3, 4];

/// What [`Experiment::test_circuit`] measures beside the whole circuit and its controls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Whether the circuit's best edges are tested alone too.
    pub smaller_sizes: bool,
    /// How many nodes are left out in turn, in the order of their best edges.
    pub nodes: usize,
}

/// The test of a circuit's best edges, at one size. Faithfulness is 0 at the corrupted run's objective and 1 at the
/// clean run's. KL is from the clean run's prediction, in nats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct SizeRow {
    pub edges: usize,
    /// The faithfulness of these edges, with every other edge corrupted.
    pub faithfulness: PromptEstimate,
    pub kl: PromptEstimate,
    /// The faithfulness with these edges corrupted, except for their trunk, and no other.
    pub without: PromptEstimate,
    pub without_kl: PromptEstimate,
    /// The mean faithfulness of three random circuits of this size that have the same trunk.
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
    /// How many of the edges touch no head, neuron or feature.
    pub trunk_edges: usize,
    /// The last size's `without`, for the random circuits.
    pub without_random: PromptEstimate,
    pub controls: Vec<Control>,
    /// Whether the circuit passes every control.
    pub passes_controls: bool,
    /// The nodes that were tested; those whose loss raises KL most are first.
    pub nodes: Vec<NodeRow>,
    pub untested_nodes: usize,
    pub warnings: Vec<String>,
}

/// Some sets of edges that are kept or removed in turn. Their results are averaged.
struct Trial(Edges, Vec<Vec<Link>>);

impl Trial {
    fn removing(graph: &Graph, mut sets: Vec<Vec<Link>>) -> Self {
        sets.iter_mut().for_each(|links| links.retain(|link| !graph.is_trunk(link)));
        Self(Edges::Removed, sets)
    }

    fn rows(&self, batch: &Batch<'_>) -> Result<Tensor> {
        let states = self.1.iter().map(|links| batch.rewired(self.0, links)).collect::<Result<Vec<_>>>()?;
        rows(batch, &Tensor::f_cat(&states, 0)?)
    }
}

/// `[2, input]`: the objective's distance from the corrupted run's, and KL. Both are means over the copies.
fn rows(batch: &Batch<'_>, states: &Tensor) -> Result<Tensor> {
    Ok(Tensor::f_stack(&batch.objective_and_kl(states)?, 0)?.f_mean_dim(1, false, None)?)
}

/// A warning of the pairs that stand in several groups and chose the circuit. Even a held-out group loses its copy.
fn shared_by_groups(all: &PairSet, tested: &PairSet) -> Option<String> {
    let tested = HashSet::<u64>::from_iter(tested.pairs.iter().map(|pair| pair.key()));
    let (mut firsts, mut shared) = (HashMap::new(), HashSet::new());
    let mut rows = Vec::new();
    for pair in all.pairs.iter().filter(|pair| !tested.contains(&pair.key())) {
        let group = pair.group.as_deref();
        if *firsts.entry(pair.key()).or_insert(group) != group && shared.insert(pair.key()) {
            rows.push(pair.row.as_str());
        }
    }
    let (count, named) = (rows.len(), PairSet::name_rows(rows)?);
    Some(format!(
        "A pair that chose the circuit is left out of the test, even where it stands in a held-out group too. Of the \
         choosing pairs, {count} stood in more than one group: {named}."
    ))
}

impl Experiment<'_> {
    /// The graph, the circuit's edges, all edges, and the pairs that had no part in choosing the circuit.
    fn prepare(&self, circuit: &Circuit) -> Result<(Graph, Vec<Link>, Vec<Link>, PairSet)> {
        self.pairs.require_corruption("a circuit")?;
        check_hooks(self.model, !circuit.neurons.is_empty(), !circuit.dictionaries.is_empty())?;
        let (mut graph, links) =
            (Graph::new(self.model, self.pairs, !circuit.spans.is_empty())?, circuit.links()?);
        circuit.dictionaries.iter().try_for_each(|dictionary| dictionary.basis().map(drop))?;
        graph.dictionaries.clone_from(&circuit.dictionaries);
        circuit.check_fits(&graph)?;
        circuit.neurons.iter().try_for_each(|neuron| neuron.check(self.model))?;
        graph.neurons = circuit.graph().neurons;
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
        let testing = Experiment { pairs: &pairs, batch_tokens: self.testing_tokens(&graph)?, ..*self };
        let trial = Trial(Edges::Kept, vec![links]);
        let measured = testing.measure(&needed_sites(self.model, &graph), 2, |chunk, collector| {
            collector.push(trial.rows(&Batch::new(self.model, &graph, chunk, self.objective)?)?)
        })?;
        let gaps = testing.gaps(&measured, Direction::Denoise).ok();
        Ok(gaps.map(|gaps| testing.estimates(measured.rows(), |_, pair| gaps[pair])[0]))
    }

    /// Tests a circuit against its controls, on those of the pairs that did not choose it. The model may be another
    /// model of the same shape.
    pub fn test_circuit(&self, circuit: &Circuit, extent: Extent) -> Result<CircuitTest> {
        let (graph, links, all, pairs) = self.prepare(circuit)?;
        let features = Experiment { pairs: &pairs, ..*self }.changing_features(&graph.dictionaries)?;
        let peers = Peers { neurons: self.model.neurons(), features };
        let random = |links: &[Link]| random_circuits(&graph, links, &all, &peers);
        let best = |sixths: &usize| select(&links, links.len() * sixths / 6, graph.last_stage());
        let smaller =
            SIXTHS.iter().filter(|_| extent.smaller_sizes).map(best).filter(|links| !links.is_empty());
        let mut circuits = Vec::from_iter(smaller.chain([links.clone()]));
        circuits.dedup_by_key(|links| links.len());

        // Trial 0 has no edges. Each size then has three, and one more removes the whole circuit's random ones.
        let mut trials = vec![Trial(Edges::Kept, vec![Vec::new()])];
        for own in &circuits {
            trials.push(Trial(Edges::Kept, vec![own.clone()]));
            trials.push(Trial::removing(&graph, vec![own.clone()]));
            trials.push(Trial(Edges::Kept, random(own)));
        }
        trials.push(Trial::removing(&graph, random(&links)));
        let [whole, without, of_random, without_random] = [4, 3, 2, 1].map(|back| trials.len() - back);
        let mut nodes = nodes(&links);
        let untested_nodes = nodes.drain(extent.nodes.min(nodes.len())..).count();
        let omissions = Vec::from_iter(nodes.iter().map(|&node| Omission::new(&graph, &links, node)));

        let testing = Experiment { pairs: &pairs, batch_tokens: self.testing_tokens(&graph)?, ..*self };
        let (sites, count) = (needed_sites(self.model, &graph), 2 * (trials.len() + nodes.len()));
        let measured = testing.measure(&sites, count, |chunk, collector| {
            let batch = Batch::new(self.model, &graph, chunk, self.objective)?;
            trials[..whole].iter().try_for_each(|trial| collector.push(trial.rows(&batch)?))?;
            let mut pass = Rewired::new(&batch, Edges::Kept, &links, None)?;
            collector.push(rows(&batch, &pass.run(&batch.embedded, Backward::Gradient)?)?)?;
            trials[whole + 1..].iter().try_for_each(|trial| collector.push(trial.rows(&batch)?))?;
            for omission in &omissions {
                collector.push(rows(&batch, &omission.states(&batch, &pass.changes)?)?)?;
            }
            Ok(())
        })?;

        let (values, gaps) = (measured.rows(), testing.gaps(&measured, Direction::Denoise)?);
        let (objectives, kls) = (values.slice(s![..;2, ..]), values.slice(s![1..;2, ..]));
        let shares = testing.estimates(objectives, |_, pair| gaps[pair]);
        let divergences = testing.estimates(kls, |_, _| 1.0);
        // Differences are taken within each pair, so that their intervals are paired.
        let share_of = |values: Array1<f32>, weights: &Array1<f64>| {
            testing.estimates(values.insert_axis(Axis(0)).view(), |_, pair| weights[pair])[0]
        };
        let empty_kls = kls.row(0).mapv(f64::from);
        let gain =
            |trial: usize, over: usize| share_of(&objectives.row(trial) - &objectives.row(over), &gaps);
        let gain_in_kl = |trial: usize, over: usize| share_of(&kls.row(over) - &kls.row(trial), &empty_kls);

        let size_row = |(own, first): (&Vec<Link>, usize)| SizeRow {
            edges: own.len(),
            faithfulness: shares[first],
            kl: divergences[first],
            without: shares[first + 1],
            without_kl: divergences[first + 1],
            random: shares[first + 2],
            random_kl: divergences[first + 2],
        };
        let node_row =
            |(&node, trial)| NodeRow::new(&graph, node, gain(whole, trial), gain_in_kl(whole, trial));
        let mut nodes = Vec::from_iter(nodes.iter().zip(trials.len()..).map(node_row));
        nodes.sort_by(|a, b| b.lost_in_kl.mean.total_cmp(&a.lost_in_kl.mean));
        let trunk_edges = links.iter().filter(|link| graph.is_trunk(link)).count();
        let controls = [
            (ControlName::Objective, shares[whole]),
            (ControlName::Kl, gain_in_kl(whole, 0)),
            (ControlName::Specificity, gain(whole, of_random)),
            (ControlName::Necessity, gain(without_random, without)),
        ];
        let controls = Vec::from(controls.map(|(name, value)| Control::new(name, value)));

        let (untouched, mut warnings) = testing.untouched(&measured, true)?;
        warnings.extend(shared_by_groups(self.pairs, &pairs));
        warnings.extend(shares[whole].low.filter(|&low| low > 1.0).map(|_| {
            "The faithfulness is above 1, which is no better than below: edges that work against the answer are missing.".to_owned()
        }));
        Ok(CircuitTest {
            tested_pairs: pairs.pairs.len(),
            untouched,
            faithfulness: shares[whole],
            kl: divergences[whole],
            empty_kl: divergences[0],
            sizes: circuits.iter().zip((1..).step_by(3)).map(size_row).collect(),
            trunk_edges,
            without_random: shares[without_random],
            passes_controls: controls.iter().all(|control| control.passed),
            controls,
            nodes,
            untested_nodes,
            warnings,
        })
    }
}
