//! A stored run, for reading.

use std::path::{Path, PathBuf};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Log, Pick, Provenance, SavedState, Snapshot, manifest::Manifest, names::RESUME, source::Source, weights,
};
use crate::config::{EncoderRunConfig, RunConfig};
use data::{
    Result,
    analysis::{AccuracyLog, Table},
    error::usage,
    store::{
        CHECKPOINTS, IMPORT_MANIFEST, OpenFile, RUN_MANIFEST, folder_name, names_in, places, shipped,
        split_snapshot, tables, typed_table,
    },
};
use model::Weights;

/// A run's config, logs and snapshots. It may still be training.
#[derive(Clone, Debug)]
pub struct Run<C> {
    name: String,
    source: Source,
    manifest: Manifest<C>,
    snapshots: Vec<Snapshot>,
}

impl<C: RunConfig> Run<C> {
    /// Opens a run by its path, by its name under `checkpoints/`, or by the name of a shipped run, in that order.
    pub fn open(run: impl AsRef<Path>) -> Result<Self> {
        let asked = run.as_ref();
        let asked = if asked.ends_with(RUN_MANIFEST) { asked.parent().unwrap_or(asked) } else { asked };
        let holding = |file: &str| places(asked).into_iter().find(|folder| folder.join(file).exists());
        let task = C::TASK_NAME;
        match holding(RUN_MANIFEST) {
            Some(folder) => Self::read(&folder_name(&folder), Source::Folder(folder)),
            None if holding(IMPORT_MANIFEST).is_some() => Err(usage!(
                "`{}` is an imported model but no {task} classifier; give it text with `attn --text` or `patch --pairs`, or train it with `train --init`",
                asked.display()
            )),
            None if holding("config.json").is_some() || asked.to_string_lossy().starts_with("hf:") => {
                Err(usage!(
                    "`{}` is a Hugging Face model, not a {task} run; give it text, with --text in `predict` and `attn`, or --pairs in `patch`, `ablate` and `lens`",
                    asked.display()
                ))
            }
            None if let Some(run) = C::built_in_run().filter(|run| asked == Path::new(run.name)) => {
                Self::read(run.name, Source::BuiltIn(run))
            }
            None if let (run, Some(_)) = split_snapshot(asked) => Self::open(run).and_then(|_| {
                Err(usage!(
                    "`{}` names a snapshot, and this takes a whole run; give `{}`",
                    asked.display(),
                    run.display()
                ))
            }),
            None if shipped::RUNS.iter().any(|run| asked == Path::new(run)) => Err(usage!(
                "this installation lacks our run `{}`; clone the repository, and give the run's folder under checkpoints/",
                asked.display()
            )),
            None => Err(usage!(
                "there is no run `{}`{}; give a folder that holds a {RUN_MANIFEST}, or one of: {}",
                asked.display(),
                if asked.exists() { " (the path exists, but is not a run's folder)" } else { "" },
                Self::known_names().join(", ")
            )),
        }
    }

    /// The names under `checkpoints/`, and the built-in one; then the other shipped runs.
    pub fn known_names() -> Vec<String> {
        let mut names = names_in(Path::new(CHECKPOINTS)).unwrap_or_default();
        names.retain(|name| Path::new(CHECKPOINTS).join(name).join(RUN_MANIFEST).exists());
        names.extend(C::built_in_run().map(|run| run.name.to_owned()));
        names.sort();
        names.dedup();
        let is_further = |run: &String| !names.contains(run) && shipped::run(run.as_ref()).is_some();
        let further = Vec::from_iter(shipped::RUNS.map(String::from).into_iter().filter(is_further));
        [names, further].concat()
    }

    fn read(name: &str, source: Source) -> Result<Self> {
        let manifest = Manifest::read(source.open(RUN_MANIFEST)?)?;
        let mut run = Self { name: name.to_owned(), source, manifest, snapshots: Vec::new() };
        run.snapshots = Snapshot::all_in(&run.log(Log::Snapshots)?)?;
        Ok(run)
    }

