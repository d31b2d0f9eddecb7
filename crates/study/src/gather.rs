//! Writing a study's tidy tables beside its file.

use std::path::PathBuf;

use data::{
    Error, Result,
    analysis::Table,
    error::require,
    store::{Lock, OutputKind, Outputs, TABLES_FORMAT, remove, set_aside, write_file, write_table},
};
use serde_json::json;

use crate::{
    Cache, Domain, Form, Measure, RUNS, Status, Study, StudyRun, cache::short_hash, earlier,
    tables::CONFIG_ID,
};

impl<D: Domain> Study<D> {
    /// Fails with a list of the runs that are not finished, and why.
    pub fn require_finished(&self, cache: &Cache) -> Result<()> {
        let lacking = Vec::from_iter(self.runs.iter().filter_map(|run| match cache.status(&run.job) {
            Status::Finished => None,
            Status::Failed(reason) => Some(format!("\n  {run}: {reason}")),
            _ => Some(format!("\n  {run}: unfinished")),
        }));
        if lacking.is_empty() {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "{} of {} runs failed, and are in no table; the same command tries them again:{}",
            lacking.len(),
            self.runs.len(),
            lacking.concat()
        )))
    }

    /// Fails now if, after the long work, the runs could not be kept or a table would replace a user's file.
    pub fn check_folders(&self, cache: &Cache) -> Result<()> {
        require!(
            earlier::study_file(&self.folder).is_none(),
            "{} holds a study's earlier tables, which are only for reading; name the study itself",
            self.folder.display()
        );
        let mut outputs = Outputs::default();
        for folder in [cache.folder(), &self.folder, &self.folder.join(earlier::EARLIER)] {
            outputs.add(folder, OutputKind::Folder)?;
        }
        for file in self.tables.iter().map(|table| table.file()).chain([RUNS.to_owned()]) {
            outputs.add(self.folder.join(file), OutputKind::Table)?;
        }
        let _lock = Lock::wait(cache.folder())?;
        let own = self.listed_files()?;
        let mut wanted = self.tables.iter().map(|table| self.folder.join(table.file()));
        match wanted.find(|path| path.exists() && !own.contains(path)) {
            Some(path) => {
                Err(Error::file(path, "was not written by this study, which needs its name; move it away"))
            }
            None => Ok(()),
        }
    }
}

fn run_row<D: Domain>(study: &Study<D>, run: &StudyRun<D>, status: &Status) -> Table {
    let (word, reason) = match status {
        Status::Finished => ("finished", None),
        Status::Failed(reason) => ("failed", Some(reason)),
        _ => ("unfinished", None),
    };
    let mut row = D::describe(&run.job.config);
    row["tables"] = Vec::from_iter(study.tables.iter().map(ToString::to_string)).join(" ").into();
    row["id"] = run.job.id().into();
    if study.runs.iter().any(|run| !run.job.own_code.is_empty()) {
        row["own_code"] = run.job.own_code.as_str().into();
        row[CONFIG_ID] = short_hash(&D::identity(&run.job.config)).into();
    }
    row["status"] = word.into();
    row["reason"] = json!(reason);
    row["format"] = TABLES_FORMAT.into();
    Table::of([row])
}

/// The rows of several runs, each behind its labels. A column that only some runs have is empty for the others.
fn joined(parts: &[(&[(String, String)], Table)]) -> Table {
    let (mut own, mut cells) = (Vec::<String>::new(), Vec::new());
    for column in parts.iter().filter(|part| !part.1.cells().is_empty()).flat_map(|part| part.1.columns()) {
        own.extend((!own.contains(column)).then(|| column.clone()));
    }
    for (labels, table) in parts {
        for row in table.with_columns(&own).cells() {
            cells.push(labels.iter().map(|label| &label.1).chain(row).cloned().collect());
        }
    }
    // A table's own `layers` or `share` is another thing than an axis of that name.
    let apart = |(column, _): &(String, String)| {
        if own.contains(column) { format!("axis_{column}") } else { column.clone() }
    };
    let axes = Vec::from_iter(parts.iter().take(1).flat_map(|part| part.0).map(apart));
    Table::new(std::path::Path::new(""), [axes, own].concat(), cells)
}

/// What gathering did to a study's folder.
#[derive(Clone, Debug, Default)]
pub struct Gathered {
    /// The new tables.
    pub written: Vec<PathBuf>,
    /// The old and the new name of each earlier table that the study no longer makes.
    pub set_aside: Vec<(PathBuf, PathBuf)>,
    /// The folder that the earlier tables were moved to, if they held a run that the new ones lack.
    pub earlier: Option<PathBuf>,
}

/// Writes `runs.csv`, which lists every run with its status, and the study's tables of the finished runs.
/// If no run has finished, nothing is written, and the tables that are there are left alone.
pub fn gather<D: Domain>(study: &Study<D>, cache: &Cache) -> Result<Gathered> {
    study.check_folders(cache)?;
    let (mut runs, mut finished) = (Table::default(), Vec::new());
    for run in &study.runs {
        let status = cache.status(&run.job);
        runs.append(&run.labels, &run_row(study, run, &status));
        finished.extend((status == Status::Finished).then_some(run));
    }
    if finished.is_empty() {
        return Ok(Gathered::default());
    }
    let mut tables = vec![(study.folder.join(RUNS), runs.clone())];
    // The seed is a run's last label.
    let is_first_seed = |run: &StudyRun<D>| run.labels.last() == study.runs[0].labels.last();
    for &measure in &study.tables {
        let runs_in_it =
            finished.iter().filter(|run| measure.form() != Form::FirstSeed || is_first_seed(run));
        let parts = runs_in_it.map(|run| Ok((&run.labels[..], cache.table(&run.job, measure)?)));
        let mut table = joined(&parts.collect::<Result<Vec<_>>>()?);
        if let Form::Means { value, dropped } = measure.form() {
            table = table.over_seeds(value, measure.range(value), dropped)?;
        }
        let table = measure.corrected(table, &runs)?;
        tables.extend((!table.cells().is_empty()).then(|| (study.folder.join(measure.file()), table)));
    }
    // In this order, a kill can leave a table missing, but never an old one beside the new list of runs.
    let _lock = Lock::wait(cache.folder())?;
    study.unwritten.iter().try_for_each(|(path, text)| write_file(path, text.as_bytes()))?;
    let mut gathered = Gathered { earlier: earlier::keep(study, &runs)?, ..Gathered::default() };
    for path in study.listed_files()?.into_iter().filter(|path| path.exists()) {
        if tables.iter().any(|(new, _)| *new == path) {
            remove(&path)?;
        } else {
            // It may have been edited; under its own name it would pass for a table of the new runs.
            gathered.set_aside.push((path.clone(), set_aside(&path)?));
        }
    }
    for (path, table) in tables {
        write_table(&path, &table)?;
        gathered.written.push(path);
    }
    Ok(gathered)
}
