//! Finding the table that a plot is about, and telling its kinds of column apart.

use std::collections::BTreeSet;

use super::Plot;
use crate::{Domain, Form, Measure, REASON, Study, read_results};
use data::{
    Result,
    analysis::Table,
    error::{suggest, usage},
    names::normal,
};

/// One of a study's tables, with a column for each metric, and with its columns sorted into kinds.
pub struct Source<M> {
    pub measure: M,
    pub table: Table,
    /// The study's axes.
    pub axes: Vec<String>,
    /// The columns that tell one run's rows apart.
    pub keys: Vec<String>,
    /// The columns of results.
    pub values: Vec<String>,
    /// Whether the table has a row for each seed, and not only their mean.
    pub has_seeds: bool,
    /// Each metric that some run lacks, with a reason that the table gives.
    reasons: BTreeSet<(String, String)>,
}

/// A table of `metric` and `value`, with a column for each metric instead.
fn by_metric(table: &Table, path: &std::path::Path) -> Result<Table> {
    let labels =
        Vec::from_iter(table.columns().iter().map(String::as_str).take_while(|&name| name != "metric"));
    let (metrics, mut cells) = (table.rows().distinct("metric")?, Vec::new());
    for (mut row, run) in table.rows().groups(&labels)? {
        for metric in &metrics {
            row.push(
                run.matching("metric", metric)?.iter().next().map_or(Ok(""), |found| found.text("value"))?,
            );
        }
        cells.push(row.into_iter().map(String::from).collect());
    }
    Ok(Table::new(path, labels.iter().chain(&metrics).map(ToString::to_string).collect(), cells))
}

/// The one of `columns` that a typed name means.
pub(super) fn find<'a>(typed: &str, columns: impl IntoIterator<Item = &'a String>) -> Option<&'a str> {
    let typed = normal(typed).replace(' ', "_");
    let last = typed.trim_end_matches(".name").rsplit('.').next().unwrap_or_default();
    let columns = Vec::from_iter(columns);
    // A setting's whole name means the axis, even where the table has a column of that name too.
    let names = if typed.contains('.') {
        [format!("axis_{last}"), last.to_owned()]
    } else {
        [last.to_owned(), format!("axis_{last}")]
    };
    names.iter().find_map(|name| columns.iter().find(|&&column| column == name)).map(|column| column.as_str())
}

impl<M: Measure> Source<M> {
    pub fn read(study: &Study<impl Domain>, measure: M) -> Result<Self> {
        let path = study.folder.join(measure.file());
        let mut table = read_results(&study.folder, measure)?;
        let reasons = BTreeSet::from_iter(table.rows().iter().filter_map(|row| {
            let reason = row.text(REASON).ok().filter(|reason| !reason.is_empty())?;
            Some((row.text("metric").ok().or(measure.column_with_reason())?.to_owned(), reason.to_owned()))
        }));
        if measure.form() == Form::Metrics {
            table = by_metric(&table, &path)?;
        }
        let (columns, has_seeds) = (table.columns(), !matches!(measure.form(), Form::Means { .. }));
        // The axes stand before the seed. A table of means has no seed, and its rows are told apart by epoch.
        let first_own = if has_seeds { "seed" } else { "epoch" };
        table.rows().first()?.text(first_own)?;
        let axes = Vec::from_iter(columns.iter().take_while(|name| *name != first_own).cloned());
        let own = &columns[axes.len()..];
        let keys =
            Vec::from_iter(M::KEYS.iter().map(|key| key.name.to_owned()).filter(|key| own.contains(key)));
        let values = match measure.form() {
            Form::Means { value, .. } => vec![value.to_owned()],
            _ => own[1..].iter().filter(|name| !keys.contains(name) && *name != REASON).cloned().collect(),
        };
        Ok(Self { measure, table, axes, keys, values, has_seeds, reasons })
    }

    /// The table's reasons why runs lack these metrics, in brackets after a space; empty if it gives none.
    pub(super) fn why_undefined(&self, metrics: &[&str]) -> String {
        let given = self.reasons.iter().filter(|(metric, _)| metrics.contains(&metric.as_str()));
        let reasons = Vec::from_iter(BTreeSet::from_iter(given.map(|(_, reason)| reason.as_str())));
        if reasons.is_empty() {
            String::new()
        } else {
            format!(" (the table's reasons: {})", reasons.join("; "))
        }
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = &String> {
        self.axes.iter().chain(&self.keys)
    }

    /// The first table that has every column that the plot names.
    pub(super) fn choose(study: &Study<impl Domain<Measure = M>>, plot: &Plot<M>) -> Result<Self> {
        let mut measures = study.gathered()?;
        if let Some(asked) = plot.table {
            let names = Vec::from_iter(measures.iter().map(M::to_string)).join(", ");
            measures.retain(|&measure| measure == asked);
            measures.first().ok_or_else(|| {
                usage!(
                    "{} has no table {asked}; add it to the study's `tables`, or choose from: {names}",
                    study.name
                )
            })?;
        }
        let filtered = plot.filters.iter().chain(plot.against.iter().filter(|against| against.contains('=')));
        let placed =
            plot.x.iter().chain(&plot.color).chain(&plot.facet).chain(&plot.mean_over).map(String::as_str);
        let labels = Vec::from_iter(placed.chain(filtered.filter_map(|filter| filter.split('=').next())));
        let (mut all, seed) = (Vec::new(), "seed".to_owned());
        let has_y = |source: &Self| plot.y.iter().all(|y| find(y, &source.values).is_some());
        let has = |source: &Self, label: &str| {
            find(label, source.labels().chain(source.has_seeds.then_some(&seed))).is_some()
        };
        for measure in measures {
            let source = Self::read(study, measure)?;
            if has_y(&source) && labels.iter().all(|label| has(&source, label)) {
                return Ok(source);
            }
            all.push(source);
        }

        let distinct = |names: Vec<&String>| Vec::from_iter(BTreeSet::from_iter(names.into_iter().cloned()));
        let values = distinct(all.iter().flat_map(|source| &source.values).collect());
        if let Some(y) = plot.y.iter().find(|y| find(y, &values).is_none()) {
            return Err(usage!(
                "the tables of {} have no column of results `{y}`; {}",
                study.name,
                suggest(&normal(y), &values)
            ));
        }
        all.retain(has_y);
        let known = distinct(all.iter().flat_map(Self::labels).collect());
        Err(match labels.iter().find(|label| !all.is_empty() && find(label, &known).is_none()) {
            Some(label) => usage!(
                "{} of {} has no axis or column `{label}`; {}",
                plot.y[0],
                study.name,
                suggest(&normal(label), &known)
            ),
            None => usage!("no one table of {} has all those columns; plot them one at a time", study.name),
        })
    }
}
