//! A run from its folder's present state to its end.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    EpochReport, Event, Learner, Moment, Progress, Taken, Task,
    config::{EngineChoice, RunConfig, Settings},
    engine::{Engine, EngineInfo, folds_attention},
    followers::{Follower, followers},
    recorder::{Recorder, is_frame_epoch},
    runs::{Log, Opened, Provenance, Run, RunWriter, Snapshot, numerics_of},
};
use data::{Error, Result, analysis::Table};
use model::Weights;

/// The most work that a killed process loses, unless saving is slow.
const SAVE_EVERY: Duration = Duration::from_secs(5);
/// Training goes on for at least this many times as long as the last save took.
const WORK_PER_SAVE: u32 = 50;

/// How a call of [`Training::run`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    /// The folder already held the finished run.
    AlreadyFinished,
    /// Training was asked to stop, and saved after this step.
    Stopped(u64),
}

/// A request to train a task into a folder.
#[derive(Debug)]
pub struct Training<'a, T> {
    task: &'a T,
    folder: PathBuf,
    resume: bool,
    stop: Option<&'a AtomicBool>,
    similar_runs: Vec<(&'a T, PathBuf)>,
}

impl<'a, T: Task> Training<'a, T> {
    /// The folder must be new or empty.
    pub fn new(task: &'a T, folder: impl Into<PathBuf>) -> Self {
        Self { task, folder: folder.into(), resume: false, stop: None, similar_runs: Vec::new() }
    }

    /// Lets the folder hold this same run, at any stage, and goes on from its last save.
    #[must_use]
    pub fn resume(self, resume: bool) -> Self {
        Self { resume, ..self }
    }

    /// Saves and returns after the step in which the flag becomes true.
    #[must_use]
    pub fn stop_on(self, flag: &'a AtomicBool) -> Self {
        Self { stop: Some(flag), ..self }
    }

