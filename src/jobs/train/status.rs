//! Turning the events of training into progress.

use crate::jobs::Progress;
use data::Result;
use lego::config::Config;
use text::TextTask;
use train::{Event, Moment, Task};

/// The run that training is about to start or to go on with.
#[derive(Clone, Copy)]
pub enum Begun<'a> {
    Lego(&'a Config),
    Text(&'a TextTask),
}

/// Progress that is also told of the milestones of a run.
pub trait TrainProgress: Progress {
    fn begin(&self, _run: Begun<'_>, _moment: Moment) -> Result<()> {
        Ok(())
    }

    /// `status` names the experience and its last epoch, with some scores.
    fn ended_experience(&self, _status: &str) {}
}

pub(super) struct Status<'a> {
    run: Begun<'a>,
    progress: &'a dyn TrainProgress,
    /// About the latest evaluation.
    line: String,
}

impl<'a> Status<'a> {
    pub fn new(run: Begun<'a>, progress: &'a dyn TrainProgress) -> Self {
        Self { run, progress, line: String::new() }
    }

    pub fn scored(&mut self, Moment { experience, epoch, .. }: Moment, scores: &str) {
        let name = match self.run {
            Begun::Lego(_) => String::new(),
            Begun::Text(task) => format!(" ({})", task.config().experiences[experience - 1].name),
        };
        self.line = format!("experience {experience}{name}, epoch {epoch}: {scores}");
    }

    pub fn tell<T: Task>(&self, event: Event<'_, T>) -> Result<()> {
        match event {
            Event::Begin(moment) => self.progress.begin(self.run, moment)?,
            Event::Step(moment) => self.progress.report(moment.step as f64 / moment.steps as f64, &self.line),
            Event::Snapshot(snapshot, _) if snapshot.ends_experience() => {
                self.progress.ended_experience(&self.line)
            }
            _ => {}
        }
        Ok(())
    }
}
