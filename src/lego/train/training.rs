//! A run from its folder's present state to its end.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use serde_json::json;

use super::{
    Moment, Observer,
    evaluation::evaluate,
    followers::{Follower, followers},
    frames::{is_frame_epoch, save_frame},
    init::starting_weights,
    learner::{Learner, Progress, Taken},
    recorder::Recorder,
};
use crate::lego::{
    config::{Config, EngineChoice},
    engine::{EngineInfo, folds_attention},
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
    /// The last step was taken.
    Finished,
    /// The folder already held the finished run.
    AlreadyFinished,
    /// It was asked to stop, and saved after this step.
    Stopped(u64),
}

/// A request to train a config into a folder.
#[derive(Debug)]
pub struct Training<'a> {
    config: &'a Config,
    folder: PathBuf,
    resume: bool,
    stop: Option<&'a AtomicBool>,
    similar_runs: Vec<(&'a Config, PathBuf)>,
}

impl<'a> Training<'a> {
    /// The folder must be new or empty.
    pub fn new(config: &'a Config, folder: impl Into<PathBuf>) -> Self {
        Self { config, folder: folder.into(), resume: false, stop: None, similar_runs: Vec::new() }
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
    pub(crate) fn along_with(self, similar_runs: Vec<(&'a Config, PathBuf)>) -> Self {
        Self { similar_runs, ..self }
    }

    /// Trains. However often it is stopped or killed and resumed, the files end with the same bytes.
    pub fn run(self, observers: &mut [&mut dyn Observer]) -> Result<Ending> {
        let config = self.config;
        config.check()?;
        // A run that has saved needs its starting model no more, so a lack of that is an error only if it has not.
        let (start, lacking) = match starting_weights(config) {
            Err(error) if self.resume && Run::open(&self.folder).is_ok() => {
                (Weights::zeros(&config.shape()), Some(error))
            }
            start => (start?, None),
        };
        let mut learner = Learner::new(config, &start, 0)?;
        drop(start);
        let Opened::Unfinished(writer, saved) =
            RunWriter::open::<Progress>(&self.folder, config, self.resume, provenance(config))?
        else {
            return Ok(Ending::AlreadyFinished);
        };
        let fresh = saved.is_none();
        lacking.filter(|_| fresh).map_or(Ok(()), Err)?;
        let followers = followers((config, saved.as_deref()), &self.similar_runs, &provenance(config));
        saved.map(|saved| learner.restore(*saved)).transpose()?;
        let mut trainer =
            Trainer { learner, recorder: Recorder { config, writer: *writer }, followers, observers };
        let moment = trainer.moment();
        trainer.tell(|observer| observer.begin(moment))?;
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

fn provenance(config: &Config) -> Provenance {
    let EngineInfo { engine, threads, instruction_set } = EngineInfo::resolve(&config.compute);
    Provenance {
        from_step: 0,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        numerics: numerics_of(config),
        engine,
        device: config.compute.device,
        threads,
        instruction_set: instruction_set.to_string(),
        folded_dropout: engine == EngineChoice::Fused
            && folds_attention(&config.model)
            && config.model.attention_dropout > 0.0,
    }
}

struct Trainer<'a, 'b, 'c> {
    learner: Learner,
    recorder: Recorder<'a>,
    followers: Vec<Follower<'a>>,
    observers: &'b mut [&'c mut dyn Observer],
}

impl<'a> Trainer<'a, '_, '_> {
    fn recorders(&mut self) -> impl Iterator<Item = &mut Recorder<'a>> {
        [&mut self.recorder]
            .into_iter()
            .chain(self.followers.iter_mut().map(|follower| &mut follower.recorder))
    }

    fn save(&mut self) -> Result<()> {
        let step = self.learner.progress.steps;
        self.followers.iter().try_for_each(|one| one.recorder.writer.save(step, self.learner.state()?))?;
        self.recorder.writer.save(step, self.learner.state()?)
    }

    /// Saves those that share no further step, for their own training to resume.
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

    fn tell(&mut self, event: impl Fn(&mut dyn Observer) -> Result<()>) -> Result<()> {
        self.recorders().try_for_each(|recorder| event(recorder))?;
        self.observers.iter_mut().try_for_each(|observer| event(*observer))
    }

    fn snapshot(&mut self, label: &str) -> Result<()> {
        let Moment { step, epoch, experience: trained_on, .. } = self.moment();
        let (snapshot, weights) =
            (Snapshot { step, epoch, trained_on, label: label.to_owned() }, self.learner.weights()?);
        self.tell(|observer| observer.snapshot(&snapshot, &weights))
    }

    /// One step, and all that is due after it.
    fn advance(&mut self) -> Result<()> {
        let (config, taken) = (self.recorder.config, self.learner.step()?);
        let moment = self.moment();
        self.tell(|observer| observer.step(moment))?;
        let Some(Taken { place, just_mastered }) = taken else {
            return if moment.step == config.aids.warm_start_steps {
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
            } else if moment.epoch.is_multiple_of(config.record.every) {
                self.snapshot(&format!("epoch-{}", moment.epoch))?;
            } else if config.record.capture {
                let all = [&self.recorder].into_iter().chain(self.followers.iter().map(|one| &one.recorder));
                for recorder in all.filter(|recorder| is_frame_epoch(recorder.config, moment.epoch)) {
                    save_frame(recorder, moment.step, &self.learner.weights()?)?;
                }
            }
        }
        Ok(())
    }

    fn report_epoch(&mut self, moment: Moment) -> Result<()> {
        let (config, engine) = (self.recorder.config, &mut *self.learner.engine);
        let reports = evaluate(engine, config)?;
        if !reports.iter().flat_map(|report| report.score.loss()).all(f64::is_finite) {
            return Err(Error::Diverged { step: moment.step });
        }
        for Follower { recorder, .. } in &mut self.followers {
            // Another story has other test sets.
            let own = (recorder.config.task != config.task)
                .then(|| evaluate(engine, recorder.config))
                .transpose()?;
            recorder.epoch(moment, own.as_deref().unwrap_or(&reports))?;
        }
        self.recorder.epoch(moment, &reports)?;
        self.observers.iter_mut().try_for_each(|observer| observer.epoch(moment, &reports))
    }
}
