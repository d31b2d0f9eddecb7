//! A run's test sets, opened once to measure many of its snapshots.

use crate::{Config, Experience, Run, Score};
use data::{Error, Result, analysis::Table};
use hub::{Checkpoint, Loading};
use interp::observe::Signature;
use train::runs::{Pick, Snapshot};

use super::with_usual_signatures;

/// How far a fresh loss may lie from the logged one. Other processors and engines differ by far less.
const TOLERANCE: f64 = 0.01;

impl Config {
    /// The run's own signatures, and then its generators'.
    pub fn all_signatures(&self) -> Vec<Signature> {
        let generators = self.experiences.iter().filter_map(|experience| experience.generator());
        with_usual_signatures(&self.signatures, generators.flat_map(|generator| generator.signatures()))
    }
}

impl Run {
    /// The index of the experience that was being trained at a snapshot.
    pub fn index_at(&self, snapshot: &Snapshot) -> Result<usize> {
        let index =
            snapshot.trained_on.checked_sub(1).filter(|&index| index < self.config().experiences.len());
        index.ok_or_else(|| {
            Error::file(
                self.location().join("snapshots.csv"),
                "names an experience that the run lacks; copy the run again",
            )
        })
    }

    /// The snapshots that analyses cover: the start, and the end of each experience.
    pub(crate) fn landmarks(&self) -> Vec<&Snapshot> {
        self.snapshots().iter().filter(|one| one.ends_experience() || one.label == Snapshot::START).collect()
    }

    /// One snapshot for each step that has any, under the last of its labels.
    pub fn distinct_snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.snapshots().chunk_by(|a, b| a.step == b.step).filter_map(<[_]>::last)
    }
}

#[derive(Debug)]
pub struct TestSets<'a> {
    pub run: &'a Run,
    /// Each one's test set is fitted to the run's model.
    pub experiences: Vec<Experience>,
    loading: Loading,
}

impl<'a> TestSets<'a> {
    /// `checkpoint` is any snapshot of the run. Others are opened with its precision and device.
    pub fn new(run: &'a Run, checkpoint: &Checkpoint) -> Result<Self> {
        let mut experiences = run.experiences()?.to_vec();
        experiences.iter_mut().try_for_each(|experience| experience.test.fit(checkpoint))?;
        Ok(Self { run, experiences, loading: checkpoint.loading() })
    }

    pub fn on_cpu(run: &'a Run) -> Result<Self> {
        Self::new(run, &run.checkpoint(Pick::Last, Loading::default())?)
    }

    pub fn checkpoint(&self, step: u64) -> Result<Checkpoint> {
        self.run.checkpoint(Pick::Step(step), self.loading)
    }

    /// A warning if, at the end of some experience, the weights no longer give the loss that training logged.
    pub fn warning(&self) -> Result<Option<String>> {
        let (log, mut changed) = (self.run.accuracy()?, Vec::new());
        for end in self.run.snapshots().iter().filter(|snapshot| snapshot.ends_experience()) {
            if self.differs_from(&log, end)? {
                changed.push(end.label.as_str());
            }
        }
        Ok((!changed.is_empty()).then(|| {
            format!(
                "In {}, the weights of {} are not those that training logged. Curves and metrics are as logged, and \
                 all else is measured from the weights.",
                self.run.name(),
                changed.join(" and ")
            )
        }))
    }

    fn differs_from(&self, log: &Table, end: &Snapshot) -> Result<bool> {
        let experience = &self.experiences[self.run.index_at(end)?];
        if log.cells().is_empty() {
            return Ok(false);
        }
        let logged = log
            .rows()
            .matching("step", end.step)?
            .matching("tested_on", &experience.name)?
            .numbers("loss")?;
        // Training scored the weights in single precision, and with no added start token.
        let loading = Loading { device: self.loading.device, ..Loading::default() };
        let checkpoint = self.run.checkpoint(Pick::Step(end.step), loading)?;
        let now =
            Score::of(&checkpoint, &experience.test, self.run.config().record.test_examples, &|_| {})?.loss;
        Ok(!logged.into_iter().all(|then| (then - now).abs() <= TOLERANCE * then.max(1.0)))
    }
}
