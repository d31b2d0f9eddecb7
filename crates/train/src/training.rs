//! A run from its folder's present state to its end.

use std::{
    fmt,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    Event, Learner, Live, Moment, Place, Progress, ReportRows, Taken, Task,
    config::{EngineChoice, RunConfig, Settings, StrategyName},
    engine::{Engine, EngineInfo, folds_attention},
    followers::{Follower, followers},
    recorder::{Recorder, is_frame_epoch},
    runs::{Log, Memory, Opened, Provenance, Run, RunWriter, Snapshot, numerics_of},
    strategy::Strategy,
};
use data::{Error, Result, analysis::Table};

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
pub struct Training<'a, T: Task> {
    pub(crate) task: &'a T,
    folder: PathBuf,
    resume: bool,
    stop: Option<&'a AtomicBool>,
    similar_runs: Vec<(&'a T, PathBuf)>,
    strategy: Option<Box<dyn Strategy<T> + 'a>>,
}

impl<T: Task> fmt::Debug for Training<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Training").field("folder", &self.folder).finish_non_exhaustive()
    }
}

impl<'a, T: Task> Training<'a, T> {
    /// The folder must be new or empty.
    pub fn new(task: &'a T, folder: impl Into<PathBuf>) -> Self {
        Self {
            task,
            folder: folder.into(),
            resume: false,
            stop: None,
            similar_runs: Vec::new(),
            strategy: None,
        }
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

    /// Hands in the strategy of a config whose `strategy.name` is `custom`. The run shares no steps with others.
    #[must_use]
    pub fn with_strategy(self, strategy: Box<dyn Strategy<T> + 'a>) -> Self {
        Self { strategy: Some(strategy), ..self }
    }

    /// Trains. However often it is stopped or killed and resumed, the files end with the same bytes.
    /// The observer cannot change training, except to end it by returning an error.
    pub fn run(self, mut observer: impl FnMut(Event<'_, T>, &mut Live<'_>) -> Result<()>) -> Result<Ending> {
        let (task, config) = (self.task, self.task.config());
        config.check()?;
        config.settings().strategy.check_handed_in(self.strategy.is_some())?;
        // A run that has saved does not need its starting model, so a missing model is an error only for a fresh run.
        let (start, missing_start) = match task.start() {
            Err(error) if self.resume && Run::<T::Config>::open(&self.folder).is_ok() => {
                match task.stand_in() {
                    Some(stand_in) => (stand_in, Some(error)),
                    None => return Err(error),
                }
            }
            start => (start?, None),
        };
        let mut learner = Learner::new(task, start, 0)?;
        let provenance = provenance(config, &*learner.engine);
        let Opened::Unfinished(writer, saved) = RunWriter::open::<Progress<T::Curriculum>>(
            &self.folder,
            config,
            self.resume,
            provenance.clone(),
        )?
        else {
            return Ok(Ending::AlreadyFinished);
        };
        let fresh = saved.is_none();
        missing_start.filter(|_| fresh).map_or(Ok(()), Err)?;
        let followers = match self.strategy {
            Some(strategy) => {
                learner.strategy = strategy;
                Vec::new()
            }
            None => followers(task, saved.as_deref(), &self.similar_runs, &provenance),
        };
        saved.map(|saved| learner.restore(*saved)).transpose()?;
        let recorder = Recorder { task, writer: *writer };
        let mut trainer = Trainer { learner, recorder, followers, observer: &mut observer };
        let moment = trainer.moment();
        let measures = trainer.observe(Event::Begin(moment))?;
        if fresh {
            // Only here, so that the log does not depend on how often the run was resumed.
            trainer.recorder.measures(moment, &measures)?;
            trainer.snapshot(Snapshot::START)?;
            trainer.evaluate_if_due(None)?;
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

fn provenance(config: &impl RunConfig, engine: &dyn Engine) -> Provenance {
    let Settings { model, compute, .. } = config.settings();
    let EngineInfo { threads, instruction_set, .. } = EngineInfo::resolve(compute);
    let engine = if engine.is_fused() { EngineChoice::Fused } else { EngineChoice::Libtorch };
    Provenance {
        from_step: 0,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        numerics: numerics_of(config),
        engine,
        device: compute.device,
        threads,
        instruction_set: instruction_set.to_string(),
        folded_dropout: engine == EngineChoice::Fused
            && model.is_some_and(|model| folds_attention(model) && model.attention_dropout > 0.0),
    }
}

type Observer<'a, T> = dyn FnMut(Event<'_, T>, &mut Live<'_>) -> Result<()> + 'a;

struct Trainer<'a, 'b, T: Task> {
    learner: Learner<'a, T>,
    recorder: Recorder<'a, T>,
    followers: Vec<Follower<'a, T>>,
    observer: &'b mut Observer<'b, T>,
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

    /// Tells the observer of an event, and returns the measures that it recorded.
    fn observe(&mut self, event: Event<'_, T>) -> Result<Vec<(String, f64)>> {
        let mut live = Live { engine: self.learner.active_engine(), measures: Vec::new() };
        (self.observer)(event, &mut live).map(|()| live.measures)
    }

    fn tell(&mut self, event: Event<'_, T>) -> Result<()> {
        let (moment, measures) = (self.moment(), self.observe(event)?);
        self.recorder.measures(moment, &measures)
    }

    fn snapshot(&mut self, label: &str) -> Result<()> {
        let Moment { step, epoch, experience: trained_on, .. } = self.moment();
        let (snapshot, weights) =
            (Snapshot { step, epoch, trained_on, label: label.to_owned() }, self.learner.weights()?);
        self.recorders().try_for_each(|recorder| recorder.snapshot(&snapshot, &weights))?;
        self.tell(Event::Snapshot(&snapshot, &weights))
    }

    /// One step, and all that is due after it.
    fn advance(&mut self) -> Result<()> {
        let (settings, taken) = (self.recorder.task.settings(), self.learner.step()?);
        let moment = self.moment();
        self.tell(Event::Step(moment))?;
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
                let mut state = self.learner.state()?;
                // No measure can use the memory of a custom strategy, whose bytes may depend on where the run was resumed.
                if settings.strategy.name == StrategyName::Custom {
                    state.memory = Memory::default();
                }
                self.recorders().try_for_each(|recorder| recorder.writer.keep_state(moment.step, &state))?;
                self.snapshot(Snapshot::MASTERED)?;
            }
        }
        self.evaluate_if_due(Some(place))?;
        if place.ends_epoch {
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

    fn evaluate_if_due(&mut self, place: Option<Place>) -> Result<()> {
        let (task, moment) = (self.recorder.task, self.moment());
        if !task.is_evaluated(moment.step, place) {
            return Ok(());
        }
        let engine = &mut *self.learner.engine;
        let (reports, rows) = evaluate(engine, task)?;
        if !rows.iter().all(|rows| rows.is_finite) {
            return Err(Error::Diverged { step: moment.step });
        }
        for Follower { recorder, .. } in &mut self.followers {
            let own = (!recorder.task.has_test_sets_of(task))
                .then(|| evaluate(engine, recorder.task))
                .transpose()?;
            recorder.evaluation(moment, own.as_ref().map_or(&rows, |(_, rows)| rows))?;
        }
        self.recorder.evaluation(moment, &rows)?;
        self.tell(Event::Epoch(moment, &reports))
    }
}

/// A report on each test set, and its rows.
fn evaluate<T: Task>(engine: &mut dyn Engine, task: &T) -> Result<(Vec<T::Report>, Vec<ReportRows>)> {
    let measure = |set: &String| {
        let report = task.evaluate(engine, set)?;
        T::rows(&report).map(|rows| (report, rows))
    };
    task.test_sets().iter().map(measure).collect()
}
