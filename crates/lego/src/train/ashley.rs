//! The four measures of forgetting of Ashley, Ghiassian and Sutton (arXiv 2102.07686). Two of them take
//! optimiser steps, on copies of the weights; the run itself is never changed.

use ndarray::{Array2, Array3, s};

use super::{
    JUDGED,
    undefined::{IMPORTED, JOINT, UNFINISHED},
};
use crate::{
    config::{Config, DeviceName, StrategyName},
    inspect::Subject,
    runs::Run,
    task::Batch,
};
use data::{
    Result,
    analysis::{Measured, Metric, Overlap, activation_overlap},
};
use model::{Part, Site, convert::to_array};
use train::{
    Learner,
    engine::{Loss, cross_entropy},
    runs::{Log, Pick, Snapshot},
};

/// The probe set is this many test chains of each of experiences 1 and 2.
const PROBES: usize = 16;
const RETENTION_CHAINS: usize = 2000;

/// Retention, relearning, activation overlap (three ways) and pairwise interference.
pub fn ashley_metrics(run: &Run) -> Result<Vec<Metric>> {
    let config = run.config();
    let mastered = run.snapshots().iter().find(|snapshot| snapshot.label == Snapshot::MASTERED);
    let first_visit = steps_to_master(run, 1)?;
    // With nothing learned first, there is nothing to forget.
    let moment =
        first_visit.clone().and(steps_to_master(run, 2)?).and_then(|_| mastered.ok_or(UNFINISHED.to_owned()));
    let (retention, overlap, interference) = match moment {
        Ok(snapshot) => {
            let subject = Subject::at(run, snapshot, Some("1"))?;
            let retention = subject.score(&subject.test_inputs(RETENTION_CHAINS))?.accuracy()[JUDGED - 1];
            let probes =
                [config.test_chains("1", config.task.length)?, config.test_chains("2", config.task.length)?];
            let probes = config.vocabulary().encode(&probes.map(|set| set.chains(0..PROBES)).concat())?;
            (Ok(retention), overlap(&subject, &probes)?, Ok(interference(run, snapshot, &probes)?))
        }
        Err(reason) => (Err(reason.clone()), Err(reason.clone()), Err(reason)),
    };
    let relearning = match (first_visit, run.snapshot(Pick::After(2))) {
        (Err(reason), _) => Err(reason),
        _ if config.aids.curriculum => {
            Err("the length curriculum, not the model, would set the pace".to_owned())
        }
        (_, Err(_)) => Err("the run has no snapshot after experience 2".to_owned()),
        (Ok(first), Ok(snapshot)) => steps_to_relearn(run, snapshot)?.map(|again| first / again),
    };
    Ok(vec![
        Metric::new("retention", retention),
        Metric::new("relearning", relearning),
        Metric::new("activation_overlap", overlap.clone().map(|overlap| overlap.dot)),
        Metric::new("activation_overlap_cosine", overlap.clone().map(|overlap| overlap.cosine)),
        Metric::new("activation_overlap_minimum", overlap.map(|overlap| overlap.minimum)),
        Metric::new("pairwise_interference", interference),
    ])
}

fn steps_to_master(run: &Run, experience: usize) -> Result<Measured> {
    let (config, log) = (run.config(), run.log(Log::Mastery)?);
    if config.strategy.name == StrategyName::Joint {
        return Ok(Err(JOINT.to_owned()));
    }
    let row = log.rows().iter().find(|row| row.count("trained_on").is_ok_and(|number| number == experience));
    Ok(row.map(|row| row.number("steps")).transpose()?.ok_or_else(|| {
        if run.is_imported() {
            IMPORTED.to_owned()
        } else if !config.record.mastery {
            "the run was trained with record.mastery = false".to_owned()
        } else if config.task.supervised < JUDGED {
            "a4 is not supervised".to_owned()
        } else if experience > config.story().experiences.len() {
            "there is only one experience".to_owned()
        } else if !run.is_finished() {
            UNFINISHED.to_owned()
        } else {
            format!("experience {experience} was never mastered")
        }
    }))
}

