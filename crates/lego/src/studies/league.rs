//! The league of strategies: what each achieves, keeps and costs, and which algorithm it leaves.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;
use serde_json::json;

use study::{Measure as _, REASON, RUNS, read_results};

use super::{Measure, Study};
use crate::{
    causal::{Algorithm, LEARNED, battery},
    inspect::Subject,
    runs::{Pick, Run},
    train::{accuracy_metrics, strategy_cost},
};
use data::{
    Error, Result,
    analysis::{
        Interval, Table, mean,
        range::{CORRELATION, NOT_NEGATIVE, Range, SHARE},
    },
    store::read_index,
};

const VERDICTS: [&str; 2] = ["verdict_on_first", "verdict_on_last"];

pub(super) const RANGES: &[(&str, Range)] = &[
    ("final_accuracy", SHARE),
    ("performance_maintenance", CORRELATION),
    ("forward_transfer", NOT_NEGATIVE),
    ("full_task_accuracy", SHARE),
    ("full_generalization_accuracy", SHARE),
    ("attention_cosine", SHARE),
    ("attention_cosine_centered", CORRELATION),
    ("memory_kb", NOT_NEGATIVE),
    ("step_ms", NOT_NEGATIVE),
    ("relative_time", NOT_NEGATIVE),
];

/// One run's row of the league table.
pub(super) fn row(run: &Run, inputs: usize) -> Result<Table> {
    let (log, metrics, config) = (run.accuracy_log()?, accuracy_metrics(run)?, run.config());
    let (last, supervised) = (config.story().experiences.len(), config.task.supervised);
    let window = |set: &str, position: usize| log.window(last, set, position).ok();
    let finals = (1..=last).map(|set| window(&set.to_string(), supervised)).collect::<Option<Vec<_>>>();
    let metric =
        |name: &str| metrics.iter().find(|metric| metric.metric == name).and_then(|metric| metric.value);
    let (early, late) =
        (Subject::new(run, Pick::After(1), Some("1"))?, Subject::new(run, Pick::Last, Some("1"))?);
    let cosines = if last > 1 { early.cosine(&late, &early.test_inputs(inputs))? } else { Vec::new() };
    let centered = cosines.iter().map(|layer| layer.centered()).collect::<Option<Vec<_>>>();
    let verdict = |subject: &Subject<'_>| battery(subject, inputs).map(|(found, ..)| found.signs().verdict());
    let or_forgotten = |verdict: Algorithm, set: usize| {
        let knew_after = |experience: usize| {
            (1..=supervised)
                .all(|at| log.at_end(experience, &set.to_string(), at).is_ok_and(|found| found >= LEARNED))
        };
        if verdict == Algorithm::NotLearned && (1..last).any(knew_after) {
            "forgotten"
        } else {
            verdict.name()
        }
    };
    let mut row = json!({
        "final_accuracy": finals.as_deref().and_then(mean),
        "performance_maintenance": metric("performance_maintenance"),
        "forward_transfer": metric("forward_transfer"),
        "full_task_accuracy": window("full", supervised),
        "full_generalization_accuracy": window("full", supervised + 1),
        "attention_cosine": mean(&Vec::from_iter(cosines.iter().filter_map(|layer| layer.plain()))),
        "attention_cosine_centered": centered.as_deref().and_then(mean),
        VERDICTS[0]: or_forgotten(verdict(&late)?, 1),
        VERDICTS[1]: or_forgotten(verdict(&Subject::new(run, Pick::Last, None)?)?, last),
    });
    for (name, value) in json!(strategy_cost(config)?).as_object().into_iter().flatten() {
        row[name] = value.clone();
    }
    Ok(Table::of([row]))
}

/// One cell of a study's grid, over its seeds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Standing {
    /// The cell's value on each axis of the grid.
    pub condition: String,
    pub seeds: usize,
    /// Each number of `league.csv`, over the seeds that have it.
    pub measures: BTreeMap<String, Option<Interval>>,
    /// For each of the two verdicts, how many seeds got which.
    pub verdicts: BTreeMap<String, BTreeMap<String, usize>>,
    /// Why forward transfer is undefined, if the aids of these runs leave it so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_transfer_because: Option<String>,
}

/// The [`standings`] of a study. `typed` is what the user calls it.
pub fn league(study: &Study, typed: &Path) -> Result<Vec<Standing>> {
    if !study.tables.contains(&Measure::League) || !study.folder.join(Measure::League.file()).exists() {
        return Err(Error::Failed(format!(
            "the study {} has no league table; list \"league\" among its tables, and run `lego-interp study {}`",
            study.name,
            typed.display()
        )));
    }
    standings(&study.folder)
}

/// Sums up the `league.csv` in a study's folder.
pub fn standings(folder: &Path) -> Result<Vec<Standing>> {
    read_index(&folder.join(RUNS))?;
    let table = read_results(folder, Measure::League)?;
    let columns: Vec<&str> = table.columns().iter().map(String::as_str).collect();
    let (axes, rest) = columns.split_at(columns.iter().position(|&column| column == "seed").unwrap_or(0));
    let mut standings = Vec::new();
    for (labels, rows) in table.rows().groups(axes)? {
        let (mut measures, mut verdicts) = (BTreeMap::new(), BTreeMap::new());
        for &column in rest.iter().skip(1).filter(|column| **column != REASON) {
            if VERDICTS.contains(&column) {
                let counts = rows
                    .by(column)?
                    .into_iter()
                    .map(|(verdict, rows)| (verdict.to_owned(), rows.iter().count()));
                verdicts.insert(column.to_owned(), counts.collect());
            } else {
                let interval =
                    Interval::student_within(&rows.numbers(column)?, Measure::League.range(column));
                measures.insert(column.to_owned(), interval);
            }
        }
        let reason = rows.first()?.text(REASON).ok().filter(|reason| !reason.is_empty());
        standings.push(Standing {
            condition: labels.join(", "),
            seeds: rows.iter().count(),
            measures,
            verdicts,
            no_transfer_because: reason.map(String::from),
        });
    }
    Ok(standings)
}
