use std::{path::PathBuf, time::Instant};

use indicatif::ProgressBar;
use lego_interp::{
    Error, Result,
    config::{Config, ConfigBuilder},
    engine::EngineInfo,
    model::Weights,
    store::{Pick, Run, Snapshot},
    tensorboard::TensorBoard,
    train::{Ending, EpochReport, Moment, Observer, Training, estimate_seconds, start_from},
};
use serde_json::json;

use super::{
    options::{ConfigOptions, Json},
    output::{accuracy_grid, duration, note, print, print_json, progress_bar, warn_of},
    signals::stop_flag,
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
    /// Start from this run or imported model, with its sizes, instead of from random weights
    #[arg(long, value_name = "RUN")]
    init: Option<String>,
    /// Start from its snapshot after this experience [default: the last snapshot]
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
    pub fn run(self) -> Result<()> {
        let stop = stop_flag()?;
        let earlier = match self.resume && self.out.join("run.toml").exists() {
            true => ConfigBuilder::from_config(Run::open(&self.out)?.config()),
            false => ConfigBuilder::new(),
        };
        let pick = self.init_after.map(Pick::After).unwrap_or_default();
        let earlier = self.init.iter().try_fold(earlier, |builder, run| start_from(builder, run, pick))?;
        let config = self.config.over(earlier)?.build()?;
        let (began, mut bar) =
            (Instant::now(), Bar { config: &config, bar: ProgressBar::hidden(), status: String::new() });
        let mut board =
            self.tensorboard.as_ref().map(|folder| TensorBoard::new(&config, folder)).transpose()?;
        let mut observers = Vec::from_iter(board.as_mut().map(|board| board as &mut dyn Observer));
        observers.push(&mut bar);
        let ending = Training::new(&config, &self.out).resume(self.resume).stop_on(&stop).run(&mut observers);
        bar.bar.finish_and_clear();
        match ending? {
            Ending::Stopped(step) => {
                let folder = self.out.display();
                return Err(Error::Failed(format!(
                    "stopped after step {step}; {folder} is saved, and --resume goes on with it"
                )));
            }
            Ending::AlreadyFinished => note("The run was already finished."),
            _ => note(format!("Finished in {}.", duration(began.elapsed().as_secs_f64()))),
        }
        self.report(&Run::open(&self.out)?)
    }

    /// The accuracy on every test set after the last epoch.
    fn report(&self, run: &Run) -> Result<()> {
        let (logs, config) = (lego_interp::inspect::Logs::of(run)?, run.config());
        logs.warning().into_iter().for_each(|warning| note(format!("warning: {warning}")));
        let log = logs.accuracy_log()?;
        let last = |set: String| {
            let accuracy = (1..=config.task.length)
                .filter_map(|at| log.at_end(log.experiences(), &set, at).ok())
                .collect();
            (set, accuracy)
        };
        let sets: Vec<(_, Vec<f64>)> =
            config.story().test_sets.into_iter().map(|set| last(set.name)).collect();
        let warnings = warn_of([config]);
        if self.json.json {
            return print_json(
                &json!({ "folder": self.out.to_string_lossy(), "accuracy_by_set": serde_json::Value::from_iter(sets), "warnings": warnings }),
            );
        }
        print(format!("Accuracy at the end:\n{}\nSaved in {}", accuracy_grid(sets), self.out.display()))
    }
}

struct Bar<'a> {
    config: &'a Config,
    bar: ProgressBar,
    status: String,
}

impl Observer for Bar<'_> {
    fn begin(&mut self, moment: Moment) -> Result<()> {
        let Config { model, task, compute, aids, seed, .. } = self.config;
        let EngineInfo { engine, threads, .. } = EngineInfo::resolve(compute);
        let left = estimate_seconds(self.config)? * (1.0 - moment.step as f64 / moment.steps as f64);
        note(format!(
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
        self.bar = progress_bar(moment.steps).with_position(moment.step);
        self.bar.reset_eta();
        Ok(())
    }

    fn step(&mut self, moment: Moment) -> Result<()> {
        self.bar.set_position(moment.step);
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
            self.bar.suspend(|| note(format!("Ended {}", self.status)));
        }
        Ok(())
    }
}
