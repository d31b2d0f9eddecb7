//! Checking a run's logs and tables against the weights that it holds.

use std::path::Path;

use super::{Subject, labels, signature_rows};
use crate::runs::Run;
use data::{
    Result,
    analysis::{AccuracyLog, Rows, Table},
    store::{read_table, typed_table},
};
use train::runs::Snapshot;

/// How far a fresh measurement may lie from the logged one. Other processors and engines differ by far less.
const TOLERANCE: f64 = 0.01;
/// Scoring every logged chain of a paper-sized model takes minutes, so past this many chains × tokens × layers
/// × width², all are scored only if a sample of them casts doubt on the log.
const MAX_SCORING_WORK: f64 = 2e9;
/// The number of chains in the sample that is scored first.
const SAMPLE: usize = 64;

/// How a kind of stored row is identified, and measured again.
struct Logged {
    keys: &'static [&'static str],
    compared: &'static [&'static str],
    measure: fn(&Subject<'_>) -> Result<Table>,
}

const ACCURACY: Logged = Logged { keys: &["position"], compared: &["loss"], measure: accuracy_rows };
const SIGNATURES: Logged = Logged {
    keys: &["layer", "head", "role"],
    compared: &["previous_clause_mass", "first_clause_mass", "first_clause_concentration"],
    measure: attention_rows,
};

fn accuracy_rows(subject: &Subject<'_>) -> Result<Table> {
    Ok(subject.score(&subject.test_inputs(subject.config().task.test_chains))?.rows())
}

fn attention_rows(subject: &Subject<'_>) -> Result<Table> {
    let layers = subject.attention(&subject.test_inputs(subject.config().record.inputs))?;
    let rows = layers.iter().zip(1..).map(|(summary, layer)| signature_rows(layer, summary));
    Ok(Table::of(rows.collect::<Result<Vec<_>>>()?.concat()))
}

