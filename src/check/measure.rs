//! The numbers that a baseline can guard, by name.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    Result,
    analysis::mean,
    error::require,
    hub::{Checkpoint, Loading},
    lego::{
        inspect::Subject,
        runs::{Pick, Run},
        signatures::{Queries, Signatures},
    },
};

const INPUTS: usize = 1000;

/// Which snapshot of a run is measured, and on which chains. None of it applies to texts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Conditions {
    /// The snapshot taken after this experience; by default, the last one.
    pub after: Option<usize>,
    /// The snapshot taken at this step.
    pub step: Option<u64>,
    /// The test set; by default, the experience then being trained.
    pub on: Option<String>,
    /// The number of test chains; by default, 1000.
    pub inputs: Option<usize>,
    /// The clauses in a chain; by default, the run's own.
    pub length: Option<usize>,
    /// The depth to run at; by default, the run's own.
    pub layers: Option<usize>,
}

pub(super) struct Found {
    pub name: String,
    pub value: f64,
    /// A rule may name it, but a new baseline leaves it out.
    pub is_summary: bool,
}

pub(super) struct Measures {
    /// With the test set and the number of chains filled in.
    pub conditions: Conditions,
    pub values: Vec<Found>,
}

pub(super) fn digest(texts: &[String]) -> String {
    Sha256::digest(texts.join("\n"))[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn measure(model: &Path, conditions: &Conditions, texts: Option<&[String]>) -> Result<Measures> {
    let Some(texts) = texts else { return of_run(&Run::open(model)?, conditions) };
    require!(
        *conditions == Conditions::default(),
        "a snapshot, test set, length or depth is for a run's chains; leave out either those or --text-file"
    );
    Ok(Measures { conditions: Conditions::default(), values: head_scores(model, texts)? })
}

/// One score in one layer: each head's value, and their mean under the layer's own name.
fn by_head(score: &str, layer: usize, heads: &[f64]) -> Vec<Found> {
    let (name, has_several) = (format!("{score}.layer{layer}"), heads.len() > 1);
    let head = |(&value, head): (&f64, usize)| Found {
        name: format!("{name}.head{head}"),
        value,
        is_summary: !has_several,
    };
    let whole = mean(heads).map(|value| Found { name: name.clone(), value, is_summary: has_several });
    whole.into_iter().chain(heads.iter().zip(1..).map(head)).collect()
}

/// The names of the scores that uniform attention has. Any other is undefined on these inputs.
fn defined(uniform: impl Serialize) -> Vec<String> {
    let scores = json!(uniform);
    scores
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, level)| level.is_number())
        .map(|(name, _)| name.clone())
        .collect()
}

fn score_of(scores: impl Serialize, name: &str) -> f64 {
    json!(scores)[name].as_f64().unwrap_or(f64::NAN)
}

fn head_scores(model: &Path, texts: &[String]) -> Result<Vec<Found>> {
    let checkpoint = Checkpoint::open(model, Loading::default())?;
    let report = checkpoint.attention(&checkpoint.prompts(texts, &[])?, 1)?;
    let mut values = Vec::new();
    for score in defined(report.uniform) {
        for heads in report.heads.chunk_by(|a, b| a.layer == b.layer) {
            let found = Vec::from_iter(heads.iter().map(|head| score_of(head.scores, &score)));
            values.extend(by_head(&score, heads[0].layer, &found));
        }
    }
    Ok(values)
}

fn of_run(run: &Run, conditions: &Conditions) -> Result<Measures> {
    let &Conditions { after, step, length, layers, .. } = conditions;
    require!(after.is_none() || step.is_none(), "choose the snapshot by `after` or by `step`, not by both");
    let pick = after.map(Pick::After).or(step.map(Pick::Step)).unwrap_or_default();
    let subject = Subject::new(run, pick, conditions.on.as_deref())?;
    let subject = length.into_iter().try_fold(subject, Subject::with_length)?;
    let subject = layers.into_iter().try_fold(subject, Subject::with_layers)?;
    let inputs = subject.test_inputs(conditions.inputs.unwrap_or(INPUTS));

    let score = subject.score(&inputs)?;
    // Logits that are no numbers still have a largest one, and so an accuracy.
    let accuracy = |((accuracy, loss), position): ((f64, f64), usize)| Found {
        name: format!("accuracy.a{position}"),
        value: if loss.is_nan() { loss } else { accuracy },
        is_summary: false,
    };
    let mut values = Vec::from_iter(score.accuracy().into_iter().zip(score.loss()).zip(1..).map(accuracy));
    let attention = subject.attention(&inputs)?;
    for signature in attention.first().map(|layer| defined(layer.uniform())).unwrap_or_default() {
        for (summary, layer) in attention.iter().zip(1..) {
            let head = |head| {
                summary
                    .signatures(Queries::of(Some(head), None))
                    .map(|found: Signatures| score_of(found, &signature))
            };
            values.extend(by_head(
                &signature,
                layer,
                &(1..=summary.heads()).map(head).collect::<Result<Vec<_>>>()?,
            ));
        }
    }
    let (on, inputs) = (Some(subject.about().tested_on), Some(inputs.count()));
    Ok(Measures { conditions: Conditions { on, inputs, ..conditions.clone() }, values })
}
