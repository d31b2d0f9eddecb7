//! Writing the tidy tables of single runs, each into `runs/NAME` under a folder of analyses.

use std::path::{Path, PathBuf};

use data::{
    Error, Result,
    analysis::Table,
    error::require,
    store::{read_table, remove, write_file, write_table},
};

/// Beside a run's tables: the path of the run that they were made from.
const SOURCE: &str = "source.txt";

/// A run of any kind that is to be analysed.
#[derive(Clone, Debug)]
pub struct AnalysedRun {
    pub name: String,
    pub location: PathBuf,
    pub is_finished: bool,
}

impl AnalysedRun {
    /// Refuses an unfinished run, and two runs of one name.
    pub fn check_all(runs: &[Self]) -> Result<()> {
        for (index, Self { name, location, is_finished }) in runs.iter().enumerate() {
            if !is_finished {
                return Err(Error::Failed(format!(
                    "{} is unfinished; finish it with `train --resume`",
                    location.display()
                )));
            }
            require!(
                runs[..index].iter().all(|other| other.name != *name || other.location == *location),
                "two runs are named {name}, so their tables would collide; rename one"
            );
        }
        Ok(())
    }

    /// Whether the tables in a folder are those of a run on text.
    pub fn is_on_text(folder: &Path) -> bool {
        read_table(&folder.join("run.csv"))
            .is_ok_and(|about| about.columns().iter().any(|name| name == "experiences"))
    }

    pub fn folder(&self, analyses: &Path) -> PathBuf {
        analyses.join("runs").join(&self.name)
    }

    /// Writes tables under their files' names, and returns the files. Refuses a folder that holds the tables of another
    /// run of the same name.
    pub fn write(&self, tables: Vec<(String, Table)>, analyses: &Path) -> Result<Vec<PathBuf>> {
        let folder = self.folder(analyses);
        let (source, recorded) = (self.source(analyses), std::fs::read_to_string(folder.join(SOURCE)).ok());
        let recorded = recorded.as_deref().map(str::trim_end);
        let would_change = |(name, table): &(String, Table)| {
            let path = folder.join(name);
            path.exists() && !read_table(&path).is_ok_and(|stored| stored.cells() == table.cells())
        };
        let is_another_runs = match recorded {
            Some(recorded) => recorded != source && tables.iter().any(would_change),
            // Tables without a source are told apart by the training log, or else by the run's description.
            None => {
                let identifying =
                    if folder.join("accuracy.csv").exists() { "accuracy.csv" } else { "run.csv" };
                tables.iter().filter(|(name, _)| name == identifying).any(would_change)
            }
        };
        if is_another_runs {
            let origin = recorded.map(|recorded| format!(" ({recorded})")).unwrap_or_default();
            return Err(Error::file(
                folder,
                format!(
                    "holds the tables of another run of this name{origin}; rename the run, choose another folder with \
                     --analyses, or delete these tables"
                ),
            ));
        }
        write_file(&folder.join(SOURCE), format!("{source}\n").as_bytes())?;
        write_tables(tables, &folder)
    }

    /// The run's path. If the run lies in the folder that holds the analyses, the path is relative to that folder, so
    /// that a project can be moved.
    fn source(&self, analyses: &Path) -> String {
        let place = self.location.canonicalize().unwrap_or_else(|_| self.location.clone());
        let project = std::path::absolute(analyses).ok().and_then(|path| path.parent()?.canonicalize().ok());
        project.and_then(|project| place.strip_prefix(project).ok()).unwrap_or(&place).display().to_string()
    }
}

/// Writes tables into a folder, and returns the files. An empty table removes its file.
pub fn write_tables(tables: Vec<(String, Table)>, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for (name, table) in tables {
        let path = folder.join(name);
        if table.cells().is_empty() {
            remove(&path)?;
        } else {
            write_table(&path, &table)?;
            files.push(path);
        }
    }
    Ok(files)
}
