//! Training on experiences of text.

use std::sync::atomic::AtomicBool;

use super::{Begun, FinalScores, TrainOptions, TrainProgress, TrainReport, status::Status};
use data::{Result, error::require, options::option};
use text::{ConfigBuilder, Report, Run, TensorBoard, TextTask};
use train::{Addition, Event};

pub(super) fn train(
    options: &TrainOptions,
    stop: &AtomicBool,
    addition: Addition<'_, TextTask>,
    progress: &dyn TrainProgress,
) -> Result<TrainReport> {
    let mut board = options.tensorboard.as_ref().map(TensorBoard::new).transpose()?;
    let task = resolve(options)?.open(&options.out)?;
    let mut status = Status::new(Begun::Text(&task), progress);
    let was_finished = options.run(&task, stop, addition, |event, live| {
        board.iter_mut().try_for_each(|board| board.tell(&task, event, live))?;
        if let Event::Epoch(moment, reports) = event {
            let Report { test, train, .. } = &reports[moment.experience - 1];
            let (accuracy, loss, trained) = (test.accuracy, test.loss, train.accuracy);
            status.scored(moment, &format!("accuracy {accuracy:.2} (training {trained:.2}), loss {loss:.3}"));
        }
        status.tell(event)
    })?;
    Ok(TrainReport {
        folder: options.out.clone(),
        was_finished,
        scores: FinalScores::Text(Run::open(&options.out)?.end_scores()?),
        warnings: task.warnings(),
    })
}

/// The settings of the run that is resumed, then the options. The start's flag outranks the file, as any flag does.
fn resolve(options: &TrainOptions) -> Result<ConfigBuilder> {
    let earlier = match options.has_begun() {
        true => ConfigBuilder::from_config(Run::open(&options.out)?.config()),
        false => ConfigBuilder::new(),
    };
    let builder =
        options.config.settings.config.iter().try_fold(earlier, |builder, path| builder.file(path))?;
    let builder = match (&options.init, options.init_after) {
        (Some(start), Some(after)) => {
            require!(
                hub::text_run(start).is_some() && data::store::split_snapshot(start.as_ref()).1.is_none(),
                "{start} has no experiences to choose from; leave out {}",
                option("init-after")
            );
            builder.start_from(&format!("{}@after-{after}", start.trim_end_matches('/')))?
        }
        (Some(start), None) => builder.start_from(start)?,
        (None, _) => builder,
    };
    let mut settings = options.config.flags().chain(options.config.settings.set.clone());
    settings.try_fold(builder, |builder, setting| builder.set(&setting))
}
