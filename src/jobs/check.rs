//! Saving a model's measures as a baseline, or comparing them with one.

use std::path::PathBuf;

use serde_json::json;

use super::{
    AnyModel, Outcome, PairsInput,
    causal::warning_lines,
    common::text::{grid, number},
};
use crate::check::{Baseline, CheckRow, Conditions, TextInputs, describe_texts, needs_inputs};
use data::{
    Error, Result,
    error::usage,
    names::normal,
    options::{option, refuse},
};
use hub::Checkpoint;
use interp::{
    causal::{CustomObjective, Objective},
    prompts::{Columns, LeftOut, TextExample, Texts, tokenize_pairs},
};
use lego::runs::{Pick, Run};

/// The number of pairs that a built-in task gives. Stored baselines rest on this number.
const GENERATED: usize = 32;
/// The number of measures that a failure prints; the JSON has all.
const SHOWN: usize = 40;

#[derive(Clone, Copy)]
pub enum CheckedModel<'a> {
    /// A snapshot of a run on text that is given no inputs is measured on the run's test examples. The conditions or
    /// the baseline may then choose another snapshot.
    Pretrained(&'a Checkpoint),
    /// A LEGO run. The conditions or the baseline choose the snapshot.
    Run(&'a Run),
}

/// What a pretrained model is measured on. A run needs none of it.
#[derive(Default)]
pub struct CheckInputs {
    pub texts: Option<Texts>,
    pub pairs: Option<PairsInput>,
    /// What is measured on the pairs; by default, the baseline's objective, or the logit difference.
    pub objective: Option<Objective>,
    /// Takes the objective's place.
    pub custom_objective: Option<CustomObjective>,
}

impl CheckInputs {
    /// One map as that of the texts and that of the pairs. `given` says which of those two there are.
    pub fn share_columns(columns: Columns, given: [bool; 2]) -> [Columns; 2] {
        let is_of_texts = |(name, _): &(String, String)| match given {
            [true, true] => name == "label" || TextExample::LAYOUT.columns.concat().contains(&&*normal(name)),
            [has_texts, _] => has_texts,
        };
        let (of_texts, of_pairs) = columns.0.into_iter().partition(is_of_texts);
        [of_texts, of_pairs].map(Columns)
    }
}

pub struct BaselineFile {
    path: PathBuf,
    /// `None` if the file is to be written.
    saved: Option<Baseline>,
}

impl BaselineFile {
    /// Reads the baseline to compare with, or makes sure that a new one may be written. Call it before a model is
    /// opened, so that a fault in the file costs no download.
    pub fn open(compare_with: Option<PathBuf>, save_to: Option<PathBuf>) -> Result<Self> {
        match (compare_with, save_to) {
            (Some(path), None) => Ok(Self { saved: Some(Baseline::open(&path)?), path }),
            (None, Some(path)) => Baseline::may_replace(&path).map(|()| Self { path, saved: None }),
            _ => Err(usage!("give either {} or {}", option("baseline"), option("save-baseline"))),
        }
    }
}

#[derive(Debug)]
pub struct CheckReport {
    pub path: PathBuf,
    /// The baseline that was saved, or compared with.
    pub baseline: Baseline,
    /// `None` if the baseline was saved.
    pub comparison: Option<Vec<CheckRow>>,
    pub warnings: Vec<String>,
    /// What was left out of the texts and the pairs.
    pub left_out: LeftOut,
}

/// A saved baseline brings its own conditions, of which `conditions` may change only the snapshot.
pub fn check(
    model: CheckedModel<'_>,
    inputs: &CheckInputs,
    file: BaselineFile,
    conditions: &Conditions,
) -> Result<CheckReport> {
    let (BaselineFile { path, mut saved }, mut warnings) = (file, Vec::new());
    let mut left_out = LeftOut::default();
    let has_objective = inputs.objective.is_some() || inputs.custom_objective.is_some();
    refuse(&[("objective", has_objective && inputs.pairs.is_none())], &format!("needs {}", option("pairs")))?;
    if let Some(baseline) = &mut saved {
        baseline.choose_snapshot(conditions)?;
        if baseline.guards_only_attention() {
            warnings.push(format!(
                "{} has format 1, which guards only attention. Save a new baseline to guard the model's behaviour too.",
                path.display()
            ));
        }
    }
    let (baseline, comparison) = match model {
        CheckedModel::Run(run) => {
            if inputs.texts.is_some() || inputs.pairs.is_some() {
                AnyModel::Snapshot(run, Pick::Last).pretrained()?;
            }
            match saved {
                Some(baseline) => baseline.check_run(run).map(|rows| (baseline, Some(rows)))?,
                None => (Baseline::of_run(run, conditions)?, None),
            }
        }
        CheckedModel::Pretrained(checkpoint) => {
            if inputs.texts.is_none() && inputs.pairs.is_none() && checkpoint.snapshot.is_none() {
                return Err(needs_inputs());
            }
            let count = saved.as_ref().map_or(conditions.inputs, |baseline| baseline.conditions.inputs);
            let pairs = inputs
                .pairs
                .as_ref()
                .map(|pairs| tokenize_pairs(checkpoint, &pairs.texts(checkpoint, count, None, GENERATED)?));
            let pairs = pairs.transpose()?;
            warnings.extend_from_slice(checkpoint.warnings());
            warnings.extend(pairs.iter().flat_map(|pairs| pairs.warnings.iter().cloned()));
            if let Some(texts) = &inputs.texts {
                let (of_texts, about_texts) = describe_texts(checkpoint, texts)?;
                left_out.include(&of_texts);
                warnings.extend(about_texts);
            }
            pairs.iter().for_each(|pairs| left_out.include(&pairs.left_out));
            if checkpoint.model.output().is_err() {
                warnings.push(format!(
                    "{} has no head that can be run, so the baseline has no loss or accuracy.",
                    checkpoint.source
                ));
            }
            let custom = inputs.custom_objective.as_ref();
            let objective = custom.map(|_| Objective::Custom).or(inputs.objective);
            let inputs =
                TextInputs { texts: inputs.texts.as_ref(), pairs: pairs.as_ref(), objective, custom };
            match saved {
                Some(baseline) => {
                    baseline.check_checkpoint(checkpoint, &inputs).map(|rows| (baseline, Some(rows)))?
                }
                None => (Baseline::of_checkpoint(checkpoint, conditions, &inputs)?, None),
            }
        }
    };
    if comparison.is_none() {
        baseline.save(&path)?;
    }
    Ok(CheckReport { path, baseline, comparison, warnings, left_out })
}

impl CheckReport {
    /// The outcome has a failure if any measure has moved.
    pub fn outcome(&self) -> Outcome {
        let (path, mut failure) = (self.path.to_string_lossy(), None);
        let (mut text, mut json) = match &self.comparison {
            None => {
                let row = |(measure, value)| json!({ "measure": measure, "expected": value });
                let rows = Vec::from_iter(self.baseline.values().map(row));
                (
                    format!("Wrote {} measures to {path}", rows.len()),
                    json!({ "baseline": path, "results": rows }),
                )
            }
            Some(rows) => {
                let moved = Vec::from_iter(rows.iter().filter(|row| !row.passed));
                let json = json!({ "baseline": path, "passed": moved.is_empty(), "results": rows });
                if moved.is_empty() {
                    (format!("All {} measures are within {path}.", rows.len()), json)
                } else {
                    failure = Some(Error::Failed(format!(
                        "{} of {} measures have moved from {path}; if that is meant, edit it or save a new baseline",
                        moved.len(),
                        rows.len()
                    )));
                    (table(&moved), json)
                }
            }
        };
        text += &warning_lines(&self.warnings);
        json["warnings"] = json!(self.warnings);
        json["left_out"] = json!(self.left_out);
        Outcome { failure, ..Outcome::new(text, json) }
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
