//! Reading the tables that a study has gathered.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use data::{
    Error, Result,
    analysis::Table,
    store::{OutputKind, Outputs, read_index, read_table, write_table},
};

use crate::{Domain, Measure, Study, cache::short_hash, earlier};

/// The list of runs. Its column `tables` says which other files in the folder are the study's own.
pub const RUNS: &str = "runs.csv";
/// In the list of runs with code of the user's own: the id that each run would have without that code.
pub(super) const CONFIG_ID: &str = "config_id";

/// Reads one of the tables in a study's folder.
pub fn read_results(folder: &Path, measure: impl Measure) -> Result<Table> {
    let table = read_table(&folder.join(measure.file()))?;
    measure.corrected(table, &read_index(&folder.join(RUNS))?)
}

impl<D: Domain> Study<D> {
    /// The files that the last gathering wrote, apart from the list of runs.
    pub(super) fn listed_files(&self) -> Result<Vec<PathBuf>> {
        let path = self.folder.join(RUNS);
        if !path.exists() {
            return Ok(Vec::new());
        }
        let runs = read_index(&path)?;
        let listed = runs.rows().first().and_then(|row| row.text("tables"));
        let listed = listed.map_err(|_| Error::file(path, "was not written by a study; move it away"))?;
        let tables = listed.split(' ').filter_map(|name| name.parse::<D::Measure>().ok());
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

    /// Rewrites the tables that [`Measure::corrected`] changes, and returns their files. It needs no run.
    pub fn revise_tables(&self) -> Result<Vec<PathBuf>> {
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

    pub fn read_runs(&self) -> Result<Table> {
        let lacking = || {
            Error::Failed(format!(
                "{0} has no tables yet in {1}; run it first, with `lego-interp study` or `li.study(…, run=True)`",
                self.name,
                self.folder.display()
            ))
        };
        if self.has_tables() { read_index(&self.folder.join(RUNS)) } else { Err(lacking()) }
    }

    /// The tables that are in the study's folder.
    pub fn gathered(&self) -> Result<Vec<D::Measure>> {
        let files = self.listed_files()?;
        let is_there =
            |measure: &D::Measure| files.iter().any(|file| file.ends_with(measure.file()) && file.exists());
        Ok(D::Measure::ALL.iter().copied().filter(is_there).collect())
    }

    /// Whether the study's folder holds tables of other runs than its file describes, or of an older measure.
    pub fn has_stale_tables(&self) -> bool {
        let Ok(runs) = read_index(&self.folder.join(RUNS)) else { return false };
        if D::has_outdated_measures(self) {
            return true;
        }
        // Earlier tables are kept because they are of other runs.
        if earlier::study_file(&self.folder).is_some() {
            return false;
        }
        let listed = runs.rows().distinct(CONFIG_ID).or_else(|_| runs.rows().distinct("id"));
        let listed = BTreeSet::from_iter(listed.into_iter().flatten().map(String::from));
        let variants = Vec::from_iter(self.configs().map(D::variants));
        let ids = |choice: usize| variants.iter().map(move |run| short_hash(&D::identity(&run[choice])));
        (0..variants[0].len()).all(|choice| BTreeSet::from_iter(ids(choice)) != listed)
    }

    /// What limits the meaning of the study's tables.
    pub fn warnings(&self) -> BTreeSet<String> {
        D::warnings(self.configs().collect()).into_iter().collect()
    }
}

/// For a caption: the runs of a `runs.csv` that gave no results, if there are any.
pub fn lacking_runs(runs: &Table) -> Result<Option<String>> {
    let (all, failed) = (runs.cells().len(), runs.rows().matching("status", "failed")?.iter().count());
    let unfinished = all - failed - runs.rows().matching("status", "finished")?.iter().count();
    let counts =
        [(failed, "failed"), (unfinished, "did not finish")].into_iter().filter(|(count, _)| *count > 0);
    let counts =
        Vec::from_iter(counts.map(|(count, what)| format!("{count} of {all} runs {what}"))).join(" and ");
    let verb = if failed + unfinished == 1 { "is" } else { "are" };
    Ok((!counts.is_empty()).then(|| format!("{counts}, and {verb} left out")))
}
