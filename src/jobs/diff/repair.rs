//! What `diff` says of its repairs, and saving the best of them.

use std::path::Path;

use super::report::grid_without_empty_columns;
use crate::jobs::{causal::estimate, common::text::number};
use data::{Error, Result, options::option};
use hub::Checkpoint;
use interp::diff::{Differences, Metric, Repair, RepairMethod, RestoredRow, save_restored};

pub(super) fn save(found: &Differences, [before, after]: [&Checkpoint; 2], folder: &Path) -> Result<()> {
    let repair = found.repair.as_ref().ok_or_else(|| {
        Error::Failed(format!(
            "no repair was chosen, so {} was not written; name one with {}",
            folder.display(),
            option("restore")
        ))
    })?;
    save_restored(after, before, &repair.remedy, folder)
}

/// A sentence on the two models' accuracies, if the inputs have any.
pub(super) fn accuracies(found: &Differences) -> Option<String> {
    let (before, after) = (found.answers_before, found.answers_after);
    let restricted = before.restricted_accuracy.zip(after.restricted_accuracy).map(|(before, after)| {
        format!(
            " Restricted to the answers of these inputs, it goes from {} to {}.",
            estimate(before),
            estimate(after)
        )
    });
    Some(format!(
        "The accuracy on {} goes from {} to {}.{}",
        found.accuracy_of,
        estimate(before.accuracy?),
        estimate(after.accuracy?),
        restricted.unwrap_or_default()
    ))
}

/// `measure` is what the old skill's value is called.
pub(super) fn table<'a>(measure: &str, rows: impl IntoIterator<Item = (String, &'a RestoredRow)>) -> String {
    let cells = |(name, row): (String, &RestoredRow)| {
        vec![
            Some(name),
            Some(number(row.share)),
            Some(number(row.distance)),
            row.accuracy.map(estimate),
            Some(number(row.value.mean)),
            row.recovery.map(estimate),
            row.new_accuracy.map(estimate),
            row.cost.map(estimate),
        ]
    };
    let measure = if measure.contains("loss") { "loss" } else { "measure" };
    grid_without_empty_columns(
        &["restored", "of weights", "distance", "accuracy", measure, "recovery", "new accuracy", "cost"],
        rows.into_iter().map(cells).collect(),
    )
}

/// Which repair was chosen, how, and what it does.
pub(super) fn summary(repair: &Repair) -> String {
    let best = &repair.results[repair.best];
    let name = match best.method {
        RepairMethod::Parts => format!("{} put back", best.restored),
        _ => best.restored.clone(),
    };
    let choice = match repair.choosing_inputs {
        0 => format!("The repair that was given is {name}."),
        count => format!(
            "Repairs were fitted on {count} inputs, and compared on the other {}. The best is {name}.",
            repair.tested_inputs
        ),
    };
    let (recovery, lost) = match repair.judged_by {
        Metric::Loss => (best.recovery, "loss"),
        _ => (best.accuracy_recovery, "lost accuracy"),
    };
    let kept = best.retained.zip(repair.new_judged_by).map(|(retained, metric)| {
        format!(
            ", and keeps {} of what the later model gained in {metric} on the new skill",
            estimate(retained)
        )
    });
    let effect = recovery.map(|recovery| {
        format!(" It regains {} of the {lost}{}.", estimate(recovery), kept.unwrap_or_default())
    });
    choice + &effect.unwrap_or_default()
}

pub(super) fn section(repair: &Repair, measure: &str) -> String {
    let named = repair.results.iter().enumerate().map(|(index, row)| {
        let name = if row.method == RepairMethod::Parts { "parts put back" } else { &row.restored };
        (format!("{name}{}", if index == repair.best { " *" } else { "" }), row)
    });
    let [later, earlier] = [&repair.later, &repair.earlier].map(|row| (row.restored.clone(), row));
    let mut lines = vec![summary(repair), table(measure, [later].into_iter().chain(named).chain([earlier]))];
    let parts = repair.results.first().filter(|first| first.method == RepairMethod::Parts && repair.best > 0);
    lines.extend(parts.map(|parts| format!("The parts are {}.", parts.restored)));
    lines.extend(repair.left_out.as_ref().map(|reason| format!("One method is left out: {reason}.")));
    if repair.new_judged_by.is_none() && repair.choosing_inputs > 0 {
        lines.push(format!(
            "With no gain on a new skill to weigh, the best is the nearest repair that regains nine tenths, or else the one \
             that regains most. To weigh what it costs, give {}.",
            option("new-text-file")
        ));
    }
    lines.push(format!(
        "* is the repair that {} writes. Distance is how far the weights move, where the earlier model is at 1.",
        option("save")
    ));
    lines.join("\n")
}
