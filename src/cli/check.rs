use std::path::PathBuf;

use crate::{
    Error, Result,
    check::{Baseline, CheckRow, Conditions},
};
use serde_json::json;

use super::{
    call::Call,
    options::Json,
    outcome::Outcome,
    output::{grid, number},
};

/// Save a model's signatures and accuracies as a baseline, or exit with 1 if they have moved from one
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("file").required(true),
    after_help = "Examples:\n  lego-interp check --ckpt run7 --save-baseline run7.toml\n  \
        lego-interp check --ckpt run7 --baseline run7.toml"
)]
pub struct Arguments {
    /// A run's folder, a name under checkpoints/, or the built-in run7; with --text-file, a Hugging Face folder,
    /// hf:NAME[@REVISION] or an import
    #[arg(long, value_name = "MODEL")]
    ckpt: PathBuf,
    /// Measure every head on this UTF-8 file, with one text on each line, instead of on chains
    #[arg(long, value_name = "FILE")]
    text_file: Option<PathBuf>,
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
    /// The number of a new baseline's test chains [default: 1000]
    #[arg(long, value_name = "N")]
    inputs: Option<usize>,
    /// Clauses in a new baseline's test chains [default: the run's own]
    #[arg(long, value_name = "T")]
    length: Option<usize>,
    /// The depth at which a new baseline runs the model [default: the run's own]
    #[arg(long, value_name = "L")]
    layers: Option<usize>,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        let texts = self.text_file.as_deref().map(|path| call.texts(path)).transpose()?;
        let Some(path) = &self.baseline else { return self.save(texts.as_deref()) };
        let mut baseline = Baseline::open(path)?;
        if self.after.is_some() || self.step.is_some() {
            (baseline.conditions.after, baseline.conditions.step) = (self.after, self.step);
        }
        let rows = baseline.check(&self.ckpt, texts.as_deref())?;
        let moved = Vec::from_iter(rows.iter().filter(|row| !row.passed));
        let json = json!({ "baseline": path.to_string_lossy(), "passed": moved.is_empty(), "results": rows });
        if moved.is_empty() {
            return Ok(Outcome::new(
                format!("All {} measures are within {}.", rows.len(), path.display()),
                json,
            ));
        }
        let text =
            grid(["measure", "baseline", "allowed", "now", "change", ""], moved.iter().copied().map(cells));
        let failure = Error::Failed(format!(
            "{} of {} measures have moved from {}; if that is meant, edit it or save a new baseline",
            moved.len(),
            rows.len(),
            path.display()
        ));
        Ok(Outcome { failure: Some(failure), ..Outcome::new(text, json) })
    }

    fn save(&self, texts: Option<&[String]>) -> Result<Outcome> {
        let (mut conditions, path) = (Conditions::default(), self.save_baseline.clone().unwrap_or_default());
        (conditions.after, conditions.step, conditions.on) = (self.after, self.step, self.on.clone());
        (conditions.inputs, conditions.length, conditions.layers) = (self.inputs, self.length, self.layers);
        let baseline = Baseline::measure(&self.ckpt, &conditions, texts)?;
        baseline.save(&path)?;
        let rows = Vec::from_iter(
            baseline.values().map(|(measure, value)| json!({ "measure": measure, "expected": value })),
        );
        let text = format!("Wrote {} measures to {}", rows.len(), path.display());
        Ok(Outcome::new(text, json!({ "baseline": path.to_string_lossy(), "results": rows })))
    }
}

fn cells(row: &CheckRow) -> Vec<String> {
    let allowed = match (row.min, row.max) {
        (Some(min), Some(max)) => format!("{min:.3} to {max:.3}"),
        (Some(min), None) => format!("from {min:.3}"),
        (None, max) => format!("up to {}", number(max)),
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
