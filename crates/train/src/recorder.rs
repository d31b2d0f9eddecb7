//! Filling a run's folder: logs, weights, and captures of attention.

use std::path::PathBuf;

use crate::{
    EpochReport, Moment, Plan, Task,
    config::RunConfig,
    runs::{FRAME_INPUTS, Log, RunWriter, Snapshot},
};
use data::{
    Result,
    analysis::{AccuracyRow, Table},
};
use model::Weights;

/// Frames are small captures between snapshots, without weights, that show a pattern as it forms.
const FRAMES: usize = 30;

/// Whether an epoch, from 1, is one of the evenly spread ones that get a frame. In a short run, all are.
pub fn is_frame_epoch(config: &impl RunConfig, epoch: usize) -> bool {
    let epochs = Plan::new(config).epochs();
    epoch * FRAMES / epochs > epoch.saturating_sub(1) * FRAMES / epochs
}

pub struct Recorder<'a, T> {
    pub task: &'a T,
    pub writer: RunWriter,
}

impl<T: Task> Recorder<'_, T> {
    pub fn epoch(&mut self, moment: Moment, reports: &[EpochReport<T::AttentionSummary>]) -> Result<()> {
        let Moment { step, epoch, experience: trained_on, .. } = moment;
        let (mut accuracies, mut signatures) = (Vec::new(), Table::default());
        for EpochReport { tested_on, score, attention } in reports {
            for ((accuracy, loss), position) in score.accuracy().into_iter().zip(score.loss()).zip(1..) {
                accuracies.push(AccuracyRow {
                    epoch,
                    step,
                    trained_on,
                    tested_on: tested_on.clone(),
                    position,
                    accuracy,
                    loss,
                });
            }
            let labels = [
                ("epoch", epoch.to_string()),
                ("step", step.to_string()),
                ("trained_on", trained_on.to_string()),
                ("tested_on", tested_on.clone()),
            ]
            .map(|(column, value)| (column.to_owned(), value));
            for (summary, layer) in attention.iter().zip(1..) {
                signatures.append(&labels, &T::signature_rows(layer, summary)?);
            }
        }
        self.writer.append(Log::Accuracy, &Table::of(accuracies))?;
        self.writer.append(Log::Signatures, &signatures)
    }

    pub fn snapshot(&mut self, snapshot: &Snapshot, weights: &Weights) -> Result<()> {
        let (step, record) = (snapshot.step, self.task.settings().record);
        self.writer.write_weights(step, weights)?;
        if record.capture {
            self.capture(step, weights, record.inputs, |set| self.writer.capture_path(step, set))?;
        }
        // Listed last, and after the logs are on disk, so that a listed snapshot is always whole.
        self.writer.sync()?;
        self.writer.append(Log::Snapshots, &Table::of([snapshot]))
    }

    pub fn frame(&self, step: u64, weights: &Weights) -> Result<()> {
        self.capture(step, weights, FRAME_INPUTS, |set| self.writer.frame_path(step, set))
    }

    fn capture(
        &self,
        step: u64,
        weights: &Weights,
        inputs: usize,
        path: impl Fn(&str) -> PathBuf,
    ) -> Result<()> {
        self.task
            .test_sets()
            .iter()
            .try_for_each(|set| self.task.save_capture(&path(set), step, weights, set, inputs))
    }
}
