use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    time::Instant,
};

use crate::{
    config::{Config, ConfigBuilder},
    engine::EngineInfo,
    lego::runs::{Pick, Run, Snapshot},
    tensorboard::TensorBoard,
    train::{
        Ending, EpochReport, Moment, Observer, Training, estimate_seconds, start_from,
        with_defaults_of_its_start,
    },
};
use data::{Error, Result};
use indicatif::ProgressBar;
use model::Weights;
use serde_json::json;

use super::{
    call::Call,
    options::{ConfigOptions, Json},
    outcome::Outcome,
    output::{accuracy_grid, duration, progress_bar},
};

/// Train a model on a story's experiences, one after another
///
/// Ctrl-C or SIGTERM saves and exits. After that, or after any crash, --resume ends with the same files
/// as a run that was never stopped.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  lego-interp train --arch bert --seed 3 --set train.replay=0.01 --out checkpoints/mine"
)]
pub struct Arguments {
    /// The run's folder; it must be new or empty, unless you resume
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Go on with the run in that folder, or begin it if there is none
    #[arg(long)]
    resume: bool,
    /// Start from this run or imported model, with its sizes, instead of from random weights; a
    /// pretrained model trains at a rate of 5e-5, unless you set one
    #[arg(long, value_name = "RUN")]
    init: Option<String>,
    /// With --init, start from the snapshot after this experience [default: the last snapshot]
    #[arg(long, value_name = "K", requires = "init")]
    init_after: Option<usize>,
    /// Also write curves and attention images to this folder, for TensorBoard
    #[arg(long, value_name = "DIR")]
    tensorboard: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigOptions,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        let stop = call.stop_flag()?;
        let has_begun = self.resume && self.out.join("run.toml").exists();
        let earlier = match has_begun {
            true => ConfigBuilder::from_config(Run::open(&self.out)?.config()),
            false => ConfigBuilder::new(),
        };
        let pick = self.init_after.map(Pick::After).unwrap_or_default();
        let earlier = self.init.iter().try_fold(earlier, |builder, run| start_from(builder, run, pick))?;
        let mut builder = self.config.over(earlier)?;
        // A run that has begun has all its settings, and its start may be gone.
        if !has_begun && self.init.is_none() {
            builder = with_defaults_of_its_start(builder)?;
        }
        let config = builder.build()?;
        let (began, mut bar) = (
            Instant::now(),
            Bar { call, stop: &stop, config: &config, bar: ProgressBar::hidden(), status: String::new() },
        );
        let mut board =
            self.tensorboard.as_ref().map(|folder| TensorBoard::new(&config, folder)).transpose()?;
        let mut observers = Vec::from_iter(board.as_mut().map(|board| board as &mut dyn Observer));
        let mut own = call.host.and_then(|host| host.observer());
        observers.extend(own.as_mut().map(|own| &mut **own as &mut dyn Observer));
        observers.push(&mut bar);
        let training = Training::new(&config, &self.out).resume(self.resume).stop_on(&stop);
        // It stops between steps, where it can save.
        let ending = data::interrupt::interruptible(|| false, || training.run(&mut observers));
        bar.bar.finish_and_clear();
        match ending? {
            Ending::Stopped(step) => {
                let folder = self.out.display();
                return Err(Error::Failed(format!(
                    "stopped after step {step}; {folder} is saved, and --resume goes on with it"
                )));
            }
            Ending::AlreadyFinished => call.note("The run was already finished."),
            _ => call.note(format!("Finished in {}.", duration(began.elapsed().as_secs_f64()))),
        }
        self.report(call, &Run::open(&self.out)?)
    }

    /// The accuracy on every test set after the last epoch.
    fn report(&self, call: &Call<'_>, run: &Run) -> Result<Outcome> {
        let (logs, config) = (crate::inspect::Logs::of(run)?, run.config());
        let log = logs.accuracy_log()?;
        let last = |set: String| {
            let accuracy = (1..=config.task.length)
                .filter_map(|at| log.at_end(log.experiences(), &set, at).ok())
                .collect();
            (set, accuracy)
        };
        let sets: Vec<(_, Vec<f64>)> =
            config.story().test_sets.into_iter().map(|set| last(set.name)).collect();
        let warnings = Vec::from_iter(logs.warning().into_iter().chain(config.warnings(config.task.length)));
        warnings.iter().for_each(|warning| call.note(format!("warning: {warning}")));
        let by_set = serde_json::Value::from_iter(sets.clone());
        let json =
            json!({ "folder": self.out.to_string_lossy(), "accuracy_by_set": by_set, "warnings": warnings });
        Ok(Outcome::new(
            format!("Accuracy at the end:\n{}\nSaved in {}", accuracy_grid(sets), self.out.display()),
            json,
        ))
    }
}

struct Bar<'a> {
    call: &'a Call<'a>,
    stop: &'a AtomicBool,
    config: &'a Config,
    bar: ProgressBar,
    status: String,
}

impl Observer for Bar<'_> {
    fn begin(&mut self, moment: Moment) -> Result<()> {
        let Config { model, task, compute, aids, seed, .. } = self.config;
        let EngineInfo { engine, threads, .. } = EngineInfo::resolve(compute);
        let left = estimate_seconds(self.config)? * (1.0 - moment.step as f64 / moment.steps as f64);
        self.call.note(format!(
            "{} (layers {}, heads {}, width {}), {} encoding, story {}, strategy {}, replay {}, seed {seed}, aids: {}\n\
             From step {} of {} on {} ({engine} engine, threads: {threads}); expect about {}.",
            model.arch.name().to_uppercase(),
            model.layers,
            model.heads,
            model.width,
            task.encoding,
            task.story,
            self.config.strategy.name,
            self.config.train.replay,
            aids.summary(),
            moment.step,
            moment.steps,
            compute.device,
            duration(left),
        ));
        if self.call.host.is_none() {
            self.bar = progress_bar(moment.steps).with_position(moment.step);
            self.bar.reset_eta();
        }
        Ok(())
    }

    fn step(&mut self, moment: Moment) -> Result<()> {
        self.bar.set_position(moment.step);
        if let Some(host) = self.call.host {
            host.progress(moment.step as f64 / moment.steps as f64, &self.status);
            self.stop.fetch_or(host.should_stop(), Ordering::Relaxed);
        }
        Ok(())
    }

    fn epoch(&mut self, moment: Moment, reports: &[EpochReport]) -> Result<()> {
        let accuracy = reports[moment.experience - 1].score.accuracy();
        let shown = accuracy.iter().zip(1..).skip(self.config.task.supervised - 1).take(3);
        let shown: Vec<_> = shown.map(|(accuracy, at): (_, usize)| format!("a{at} {accuracy:.2}")).collect();
        self.status =
            format!("experience {}, epoch {}: {}", moment.experience, moment.epoch, shown.join("  "));
        self.bar.set_message(self.status.clone());
        Ok(())
    }

    fn snapshot(&mut self, snapshot: &Snapshot, _: &Weights) -> Result<()> {
        if snapshot.ends_experience() {
            self.bar.suspend(|| self.call.note(format!("Ended {}", self.status)));
        }
        Ok(())
    }
}
