//! The snapshots of a run on text, each of which is a Hugging Face folder.

use std::path::{Path, PathBuf};

use data::{
    Result,
    error::require,
    random::stable_hash,
    store::{OpenFile, RUN_MANIFEST, find_snapshot, folder_name, places, split_snapshot, tables},
    text_file::read_text,
};

/// One snapshot of a run on text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunSnapshot {
    /// The run's folder.
    pub run: PathBuf,
    pub step: u64,
    /// `start`, `after-K` or `epoch-N`.
    pub label: String,
    /// What reports call it: `RUN@LABEL`.
    pub name: String,
}

/// The folder of the run on text that a name leads to, with or without `@SNAPSHOT`.
pub fn text_run(name: impl AsRef<Path>) -> Option<PathBuf> {
    let (run, _) = split_snapshot(name.as_ref());
    let run = if run.ends_with(RUN_MANIFEST) { run.parent()? } else { run };
    let folder = places(run).into_iter().find(|folder| folder.join(RUN_MANIFEST).exists())?;
    manifest(&folder)?.contains_key("experience").then_some(folder)
}

fn manifest(run: &Path) -> Option<toml::Table> {
    read_text(&run.join(RUN_MANIFEST), tables::MAX_TABLE_BYTES).ok()?.parse().ok()
}

impl RunSnapshot {
    /// `RUN@after-K`, `RUN@step-N`, `RUN@epoch-N`, `RUN@start`, or `RUN` for its latest snapshot. The run is given by
    /// its path, or by its name under `checkpoints/`. `None` if the name leads to no run on text.
    pub fn find(name: impl AsRef<Path>) -> Result<Option<Self>> {
        let Some(run) = text_run(&name) else { return Ok(None) };
        let (typed, asked) = split_snapshot(name.as_ref());
        let run_name = match typed.file_name().filter(|last| *last != RUN_MANIFEST) {
            Some(_) => typed.components().collect::<PathBuf>().to_string_lossy().into_owned(),
            None => folder_name(&run.join(".")),
        };
        let path = run.join("snapshots.csv");
        let table =
            tables::from_growing_file(&path, path.exists().then(|| OpenFile::file(&path)).transpose()?)?;
        let rows = table.rows();
        let listed = rows.iter().map(|row| Ok((row.count("step")? as u64, row.text("label")?)));
        let listed = listed.collect::<Result<Vec<_>>>()?;
        require!(
            !listed.is_empty(),
            "{run_name} has no snapshot yet; let it train, or finish it with `train --resume`"
        );
        let (step, label) = match asked {
            Some(asked) => find_snapshot(&run_name, asked, &listed)?,
            None => listed[listed.len() - 1],
        };
        Ok(Some(Self { run, step, label: label.to_owned(), name: format!("{run_name}@{label}") }))
    }

    /// A hash of the run's first weights and tasks, as its config gives them. All of its snapshots share it.
    pub(crate) fn lineage(&self) -> Option<String> {
        let mut manifest = manifest(&self.run)?;
        manifest.retain(|key, _| ["seed", "model", "init", "experience"].contains(&key));
        Some(format!("{:016x}", stable_hash(serde_json::to_vec(&manifest).ok()?.into_iter().map(u64::from))))
    }

    pub fn folder(&self) -> PathBuf {
        self.run.join(format!("step-{}", self.step))
    }
}
