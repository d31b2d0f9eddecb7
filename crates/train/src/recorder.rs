//! Filling a run's folder: logs, weights, and captures of attention.

use std::path::PathBuf;

use serde_json::json;

use crate::{
    Moment, Plan, ReportRows, Task,
    runs::{FRAME_INPUTS, Log, RunWriter, Snapshot},
};
use data::{Result, analysis::Table};
use model::Trainable;

/// Frames are small captures between snapshots, without weights, that show a pattern as it forms.
pub const FRAMES: usize = 30;

/// Whether an epoch, from 1, is one of the evenly spread ones that get a frame. In a short run, all are.
pub fn is_frame_epoch(task: &impl Task, epoch: usize) -> bool {
    let epochs = Plan::new(task).epochs();
    epoch * FRAMES / epochs > epoch.saturating_sub(1) * FRAMES / epochs
}

/// The first columns of a log.
fn labels(Moment { step, epoch, experience, .. }: Moment) -> [(String, String); 3] {
    [("epoch", epoch as u64), ("step", step), ("trained_on", experience as u64)]
        .map(|(column, value)| (column.to_owned(), value.to_string()))
}

pub struct Recorder<'a, T> {
    pub task: &'a T,
    pub writer: RunWriter,
}

impl<T: Task> Recorder<'_, T> {
    /// Logs the rows of each test set, in the order of [`Task::test_sets`].
    pub fn evaluation(&mut self, moment: Moment, rows: &[ReportRows]) -> Result<()> {
        let (mut accuracies, mut signatures) = (Table::default(), Table::default());
        for (tested_on, rows) in self.task.test_sets().into_iter().zip(rows) {
            let labels = [&labels(moment)[..], &[("tested_on".to_owned(), tested_on)]].concat();
            accuracies.append(&labels, &rows.accuracy);
            signatures.append(&labels, &rows.signatures);
        }
        self.writer.append(Log::Accuracy, &accuracies)?;
        self.writer.append(Log::Signatures, &signatures)
    }

    /// Logs an observer's measures.
    pub fn measures(&mut self, moment: Moment, measures: &[(String, f64)]) -> Result<()> {
        if measures.is_empty() {
            return Ok(());
        }
        let (mut rows, row) =
            (Table::default(), |(name, value): &(String, f64)| json!({ "measure": name, "value": value }));
        rows.append(&labels(moment), &Table::of(measures.iter().map(row)));
        self.writer.append(Log::Measures, &rows)
    }

    pub fn snapshot(&mut self, snapshot: &Snapshot, weights: &Trainable) -> Result<()> {
        let (step, record) = (snapshot.step, self.task.settings().record);
        self.task.save_snapshot(&self.writer.snapshot_folder(step), step, weights)?;
        if record.capture {
            self.capture(step, weights, record.inputs, |set| self.writer.capture_path(step, set))?;
        }
        // Listed last, and after the logs are on disk, so that a listed snapshot is always whole.
        self.writer.sync()?;
        self.writer.append(Log::Snapshots, &Table::of([snapshot]))
    }

    pub fn frame(&self, step: u64, weights: &Trainable) -> Result<()> {
        self.capture(step, weights, FRAME_INPUTS, |set| self.writer.frame_path(step, set))
    }

    fn capture(
        &self,
        step: u64,
        weights: &Trainable,
        inputs: usize,
        path: impl Fn(&str) -> PathBuf,
    ) -> Result<()> {
        self.task
            .test_sets()
            .iter()
            .try_for_each(|set| self.task.save_capture(&path(set), step, weights, set, inputs))
    }
}
