//! The moment at which each experience was learned. Methods that learn at different speeds can be compared there.

use serde_json::json;

use data::{Result, analysis::Table};
use lego::causal::LEARNED;

/// For each experience that reached [`LEARNED`] while it was being trained: the steps from its beginning to the first
/// evaluation that showed it, and the score on every test set at that evaluation.
pub(super) fn table(log: &Table, experiences: &[String]) -> Result<Table> {
    let (mut records, mut began) = (Vec::new(), 0);
    for (name, number) in experiences.iter().zip(1..) {
        let during = log.rows().matching("trained_on", number)?;
        let own = during.matching("tested_on", name)?;
        let is_learned = own.filter(|row| row.number("accuracy").is_ok_and(|accuracy| accuracy >= LEARNED));
        if let Some(first) = is_learned.iter().next() {
            let step = first.count("step")?;
            for row in during.matching("step", step)?.iter() {
                records.push(json!({
                    "learned": name, "tested_on": row.text("tested_on")?, "steps": step - began,
                    "accuracy": row.number("accuracy")?, "restricted_accuracy": row.optional("restricted_accuracy").ok(),
                    "loss": row.number("loss")?, "chance": row.number("chance")?,
                }));
            }
        }
        began = own.iter().last().map_or(Ok(began), |last| last.count("step"))?;
    }
    Ok(Table::of(records))
}

#[test]
fn steps_count_from_an_experiences_own_beginning_and_one_that_is_never_learned_has_no_row() {
    let evaluations =
        [(0, 1, 0.1, 0.1), (10, 1, 0.9, 0.1), (20, 1, 1.0, 0.95), (25, 2, 0.7, 0.5), (30, 2, 0.4, 0.92)];
    let log = Table::of(evaluations.iter().chain(&[(40, 3, 1.0, 1.0)]).flat_map(|&(step, trained_on, a, b)| {
        [("a", a), ("b", b), ("c", 0.5)].map(|(name, accuracy)| {
            json!({ "step": step, "trained_on": trained_on, "tested_on": name, "accuracy": accuracy, "loss": 1, "chance": 0.1 })
        })
    }));
    let found = table(&log, &["a", "b", "c"].map(String::from)).unwrap();
    let on_a = found.rows().with("tested_on", "a").unwrap();
    assert_eq!(on_a.distinct("learned").unwrap(), ["a", "b"]);
    assert_eq!(
        [on_a.numbers("steps").unwrap(), on_a.numbers("accuracy").unwrap()],
        [[10.0, 10.0], [0.9, 0.4]]
    );
}
