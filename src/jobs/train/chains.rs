//! Training on LEGO.

use std::sync::atomic::AtomicBool;

use super::{Begun, FinalScores, TrainOptions, TrainProgress, TrainReport, status::Status};
use crate::jobs::common::lego_snapshot;
use data::{Result, error::require, store::split_snapshot};
use lego::{
    config::{Config, ConfigBuilder},
    inspect::Logs,
    runs::{Pick, Run},
    tensorboard::TensorBoard,
    train::{EpochReport, Moment, notify, start_from, with_defaults_of_its_start},
};
use train::{Addition, Event};

pub(super) fn train(
    options: &TrainOptions,
    stop: &AtomicBool,
    addition: Addition<'_, Config>,
    progress: &dyn TrainProgress,
) -> Result<TrainReport> {
    let config = resolve(options)?;
    let mut board =
        options.tensorboard.as_ref().map(|events| TensorBoard::new(&config, events)).transpose()?;
    let mut status = Status::new(Begun::Lego(&config), progress);
    let was_finished = options.run(&config, stop, addition, |event, live| {
        if let Some(board) = &mut board {
            notify(board, event)?;
            board.measures(event.step(), live.measures())?;
        }
        if let Event::Epoch(moment, reports) = event {
            status.scored(moment, &scores(&config, moment, reports));
        }
        status.tell(event)
    })?;

    let run = Run::open(&options.out)?;
    let (logs, length) = (Logs::of(&run)?, config.task.length);
    let log = logs.accuracy_log()?;
    let at_end = |set: String| {
        let accuracy = (1..=length).filter_map(|at| log.at_end(log.experiences(), &set, at).ok()).collect();
        (set, accuracy)
    };
    Ok(TrainReport {
        folder: options.out.clone(),
        was_finished,
        scores: FinalScores::Lego(config.story().test_sets.into_iter().map(|set| at_end(set.name)).collect()),
        warnings: logs.warning().into_iter().chain(config.warnings(length)).collect(),
    })
}

/// The settings of the run that is resumed, then those of the starting model, then the options.
fn resolve(options: &TrainOptions) -> Result<Config> {
    let earlier = match options.has_begun() {
        true => ConfigBuilder::from_config(Run::open(&options.out)?.config()),
        false => ConfigBuilder::new(),
    };
    let start = |builder, name: &String| {
        require!(
            !name.starts_with("hf:") && hub::text_run(name).is_none(),
            "{name} reads text, and the config has no [[experience]] to train it on; add one, or for LEGO `import` the \
             model first"
        );
        let (run, asked) = split_snapshot(name.as_ref());
        match asked.filter(|_| options.init_after.is_none()) {
            Some(_) => start_from(
                builder,
                &run.to_string_lossy(),
                lego_snapshot(name.as_ref())?.1.unwrap_or_default(),
            ),
            None => start_from(builder, name, options.init_after.map(Pick::After).unwrap_or_default()),
        }
    };
    let earlier = options.init.iter().try_fold(earlier, start)?;
    let mut builder = options.config.over(earlier)?;
    // A run that has begun has all its settings, and its starting model may be gone.
    if !options.has_begun() && options.init.is_none() {
        builder = with_defaults_of_its_start(builder)?;
    }
    builder.build()
}

fn scores(config: &Config, moment: Moment, reports: &[EpochReport]) -> String {
    let accuracy = reports[moment.experience - 1].score.accuracy();
    let shown = accuracy.iter().zip(1..).skip(config.task.supervised - 1).take(3);
    Vec::from_iter(shown.map(|(accuracy, at): (_, usize)| format!("a{at} {accuracy:.2}"))).join("  ")
}
