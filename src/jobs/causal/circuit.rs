//! Finding a circuit on half of the pairs, and testing it on the other half.

use std::path::PathBuf;

use serde::Deserialize;

use super::{
    ChangeOptions, CircuitReport, PairOptions, circuit_report::TestedOn, options::FOR_PAIRS,
    ranking_report::experiment,
};
use crate::jobs::{AnyModel, ChainOptions, InputKind, PairsInput, Progress};
use data::{
    Result,
    error::{require, usage},
    names::normal,
    options::{option, refuse},
};
use interp::{
    causal::{CustomObjective, Objective},
    circuit::{Circuit, Ranking, Search, Size, behaviours},
    prompts::{PairSet, tokenize_pairs},
};
use model::Model;

const TEXT_PAIRS: usize = 200;
const CHAIN_PAIRS: usize = 512;
const TEXT_EDGES: usize = 300;
const FAITHFULNESS: f64 = 0.9;
const PRINTED_EDGES: usize = 20;
const DRAWN_EDGES: usize = 60;
const MAX_DRAWN_EDGES: usize = 500;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct CircuitOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub chains: ChainOptions,
    /// Keep this many edges [default: 300 with --pairs]
    #[arg(long, value_name = "K")]
    pub edges: Option<usize>,
    /// Keep as few edges as reach this faithfulness on the choosing pairs [default: 0.9 without --pairs]
    #[arg(long, value_name = "F")]
    pub faithfulness: Option<f64>,
    /// Rank edges by relp, eap, eap-ig, or pruning, which is slower and finds smaller circuits [default: relp; with
    /// --steps, eap-ig]
    #[arg(long)]
    pub method: Option<Ranking>,
    /// The number of inputs that eap-ig averages the gradient over [default: 5]
    #[arg(long, value_name = "N")]
    pub steps: Option<usize>,
    /// Split each node by the pairs' named spans, or by a chain's clauses
    #[arg(long, value_parser = ["span", "clause"], ignore_case = true)]
    pub by: Option<String>,
    /// logit-difference, probability-difference, log-probability or kl [default: logit-difference, or that of --test]
    #[arg(long)]
    pub objective: Option<Objective>,
    /// A function to measure in place of `objective`.
    #[arg(skip)]
    #[serde(skip)]
    pub custom_objective: Option<CustomObjective>,
    /// The number of pairs; half choose the circuit, and half test it [default: 200, all of a file, or 512 of chains]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// The seed that splits the pairs into those halves [default: 1]
    #[arg(long, value_name = "N")]
    pub split_seed: Option<u64>,
    /// Write the circuit to this JSON file
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Write the circuit to this file for Graphviz
    #[arg(long, value_name = "FILE")]
    pub dot: Option<PathBuf>,
    /// The edges to print; --json has all [default: 20]
    #[arg(long, value_name = "K")]
    pub top: Option<usize>,
    /// The edges to draw [default: 60]
    #[arg(long, value_name = "K")]
    pub draw: Option<usize>,
    #[command(flatten, next_help_heading = "Chains, on a LEGO run")]
    #[serde(flatten)]
    pub changes: ChangeOptions,
    /// The seed of a built-in task's or a run's pairs [default: 1]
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
    let (objective, search) = (options.objective(saved.as_ref()), options.search(inputs));
    let find_and_test = |model: &Model, pairs: &PairSet| -> Result<_> {
        let experiment = experiment(model, pairs, objective, options.custom_objective.as_ref());
        let circuit = match saved {
            Some(circuit) => circuit,
            None => {
                experiment.with_progress(&|share| progress.report(share, "choosing")).find_circuit(&search)?
            }
        };
        // Saved before the test, so that a failure there does not lose the search.
        options.save.iter().try_for_each(|path| circuit.save(path))?;
        options.dot.iter().try_for_each(|path| circuit.save_dot(path))?;
        let test =
            experiment.with_progress(&|share| progress.report(share, "testing")).test_circuit(&circuit)?;
        Ok((circuit, test))
    };
    let ((circuit, test), tested_on, pairs, mut behaviours) = match pairs {
        Some(pairs) => {
            let checkpoint = model.pretrained()?;
            let texts = pairs.texts(checkpoint, options.inputs, options.seed, TEXT_PAIRS)?;
            let pairs = tokenize_pairs(checkpoint, &texts)?;
            let (circuit, mut test) = find_and_test(checkpoint.model(), &pairs)?;
            test.warnings.splice(0..0, checkpoint.warnings().iter().cloned());
            ((circuit, test), TestedOn::texts(checkpoint, &pairs), pairs.source, behaviours(checkpoint)?)
        }
        None => {
            let subject = model.subject(&options.chains)?;
            let chains = options.changes.pairs(&subject, options.inputs.unwrap_or(CHAIN_PAIRS))?;
            let pairs = chains.prompts(&subject)?;
            let found = find_and_test(subject.encoder().model(), &pairs)?;
            (found, TestedOn::Chains(subject.about(), chains.change), pairs.source, subject.behaviours()?)
        }
    };
    behaviours.retain(|habit| circuit.edges.iter().any(|edge| edge.from == habit.name));
    let (printed_edges, drawn_edges) = (options.printed_edges(), options.draw.unwrap_or(DRAWN_EDGES));
    Ok(CircuitReport { tested_on, pairs, objective, behaviours, circuit, test, printed_edges, drawn_edges })
}

impl CircuitOptions {
    /// Refuses options that conflict. It needs no model, so it can come before a download.
    pub fn check(&self, inputs: InputKind, saved: Option<&Circuit>) -> Result<()> {
        if inputs != InputKind::Chains {
            self.chains.check(inputs)?;
            self.changes.refuse()?;
        } else {
            refuse(&[("seed", self.seed.is_some())], FOR_PAIRS)?;
        }
        if saved.is_some() {
            let of_search = [
                ("edges", self.edges.is_some()),
                ("faithfulness", self.faithfulness.is_some()),
                ("method", self.method.is_some()),
                ("steps", self.steps.is_some()),
                ("by", self.by.is_some()),
                ("split-seed", self.split_seed.is_some()),
                ("save", self.save.is_some()),
            ];
            refuse(
                &of_search,
                &format!("is for finding a circuit, and cannot be used with {}", option("test")),
            )?;
        }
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
            None => self.search(inputs).check(self.objective(saved)),
        }
    }

    pub fn printed_edges(&self) -> usize {
        self.top.unwrap_or(PRINTED_EDGES)
    }

    fn objective(&self, saved: Option<&Circuit>) -> Objective {
        let custom = self.custom_objective.as_ref().map(|_| Objective::Custom);
        let of_saved = saved.map(|circuit| circuit.objective);
        custom.or(self.objective).or(of_saved).unwrap_or(Objective::LogitDifference)
    }

    fn search(&self, inputs: InputKind) -> Search {
        let size = self.edges.map(Size::Edges).or(self.faithfulness.map(Size::Faithfulness));
        let usual_size = if inputs == InputKind::Given {
            Size::Edges(TEXT_EDGES)
        } else {
            Size::Faithfulness(FAITHFULNESS)
        };
        let usual = Search::new(size.unwrap_or(usual_size));
        Search {
            ranking: self.method.or(self.steps.map(|_| Ranking::EapIg)).unwrap_or(usual.ranking),
            steps: self.steps.unwrap_or(usual.steps),
            by_span: self.by.is_some(),
            seed: self.split_seed.unwrap_or(usual.seed),
            ..usual
        }
    }
}
