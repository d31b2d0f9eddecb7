//! The measures of a LEGO run, on test chains.

use serde::{Deserialize, Serialize};

use super::{
    fingerprint::Fingerprint,
    measure::{Measurement, Wanted, by_head, defined, score_of},
};
use data::{Result, analysis::AttentionCosine, error::require};
use lego::{
    inspect::{Inputs, Subject},
    runs::{Pick, Run},
    signatures::{Queries, Signatures},
};

const INPUTS: usize = 1000;

/// Which snapshot of a run is measured, and on which chains. Only `inputs` also applies to pairs, and none to texts.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conditions {
    /// Use the snapshot taken after this experience [default: the baseline's, or the last]
    #[arg(long, value_name = "K")]
    pub after: Option<usize>,
    /// Use the snapshot taken at this step
    #[arg(long, value_name = "N", conflicts_with = "after")]
    pub step: Option<u64>,
    /// The test set of a new baseline [default: the experience then being trained]
    #[arg(long, value_name = "SET")]
    pub on: Option<String>,
    /// The number of a new baseline's test chains or pairs [default: 1000 chains, a whole file, or 32 of a task]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// Clauses in a new baseline's test chains [default: the run's own]
    #[arg(long, value_name = "T")]
    pub length: Option<usize>,
    /// The depth at which a new baseline runs the model [default: the run's own]
    #[arg(long, value_name = "L")]
    pub layers: Option<usize>,
}

impl Conditions {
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
    let &Conditions { after, step, .. } = given;
    require!(after.is_none() || step.is_none(), "choose the snapshot by `after` or by `step`, not by both");
    let subject = given.subject(run, after.map(Pick::After).or(step.map(Pick::Step)).unwrap_or_default())?;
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

/// The attention cosine between the ends of two experiences. A new baseline holds it for each experience and the
/// next, up to the snapshot that is measured; a rule may name any two.
fn cosines(
    run: &Run,
    conditions: &Conditions,
    last_step: u64,
    inputs: &Inputs,
    wanted: Wanted<'_>,
) -> Result<Vec<Measurement>> {
    type Reading = fn(&AttentionCosine) -> Option<f64>;
    const SECTIONS: [(&str, Reading); 2] = [
        ("attention_cosine", AttentionCosine::plain),
        ("attention_cosine_centered", AttentionCosine::centered),
    ];
    let ends = Vec::from_iter(run.snapshots().iter().filter(|snapshot| snapshot.ends_experience()));
    let mut values = Vec::new();
    for (index, from) in ends.iter().enumerate() {
        for (skipped, to) in ends[index + 1..].iter().enumerate() {
            let start = |section: &str| format!("{section}.from{}_to{}.", from.trained_on, to.trained_on);
            let is_usual = skipped == 0 && to.step <= last_step;
            if !SECTIONS.iter().any(|(section, _)| wanted.has(&start(section), is_usual)) {
                continue;
            }
            let subject = |experience| conditions.subject(run, Pick::After(experience));
            let layers = subject(from.trained_on)?.cosine(&subject(to.trained_on)?, inputs)?;
            for (section, read) in SECTIONS {
                values.extend(layers.iter().zip(1usize..).filter_map(|(cosine, layer)| {
                    Some(Measurement::new(format!("{}layer{layer}", start(section)), read(cosine)?))
                }));
            }
        }
    }
    Ok(values)
}
