//! How long the runs of a study of text will take.

use std::{
    collections::HashMap,
    path::Path,
    time::{Duration, Instant},
};

use data::Result;
use study::{Cache, Status, StudyRun};
use train::{Learner, Task, config::StrategyConfig};

use super::{Study, Text};
use crate::{Config, TextTask};

/// Steps are timed for this long, but at least one is.
const TIMED: Duration = Duration::from_millis(200);

/// The seconds that each run would take from its start: 0 if it is trained, and `None` if it cannot run here.
/// What a strategy adds is left out.
pub fn estimate_seconds(study: &Study, cache: &Cache) -> Vec<Option<f64>> {
    let (mut known, first) = (HashMap::new(), &study.runs[0].job.config);
    let estimate = |run: &StudyRun<Text>| {
        if matches!(cache.status(&run.job), Status::Finished | Status::Unmeasured) {
            return Some(0.0);
        }
        // Runs that differ only in what costs no time share one timing.
        let plain = Config { strategy: StrategyConfig::default(), ..run.job.config.clone() };
        let mut alike = Config { seed: first.seed, ..plain.clone() };
        let (train, usual) = (&mut alike.train.shared, &first.train);
        (train.lr, train.weight_decay, train.replay) = (usual.lr.clone(), usual.weight_decay, usual.replay);
        // A folder without a run, so that the task opens at its start.
        *known.entry(alike.identity()).or_insert_with(|| time(&plain, &cache.folder().join("timing")).ok())
    };
    study.runs.iter().map(estimate).collect()
}

fn time(config: &Config, folder: &Path) -> Result<f64> {
    let task = TextTask::open(config, folder)?;
    let mut learner = Learner::new(&task, task.start()?, 0)?;
    let steps = learner.plan.steps();
    // The first step also allocates.
    if steps > 1 {
        learner.step()?;
    }
    let (began, mut timed) = (Instant::now(), 0);
    while timed == 0 || began.elapsed() < TIMED && learner.progress.steps < steps {
        learner.step()?;
        timed += 1;
    }
    let step = began.elapsed().as_secs_f64() / f64::from(timed);
    let began = Instant::now();
    task.test_sets().iter().try_for_each(|set| task.evaluate(&mut *learner.engine, set).map(drop))?;
    let evaluation = began.elapsed().as_secs_f64();
    let evaluations =
        1 + (0..steps).filter(|&taken| task.is_evaluated(taken + 1, learner.plan.place(taken))).count();
    Ok(step * steps as f64 + evaluation * evaluations as f64)
}
