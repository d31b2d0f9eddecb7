//! Writing a study's tidy tables beside its file.

use std::path::PathBuf;

use serde_json::json;

use super::{
    Cache, Measure, Status, Study, StudyRun, earlier, read_results, transfer::without_undefined_transfer,
};
use crate::lego::{
    causal::resamples_edges,
    config::{DeviceName, Precision},
};
use data::{
    Error, Result,
    analysis::Table,
    error::require,
    store::{
        Lock, OutputKind, Outputs, TABLES_FORMAT, read_index, read_table, remove, set_aside, write_file,
        write_table,
    },
};

/// The list of runs. Its column `tables` says which other files in the folder are the study's own.
pub(super) const RUNS: &str = "runs.csv";

impl Study {
    /// The files that the last gathering wrote, apart from the list of runs.
    pub(super) fn earlier_tables(&self) -> Result<Vec<PathBuf>> {
        let path = self.folder.join(RUNS);
        if !path.exists() {
            return Ok(Vec::new());
        }
        let runs = read_index(&path)?;
        let listed = runs.rows().first().and_then(|row| row.text("tables"));
        let listed = listed.map_err(|_| Error::file(path, "was not written by a study; move it away"))?;
        let tables = listed.split(' ').filter_map(|name| name.parse::<Measure>().ok());
        Ok(tables.map(|table| self.folder.join(table.file())).collect())
    }

    /// Whether any of its runs have been gathered.
    pub fn has_tables(&self) -> bool {
        self.folder.join(RUNS).exists()
    }

    /// The table `runs`, which lists every run with its status, and each table of results, by name.
    pub fn read_tables(&self) -> Result<Vec<(String, Table)>> {
        let mut tables = vec![("runs".to_owned(), self.read_runs()?)];
        for measure in self.gathered()? {
            tables.push((measure.to_string(), read_results(&self.folder, measure)?));
        }
        Ok(tables)
    }

    /// Rewrites those of its tables that hold a value which is undefined, and returns the files. It needs no run.
    pub(crate) fn revise_tables(&self) -> Result<Vec<PathBuf>> {
        self.read_runs()?;
        let mut revised = Vec::new();
        for measure in self.gathered()? {
            let (path, table) = (self.folder.join(measure.file()), read_results(&self.folder, measure)?);
            if table.cells() != read_table(&path)?.cells() {
                Outputs::default().check(&path, OutputKind::Table)?;
                write_table(&path, &table)?;
                revised.push(path);
            }
        }
        Ok(revised)
    }

    pub(super) fn read_runs(&self) -> Result<Table> {
        let lacking = || {
            Error::Failed(format!(
                "{0} has no tables yet in {1}; run `lego-interp study` on it first",
                self.name,
                self.folder.display()
            ))
        };
        if self.has_tables() { read_index(&self.folder.join(RUNS)) } else { Err(lacking()) }
    }

    /// The tables that are in its folder.
    pub(super) fn gathered(&self) -> Result<Vec<Measure>> {
        let files = self.earlier_tables()?;
        let is_there =
            |measure: &Measure| files.iter().any(|file| file.ends_with(measure.file()) && file.exists());
        Ok(Measure::ALL.iter().copied().filter(is_there).collect())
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
        let own = self.earlier_tables()?;
        let mut wanted = self.tables.iter().map(|table| self.folder.join(table.file()));
        match wanted.find(|path| path.exists() && !own.contains(path)) {
            Some(path) => {
                Err(Error::file(path, "was not written by this study, which needs its name; move it away"))
            }
            None => Ok(()),
        }
    }

    /// Whether its folder holds tables of other runs than it now describes, on any device and in any precision,
    /// or of an older measure.
    pub fn has_stale_tables(&self) -> bool {
        let Ok(runs) = read_index(&self.folder.join(RUNS)) else { return false };
        // A table without `close_call` has no control for its interchange. One without `edges` removed the edges
        // of five-token models, which breaks them.
        let verdicts = read_index(&self.folder.join(Measure::Explain.file()));
        let lacks = |name: &str| {
            verdicts.as_ref().is_ok_and(|table| !table.columns().iter().any(|column| column == name))
        };
        if lacks("close_call")
            || (lacks("edges") && self.runs.iter().any(|run| resamples_edges(&run.job.config)))
        {
            return true;
        }
        // Earlier tables are kept because they are of other runs.
        if earlier::study_file(&self.folder).is_some() {
            return false;
        }
        let ids = |device: Option<DeviceName>, precision: Option<Precision>| {
            let id = |run: &StudyRun| {
                let mut job = run.job.clone();
                job.config.compute.device = device.unwrap_or(job.config.compute.device);
                job.config.compute.precision = precision.unwrap_or(job.config.compute.precision);
                job.id()
            };
            self.runs.iter().map(id).collect::<std::collections::BTreeSet<_>>()
        };
        let listed = runs.rows().distinct("id").unwrap_or_default().into_iter().map(String::from).collect();
        let precisions = [None, Some(Precision::F32), Some(Precision::Bf16)];
        [None, Some(DeviceName::Cpu), Some(DeviceName::Cuda)]
            .into_iter()
            .all(|device| precisions.into_iter().all(|precision| ids(device, precision) != listed))
    }
}

