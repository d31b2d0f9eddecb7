//! The flags with which `patch`, `ablate` and `lens` run a pretrained model on pairs of prompts.

use std::path::{Path, PathBuf};

use data::Result;
use interp::causal::{Components, Experiment, Findings, Objective, Sweep};
use model::HeadName;

use super::{
    call::Call,
    checkpoint::{CheckpointOptions, short_name},
    outcome::Outcome,
    pairs_report::{PairsReport, Wording},
    pairs_source::PairsSource,
    report::ReportOptions,
};

/// The pairs that a built-in task gives, unless --inputs says otherwise.
const GENERATED: usize = 32;

#[derive(clap::Args)]
#[command(next_help_heading = "Pairs of prompts, on a pretrained model")]
pub struct PairsOptions {
    /// A CSV or JSON Lines file of clean, corrupted, correct and incorrect; or ioi, greater-than or agreement,
    /// which give 32 pairs unless --inputs says otherwise
    #[arg(long, value_name = "PAIRS", group = "texts", conflicts_with_all = ["after", "step", "on", "length", "layers"])]
    pairs: Option<PathBuf>,
    /// logit-difference, probability-difference, log-probability or kl [default: logit-difference]
    #[arg(long, requires = "texts")]
    objective: Option<Objective>,
    /// Only these token positions, from 1
    #[arg(long, value_name = "P", value_delimiter = ',', requires = "texts")]
    position: Vec<usize>,
    /// Only the tokens of these spans
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "texts")]
    span: Vec<String>,
    /// Only these neurons, from 1
    #[arg(long, value_name = "N", value_delimiter = ',', requires = "texts")]
    neuron: Vec<usize>,
    /// The seed of a built-in task's pairs [default: 1]
    #[arg(long, value_name = "N", requires = "texts")]
    seed: Option<u64>,
    /// Also write the pairs to this new JSON Lines file
    #[arg(long, value_name = "FILE", requires = "texts")]
    save_pairs: Option<PathBuf>,
    /// The rows to print from each end of the ranking; --json has all [default: 8]
    #[arg(long, value_name = "K", requires = "texts")]
    top: Option<usize>,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
}

pub fn components(layers: &[usize], heads: &[HeadName]) -> Components {
    let mut components = Components::default();
    (components.layers, components.heads) = (layers.to_vec(), heads.to_vec());
    components
}

impl PairsOptions {
    pub fn are_given(&self) -> bool {
        self.pairs.is_some()
    }

    pub fn objective(&self) -> Objective {
        self.objective.unwrap_or(Objective::LogitDifference)
    }

    pub fn sweep(&self, site: Option<&str>, by: Option<&str>, components: Components) -> Result<Sweep> {
        let mut sweep = Sweep::new(site, by.map(str::parse).transpose()?)?;
        (sweep.components, sweep.neurons) = (components, self.neuron.clone());
        (sweep.positions, sweep.spans) = (self.position.clone(), self.span.clone());
        Ok(sweep)
    }

    /// Opens the model and the pairs, measures, and reports.
    pub fn run(
        &self,
        call: &Call<'_>,
        (ckpt, options): (&Path, &ReportOptions),
        wording: Wording<'_>,
        measure: impl FnOnce(Experiment<'_>) -> Result<Findings>,
    ) -> Result<Outcome> {
        let (path, count) =
            (self.pairs.clone().unwrap_or_default(), call.typed.has("inputs").then_some(options.inputs));
        let source = PairsSource::read(call, &path, count, self.seed)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let shown = [
            &["site", "by", "with", "path-to", "inputs", "top", "threads", "save-pairs"][..],
            if source.is_task() { &["pairs"] } else { &[] },
        ]
        .concat();
        let size = count.map(|count| format!("-{count}-pairs")).unwrap_or_default();
        let name = format!("{}-{stem}-{}{size}", short_name(ckpt), wording.name.replace(' ', "-"));
        let file = options.out.named_after(call, &shown, wording.command, &name)?;

        let checkpoint = self.checkpoint.open(call, ckpt)?;
        let pairs = source.pairs(&checkpoint, GENERATED, self.save_pairs.as_deref())?;
        let experiment = call.experiment(checkpoint.model(), &pairs, self.objective());
        let mut findings = call.with_progress("", |progress| measure(experiment.with_progress(progress)))?;
        findings.warnings.splice(0..0, checkpoint.warnings().iter().cloned());
        let report = PairsReport {
            checkpoint: &checkpoint,
            pairs: &pairs,
            source: &path.to_string_lossy(),
            objective: self.objective(),
            wording,
            findings,
        };
        Ok(Outcome::new(report.text(self.top.unwrap_or(8)), report.json()).with_figure(
            Ok(report.figure()),
            file,
            "figure",
        ))
    }
}