    /// The name of the run's folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The run's name, or its path if another of these runs has the same name.
    pub fn name_among<'a>(&self, runs: impl IntoIterator<Item = &'a Self>) -> String {
        let is_namesake = |other: &Self| other.name == self.name && other.location() != self.location();
        if runs.into_iter().any(is_namesake) {
            self.location().display().to_string()
        } else {
            self.name.clone()
        }
    }

    /// Where the run was found, for messages.
    pub fn location(&self) -> PathBuf {
        self.source.path("").components().collect()
    }

    pub fn config(&self) -> &C {
        &self.manifest.config
    }

    /// What computed the run; more than one entry if it was resumed on other hardware or software.
    pub fn provenance(&self) -> &[Provenance] {
        &self.manifest.provenance
    }

    /// Whether the run was trained elsewhere. It then has snapshots, and no logs.
    pub fn is_imported(&self) -> bool {
        !self.manifest.imported.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        let last = Snapshot::label_after(self.config().experience_count());
        self.is_imported()
            || !self.source.has(RESUME) && self.snapshots.iter().any(|snapshot| snapshot.label == last)
    }

    /// All snapshots, earliest first.
    pub fn snapshots(&self) -> &[Snapshot] {
        &self.snapshots
    }

    pub fn snapshot(&self, pick: Pick) -> Result<&Snapshot> {
        pick.among(&self.snapshots, &self.name)
    }

    pub fn snapshot_folder(&self, snapshot: &Snapshot) -> PathBuf {
        self.source.path(&Snapshot::folder(snapshot.step))
    }

    /// The file of attention that training saved with the snapshot at a step, if it did.
    pub fn capture_file(&self, step: u64, set: &str) -> Result<Option<OpenFile>> {
        self.file_if_any(&Snapshot::capture_file(step, set))
    }

    /// The file of attention on a few examples that training saved at a step between snapshots, if it did.
    pub fn frame_file(&self, step: u64, set: &str) -> Result<Option<OpenFile>> {
        self.file_if_any(&Snapshot::frame_file(step, set))
    }

    pub fn has_frame(&self, step: u64, set: &str) -> bool {
        self.source.has(&Snapshot::frame_file(step, set))
    }

    fn file_if_any(&self, name: &str) -> Result<Option<OpenFile>> {
        self.source.has(name).then(|| self.source.open(name)).transpose()
    }

    /// `accuracy.csv`.
    pub fn accuracy(&self) -> Result<Table> {
        self.log(Log::Accuracy)
    }

    /// `accuracy.csv`, ready for metrics.
    pub fn accuracy_log(&self) -> Result<AccuracyLog> {
        let table = self.accuracy()?;
        if table.cells().is_empty() && (self.is_imported() || !self.is_finished()) {
            Ok(AccuracyLog::default())
        } else {
            typed_table::accuracy_log(&table)
        }
    }

    /// `signatures.csv`.
    pub fn signatures(&self) -> Result<Table> {
        self.log(Log::Signatures)
    }

    pub fn log(&self, log: Log) -> Result<Table> {
        if !self.source.has(RESUME) && (log != Log::Measures || self.source.has(log.file())) {
            return tables::from_file(self.source.open(log.file())?);
        }
        tables::from_growing_file(&self.source.path(log.file()), self.file_if_any(log.file())?)
    }

    /// The trainer's state that was saved with a snapshot.
    pub fn state<P: Serialize + DeserializeOwned>(&self, snapshot: &Snapshot) -> Result<SavedState<P>> {
        SavedState::read(self.source.open(&Snapshot::file(snapshot.step, "state"))?)
    }
}

impl<C: EncoderRunConfig> Run<C> {
    pub fn weights(&self, snapshot: &Snapshot) -> Result<Weights> {
        weights::from_file(self.source.open(&Snapshot::file(snapshot.step, "model"))?, &self.config().shape())
    }

    /// The attention that training saved with a snapshot, if it did, and if the snapshot's weights still give it.
    pub fn capture(&self, snapshot: &Snapshot, set: &str) -> Result<Option<C::Capture>> {
        let Some(file) = self.capture_file(snapshot.step, set)? else { return Ok(None) };
        let mut capture = self.config().open_capture(file, snapshot.step, set)?;
        Ok(C::capture_is_of(&mut capture, &self.weights(snapshot)?)?.then_some(capture))
    }

    /// The attention on a few examples that training saved at a step between snapshots, if it did.
    pub fn frame(&self, step: u64, set: &str) -> Result<Option<C::Capture>> {
        self.frame_file(step, set)?.map(|file| self.config().open_capture(file, step, set)).transpose()
    }
}
