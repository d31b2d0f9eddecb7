//! Tidy tables about a whole run.

use serde_json::json;

use super::{Logs, Subject, labels, signature_rows};
use crate::{
    runs::Run,
    signatures::{AttentionSummary, Order, Queries},
};
use data::{
    Result,
    analysis::{Table, mean},
    store::TABLES_FORMAT,
};
use train::runs::Snapshot;

/// One row that describes the run.
pub fn about_table(run: &Run) -> Table {
    let config = run.config();
    let mut row = json!({
        "run": run.name(), "arch": config.model.arch, "layers": config.model.layers, "heads": config.model.heads,
        "width": config.model.width, "preset": config.preset, "encoding": config.task.encoding,
        "group": config.task.group.to_string(), "story": config.task.story.to_string(), "strategy": config.strategy.name,
        "variants": config.variants(), "replay": config.train.replay, "aids": config.aids.summary(), "seed": config.seed,
        "supervised": config.task.supervised, "inputs": config.record.inputs, "test_chains": config.task.test_chains,
        "format": TABLES_FORMAT,
    });
    let warnings = config.warnings(config.task.length);
    if !warnings.is_empty() {
        row["warnings"] = warnings.join(" ").into();
    }
    Table::of([row])
}

/// For each test set, the accuracy of the best constant guess at the last supervised variable.
pub fn chance_table(run: &Run) -> Table {
    let (story, position) = (run.config().story(), run.config().task.supervised);
    Table::of(
        story
            .test_sets
            .iter()
            .map(|set| json!({ "tested_on": set.name, "chance": set.graph.chance(&story.group, position) })),
    )
}

/// The mean accuracy over the last tenth of each experience, by test set and position.
pub fn windows_table(run: &Run) -> Result<Table> {
    let log = run.accuracy_log()?;
    let cells =
        (1..=log.experiences()).flat_map(|experience| log.series().map(move |series| (experience, series)));
    Ok(Table::of(cells.map(|(experience, (set, position))| {
        let accuracy = log.window(experience, set, position).ok();
        json!({ "trained_on": experience, "tested_on": set, "position": position, "accuracy": accuracy })
    })))
}

/// The signatures after every epoch, on the experience then being trained, as means over heads.
pub fn training_table(run: &Run) -> Result<Table> {
    let log = Logs::of(run)?.signatures()?;
    if log.cells().is_empty() {
        return Ok(log);
    }
    let mut records = Vec::new();
    for (key, rows) in
        log.rows().with("role", "all")?.groups(&["trained_on", "tested_on", "epoch", "layer"])?
    {
        if key[0] == key[1] {
            let first = rows.first()?;
            let mut record = json!({ "epoch": first.count("epoch")?, "trained_on": key[0], "layer": key[3] });
            for column in log.columns().iter().skip_while(|column| *column != "role").skip(1) {
                record[column] = json!(mean(&rows.numbers(column)?));
            }
            records.push(record);
        }
    }
    Ok(Table::of(records))
}

/// The snapshots that analyses cover: the two controls, and the end of each experience.
fn landmarks(run: &Run) -> impl Iterator<Item = &Snapshot> {
    let controls = [Snapshot::START, Snapshot::WARM_START];
    run.snapshots().iter().filter(move |one| one.ends_experience() || controls.contains(&one.label.as_str()))
}

/// Joins one table for each landmark, test set (all, or only the snapshot's own) and layer.
fn by_layer(
    run: &Run,
    every_set: bool,
    rows: impl Fn(usize, &AttentionSummary) -> Result<Table>,
) -> Result<Table> {
    let mut table = Table::default();
    for snapshot in landmarks(run) {
        for set in run.config().story().test_sets {
            if every_set || set.name == snapshot.trained_on.to_string() {
                let subject = Subject::at(run, snapshot, Some(&set.name))?;
                for (summary, layer) in
                    subject.attention(&subject.test_inputs(run.config().record.inputs))?.iter().zip(1..)
                {
                    let place =
                        labels([("snapshot", &snapshot.label), ("tested_on", &set.name), ("layer", &layer)]);
                    table.append(&place, &rows(layer, summary)?);
                }
            }
        }
    }
    Ok(table)
}

/// The signatures at each landmark, by test set, layer, head and role.
pub fn signatures_table(run: &Run) -> Result<Table> {
    by_layer(run, true, |layer, summary| Ok(Table::of(signature_rows(layer, summary)?)))
}

/// The attention that each clause receives, in chain order and as shown, as a mean over heads.
pub fn profile_table(run: &Run) -> Result<Table> {
    by_layer(run, false, |_, summary| {
        let mut records = Vec::new();
        for &order in Order::ALL {
            let record = |((mass, uniform), clause): ((f64, f64), usize)| json!({ "order": order, "clause": clause, "mass": mass, "uniform_mass": uniform });
            let masses =
                summary.profile(order, Queries::default())?.into_iter().zip(summary.uniform_profile());
            records.extend(masses.zip(1..).map(record));
        }
        Ok(Table::of(records))
    })
}

/// The mean pattern in chain order, as a mean over heads.
pub fn heatmap_table(run: &Run) -> Result<Table> {
    by_layer(run, false, |_, summary| {
        let cell = |((query, key), attention): ((usize, usize), &f64)| json!({ "query": query + 1, "key": key + 1, "attention": attention });
        Ok(Table::of(summary.token_matrix(Order::Chain, None)?.indexed_iter().map(cell)))
    })
}

/// The attention cosine between the ends of experiences, by test set and layer.
pub fn cosine_table(run: &Run) -> Result<Table> {
    let ends: Vec<_> = run.snapshots().iter().filter(|snapshot| snapshot.ends_experience()).collect();
    let mut records = Vec::new();
    for ([from, to], is_on_every_set) in Snapshot::pairs_to_compare(&ends) {
        let (first, second) = (Subject::at(run, from, None)?, Subject::at(run, to, None)?);
        let is_wanted =
            |name: &str| is_on_every_set || [from, to].iter().any(|end| end.trained_on.to_string() == name);
        for set in run.config().story().test_sets.into_iter().filter(|set| is_wanted(&set.name)) {
            let inputs = super::Inputs::test(run.config(), &set.name, run.config().record.inputs);
            records.extend(first.cosine(&second, &inputs)?.iter().zip(1..).map(
                |(cosine, layer): (_, usize)| {
                    json!({
                        "from": from.label, "to": to.label, "tested_on": set.name, "layer": layer,
                        "attention_cosine": cosine.plain(), "attention_cosine_centered": cosine.centered(),
                    })
                },
            ));
        }
    }
    Ok(Table::of(records))
}
