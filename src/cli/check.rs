use std::path::{Path, PathBuf};

use crate::check::{Baseline, CheckRow, Conditions, TextInputs};
use data::{Error, Result, error::require};
use hub::Checkpoint;
use interp::causal::Objective;
use serde_json::json;

use super::{
    call::Call,
    checkpoint::CheckpointOptions,
    options::Json,
    outcome::Outcome,
    output::{grid, number},
    pairs_source::PairsSource,
};

/// The pairs that a built-in task gives, unless --inputs says otherwise. Stored baselines rest on this number.
const GENERATED: usize = 32;
/// The measures that a failure prints; --json has all.
const SHOWN: usize = 40;

/// Save a model's loss, accuracy and attention as a baseline, or exit with 1 if they have moved from one
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("file").required(true),
    group = clap::ArgGroup::new("texts").multiple(true),
    after_help = "Examples:\n  lego-interp check --ckpt run7 --save-baseline run7.toml\n  \
        lego-interp check --ckpt run7 --baseline run7.toml"
)]
pub struct Arguments {
    /// A run's folder, a name under checkpoints/, or the built-in run7; with --text-file or --pairs, a Hugging Face
    /// folder, hf:NAME[@REVISION] or an import
    #[arg(long, value_name = "MODEL")]
    ckpt: PathBuf,
    /// Measure a pretrained model on this UTF-8 file, with one text on each line
    #[arg(long, value_name = "FILE", group = "texts")]
    text_file: Option<PathBuf>,
    /// Measure a pretrained model on a file of pairs of prompts; or on ioi, greater-than or agreement
    #[arg(long, value_name = "PAIRS", group = "texts")]
    pairs: Option<PathBuf>,
    /// logit-difference, probability-difference, log-probability or kl [default: the baseline's, or logit-difference]
    #[arg(long, requires = "pairs")]
    objective: Option<Objective>,
    /// Write what the model gives now to this TOML file
    #[arg(long, value_name = "FILE", group = "file")]
    save_baseline: Option<PathBuf>,
    /// Measure the model again, and compare it with this file
    #[arg(long, value_name = "FILE", group = "file", conflicts_with_all = ["on", "inputs", "length", "layers"])]
    baseline: Option<PathBuf>,
    /// Use the snapshot taken after this experience [default: the baseline's, or the last]
    #[arg(long, value_name = "K")]
    after: Option<usize>,
    /// Use the snapshot taken at this step
    #[arg(long, value_name = "N", conflicts_with = "after")]
    step: Option<u64>,
    /// The test set of a new baseline [default: the experience then being trained]
    #[arg(long, value_name = "SET")]
    on: Option<String>,
    /// The number of a new baseline's test chains or pairs [default: 1000 chains, a whole file, or 32 of a task]
    #[arg(long, value_name = "N")]
    inputs: Option<usize>,
    /// Clauses in a new baseline's test chains [default: the run's own]
    #[arg(long, value_name = "T")]
    length: Option<usize>,
    /// The depth at which a new baseline runs the model [default: the run's own]
    #[arg(long, value_name = "L")]
    layers: Option<usize>,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        let mut warnings = Vec::new();
        let mut outcome = match &self.baseline {
            Some(path) => self.compare(call, path, &mut warnings)?,
            None => self.save(call, &self.save_baseline.clone().unwrap_or_default(), &mut warnings)?,
        };
        outcome.text.extend(warnings.iter().map(|warning| format!("\nWarning: {warning}")));
        outcome.json["warnings"] = json!(warnings);
        Ok(outcome)
    }

    /// Opens a pretrained model with its texts and pairs, and hands them to `work`. `None` for a run.
    fn on_texts<T>(
        &self,
        call: &Call<'_>,
        count: Option<usize>,
        warnings: &mut Vec<String>,
        work: impl FnOnce(&Checkpoint, &TextInputs<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.text_file.is_none() && self.pairs.is_none() {
            require!(
                !call.is_supplied(&self.ckpt) && !crate::lego::exchange::is_pretrained(&self.ckpt),
                "a pretrained model needs inputs; add --text-file or --pairs"
            );
            return Ok(None);
        }
        let texts = self.text_file.as_deref().map(|path| call.texts(path)).transpose()?;
        let source =
            self.pairs.as_deref().map(|path| PairsSource::read(call, path, count, None)).transpose()?;
        let checkpoint = self.checkpoint.open(call, &self.ckpt)?;
        let pairs = source.map(|source| source.pairs(&checkpoint, GENERATED, None)).transpose()?;
        warnings.extend_from_slice(checkpoint.warnings());
        warnings.extend(pairs.iter().flat_map(|pairs| pairs.warnings.iter().cloned()));
        if checkpoint.model().output().is_err() {
            warnings.push(format!(
                "{} has no head that can be run, so the baseline has no loss or accuracy.",
                checkpoint.source()
            ));
        }
        let inputs = TextInputs {
            texts: texts.as_deref(),
            pairs: pairs.as_ref(),
            objective: self.objective,
            custom: call.supplied.objective.as_ref(),
        };
        work(&checkpoint, &inputs).map(Some)
    }

    fn compare(&self, call: &Call<'_>, path: &Path, warnings: &mut Vec<String>) -> Result<Outcome> {
        let mut baseline = Baseline::open(path)?;
        if self.after.is_some() || self.step.is_some() {
            (baseline.conditions.after, baseline.conditions.step) = (self.after, self.step);
        }
        if baseline.guards_only_attention() {
            warnings.push(format!(
                "{} has format 1, which guards only attention. Save a new baseline to guard the model's behaviour too.",
                path.display()
            ));
        }
        let rows = self
            .on_texts(call, baseline.conditions.inputs, warnings, |checkpoint, inputs| {
                baseline.check_checkpoint(checkpoint, inputs)
            })?
            .map_or_else(|| baseline.check(&self.ckpt, None), Ok)?;
        let moved = Vec::from_iter(rows.iter().filter(|row| !row.passed));
        let json = json!({ "baseline": path.to_string_lossy(), "passed": moved.is_empty(), "results": rows });
        if moved.is_empty() {
            return Ok(Outcome::new(
                format!("All {} measures are within {}.", rows.len(), path.display()),
                json,
            ));
        }
        let failure = Error::Failed(format!(
            "{} of {} measures have moved from {}; if that is meant, edit it or save a new baseline",
            moved.len(),
            rows.len(),
            path.display()
        ));
        Ok(Outcome { failure: Some(failure), ..Outcome::new(table(&moved), json) })
    }

    fn save(&self, call: &Call<'_>, path: &Path, warnings: &mut Vec<String>) -> Result<Outcome> {
        Baseline::may_replace(path)?;
        let mut conditions = Conditions::default();
        (conditions.after, conditions.step, conditions.on) = (self.after, self.step, self.on.clone());
        (conditions.inputs, conditions.length, conditions.layers) = (self.inputs, self.length, self.layers);
        let baseline = self
            .on_texts(call, self.inputs, warnings, |checkpoint, inputs| {
                Baseline::of_checkpoint(checkpoint, &conditions, inputs)
            })?
            .map_or_else(|| Baseline::measure(&self.ckpt, &conditions, None), Ok)?;
        baseline.save(path)?;
        let rows = Vec::from_iter(
            baseline.values().map(|(measure, value)| json!({ "measure": measure, "expected": value })),
        );
        let text = format!("Wrote {} measures to {}", rows.len(), path.display());
        Ok(Outcome::new(text, json!({ "baseline": path.to_string_lossy(), "results": rows })))
    }
}

