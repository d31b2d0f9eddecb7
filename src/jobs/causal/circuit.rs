//! Finding a circuit on half of the pairs, and testing it on the other half.

use std::{path::PathBuf, sync::Arc};

use serde::Deserialize;

use super::{ChangeOptions, CircuitReport, PairOptions, circuit_report::TestedOn, options::FOR_PAIRS};
use crate::jobs::{AnyModel, ChainOptions, InputKind, PairsInput, Progress, common::announce_time};
use data::{
    Result,
    error::{require, usage},
    names::normal,
    options::{option, refuse},
};
use interp::{
    causal::{CustomObjective, Experiment, Objective},
    circuit::{Circuit, Extent, Ranking, Search, Size, behaviours},
    prompts::{PairSet, tokenize_pairs},
    units::Bases,
};
use model::{Basis, Model};

const TEXT_PAIRS: usize = 200;
const CHAIN_PAIRS: usize = 512;
const FAITHFULNESS: f64 = 0.9;
const FEATURES_OF_EACH: usize = 32;
const MOST_FEATURES: usize = 256;
const TESTED_NODES: usize = 100;
const PRINTED_EDGES: usize = 20;
const DRAWN_EDGES: usize = 60;
const MAX_DRAWN_EDGES: usize = 500;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct CircuitOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub chains: ChainOptions,
    /// Keep the top K edges
    #[arg(long, value_name = "K")]
    pub edges: Option<usize>,
    /// Keep the fewest edges that reach this faithfulness, in both the objective and KL divergence, on the
    /// pairs used for selection [default: 0.9]
    #[arg(long, value_name = "F")]
    pub faithfulness: Option<f64>,
    /// How to rank edges: relp, eap, eap-ig or pruning. Pruning is slower and finds smaller circuits
    /// [default: pruning; relp with --edges; eap-ig with --steps]
    #[arg(long)]
    pub method: Option<Ranking>,
    /// The number of integrated-gradient steps for eap-ig [default: 5]
    #[arg(long, value_name = "N")]
    pub steps: Option<usize>,
    /// Split each node by the named spans of the pairs, or by the clauses of a LEGO chain
    #[arg(long, value_parser = ["span", "clause"], ignore_case = true)]
    pub by: Option<String>,
    /// Give the N neurons with the largest attribution their own nodes. Each MLP's node then stands for its
    /// remaining neurons
    #[arg(long, value_name = "N")]
    pub neurons: Option<usize>,
    /// Make the features of these sparse autoencoders or transcoders the nodes at their sites. Each dictionary also
    /// has a node for its other features, and one for its remainder [default with --test: the saved circuit's]
    #[arg(long, value_name = "DIR", num_args = 1..)]
    pub dictionary: Vec<PathBuf>,
    /// Give the N features with the largest attribution their own nodes [default: 32 for each dictionary, and at
    /// most 256]
    #[arg(long, value_name = "N")]
    pub features: Option<usize>,
    /// Test whether each node is needed by leaving it out, for up to N nodes, strongest first [default: 100]
    #[arg(long, value_name = "N")]
    pub test_nodes: Option<usize>,
    /// The metric: logit-difference, probability-difference, log-probability or kl [default:
    /// logit-difference; with --test, the saved circuit's metric]
    #[arg(long)]
    pub objective: Option<Objective>,
    /// A function to measure in place of `objective`.
    #[arg(skip)]
    #[serde(skip)]
    pub custom_objective: Option<CustomObjective>,
    /// The number of pairs. Half are used to select the circuit, and half to test it [default: 200, all pairs
    /// of a file, or 512 pairs of LEGO chains]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// The seed for splitting the pairs into the two halves [default: 1]
    #[arg(long, value_name = "N")]
    pub split_seed: Option<u64>,
    /// Group the pairs by this column, such as a template. Each group stays in one half, and is resampled as
    /// a whole
    #[arg(long, value_name = "COLUMN", help_heading = PairOptions::HEADING)]
    pub group: Option<String>,
    /// Save the circuit to this JSON file
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Write the circuit to this Graphviz file
    #[arg(long, value_name = "FILE")]
    pub dot: Option<PathBuf>,
    /// The number of edges and nodes to print. --json always includes all of them [default: 20]
    #[arg(long, value_name = "K")]
    pub top: Option<usize>,
    /// The number of edges to draw [default: 60]
    #[arg(long, value_name = "K")]
    pub draw: Option<usize>,
    #[command(flatten, next_help_heading = "Pairs of chains (LEGO runs)")]
    #[serde(flatten)]
    pub changes: ChangeOptions,
    /// The seed for generating the pairs of a built-in task or a run [default: 1]
    #[arg(long, value_name = "N", help_heading = PairOptions::HEADING)]
    pub seed: Option<u64>,
}

