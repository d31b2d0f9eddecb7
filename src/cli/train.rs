use std::{cell::OnceCell, time::Instant};

use indicatif::ProgressBar;

use super::{
    delivery::Delivery,
    options::Json,
    output::{duration, note, progress_bar},
};
use crate::jobs::{Progress, TrainOptions, TrainProgress, train};
use data::Result;
use lego::{
    config::Config,
    train::{Moment, estimate_seconds},
};
use train::engine::EngineInfo;

/// Train a model on a story's experiences, one after another
///
/// Ctrl-C or SIGTERM saves and exits. After that, or after any crash, --resume ends with the same files
/// as a run that was never stopped.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  lego-interp train --arch bert --seed 3 --set train.replay=0.01 --out checkpoints/mine"
)]
pub struct Arguments {
    #[command(flatten)]
    options: TrainOptions,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<Delivery> {
        let began = Instant::now();
        let report = train(&self.options, &*super::signals::stop_flag()?, None, &Bar::default())?;
        match report.was_finished {
            true => note("The run was already finished."),
            false => note(format!("Finished in {}.", duration(began.elapsed().as_secs_f64()))),
        }
        Ok(report.outcome().into())
    }
}

/// The progress bar, which appears when training begins.
#[derive(Default)]
struct Bar(OnceCell<ProgressBar>);

impl Progress for Bar {
    fn report(&self, share: f64, message: &str) {
        let Some(bar) = self.0.get() else { return };
        bar.set_position((share * bar.length().unwrap_or(0) as f64) as u64);
        if bar.message() != message {
            bar.set_message(message.to_owned());
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.get().inspect(|bar| bar.finish_and_clear());
    }
}

impl TrainProgress for Bar {
    fn begin(&self, config: &Config, moment: Moment) -> Result<()> {
        let Config { model, task, compute, aids, seed, .. } = config;
        let EngineInfo { engine, threads, .. } = EngineInfo::resolve(compute);
        let left = estimate_seconds(config)? * (1.0 - moment.step as f64 / moment.steps as f64);
        note(format!(
            "{} (layers {}, heads {}, width {}), {} encoding, story {}, strategy {}, replay {}, seed {seed}, aids: {}\n\
             From step {} of {} on {} ({engine} engine, threads: {threads}); expect about {}.",
            model.arch.name().to_uppercase(),
            model.layers,
            model.heads,
            model.width,
            task.encoding,
            task.story,
            config.strategy.name,
            config.train.replay,
            aids.summary(),
            moment.step,
            moment.steps,
            compute.device,
            duration(left),
        ));
        self.0.get_or_init(|| progress_bar(moment.steps).with_position(moment.step)).reset_eta();
        Ok(())
    }

    fn ended_experience(&self, status: &str) {
        self.0.get().inspect(|bar| bar.suspend(|| note(format!("Ended {status}"))));
    }
}
