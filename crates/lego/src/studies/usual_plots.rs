//! The plots that suit each table, for a study that has no figure of its own.

use study::{Plot, Source};

use super::{Measure, Study};
use data::Result;

pub(super) fn usual_plot(study: &Study, measure: Measure, source: &Source) -> Result<Option<Plot>> {
    let has_numbers =
        |column: &&String| source.table.rows().numbers(column).is_ok_and(|values| !values.is_empty());
    let every = Vec::from_iter(source.values.iter().filter(has_numbers).map(String::as_str)).join(" ");
    let supervised = study.configs().map(|config| config.task.supervised).min().unwrap_or(1);
    let last_supervised = format!("position={supervised}");
    // The columns on the y axis, the column on the x axis, the columns to average over, and the filters.
    let (y, x, mean_over, filters) = match measure {
        Measure::Metrics | Measure::Ashley | Measure::League if !every.is_empty() => (&*every, "", "", ""),
        Measure::Measures if !every.is_empty() => return Ok(Some(Plot::of_recorded(source))),
        Measure::Windows => ("accuracy", "position", "", ""),
        Measure::Accuracy | Measure::Curves => ("accuracy", "epoch", "", &*last_supervised),
        Measure::Signatures => ("previous_clause_mass first_clause_mass", "layer", "head", ""),
        Measure::Training => ("previous_clause_mass first_clause_mass", "epoch", "layer", ""),
        Measure::Profile => ("mass", "clause", "layer", ""),
        Measure::Cosine => ("attention_cosine", "layer", "", "from=after-1 to=after-2 tested_on=1"),
        Measure::Explain => ("verdict", "", "", ""),
        Measure::Swaps => ("accuracy", "restored", "", ""),
        Measure::Transplants => ("accuracy", "site", "", ""),
        Measure::Forgetting | Measure::ForgettingQuick => ("later", "test", "", ""),
        Measure::Drift => ("cka", "layer", "", ""),
        Measure::Recovery => ("chains", "trained_on", "", ""),
        Measure::Reach => ("accuracy", "position", "", ""),
        Measure::Survival => ("overlap faithfulness", "snapshot", "", ""),
        _ => return Ok(None),
    };
    let list = |words: &str| Vec::from_iter(words.split_whitespace().map(String::from));
    let (y, x, mean_over, filters) = (list(y), list(x).pop(), list(mean_over), list(filters));
    // Forgetting shows only on the earlier test sets.
    let is_small_curve = x.as_deref() == Some("epoch")
        && y == ["accuracy"]
        && source.table.rows().groups(&Vec::from_iter(source.axes.iter().map(String::as_str)))?.len() <= 8;
    let facet = list(if is_small_curve { "tested_on" } else { "" });
    Ok(Some(Plot { y, x, mean_over, filters, facet, ..Plot::default() }))
}
