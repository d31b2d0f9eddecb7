use std::path::PathBuf;

use crate::{lego::causal::Pairs, task::Change};
use clap::{ArgGroup, builder::ArgPredicate};
use data::{Error, Result};
use interp::{
    causal::{Experiment, Objective},
    circuit::{Circuit, CircuitTest, Ranking, Search, Size},
};
use serde_json::json;

use super::{
    call::Call,
    checkpoint::{CheckpointOptions, short_name},
    circuit_report::{CircuitReport, comparison},
    figure_out::FigureOut,
    options::{Json, SubjectOptions},
    outcome::Outcome,
    output::{heading, model},
    pairs_report::first_pair,
    pairs_source::PairsSource,
};

const TEXT_PAIRS: usize = 200;
const CHAIN_PAIRS: usize = 512;
const TEXT_EDGES: usize = 300;
const FAITHFULNESS: f64 = 0.9;
const PANELS: usize = 3;
const SEARCH: [&str; 7] = ["edges", "faithfulness", "method", "steps", "by", "split_seed", "save"];
const CHAINS: [&str; 8] = ["after", "step", "on", "length", "layers", "change", "at", "target"];

/// Find the edges that carry a behaviour, and test them on other pairs
#[derive(clap::Args)]
#[command(
    mut_arg("ckpt", |ckpt| ckpt.required(false).required_unless_present("compare").default_value_if("compare", ArgPredicate::IsPresent, "none")),
    group = ArgGroup::new("texts"),
    after_help = "Examples:\n  lego-interp circuit --ckpt hf:openai-community/gpt2 --pairs ioi --edges 300 --save ioi.json\n  \
    lego-interp circuit --ckpt run7 --after 1 --by span --save first.json\n  \
    lego-interp circuit --ckpt run7 --after 3 --test first.json\n  \
    lego-interp circuit --ckpt run7 --after 3 --by span --save second.json\n  \
    lego-interp circuit --compare first.json second.json"
)]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    /// Keep this many edges [default: 300 with --pairs]
    #[arg(long, value_name = "K")]
    edges: Option<usize>,
    /// Keep as few edges as reach this faithfulness on the choosing pairs [default: 0.9 on chains]
    #[arg(long, value_name = "F", conflicts_with = "edges")]
    faithfulness: Option<f64>,
    /// Rank edges by relp, eap, eap-ig, or pruning, which is slower and finds smaller circuits [default: relp; with
    /// --steps, eap-ig]
    #[arg(long)]
    method: Option<Ranking>,
    /// The number of inputs that eap-ig averages the gradient over [default: 5]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// Split each node by the pairs' named spans, or by a chain's clauses
    #[arg(long, value_parser = ["span", "clause"], ignore_case = true)]
    by: Option<String>,
    /// logit-difference, probability-difference, log-probability or kl [default: logit-difference, or that of --test]
    #[arg(long)]
    objective: Option<Objective>,
    /// The number of pairs; half choose the circuit, and half test it [default: 200, all of a file, or 512 of chains]
    #[arg(long, value_name = "N")]
    inputs: Option<usize>,
    /// The seed that splits the pairs into those halves
    #[arg(long, value_name = "N", default_value_t = 1)]
    split_seed: u64,
    /// Write the circuit to this JSON file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Write the circuit to this file for Graphviz
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
    /// Test a saved circuit instead of finding one
    #[arg(long, value_name = "FILE", conflicts_with_all = SEARCH)]
    test: Option<PathBuf>,
    /// Compare two saved circuits, with no model
    #[arg(long, value_names = ["FIRST", "SECOND"], num_args = 2, conflicts_with_all = SEARCH, conflicts_with_all = CHAINS,
        conflicts_with_all = ["ckpt", "test", "pairs", "objective", "inputs", "dot", "out", "draw"])]
    compare: Vec<PathBuf>,
    /// The edges to print; --json has all
    #[arg(long, value_name = "K", default_value_t = 20)]
    top: usize,
    /// The edges to draw
    #[arg(long, value_name = "K", default_value_t = 60, value_parser = clap::value_parser!(u16).range(1..=500))]
    draw: u16,
    #[command(flatten)]
    out: FigureOut,
    #[command(flatten)]
    json: Json,

    /// What differs within a pair: root or relation
    #[arg(long, default_value = "root", help_heading = "Chains, on a LEGO run")]
    change: Change,
    /// With --change relation, the clause whose relation differs [default: 2]
    #[arg(long, value_name = "T", help_heading = "Chains, on a LEGO run")]
    at: Option<usize>,
    /// The chain position of the variable whose logits are read [default: the last supervised one]
    #[arg(long, value_name = "T", help_heading = "Chains, on a LEGO run")]
    target: Option<usize>,

    /// A CSV or JSON Lines file of clean, corrupted, correct and incorrect; or ioi, greater-than or agreement
    #[arg(long, group = "texts", conflicts_with_all = CHAINS, help_heading = "Pairs of prompts, on a pretrained model")]
    pairs: Option<PathBuf>,
    /// The seed of a built-in task's pairs [default: 1]
    #[arg(
        long,
        value_name = "N",
        requires = "texts",
        help_heading = "Pairs of prompts, on a pretrained model"
    )]
    seed: Option<u64>,
    #[command(flatten, next_help_heading = "Pairs of prompts, on a pretrained model")]
    checkpoint: CheckpointOptions,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        if let [first, second] = &self.compare[..] {
            return comparison([first, second], self.top);
        }
        let saved = self.test.as_ref().map(Circuit::read).transpose()?;
        let objective = self
            .objective
            .or(saved.as_ref().map(|circuit| circuit.objective))
            .unwrap_or(Objective::LogitDifference);
        self.search().check(objective)?;
        self.out.check(PANELS)?;
        match &self.pairs {
            Some(path) => self.on_pairs(call, path, objective, saved),
            None => self.on_chains(call, objective, saved),
        }
    }

    fn search(&self) -> Search {
        let usual =
            if self.pairs.is_some() { Size::Edges(TEXT_EDGES) } else { Size::Faithfulness(FAITHFULNESS) };
        let mut search = Search::new(
            self.edges.map(Size::Edges).or(self.faithfulness.map(Size::Faithfulness)).unwrap_or(usual),
        );
        search.ranking = self.method.or(self.steps.map(|_| Ranking::EapIg)).unwrap_or(search.ranking);
        search.steps = self.steps.unwrap_or(search.steps);
        (search.by_span, search.seed) = (self.by.is_some(), self.split_seed);
        search
    }

    fn measure(
        &self,
        call: &Call<'_>,
        experiment: Experiment<'_>,
        saved: Option<Circuit>,
    ) -> Result<(Circuit, CircuitTest)> {
        let find = || {
            call.with_progress("choosing", |progress| {
                experiment.with_progress(progress).find_circuit(&self.search())
            })
        };
        let circuit = saved.map_or_else(find, Ok)?;
        self.save.iter().try_for_each(|path| circuit.save(path))?;
        self.dot.iter().try_for_each(|path| circuit.save_dot(path))?;
        let test = call
            .with_progress("testing", |progress| experiment.with_progress(progress).test_circuit(&circuit))?;
        Ok((circuit, test))
    }

    fn on_pairs(
        &self,
        call: &Call<'_>,
        path: &std::path::Path,
        objective: Objective,
        saved: Option<Circuit>,
    ) -> Result<Outcome> {
        let (ckpt, source) =
            (&self.subject.snapshot.ckpt, PairsSource::read(call, path, self.inputs, self.seed)?);
        let name = format!("{}-{}", short_name(ckpt), path.file_stem().unwrap_or_default().to_string_lossy());
        let shown =
            [&["top", "threads", "dot"][..], if source.is_task() { &["pairs"] } else { &[] }].concat();
        let file = self.out.named_after(call, &shown, "circuit", &name)?;
        let checkpoint = self.checkpoint.open(call, ckpt)?;
        let pairs = source.pairs(&checkpoint, TEXT_PAIRS, None)?;
        let (circuit, mut test) =
            self.measure(call, call.experiment(checkpoint.model(), &pairs, objective), saved)?;
        test.warnings.splice(0..0, checkpoint.warnings().iter().cloned());
        let (title, (shown, first)) =
            (format!("{}: a circuit", checkpoint.source()), first_pair(&checkpoint, &pairs));
        let report = CircuitReport {
            heading: format!("{}\n{shown}", console::style(&title).bold()),
            title,
            about: json!({ "source": checkpoint.source(), "first_pair": first }),
            pairs: pairs.source(),
            objective,
            behaviours: interp::circuit::behaviours(&checkpoint)?,
            circuit,
            test,
        };
        Ok(report.finish(file, (self.top, self.draw.into())))
    }

    fn on_chains(&self, call: &Call<'_>, objective: Objective, saved: Option<Circuit>) -> Result<Outcome> {
        if self.at.is_some() && self.change != Change::Relation {
            return Err(Error::Usage(
                "--at names the clause whose relation changes; add --change relation".into(),
            ));
        }
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let (about, mut chains) =
            (subject.about(), Pairs::new(&subject, self.change, self.inputs.unwrap_or(CHAIN_PAIRS)));
        (chains.clause, chains.target) =
            (self.at.unwrap_or(chains.clause), self.target.unwrap_or(chains.target));
        let (file, pairs) =
            (self.out.of_snapshot(call, "circuit", &about, self.change.name())?, chains.prompts(&subject)?);
        let (circuit, test) =
            self.measure(call, call.experiment(subject.encoder().model(), &pairs, objective), saved)?;
        let report = CircuitReport {
            heading: heading(&about, format!("chains of {} clauses", about.length)),
            title: format!("{} ({}), {}: a circuit", about.run, model(&about), about.snapshot),
            about: json!(about),
            pairs: pairs.source(),
            objective,
            behaviours: subject.behaviours()?,
            circuit,
            test,
        };
        Ok(report.finish(file, (self.top, self.draw.into())))
    }
}