    /// Also writes into the folders of these runs whatever steps they have in common with this one.
    pub fn along_with(self, similar_runs: Vec<(&'a T, PathBuf)>) -> Self {
        Self { similar_runs, ..self }
    }

    /// Trains. However often it is stopped or killed and resumed, the files end with the same bytes.
    /// The observer cannot change training, except to end it by returning an error.
    pub fn run(self, mut observer: impl FnMut(Event<'_, T>) -> Result<()>) -> Result<Ending> {
        let task = self.task;
        task.check()?;
        // A run that has saved does not need its starting model, so a missing model is an error only for a fresh run.
        let (start, missing_start) = match task.starting_weights() {
            Err(error) if self.resume && Run::<T>::open(&self.folder).is_ok() => {
                (Weights::zeros(&task.shape()), Some(error))
            }
            start => (start?, None),
        };
        let mut learner = Learner::new(task, &start, 0)?;
        drop(start);
        let Opened::Unfinished(writer, saved) =
            RunWriter::open::<Progress<T::Curriculum>>(&self.folder, task, self.resume, provenance(task))?
        else {
            return Ok(Ending::AlreadyFinished);
        };
        let fresh = saved.is_none();
        missing_start.filter(|_| fresh).map_or(Ok(()), Err)?;
        let followers = followers(task, saved.as_deref(), &self.similar_runs, &provenance(task));
        saved.map(|saved| learner.restore(*saved)).transpose()?;
        let recorder = Recorder { task, writer: *writer };
        let mut trainer = Trainer { learner, recorder, followers, observer: &mut observer };
        let moment = trainer.moment();
        (trainer.observer)(Event::Begin(moment))?;
        if fresh {
            trainer.snapshot(Snapshot::START)?;
        }
        let mut next_save = Instant::now() + SAVE_EVERY;
        while trainer.learner.progress.steps < moment.steps {
            let stopping = self.stop.is_some_and(|flag| flag.load(Ordering::Relaxed));
            if stopping || Instant::now() >= next_save {
                let (began, step) = (Instant::now(), trainer.learner.progress.steps);
                trainer.save()?;
                if stopping {
                    return Ok(Ending::Stopped(step));
                }
                next_save = Instant::now() + SAVE_EVERY.max(began.elapsed() * WORK_PER_SAVE);
            }
            trainer.advance()?;
            trainer.release_followers()?;
        }
        trainer.recorder.writer.finish().map(|()| Ending::Finished)
    }
}

fn provenance(config: &impl RunConfig) -> Provenance {
    let Settings { model, compute, .. } = config.settings();
    let EngineInfo { engine, threads, instruction_set } = EngineInfo::resolve(compute);
    Provenance {
        from_step: 0,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        numerics: numerics_of(config),
        engine,
        device: compute.device,
        threads,
        instruction_set: instruction_set.to_string(),
        folded_dropout: engine == EngineChoice::Fused
            && folds_attention(model)
            && model.attention_dropout > 0.0,
    }
}

struct Trainer<'a, 'b, T: Task> {
    learner: Learner<'a, T>,
    recorder: Recorder<'a, T>,
    followers: Vec<Follower<'a, T>>,
    observer: &'b mut dyn FnMut(Event<'_, T>) -> Result<()>,
}

impl<'a, T: Task> Trainer<'a, '_, T> {
    fn recorders(&mut self) -> impl Iterator<Item = &mut Recorder<'a, T>> {
        [&mut self.recorder]
            .into_iter()
            .chain(self.followers.iter_mut().map(|follower| &mut follower.recorder))
    }

    fn save(&mut self) -> Result<()> {
        let step = self.learner.progress.steps;
        self.followers.iter().try_for_each(|one| one.recorder.writer.save(step, self.learner.state()?))?;
        self.recorder.writer.save(step, self.learner.state()?)
    }

    /// Saves and releases the followers that share no further step, for their own training to resume.
    fn release_followers(&mut self) -> Result<()> {
        let step = self.learner.progress.steps;
        if self.followers.iter().any(|follower| follower.last_step == step) {
            self.save()?;
            self.followers.retain(|follower| follower.last_step > step);
        }
        Ok(())
    }

    fn moment(&self) -> Moment {
        let (step, plan) = (self.learner.progress.steps, &self.learner.plan);
        let last = step.checked_sub(1).and_then(|taken| plan.place(taken));
        Moment {
            step,
            steps: plan.steps(),
            epoch: last.map_or(0, |place| place.epoch + usize::from(place.ends_epoch)),
            experience: last.map_or(1, |place| place.experience + 1),
        }
    }

    fn snapshot(&mut self, label: &str) -> Result<()> {
        let Moment { step, epoch, experience: trained_on, .. } = self.moment();
        let (snapshot, weights) =
            (Snapshot { step, epoch, trained_on, label: label.to_owned() }, self.learner.weights()?);
        self.recorders().try_for_each(|recorder| recorder.snapshot(&snapshot, &weights))?;
        (self.observer)(Event::Snapshot(&snapshot, &weights))
    }

    /// One step, and all that is due after it.
    fn advance(&mut self) -> Result<()> {
        let (settings, taken) = (self.recorder.task.settings(), self.learner.step()?);
        let moment = self.moment();
        (self.observer)(Event::Step(moment))?;
        let Some(Taken { place, just_mastered }) = taken else {
            return if moment.step == settings.warm_start_steps {
                self.snapshot(Snapshot::WARM_START)
            } else {
                Ok(())
            };
        };
        if just_mastered {
            let row = json!({ "trained_on": moment.experience, "step": moment.step, "steps": place.step_in_experience + 1 });
            let row = Table::of([row]);
            self.recorders().try_for_each(|recorder| recorder.writer.append(Log::Mastery, &row))?;
            if moment.experience == 2 {
                let state = self.learner.state()?;
                self.recorders().try_for_each(|recorder| recorder.writer.keep_state(moment.step, &state))?;
                self.snapshot(Snapshot::MASTERED)?;
            }
        }
        if place.ends_epoch {
            self.report_epoch(moment)?;
            if place.ends_experience {
                self.snapshot(&Snapshot::label_after(moment.experience))?;
            } else if moment.epoch.is_multiple_of(settings.record.every) {
                self.snapshot(&format!("epoch-{}", moment.epoch))?;
            } else if settings.record.capture {
                let all = [&self.recorder].into_iter().chain(self.followers.iter().map(|one| &one.recorder));
                for recorder in all.filter(|recorder| is_frame_epoch(recorder.task, moment.epoch)) {
                    recorder.frame(moment.step, &self.learner.weights()?)?;
                }
            }
        }
        Ok(())
    }

    fn report_epoch(&mut self, moment: Moment) -> Result<()> {
        let (task, engine) = (self.recorder.task, &mut *self.learner.engine);
        let reports = evaluate(engine, task)?;
        if !reports.iter().flat_map(|report| report.score.loss()).all(f64::is_finite) {
            return Err(Error::Diverged { step: moment.step });
        }
        for Follower { recorder, .. } in &mut self.followers {
            let own = (!recorder.task.has_test_sets_of(task))
                .then(|| evaluate(engine, recorder.task))
                .transpose()?;
            recorder.epoch(moment, own.as_deref().unwrap_or(&reports))?;
        }
        self.recorder.epoch(moment, &reports)?;
        (self.observer)(Event::Epoch(moment, &reports))
    }
}

fn evaluate<T: Task>(engine: &mut dyn Engine, task: &T) -> Result<Vec<EpochReport<T::AttentionSummary>>> {
    task.test_sets().iter().map(|set| task.evaluate(engine, set)).collect()
}