/// The run's config, moved to the CPU if its device is missing, so that a run can be measured on any machine.
fn portable_config(run: &Run) -> Config {
    let mut config = run.config().clone();
    if config.compute.device.open().is_err() {
        config.compute.device = DeviceName::Cpu;
    }
    config
}

/// Repeats the first visit (its batches and rates, and a fresh optimiser) from later weights.
fn steps_to_relearn(run: &Run, snapshot: &Snapshot) -> Result<Measured> {
    let config = portable_config(run);
    if config.strategy.name == StrategyName::Custom {
        return Ok(Err(
            "the run does not hold the code of its custom strategy, so it cannot be trained again".to_owned(),
        ));
    }
    let mut learner = super::learner(&config, &run.weights(snapshot)?, config.aids.warm_start_steps)?;
    while let Some(taken) = learner.step()? {
        if taken.just_mastered {
            return Ok(Ok(taken.place.step_in_experience as f64 + 1.0));
        } else if taken.place.ends_experience {
            break;
        }
    }
    Ok(Err("experience 1 was not mastered again within the length of its first visit".to_owned()))
}

/// The activation overlap in the last layer's output, at the position where a4 is read out.
fn overlap(subject: &Subject<'_>, probes: &Batch) -> Result<std::result::Result<Overlap, String>> {
    let (encoder, model) = (subject.encoder(), &subject.config().model);
    let stream = encoder.trace(&encoder.input(probes)?, &[Site::Layer(model.layers, Part::Residual)])?;
    let stream: Array3<f32> = to_array(&stream[0])?;
    let unit =
        |(input, unit): (usize, usize)| stream[[input, probes.readout[[input, JUDGED - 1]] as usize, unit]];
    let activations = Array2::from_shape_fn((probes.inputs(), model.width), unit);
    Ok(activation_overlap(activations.view()).ok_or_else(|| "there are too few probes".to_owned()))
}

/// The mean change in one probe's loss from an optimiser step on another.
fn interference(run: &Run, snapshot: &Snapshot, probes: &Batch) -> Result<f64> {
    let (config, mut saved) = (portable_config(run), run.state(snapshot)?);
    // The state holds a copy, which would hide any later change to the snapshot.
    let weights = run.weights(snapshot)?;
    saved.weights = tch::Tensor::f_from_slice(weights.values())?;
    let supervised = config.task.supervised;
    let mut learner = super::learner(&config, &weights, snapshot.step)?;
    let rate =
        learner.plan.place(snapshot.step.saturating_sub(1)).map_or(0.0, |place| learner.plan.rate(place));
    let losses = |learner: &mut Learner<'_, Config>| -> Result<Vec<f64>> {
        let logits = learner.engine.predict(&probes.for_engine(), false)?.logits;
        let loss = |input: usize, at: usize| {
            cross_entropy(&logits.slice(s![input, at, ..]).to_vec(), probes.labels[[input, at]] as usize)
        };
        let mean =
            |input| (0..supervised).map(|at| f64::from(loss(input, at))).sum::<f64>() / supervised as f64;
        Ok((0..probes.inputs()).map(mean).collect())
    };
    let (before, mut change) = (losses(&mut learner)?, 0.0);
    for stepped_on in 0..probes.inputs() {
        learner.restore(saved.copy()?)?;
        let noise = learner.dropout(snapshot.step);
        learner.engine.backward(
            &probes.select(&[stepped_on]).for_engine(),
            supervised,
            Loss::CrossEntropy,
            noise,
        )?;
        learner.engine.update(rate)?;
        let after = losses(&mut learner)?;
        change += (0..probes.inputs())
            .filter(|&other| other != stepped_on)
            .map(|other| after[other] - before[other])
            .sum::<f64>();
    }
    Ok(change / (probes.inputs() * (probes.inputs() - 1)) as f64)
}