/// The measures that moved. Of many, it shows the first few in each section, so that every kind is seen.
fn table(moved: &[&CheckRow]) -> String {
    let sections =
        Vec::from_iter(moved.chunk_by(|a, b| a.measure.split('.').next() == b.measure.split('.').next()));
    let each = if moved.len() > SHOWN { SHOWN.div_ceil(sections.len()) } else { SHOWN };
    let shown =
        Vec::from_iter(sections.iter().flat_map(|section| section.iter().copied().take(each).map(cells)));
    let hidden = moved.len() - shown.len();
    let more =
        if hidden > 0 { format!("\n{hidden} more have moved; --json lists all.") } else { String::new() };
    grid(["measure", "baseline", "allowed", "now", "change", ""], shown) + &more
}

fn cells(row: &CheckRow) -> Vec<String> {
    let allowed = match (row.min, row.max) {
        (Some(min), Some(max)) => format!("{min:.3} to {max:.3}"),
        (Some(min), None) => format!("from {min:.3}"),
        (None, Some(max)) => format!("up to {}", number(max)),
        (None, None) => "any number".to_owned(),
    };
    let change = row
        .change
        .map_or(number(None), |change| format!("{}{}", if change > 0.0 { "+" } else { "" }, number(change)));
    vec![
        row.measure.clone(),
        number(row.expected),
        allowed,
        number(row.found),
        change,
        row.problem.clone().unwrap_or_default(),
    ]
}
