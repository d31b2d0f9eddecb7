//! Whether the earlier model's circuit is still faithful in the later one.

use crate::{
    CircuitEvidence, Test, TestRow,
    thresholds::{CIRCUIT_FAITHFULNESS, STILL_FAITHFUL},
};
use data::{Error, Result, interrupt};
use interp::{
    causal::{Experiment, Objective},
    circuit::{Extent, Search, Size},
    prompts::PairSet,
};
use model::Model;

/// Faithfulness is a share of whatever the later model still does, and is as high for a faint remnant as for a whole
/// skill.
const NEVER_COUNTS: &str = "faithfulness says where the skill runs, not how much of it is left";

fn measure(pairs: &PairSet, models: [&Model; 2]) -> Result<(TestRow, Option<CircuitEvidence>)> {
    let [earlier, later] = models.map(|model| Experiment::new(model, pairs, Objective::LogitDifference));
    let circuit = earlier.find_circuit(&Search::new(Size::Faithfulness(CIRCUIT_FAITHFULNESS)))?;
    let mut row =
        TestRow { earlier: earlier.faithfulness(&circuit)?, ..TestRow::not_run(Test::Circuit, NEVER_COUNTS) };
    let mut found = CircuitEvidence {
        edges: circuit.edges.len(),
        possible_edges: circuit.possible_edges,
        is_faithful: None,
    };
    // A faithfulness has no interval if the gap that it is a share of may be 0.
    if later.faithfulness(&circuit)?.is_none_or(|share| share.low.is_none()) {
        return Ok((
            row.not_counted("the later model no longer tells the prompts of a pair apart"),
            Some(found),
        ));
    }
    let tested = later.test_circuit(&circuit, Extent::default())?;
    (row.later, row.control) = (Some(tested.faithfulness), tested.sizes.last().map(|size| size.random));
    found.is_faithful =
        row.earlier.map(|earlier| tested.faithfulness.mean >= STILL_FAITHFUL * earlier.mean.min(1.0));
    Ok((row, Some(found)))
}

/// `models` are the earlier one and the later one.
pub(crate) fn test(
    pairs: Option<&dyn Fn() -> Result<PairSet>>,
    models: [&Model; 2],
) -> Result<(TestRow, Option<CircuitEvidence>)> {
    let Some(pairs) = pairs else {
        return Ok((
            TestRow::not_run(Test::Circuit, "a circuit needs pairs, which only a run's test set gives"),
            None,
        ));
    };
    match pairs().and_then(|pairs| measure(&pairs, models)) {
        // Not every task has pairs, and not every model a circuit that can be traced. The other tests still stand.
        Err(Error::Usage(reason) | Error::Failed(reason) | Error::NotFinite(reason)) => {
            interrupt::check()?;
            let cause = reason.split(';').next().unwrap_or_default();
            Ok((TestRow::not_run(Test::Circuit, cause), None))
        }
        other => other,
    }
}