/// For a caption: the runs of a `runs.csv` that gave no results, if there are any.
pub(crate) fn lacking_runs(runs: &Table) -> Result<Option<String>> {
    let (all, failed) = (runs.cells().len(), runs.rows().matching("status", "failed")?.iter().count());
    let unfinished = all - failed - runs.rows().matching("status", "finished")?.iter().count();
    let counts =
        [(failed, "failed"), (unfinished, "did not finish")].into_iter().filter(|(count, _)| *count > 0);
    let counts =
        Vec::from_iter(counts.map(|(count, what)| format!("{count} of {all} runs {what}"))).join(" and ");
    let verb = if failed + unfinished == 1 { "is" } else { "are" };
    Ok((!counts.is_empty()).then(|| format!("{counts}, and {verb} left out")))
}

fn run_row(study: &Study, run: &StudyRun, status: &Status) -> Table {
    let (word, reason) = match status {
        Status::Finished => ("finished", None),
        Status::Failed(reason) => ("failed", Some(reason)),
        _ => ("unfinished", None),
    };
    let (config, model) = (&run.job.config, &run.job.config.model);
    Table::of([json!({
        "arch": model.arch, "layers": model.layers, "heads": model.heads, "width": model.width,
        "preset": config.preset, "encoding": config.task.encoding, "aids": config.aids.summary(),
        "precision": config.compute.precision,
        "epochs": config.train.epochs, "test_chains": config.task.test_chains, "inputs": config.record.inputs,
        "tables": study.tables.iter().map(|table| table.name()).collect::<Vec<_>>().join(" "),
        "id": run.job.id(), "status": word, "reason": reason, "format": TABLES_FORMAT,
    })])
}

/// Writes `runs.csv`, which lists every run with its status, and the study's tables of the finished ones.
/// Returns the files; none if no run has finished, in which case earlier tables are left alone.
pub fn gather(study: &Study, cache: &Cache) -> Result<Vec<PathBuf>> {
    Ok(gather_in_full(study, cache)?.written)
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

/// [`gather`], with the tables that it set aside too.
pub fn gather_in_full(study: &Study, cache: &Cache) -> Result<Gathered> {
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
    let (mut tables, first_seed) =
        (vec![(study.folder.join(RUNS), runs.clone())], study.runs[0].job.config.seed);
    for &measure in &study.tables {
        let mut table = Table::default();
        for run in
            finished.iter().filter(|run| measure != Measure::Heatmap || run.job.config.seed == first_seed)
        {
            let own = cache.table(&run.job, measure)?;
            // A table's own `layers` or `share` is another thing than an axis of that name.
            let apart = |(column, value): &(String, String)| {
                (
                    if own.columns().contains(column) { format!("axis_{column}") } else { column.clone() },
                    value.clone(),
                )
            };
            table.append(&Vec::from_iter(run.labels.iter().map(apart)), &own);
        }
        if measure == Measure::Curves {
            table = table.over_seeds("accuracy", &["loss", "step"])?;
        }
        let table = without_undefined_transfer(table, measure, &runs)?;
        tables.extend((!table.cells().is_empty()).then(|| (study.folder.join(measure.file()), table)));
    }
    // In this order, a kill can leave a table missing, but never an old one beside the new list of runs.
    let _lock = Lock::wait(cache.folder())?;
    study.unwritten.iter().try_for_each(|(path, text)| write_file(path, text.as_bytes()))?;
    let mut gathered = Gathered { earlier: earlier::keep(study, &runs)?, ..Gathered::default() };
    for path in study.earlier_tables()?.into_iter().filter(|path| path.exists()) {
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
