//! A run's circuit for experience 1, and what is left of it after experience 2.

use serde_json::json;

use crate::{
    causal::{ChainPairs, carriers},
    inspect::Subject,
    runs::{Pick, Run},
    task::Change,
};
use data::{Result, analysis::Table};
use interp::{
    causal::{Experiment, Objective},
    circuit::{Circuit, Ranking, Search, Size},
};

/// Every circuit has this many edges, so that overlaps can be compared.
const EDGES: usize = 300;
const PAIRS: usize = 512;

/// Calls `work` with an experiment on one snapshot, whose pairs are chains of a test set that differ in their root.
fn with_experiment<T>(
    run: &Run,
    after: usize,
    set: &str,
    work: impl FnOnce(Experiment<'_>) -> Result<T>,
) -> Result<T> {
    let subject = Subject::new(run, Pick::After(after), Some(set))?;
    let pairs = ChainPairs::new(&subject, Change::Root, PAIRS).prompts(&subject)?;
    work(Experiment::new(subject.encoder().model(), &pairs, Objective::LogitDifference))
}

fn find(run: &Run, after: usize, set: &str, seed: u64) -> Result<Circuit> {
    with_experiment(run, after, set, |pairs| {
        pairs.find_circuit(&Search {
            ranking: Ranking::EapIg,
            by_span: true,
            seed,
            ..Search::new(Size::Edges(EDGES))
        })
    })
}

pub(super) fn edges(run: &Run) -> Result<Table> {
    Ok(Table::of(find(run, 1, "1", 1)?.edges))
}

/// Compares the first circuit with circuits that are found afresh: on the same snapshot with the pairs split
/// differently, and on the snapshot after experience 2 with each of the two test sets.
pub(super) fn survival(run: &Run) -> Result<Table> {
    let first = find(run, 1, "1", 1)?;
    let row = |(after, set): (usize, &str)| {
        let (own, subject) = (find(run, after, set, 2)?, Subject::new(run, Pick::After(after), Some(set))?);
        let faithfulness = |circuit| {
            with_experiment(run, after, set, |pairs| Ok(pairs.faithfulness(circuit)?.map(|share| share.mean)))
        };
        let (compared, supervised) = (first.compare(&own)?, run.config().task.supervised);
        Ok(json!({
            "snapshot": subject.about().snapshot, "tested_on": set,
            "accuracy": subject.score(&subject.test_inputs(PAIRS))?.accuracy()[supervised - 1],
            "overlap": compared.edge_overlap, "chance_overlap": compared.chance_overlap,
            "faithfulness": faithfulness(&first)?, "own_faithfulness": faithfulness(&own)?,
        }))
    };
    Ok(Table::of([(1, "1"), (2, "1"), (2, "2")].map(row).into_iter().collect::<Result<Vec<_>>>()?))
}

pub(super) fn routes(run: &Run) -> Result<Table> {
    let mut table = Table::default();
    for snapshot in run.snapshots().iter().filter(|snapshot| snapshot.ends_experience()) {
        let rows = carriers(&Subject::at(run, snapshot, None)?, 2 * PAIRS)?;
        table.append(&[("snapshot".to_owned(), snapshot.label.clone())], &Table::of(rows));
    }
    Ok(table)
}
