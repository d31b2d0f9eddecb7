//! The measures of a run on text, on its test examples.

use super::{
    Conditions,
    measure::{Measurement, Wanted, compared_ends},
    text::{fingerprint, head_scores},
};
use ::text::{
    Run, Score,
    watch::{LayerCosine, Subject, TestSets, layer_cosines},
};
use data::{Result, error::require, options::option};
use hub::Checkpoint;
use train::runs::Pick;

const INPUTS: usize = 1000;
/// Attention is measured on at most this many of the examples.
const WATCHED: usize = 128;

/// Returns the conditions with the test set and the number of examples filled in, and the measures. `opened` is any
/// snapshot of the run, and is the one that is measured unless the conditions name another.
pub(super) fn measure(
    opened: &Checkpoint,
    given: &Conditions,
    wanted: Wanted<'_>,
) -> Result<(Conditions, Vec<Measurement>)> {
    require!(
        given.length.is_none() && given.layers.is_none(),
        "a length or a depth is for the chains of a LEGO run; leave those out"
    );
    let count = given.inputs.unwrap_or(INPUTS);
    require!(count > 0, "{} must be at least 1", option("inputs"));
    let other = other_snapshot(opened, given)?;
    let subject = Subject::new(other.as_ref().unwrap_or(opened), given.on.as_deref())?;
    let Subject { checkpoint, run, experience } = &subject;
    let conditions = Conditions { on: Some(experience.name.clone()), inputs: Some(count), ..given.clone() };

    let inputs = subject.watched(Some(count.min(WATCHED)))?;
    let fingerprint =
        fingerprint(checkpoint, &Vec::from_iter(inputs.iter().map(|(prompt, _)| prompt.clone())))?;
    if fingerprint.iter().any(|found| !found.value.is_finite()) {
        return Ok((conditions, fingerprint));
    }
    let sets = TestSets::new(run, checkpoint)?;
    let mut values = accuracy_and_loss(checkpoint, &sets, count)?;
    let signatures = subject.signatures_on(&inputs)?;
    values.extend(head_scores(checkpoint, &inputs, &signatures)?);
    values.extend(cosines(&subject, &sets, count.min(WATCHED), wanted)?);
    values.extend(fingerprint);
    Ok((conditions, values))
}

/// The snapshot that the conditions name, unless it is the one that is open.
fn other_snapshot(opened: &Checkpoint, conditions: &Conditions) -> Result<Option<Checkpoint>> {
    let (Some(run), Some(pick)) = (Run::of(opened)?, conditions.pick()?) else { return Ok(None) };
    let is_open = opened.snapshot.as_ref().map(|open| open.step) == Some(run.snapshot(pick)?.step);
    (!is_open).then(|| run.checkpoint(pick, opened.loading())).transpose()
}

/// Every experience is scored, so that forgetting one cannot pass unnoticed.
fn accuracy_and_loss(checkpoint: &Checkpoint, sets: &TestSets<'_>, count: usize) -> Result<Vec<Measurement>> {
    let (mut accuracies, mut losses) = (Vec::new(), Vec::new());
    for experience in &sets.experiences {
        let score = Score::of(checkpoint, &experience.test, count, &|_| {})?;
        accuracies.push(Measurement::new(format!("accuracy.on_{}", experience.name), score.accuracy));
        losses.push(Measurement::new(format!("loss.on_{}", experience.name), score.loss));
    }
    Ok(accuracies.into_iter().chain(losses).collect())
}

fn cosines(
    subject: &Subject<'_>,
    sets: &TestSets<'_>,
    count: usize,
    wanted: Wanted<'_>,
) -> Result<Vec<Measurement>> {
    let last_step = subject.checkpoint.snapshot.as_ref().map_or(0, |snapshot| snapshot.step);
    compared_ends(sets.run.snapshots(), last_step, wanted, |experiences| {
        let open = |experience| sets.run.checkpoint(Pick::After(experience), subject.checkpoint.loading());
        let checkpoints = [open(experiences[0])?, open(experiences[1])?];
        let layers = layer_cosines(checkpoints.each_ref(), &subject.experience, count)?;
        let both = |layer: LayerCosine| [layer.attention_cosine, layer.attention_cosine_centered];
        Ok(layers.into_iter().map(both).collect())
    })
}