/// Finds a circuit, unless a `saved` one is given, and tests it: on `pairs`, or else on a run's own pairs or chains.
pub fn circuit(
    model: AnyModel<'_>,
    pairs: Option<&PairsInput>,
    saved: Option<Circuit>,
    options: &CircuitOptions,
    progress: &dyn Progress,
) -> Result<CircuitReport> {
    let inputs = model.input_kind(pairs.is_some());
    options.check(inputs, saved.as_ref())?;
    let pairs = PairsInput::or_own(pairs, model, options.chains.on.as_deref());
    let (chosen_objective, mut fits) = (options.objective(saved.as_ref()), Vec::new());
    let paths = options.dictionaries(saved.as_ref());
    let objective = |pairs: &PairSet| chosen_objective.unwrap_or(Objective::usual(pairs));
    let find_and_test = |model: &Model, pairs: &PairSet, dictionaries: Vec<Arc<dyn Basis>>| -> Result<_> {
        let announce = |operations| announce_time(progress, model, operations);
        let experiment = Experiment {
            announce: &announce,
            custom: options.custom_objective.as_ref(),
            ..Experiment::new(model, pairs, objective(pairs))
        };
        let extent = Extent { smaller_sizes: true, nodes: options.test_nodes.unwrap_or(TESTED_NODES) };
        experiment.announce_circuit(saved.is_none().then(|| options.search()).as_ref(), extent);
        let circuit = match saved {
            Some(mut circuit) => circuit.attach(model, dictionaries).map(|()| circuit)?,
            None => {
                let search = Search { dictionaries, ..options.search() };
                experiment.with_progress(&|share| progress.report(share, "choosing")).find_circuit(&search)?
            }
        };
        // Saved before the test, so that a failure there does not lose the search.
        options.save.iter().try_for_each(|path| circuit.save(path))?;
        options.dot.iter().try_for_each(|path| circuit.save_dot(path))?;
        let test = experiment
            .with_progress(&|share| progress.report(share, "testing"))
            .test_circuit(&circuit, extent)?;
        Ok((circuit, test))
    };
    let ((circuit, test), tested_on, pairs, mut behaviours) = match pairs {
        Some(pairs) => {
            let checkpoint = model.pretrained()?;
            let texts = pairs.texts(checkpoint, options.inputs, options.seed, TEXT_PAIRS)?;
            let groups = options.group.as_deref().map(|column| texts.column(column)).transpose()?;
            let mut pairs = tokenize_pairs(checkpoint, &texts)?;
            groups.iter().for_each(|groups| pairs.set_groups(groups));
            let prompts = pairs.clean_prompts();
            let mut bases = Bases::new(checkpoint, &prompts);
            let (circuit, mut test) = find_and_test(checkpoint.model(), &pairs, bases.open_all(&paths)?)?;
            test.warnings.splice(0..0, checkpoint.warnings().iter().cloned().chain(bases.warnings));
            fits = bases.fits;
            let behaviours =
                behaviours(&Experiment::new(checkpoint.model(), &pairs, Objective::usual(&pairs)), &circuit)?;
            ((circuit, test), TestedOn::texts(checkpoint, &pairs), pairs, behaviours)
        }
        None => {
            let subject = model.subject(&options.chains)?;
            let chains = options.changes.pairs(&subject, options.inputs.unwrap_or(CHAIN_PAIRS))?;
            let pairs = chains.prompts(&subject)?;
            let found = find_and_test(subject.encoder().model(), &pairs, Vec::new())?;
            (found, TestedOn::Chains(subject.about(), chains.change), pairs, subject.behaviours()?)
        }
    };
    behaviours.retain(|habit| circuit.edges.iter().any(|edge| edge.from == habit.name));
    Ok(CircuitReport {
        tested_on,
        objective: objective(&pairs),
        pairs: pairs.source,
        left_out: pairs.left_out,
        is_grouped: options.group.is_some(),
        behaviours,
        fits,
        circuit,
        test,
        printed_edges: options.printed_edges(),
        drawn_edges: options.draw.unwrap_or(DRAWN_EDGES),
    })
}

