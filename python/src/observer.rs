//! A Python function as an observer of training.

use lego_interp::{
    Result,
    analysis::Queries,
    model::Weights,
    store::Snapshot,
    train::{EpochReport, Moment, Observer},
};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::guard::Guard;

pub struct PyObserver<'a> {
    pub guard: &'a Guard,
    /// Takes an event's name, and its details as JSON.
    pub tell: &'a Py<PyAny>,
}

impl PyObserver<'_> {
    /// An exception stops training as Ctrl-C does, after a save; no later event is told.
    fn tell(&self, event: &str, details: Value) -> Result<()> {
        if !self.guard.should_stop() {
            drop(self.guard.call(|py| self.tell.call1(py, (event, details.to_string())).map(drop)));
        }
        Ok(())
    }
}

fn described(Moment { step, steps, epoch, experience, .. }: Moment) -> Value {
    json!({ "step": step, "steps": steps, "epoch": epoch, "experience": experience })
}

impl Observer for PyObserver<'_> {
    fn begin(&mut self, moment: Moment) -> Result<()> {
        self.tell("begin", described(moment))
    }

    fn step(&mut self, moment: Moment) -> Result<()> {
        self.tell("step", described(moment))
    }

    fn epoch(&mut self, moment: Moment, reports: &[EpochReport]) -> Result<()> {
        let mut details = described(moment);
        for EpochReport { tested_on, score, attention, .. } in reports {
            let signatures = attention
                .iter()
                .map(|layer| layer.signatures(Queries::default()))
                .collect::<Result<Vec<_>>>()?;
            details["accuracy"][tested_on] = json!(score.accuracy());
            details["loss"][tested_on] = json!(score.loss());
            details["signatures"][tested_on] = json!(signatures);
        }
        self.tell("epoch", details)
    }

    fn snapshot(&mut self, snapshot: &Snapshot, _: &Weights) -> Result<()> {
        self.tell("snapshot", json!(snapshot))
    }
}
