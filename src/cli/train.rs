use std::{
    cell::{Cell, OnceCell},
    time::{Duration, Instant},
};

use indicatif::{HumanCount, ProgressBar};

use super::{
    delivery::Delivery,
    options::Json,
    output::{duration, log_progress, note, progress_bar},
    signals::PromptStop,
};
use crate::jobs::{Additions, Begun, FinalScores, Progress, ProgressLog, TrainOptions, TrainProgress, train};
use data::{Result, printable};
use lego::{
    config::Config,
    train::{Moment, estimate_seconds},
};
use text::{DiskUse, TextTask, readable_bytes};
use train::engine::EngineInfo;

/// Train a model on a sequence of tasks: your own texts, built-in tasks or LEGO
///
/// Each task in the sequence is called an experience. A config with [[experience]] tables trains any model
/// family on text. Any other config trains BERT or ALBERT on LEGO.
///
/// Ctrl-C or SIGTERM saves the run and exits. After a stop or a crash, --resume produces the same files as an
/// uninterrupted run.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lego-interp train --set experience.1.task=modular --arch llama --out checkpoints/sums\n  \
    lego-interp train --init hf:distilbert/distilgpt2 --set experience.1.task=facts --out checkpoints/facts\n  \
    lego-interp train --arch bert --seed 3 --set train.replay=0.01 --out checkpoints/mine"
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
        let stop = PromptStop::with_message("stopped before training began")?;
        let bar =
            Bar { bar: OnceCell::new(), log: ProgressLog::default(), timing: Cell::default(), stop: &stop };
        let report = train(&self.options, &stop.requested, Additions::default(), &bar)?;
        drop(bar);
        match report.was_finished {
            true => note("The run was already finished."),
            false => note(format!("Finished in {}.", duration(began.elapsed().as_secs_f64()))),
        }
        let mut outcome = report.outcome();
        if let FinalScores::Text(_) = report.scores {
            let folder = printable::line(report.folder.display());
            let is_plain = folder.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
            let folder = if is_plain { folder } else { format!("'{}'", folder.replace('\'', "'\\''")) };
            outcome.text +=
                &format!("\nFor its curves and its forgetting: lego-interp metrics --ckpt {folder}");
            // The warnings came before training.
            outcome.notes.retain(|_| report.was_finished);
        }
        Ok(outcome.into())
    }
}

/// The progress bar, which appears when training begins.
struct Bar<'a> {
    bar: OnceCell<ProgressBar>,
    log: ProgressLog,
    timing: Cell<Timing>,
    stop: &'a PromptStop,
}

/// The time that a run on text will take is estimated from its first steps.
#[derive(Clone, Copy, Default)]
enum Timing {
    #[default]
    Off,
    BeforeFirstStep,
    /// When the first step ended, and the share of the run that was then done.
    Since(Instant, f64),
}

impl Bar<'_> {
    const TIMED: Duration = Duration::from_secs(5);

    fn estimate(&self, bar: &ProgressBar, share: f64) {
        match self.timing.get() {
            Timing::BeforeFirstStep => self.timing.set(Timing::Since(Instant::now(), share)),
            Timing::Since(began, first) if began.elapsed() >= Self::TIMED || share - first >= 0.1 => {
                let left = began.elapsed().as_secs_f64() * (1.0 - share) / (share - first);
                bar.suspend(|| note(format!("At this speed, expect about {} more.", duration(left))));
                self.timing.set(Timing::Off);
            }
            _ => {}
        }
    }
}

impl Progress for Bar<'_> {
    fn report(&self, share: f64, message: &str) {
        let Some(bar) = self.bar.get() else { return };
        bar.set_position((share * bar.length().unwrap_or(0) as f64) as u64);
        if bar.message() != message {
            bar.set_message(message.to_owned());
        }
        self.estimate(bar, share);
        log_progress(bar, &self.log, share, message);
    }
}

impl Drop for Bar<'_> {
    fn drop(&mut self) {
        self.bar.get().inspect(|bar| bar.finish_and_clear());
    }
}

impl TrainProgress for Bar<'_> {
    fn begin(&self, run: Begun<'_>, moment: Moment) -> Result<()> {
        // Reading data and fetching a model end at once, but from now on there is work to save.
        self.stop.delay();
        match run {
            Begun::Lego(config) => introduce_lego(config, moment)?,
            Begun::Text(task) => {
                introduce_text(task, moment)?;
                self.timing.set(Timing::BeforeFirstStep);
            }
        }
        self.bar.get_or_init(|| progress_bar(moment.steps).with_position(moment.step)).reset_eta();
        Ok(())
    }

    fn ended_experience(&self, status: &str) {
        self.bar.get().inspect(|bar| bar.suspend(|| note(format!("Ended {status}"))));
    }
}

fn introduce_lego(config: &Config, moment: Moment) -> Result<()> {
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
    Ok(())
}

fn introduce_text(task: &TextTask, moment: Moment) -> Result<()> {
    let config @ text::Config { train, compute, seed, .. } = task.config();
    let DiskUse { finished, peak } = task.disk_use()?;
    task.warnings().iter().for_each(|warning| note(format!("warning: {warning}")));
    let trained = match task.trained_parameters() {
        all if all == task.parameters() => "all".to_owned(),
        some => HumanCount(some as u64).to_string(),
    };
    note(format!(
        "{}: {} parameters, {trained} trained{}; loss {}, batch {}, strategy {}, replay {}, seed {seed}",
        printable::line(config.start_name()),
        HumanCount(task.parameters() as u64),
        if config.lora.is_some() { " (LoRA)" } else { "" },
        train.loss,
        train.batch,
        config.strategy.name,
        train.replay,
    ));
    for (index, experience) in task.examples().iter().enumerate() {
        note(format!(
            "Experience {} ({}): {} training and {} test examples; epochs {}, rate {:e}",
            index + 1,
            experience.name,
            experience.train.len(),
            experience.test.len(),
            train.epochs.at(index),
            train.lr.at(index),
        ));
    }
    note(format!(
        "From step {} of {} on {} (threads: {}); the run takes about {} of disk, and up to {} while it trains.",
        moment.step,
        moment.steps,
        compute.device,
        EngineInfo::resolve(compute).threads,
        readable_bytes(finished),
        readable_bytes(peak),
    ));
    Ok(())
}