impl CircuitOptions {
    /// Refuses options that conflict. It needs no model, so it can come before a download.
    pub fn check(&self, inputs: InputKind, saved: Option<&Circuit>) -> Result<()> {
        if inputs != InputKind::Chains {
            self.chains.check(inputs)?;
            self.changes.refuse()?;
        } else {
            let given = [
                ("seed", self.seed.is_some()),
                ("group", self.group.is_some()),
                ("dictionary", !self.dictionary.is_empty()),
            ];
            refuse(&given, FOR_PAIRS)?;
        }
        if saved.is_some() {
            let of_search = [
                ("edges", self.edges.is_some()),
                ("faithfulness", self.faithfulness.is_some()),
                ("method", self.method.is_some()),
                ("steps", self.steps.is_some()),
                ("by", self.by.is_some()),
                ("neurons", self.neurons.is_some()),
                ("features", self.features.is_some()),
                ("split-seed", self.split_seed.is_some()),
                ("save", self.save.is_some()),
            ];
            refuse(
                &of_search,
                &format!("is for finding a circuit, and cannot be used with {}", option("test")),
            )?;
        }
        require!(
            self.features.is_none() || !self.dictionary.is_empty(),
            "{} means nothing without {}",
            option("features"),
            option("dictionary")
        );
        require!(
            self.edges.is_none() || self.faithfulness.is_none(),
            "{} cannot be used with {}; give one of them",
            option("edges"),
            option("faithfulness")
        );
        require!(
            self.draw.is_none_or(|edges| (1..=MAX_DRAWN_EDGES).contains(&edges)),
            "{} must be 1 to {MAX_DRAWN_EDGES}",
            option("draw")
        );
        match self.by.as_deref().filter(|by| !matches!(normal(by).as_str(), "span" | "clause")) {
            Some(other) => Err(usage!("a circuit's nodes are split by span or by clause, not by `{other}`")),
            None => self.search().check(self.objective(saved).unwrap_or(Objective::LogitDifference)),
        }
    }

    pub fn printed_edges(&self) -> usize {
        self.top.unwrap_or(PRINTED_EDGES)
    }

    fn objective(&self, saved: Option<&Circuit>) -> Option<Objective> {
        let custom = self.custom_objective.as_ref().map(|_| Objective::Custom);
        let of_saved = saved.map(|circuit| circuit.objective);
        custom.or(self.objective).or(of_saved)
    }

    /// The dictionaries that were given, or else those of a saved circuit.
    fn dictionaries(&self, saved: Option<&Circuit>) -> Vec<PathBuf> {
        match saved.filter(|_| self.dictionary.is_empty()) {
            Some(circuit) => {
                circuit.dictionaries.iter().map(|dictionary| dictionary.name.clone().into()).collect()
            }
            None => self.dictionary.clone(),
        }
    }

    fn search(&self) -> Search {
        let (size, ranking) = match self.edges {
            Some(edges) => (Size::Edges(edges), Ranking::Relp),
            None => (Size::Faithfulness(self.faithfulness.unwrap_or(FAITHFULNESS)), Ranking::Pruning),
        };
        let usual = Search::new(size);
        Search {
            ranking: self.method.or(self.steps.map(|_| Ranking::EapIg)).unwrap_or(ranking),
            steps: self.steps.unwrap_or(usual.steps),
            by_span: self.by.is_some(),
            neurons: self.neurons.unwrap_or(usual.neurons),
            features: self.features.unwrap_or(MOST_FEATURES.min(FEATURES_OF_EACH * self.dictionary.len())),
            seed: self.split_seed.unwrap_or(usual.seed),
            ..usual
        }
    }
}
