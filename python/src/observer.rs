//! A Python object as an observer of training.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use lego_interp::{
    Error, Result,
    analysis::Queries,
    config::Config,
    tch,
    text::TextTask,
    train::{EpochReport, Moment},
    training::{BoxedObserver, Event, Live, Task},
};
use pyo3::{prelude::*, types::PyDict};
use serde_json::{Value, json};

use crate::{
    guard::{Guard, Shared},
    live::{self, Family, Held},
};

/// What Python is told of a kind of run.
pub trait Observed: Task {
    fn family(&self, folder: &Path) -> Result<Family>;

    /// Adds a test set's scores to the details of an evaluation.
    fn describe(report: &Self::Report, details: &mut Value) -> Result<()>;
}

impl Observed for Config {
    fn family(&self, folder: &Path) -> Result<Family> {
        std::path::absolute(folder).map(Family::Lego).map_err(Error::io(folder))
    }

    fn describe(
        EpochReport { tested_on, score, attention }: &EpochReport,
        details: &mut Value,
    ) -> Result<()> {
        let signatures = attention.iter().map(|layer| layer.signatures(Queries::default()));
        details["accuracy"][tested_on] = json!(score.accuracy());
        details["restricted_accuracy"][tested_on] = json!(score.restricted_accuracy());
        details["loss"][tested_on] = json!(score.loss());
        details["signatures"][tested_on] = json!(signatures.collect::<Result<Vec<_>>>()?);
        Ok(())
    }
}

impl Observed for TextTask {
    fn family(&self, _: &Path) -> Result<Family> {
        let start = self.checkpoint();
        Ok(Family::Text(Arc::new(Shared(start.with_weights(start.model())?))))
    }

    fn describe(report: &Self::Report, details: &mut Value) -> Result<()> {
        let (set, heads) = (&report.tested_on, report.signatures.iter().map(|layer| &layer.heads));
        (details["accuracy"][set], details["loss"][set]) =
            (report.test.accuracy.into(), report.test.loss.into());
        details["restricted_accuracy"][set] = json!(report.test.restricted_accuracy);
        details["train_accuracy"][set] = report.train.accuracy.into();
        details["train_loss"][set] = report.train.loss.into();
        details["signatures"][set] = json!(Vec::from_iter(heads));
        Ok(())
    }
}

struct PyObserver {
    guard: Guard,
    /// A `Listener` of `observers.py`.
    listener: Py<PyAny>,
    /// The events that it has a method for.
    events: Vec<String>,
    folder: PathBuf,
    family: Option<Family>,
    /// That of the latest event, since a snapshot's event has none.
    moment: Option<Moment>,
    has_raised: bool,
}

/// The observer of the run in a folder.
pub fn boxed<'a, T: Observed>(
    guard: &Guard,
    listener: &Py<PyAny>,
    folder: &Path,
) -> Result<BoxedObserver<'a, T>> {
    let (listener, events) =
        guard.call(|py| Ok((listener.clone_ref(py), listener.getattr(py, "events")?.extract(py)?)))?;
    let (guard, folder) = (guard.clone(), folder.to_owned());
    let mut observer =
        PyObserver { guard, listener, events, folder, family: None, moment: None, has_raised: false };
    Ok(Box::new(move |task, event, live| observer.tell(task, event, live)))
}

impl PyObserver {
    /// A Ctrl-C between two calls stops training at the end of the step, all of whose events are still told.
    fn tell<T: Observed>(&mut self, task: &T, event: Event<'_, T>, live: &mut Live<'_>) -> Result<()> {
        let (name, moment) = match event {
            Event::Begin(moment) => ("begin", Some(moment)),
            Event::Step(moment) => ("step", Some(moment)),
            Event::Epoch(moment, _) => ("epoch", Some(moment)),
            Event::Snapshot(..) => ("snapshot", self.moment),
        };
        self.moment = moment;
        let Some(moment) =
            moment.filter(|_| !self.has_raised && self.events.iter().any(|known| known == name))
        else {
            return Ok(());
        };
        let Moment { step, steps, epoch, experience } = moment;
        let mut details = json!({ "step": step, "steps": steps, "epoch": epoch, "experience": experience });
        match event {
            Event::Epoch(_, reports) => {
                reports.iter().try_for_each(|report| T::describe(report, &mut details))?
            }
            Event::Snapshot(snapshot, _) => details = json!(snapshot),
            _ => {}
        }
        if self.family.is_none() {
            self.family = Some(task.family(&self.folder)?);
        }
        let family = self.family.clone().expect("it was just made");
        let model = live::Live::new(Held { family, weights: live.weights()?, moment });
        let model = self.guard.call(|py| Py::new(py, model))?;
        // The number of threads shows in the last bits of training, and an observer may set it.
        let threads = tch::get_num_threads();
        let measures = self.guard.call(|py| {
            let measures = self.listener.call1(py, (name, details.to_string(), &model))?;
            measures.cast_bound::<PyDict>(py)?.items().extract::<Vec<(String, f64)>>()
        });
        tch::set_num_threads(threads);
        model.get().close();
        self.has_raised = measures.is_err();
        if self.has_raised
            && self.guard.call(|py| self.listener.getattr(py, "takes_measures")?.extract(py))?
        {
            // A save now would leave a gap in the measures for ever.
            return Err(Error::Stopped(format!(
                "stopped in the observer at step {step}; resuming goes on from the last save, so that no measure is lost"
            )));
        }
        measures.into_iter().flatten().for_each(|(measure, value)| live.record(&measure, value));
        Ok(())
    }
}