impl Logged {
    /// Whether a table's rows for one moment, on the snapshot's own test set, are not what its weights give.
    fn differs(&self, stored: &Table, moment: (&str, &str), subject: &Subject<'_>) -> Result<bool> {
        if stored.cells().is_empty() {
            return Ok(false);
        }
        let stored =
            stored.rows().matching(moment.0, moment.1)?.matching("tested_on", subject.about().tested_on)?;
        let fresh = (self.measure)(subject)?;
        let fresh: std::collections::HashMap<_, Rows<'_>> =
            fresh.rows().groups(self.keys)?.into_iter().collect();
        for (key, stored) in stored.groups(self.keys)? {
            let Some(fresh) = fresh.get(&key) else { continue };
            for column in self.compared {
                let (then, now) = (stored.numbers(column)?, fresh.numbers(column)?);
                // Weights that give NaN leave the cell empty.
                let is_lost = now.is_empty() && !then.is_empty();
                let mut pairs = then.into_iter().zip(now);
                if is_lost || pairs.any(|(then, now)| (then - now).abs() > TOLERANCE * then.abs().max(1.0)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn refresh(&self, mut log: Table, run: &Run, changed: &[&Snapshot]) -> Result<Table> {
        for snapshot in changed {
            for set in run.config().story().test_sets {
                let (mut fresh, subject) = (Table::default(), Subject::at(run, snapshot, Some(&set.name))?);
                fresh.append(
                    &labels([("step", &snapshot.step), ("tested_on", &set.name)]),
                    &(self.measure)(&subject)?,
                );
                // An older log has fewer columns.
                let shared = fresh.columns().iter().filter(|column| log.columns().contains(column));
                let fresh = fresh.with_columns(&Vec::from_iter(shared.cloned()));
                log.overwrite(&[&["step", "tested_on"], self.keys].concat(), &fresh)?;
            }
        }
        Ok(log)
    }
}

/// Whether the accuracy on a sample of chains lies further from the logged one than chance would put it.
fn sample_casts_doubt(log: &Table, step: &str, subject: &Subject<'_>) -> Result<bool> {
    if log.cells().is_empty() {
        return Ok(false);
    }
    let logged = log.rows().matching("step", step)?.matching("tested_on", subject.about().tested_on)?;
    let score = subject.score(&subject.test_inputs(SAMPLE.min(subject.config().task.test_chains)))?;
    let chains = score.examples() as f64;
    for ((now, loss), position) in score.accuracy().into_iter().zip(score.loss()).zip(1usize..) {
        // Four standard errors, and two chains more for an accuracy near 0 or 1.
        let is_far =
            |then: f64| (then - now).abs() > 4.0 * (then * (1.0 - then) / chains).sqrt() + 2.0 / chains;
        if !loss.is_finite()
            || logged.matching("position", position)?.numbers("accuracy")?.into_iter().any(is_far)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn experience_ends(run: &Run) -> impl Iterator<Item = &Snapshot> {
    run.snapshots().iter().filter(|snapshot| snapshot.ends_experience())
}

/// A run's logs, checked against its weights at the end of each experience.
///
/// Logs are the history of training. Where a snapshot's weights were changed afterwards, its rows are measured again.
#[derive(Debug)]
#[doc(hidden)]
pub struct Logs<'a> {
    run: &'a Run,
    changed: Vec<&'a Snapshot>,
}

impl<'a> Logs<'a> {
    pub fn of(run: &'a Run) -> Result<Self> {
        Self::within(run, MAX_SCORING_WORK)
    }

    /// Like [`Logs::of`], with another limit in place of `MAX_SCORING_WORK`.
    pub fn within(run: &'a Run, affordable: f64) -> Result<Self> {
        let (task, model) = (&run.config().task, &run.config().model);
        let sizes =
            [task.test_chains, task.encoding.positions(task.length), model.layers, model.width, model.width];
        let is_affordable = sizes.iter().map(|&size| size as f64).product::<f64>() <= affordable;
        let (accuracy, signatures, mut changed) = (run.accuracy()?, run.signatures()?, Vec::new());
        for snapshot in experience_ends(run).filter(|_| !run.is_imported()) {
            let (subject, step) = (Subject::at(run, snapshot, None)?, snapshot.step.to_string());
            if SIGNATURES.differs(&signatures, ("step", &step), &subject)?
                || (is_affordable || sample_casts_doubt(&accuracy, &step, &subject)?)
                    && ACCURACY.differs(&accuracy, ("step", &step), &subject)?
            {
                changed.push(snapshot);
            }
        }
        Ok(Self { run, changed })
    }

    /// Says which weights were changed, if any were.
    pub fn change(&self) -> Option<String> {
        let labels = Vec::from_iter(self.changed.iter().map(|snapshot| snapshot.label.as_str()));
        (!labels.is_empty())
            .then(|| format!("the weights of {} are not those that training logged", labels.join(" and ")))
    }

    /// The warning to show beside the curves of a run whose weights were changed.
    pub fn warning(&self) -> Option<String> {
        self.change().map(|change| {
            format!(
                "In {}, {change}. Those points are measured again; other epochs are as logged.",
                self.run.name()
            )
        })
    }

    pub fn accuracy(&self) -> Result<Table> {
        ACCURACY.refresh(self.run.accuracy()?, self.run, &self.changed)
    }

    pub fn accuracy_log(&self) -> Result<AccuracyLog> {
        if self.changed.is_empty() {
            self.run.accuracy_log()
        } else {
            typed_table::accuracy_log(&self.accuracy()?)
        }
    }

    pub fn signatures(&self) -> Result<Table> {
        SIGNATURES.refresh(self.run.signatures()?, self.run, &self.changed)
    }
}

/// Whether the tables that `analyze` wrote into a folder are of other weights than a run has now.
#[doc(hidden)]
pub fn analysis_is_outdated(run: &Run, folder: &Path) -> Result<bool> {
    let (signatures, accuracy) = (read_table(&folder.join("signatures.csv"))?, folder.join("accuracy.csv"));
    for snapshot in experience_ends(run) {
        if SIGNATURES.differs(
            &signatures,
            ("snapshot", &snapshot.label),
            &Subject::at(run, snapshot, None)?,
        )? {
            return Ok(true);
        }
    }
    Ok(accuracy.exists() && read_table(&accuracy)?.cells() != Logs::of(run)?.accuracy()?.cells())
}
