//! The measures of a LEGO run, on test chains.

use serde::{Deserialize, Serialize};

use super::{
    fingerprint::Fingerprint,
    measure::{Measurement, Wanted, by_head, compared_ends, defined, score_of},
};
use data::{Result, error::require};
use lego::{
    inspect::{Inputs, Subject},
    runs::{Pick, Run},
    signatures::{Queries, Signatures},
};

const INPUTS: usize = 1000;

/// Which snapshot of a run is measured, and on which chains or examples. Only `inputs` also applies to pairs, and none to texts.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conditions {
    /// Use the snapshot saved after experience K [default: the baseline's snapshot, or else the last]
    #[arg(long, value_name = "K")]
    pub after: Option<usize>,
    /// Use the snapshot saved at training step N
    #[arg(long, value_name = "N", conflicts_with = "after")]
    pub step: Option<u64>,
    /// The test set for a new baseline [default: the experience that the snapshot was training on]
    #[arg(long, value_name = "SET")]
    pub on: Option<String>,
    /// The number of test chains, examples or pairs for a new baseline [default: 1000 from a test set, all of
    /// a file, or 32 from a built-in task]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// LEGO only: the number of clauses per test chain for a new baseline [default: the run's setting]
    #[arg(long, value_name = "T")]
    pub length: Option<usize>,
    /// LEGO only: the number of layers to run for a new baseline [default: the run's depth]
    #[arg(long, value_name = "L")]
    pub layers: Option<usize>,
}

impl Conditions {
    /// The snapshot, if the conditions name one.
    pub fn pick(&self) -> Result<Option<Pick>> {
        let &Self { after, step, .. } = self;
        require!(
            after.is_none() || step.is_none(),
            "choose the snapshot by `after` or by `step`, not by both"
        );
        Ok(after.map(Pick::After).or(step.map(Pick::Step)))
    }

    /// Names a snapshot. The end of an experience goes by its number, which holds for a longer run too.
    pub fn name_snapshot(&mut self, label: &str, step: u64) {
        self.after = label.strip_prefix("after-").and_then(|number| number.parse().ok());
        self.step = self.after.is_none().then_some(step);
    }

    /// A snapshot of the run, on this test set and at this length and depth.
    fn subject<'a>(&self, run: &'a Run, pick: Pick) -> Result<Subject<'a>> {
        let subject = Subject::new(run, pick, self.on.as_deref())?;
        let subject = self.length.into_iter().try_fold(subject, Subject::with_length)?;
        self.layers.into_iter().try_fold(subject, Subject::with_layers)
    }
}

/// Returns the conditions with the test set and the number of chains filled in, and the measures.
pub(super) fn measure(
    run: &Run,
    given: &Conditions,
    wanted: Wanted<'_>,
) -> Result<(Conditions, Vec<Measurement>)> {
    let subject = given.subject(run, given.pick()?.unwrap_or_default())?;
    let (inputs, about) = (subject.test_inputs(given.inputs.unwrap_or(INPUTS)), subject.about());
    let conditions = Conditions { on: Some(about.tested_on), inputs: Some(inputs.count()), ..given.clone() };

    let mut values = accuracy_and_loss(&subject, &inputs)?;
    values.extend(signatures(&subject, &inputs)?);
    values.extend(cosines(run, &conditions, about.step, &inputs, wanted)?);
    if wanted.has(super::fingerprint::SECTION, true) {
        let (mut fingerprint, encoder) = (Fingerprint::default(), subject.encoder());
        for batch in inputs.batches(subject.config())? {
            fingerprint.add(encoder.model(), encoder.input(&batch?)?)?;
        }
        values.extend(fingerprint.values());
    }
    Ok((conditions, values))
}

fn accuracy_and_loss(subject: &Subject<'_>, inputs: &Inputs) -> Result<Vec<Measurement>> {
    let score = subject.score(inputs)?;
    let (mut accuracies, mut losses) = (Vec::new(), Vec::new());
    for ((accuracy, loss), position) in score.accuracy().into_iter().zip(score.loss()).zip(1usize..) {
        // Logits that are no numbers still have a largest one, and so an accuracy.
        accuracies.push(Measurement::new(
            format!("accuracy.a{position}"),
            if loss.is_nan() { loss } else { accuracy },
        ));
        losses.push(Measurement::new(format!("loss.a{position}"), loss));
    }
    Ok(accuracies.into_iter().chain(losses).collect())
}

fn signatures(subject: &Subject<'_>, inputs: &Inputs) -> Result<Vec<Measurement>> {
    let (attention, mut values) = (subject.attention(inputs)?, Vec::new());
    for signature in attention.first().map(|layer| defined(layer.uniform())).unwrap_or_default() {
        for (summary, layer) in attention.iter().zip(1..) {
            let head = |head| {
                summary
                    .signatures(Queries::of(Some(head), None))
                    .map(|found: Signatures| score_of(found, &signature))
            };
            let heads = (1..=summary.heads()).map(head).collect::<Result<Vec<_>>>()?;
            values.extend(by_head(&signature, layer, &heads));
        }
    }
    Ok(values)
}

fn cosines(
    run: &Run,
    conditions: &Conditions,
    last_step: u64,
    inputs: &Inputs,
    wanted: Wanted<'_>,
) -> Result<Vec<Measurement>> {
    compared_ends(run.snapshots(), last_step, wanted, |[from, to]| {
        let subject = |experience| conditions.subject(run, Pick::After(experience));
        let layers = subject(from)?.cosine(&subject(to)?, inputs)?;
        Ok(layers.iter().map(|cosine| [cosine.plain(), cosine.centered()]).collect())
    })
}
