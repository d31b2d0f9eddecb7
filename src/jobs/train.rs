//! Training a model on a story's experiences.

use std::{path::PathBuf, sync::atomic::AtomicBool};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{ConfigOptions, Outcome, Progress, common::text::accuracy_grid};
use data::{
    Error, Result,
    error::require,
    options::option,
    store::{OutputKind, Outputs},
};
use lego::{
    config::{Config, ConfigBuilder},
    inspect::Logs,
    runs::{Pick, Run, Snapshot},
    tensorboard::TensorBoard,
    train::{Ending, EpochReport, Moment, Observer, Training, start_from, with_defaults_of_its_start},
};
use model::Weights;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct TrainOptions {
    /// The run's folder; it must be new or empty, unless you resume
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Go on with the run in that folder, or begin it if there is none
    #[arg(long)]
    pub resume: bool,
    /// Start from this run or imported model, with its sizes, instead of from random weights; a
    /// pretrained model trains at a rate of 5e-5, unless you set one
    #[arg(long, value_name = "RUN")]
    pub init: Option<String>,
    /// With --init, start from the snapshot after this experience [default: the last snapshot]
    #[arg(long, value_name = "K", requires = "init")]
    pub init_after: Option<usize>,
    /// Also write curves and attention images to this folder, for TensorBoard
    #[arg(long, value_name = "DIR")]
    pub tensorboard: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub config: ConfigOptions,
}

/// Progress that is also told of the milestones of a run.
pub trait TrainProgress: Progress {
    fn begin(&self, _config: &Config, _moment: Moment) -> Result<()> {
        Ok(())
    }

    /// `status` names the experience and its last epoch, with some accuracies.
    fn ended_experience(&self, _status: &str) {}
}

#[derive(Debug)]
pub struct TrainReport {
    pub folder: PathBuf,
    /// Whether the folder already held the finished run.
    pub was_finished: bool,
    /// Each test set's name, and its accuracy by chain position after the last epoch.
    pub accuracy_by_set: Vec<(String, Vec<f64>)>,
    pub warnings: Vec<String>,
}

/// Once `stop` is set, it saves the run and fails with [`Error::Stopped`].
pub fn train(
    options: &TrainOptions,
    stop: &AtomicBool,
    observer: Option<&mut dyn Observer>,
    progress: &dyn TrainProgress,
) -> Result<TrainReport> {
    options.check_outputs()?;
    let (config, folder) = (options.resolve()?, options.out.clone());
    let mut board =
        options.tensorboard.as_ref().map(|events| TensorBoard::new(&config, events)).transpose()?;
    let mut status = Status { config: &config, progress, line: String::new() };
    let mut observers: Vec<&mut dyn Observer> = Vec::new();
    observers.extend(board.as_mut().map(|board| board as &mut dyn Observer));
    observers.extend(observer.map(|observer| observer as &mut dyn Observer));
    observers.push(&mut status);
    let training = Training::new(&config, &folder).resume(options.resume).stop_on(stop);
    // Training must not be interrupted within a step. It stops between steps, where it can save.
    let ending = data::interrupt::interruptible(|| false, || training.run(&mut observers))?;
    if let Ending::Stopped(step) = ending {
        return Err(Error::Stopped(format!(
            "stopped after step {step}; {} is saved, and {} goes on with it",
            folder.display(),
            option("resume")
        )));
    }

    let run = Run::open(&folder)?;
    let (logs, length) = (Logs::of(&run)?, config.task.length);
    let log = logs.accuracy_log()?;
    let at_end = |set: String| {
        let accuracy = (1..=length).filter_map(|at| log.at_end(log.experiences(), &set, at).ok()).collect();
        (set, accuracy)
    };
    Ok(TrainReport {
        folder,
        was_finished: ending == Ending::AlreadyFinished,
        accuracy_by_set: config.story().test_sets.into_iter().map(|set| at_end(set.name)).collect(),
        warnings: logs.warning().into_iter().chain(config.warnings(length)).collect(),
    })
}

impl TrainOptions {
    fn holds_run(&self) -> bool {
        self.out.join("run.toml").exists()
    }

    fn check_outputs(&self) -> Result<()> {
        let mut outputs = Outputs::reading(self.config.settings.config.as_slice());
        outputs.add(&self.out, OutputKind::Folder)?;
        let events = if self.holds_run() { OutputKind::Folder } else { OutputKind::NewEvents };
        self.tensorboard.iter().try_for_each(|folder| outputs.add(folder, events))
    }

    /// The settings of the run that is resumed, then those of the starting model, then the options.
    fn resolve(&self) -> Result<Config> {
        require!(
            self.init.is_some() || self.init_after.is_none(),
            "{} chooses a snapshot of {}; give that too",
            option("init-after"),
            option("init")
        );
        let has_begun = self.resume && self.holds_run();
        let earlier = match has_begun {
            true => ConfigBuilder::from_config(Run::open(&self.out)?.config()),
            false => ConfigBuilder::new(),
        };
        let pick = self.init_after.map(Pick::After).unwrap_or_default();
        let earlier = self.init.iter().try_fold(earlier, |builder, run| start_from(builder, run, pick))?;
        let mut builder = self.config.over(earlier)?;
        // A run that has begun has all its settings, and its starting model may be gone.
        if !has_begun && self.init.is_none() {
            builder = with_defaults_of_its_start(builder)?;
        }
        builder.build()
    }
}

impl TrainReport {
    pub fn outcome(&self) -> Outcome {
        let Self { folder, accuracy_by_set, warnings, .. } = self;
        let text = format!(
            "Accuracy at the end:\n{}\nSaved in {}",
            accuracy_grid(accuracy_by_set.clone()),
            folder.display()
        );
        let by_set = Value::from_iter(accuracy_by_set.clone());
        let json =
            json!({ "folder": folder.to_string_lossy(), "accuracy_by_set": by_set, "warnings": warnings });
        Outcome { notes: warnings.clone(), ..Outcome::new(text, json) }
    }
}

/// Turns the events of training into progress, with a line about the latest epoch.
struct Status<'a> {
    config: &'a Config,
    progress: &'a dyn TrainProgress,
    line: String,
}

impl Observer for Status<'_> {
    fn begin(&mut self, moment: Moment) -> Result<()> {
        self.progress.begin(self.config, moment)
    }

    fn step(&mut self, moment: Moment) -> Result<()> {
        self.progress.report(moment.step as f64 / moment.steps as f64, &self.line);
        Ok(())
    }

    fn epoch(&mut self, moment: Moment, reports: &[EpochReport]) -> Result<()> {
        let accuracy = reports[moment.experience - 1].score.accuracy();
        let shown = accuracy.iter().zip(1..).skip(self.config.task.supervised - 1).take(3);
        let shown: Vec<_> = shown.map(|(accuracy, at): (_, usize)| format!("a{at} {accuracy:.2}")).collect();
        self.line = format!("experience {}, epoch {}: {}", moment.experience, moment.epoch, shown.join("  "));
        Ok(())
    }

    fn snapshot(&mut self, snapshot: &Snapshot, _: &Weights) -> Result<()> {
        if snapshot.ends_experience() {
            self.progress.ended_experience(&self.line);
        }
        Ok(())
    }
}
