//! One number for each seed, drawn from a study's tables.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
    rc::Rc,
};

use study::{Measure as _, read_results, tables_folder};

use crate::{config::Preset, studies::Measure};
use data::{
    Result,
    analysis::{
        Row, Table, mean,
        range::{self, Range},
    },
    store::read_index,
};

/// Where a sample is from.
#[derive(Clone, Debug, Default)]
pub(super) struct Origin {
    pub study: &'static str,
    pub preset: String,
    pub encoding: String,
    pub aids: String,
}

/// A value for each seed that the study planned; `None` if its run failed or the value is undefined.
#[derive(Clone, Debug)]
pub(super) struct Sample {
    pub origin: Origin,
    pub by_seed: BTreeMap<usize, Option<f64>>,
    /// The values that its quantity can take.
    pub range: Range,
}

impl Sample {
    pub fn values(&self) -> Vec<f64> {
        self.by_seed.values().flatten().copied().collect()
    }

    /// Takes every value through a rising function.
    pub fn map(mut self, change: impl Fn(f64) -> f64) -> Self {
        self.range = change(*self.range.start())..=change(*self.range.end());
        self.by_seed.values_mut().for_each(|value| *value = value.map(&change));
        self
    }

    /// Combines samples of the same seeds, seed by seed, into a quantity of this range.
    pub fn combine(samples: &[Self], range: Range, combine: impl Fn(&[f64]) -> Option<f64>) -> Self {
        let seeds: BTreeSet<usize> =
            samples.iter().flat_map(|sample| sample.by_seed.keys().copied()).collect();
        let value = |seed| {
            combine(&samples.iter().map(|sample| *sample.by_seed.get(&seed)?).collect::<Option<Vec<_>>>()?)
        };
        let origin = samples.first().map(|sample| sample.origin.clone()).unwrap_or_default();
        Self { origin, range, by_seed: seeds.into_iter().map(|seed| (seed, value(seed))).collect() }
    }

    /// The change within each seed.
    pub fn minus(self, other: Self) -> Self {
        let range = range::of_difference(&self.range, &other.range);
        Self::combine(&[self, other], range, |pair| Some(pair[0] - pair[1]))
    }
}

pub(super) struct Studies<'a> {
    analyses: &'a Path,
    preset: Option<Preset>,
    read: RefCell<HashMap<PathBuf, Rc<Table>>>,
}

/// Whether a row meets every `column=a|b` condition of the filter. A condition on a column that the table lacks is met.
fn passes(row: Row<'_>, filter: &str) -> bool {
    let mut conditions = filter.split_whitespace().filter_map(|condition| condition.split_once('='));
    conditions.all(|(column, wanted)| {
        row.text(column).map_or(true, |text| wanted.split('|').any(|one| one == text))
    })
}

impl<'a> Studies<'a> {
    pub fn new(analyses: &'a Path, preset: Option<Preset>) -> Self {
        Self { analyses, preset, read: RefCell::default() }
    }

    /// A table that does not exist is empty.
    fn table(&self, study: &str, file: &str) -> Result<Rc<Table>> {
        let folder = tables_folder(&self.analyses.join(study), self.preset);
        let path = folder.join(file);
        if !self.read.borrow().contains_key(&path) {
            let table = match path.exists() {
                true if file == Measure::Metrics.file() && self.has_run(study)? => {
                    read_results(&folder, Measure::Metrics)?
                }
                true => read_index(&path)?,
                false => Table::default(),
            };
            self.read.borrow_mut().insert(path.clone(), Rc::new(table));
        }
        Ok(self.read.borrow()[&path].clone())
    }

    pub fn has_run(&self, study: &str) -> Result<bool> {
        Ok(self.table(study, "runs.csv")?.rows().iter().next().is_some())
    }

    /// The values of one of a study's axes, in order.
    pub fn axis(&self, study: &str, column: &str) -> Result<Vec<usize>> {
        let values = self
            .table(study, "runs.csv")?
            .rows()
            .iter()
            .map(|row| row.count(column))
            .collect::<Result<BTreeSet<_>>>()?;
        Ok(values.into_iter().collect())
    }

    /// For each seed, the mean of a column over the rows that pass a filter such as `arch=bert layer=4|5`.
    pub fn sample(
        &self,
        study: &'static str,
        measure: Measure,
        filter: &str,
        column: &str,
    ) -> Result<Sample> {
        let (runs, table) = (self.table(study, "runs.csv")?, self.table(study, &measure.file())?);
        let mut origin = Origin { study, ..Origin::default() };
        let mut by_seed: BTreeMap<usize, Option<Vec<f64>>> = BTreeMap::new();
        for run in runs.rows().iter().filter(|&run| passes(run, filter)) {
            [origin.preset, origin.encoding, origin.aids] =
                [run.text("preset")?, run.text("encoding")?, run.text("aids")?].map(String::from);
            let values = by_seed.entry(run.count("seed")?).or_insert(Some(Vec::new()));
            if run.text("status")? != "finished" {
                *values = None;
            }
        }
        if let Some(first) = table.rows().iter().next() {
            // A filter on a column that is not there would pass every row.
            filter
                .split_whitespace()
                .filter_map(|part| part.split_once('='))
                .try_for_each(|(name, _)| first.text(name).map(drop))?;
        }
        for row in table.rows().iter().filter(|&row| passes(row, filter)) {
            match (by_seed.get_mut(&row.count("seed")?), row.optional(column)?) {
                (Some(Some(values)), Some(value)) => values.push(value),
                (Some(values), _) => *values = None,
                (None, _) => return Err(row.problem("the run is not in runs.csv; gather the study again")),
            }
        }
        Ok(Sample {
            origin,
            range: measure.range(column),
            by_seed: by_seed
                .into_iter()
                .map(|(seed, values)| (seed, values.and_then(|values| mean(&values))))
                .collect(),
        })
    }
}
