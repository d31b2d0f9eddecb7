//! A run's folder while it trains.
//!
//! Logs only grow, and the resume file records how long each was. Resuming cuts them back to that and
//! removes later snapshots, so whatever a killed process wrote after its last save leaves no trace.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Provenance, Run, SavedState, Snapshot,
    manifest::{Manifest, numerics_of},
    names::{Log, RESUME},
    write_weights,
};
use crate::config::RunConfig;
use data::{
    Error, Result,
    analysis::Table,
    error::{require, usage},
    options::option,
    store::{
        LOCK_FILE, Lock, OpenFile, RUN_MANIFEST, create_folder, leftover_of, names_in, remove,
        tables::{self, csv_bytes},
        write_file, write_table,
    },
};
use model::Weights;

/// A folder in which a caller may put the run's files of examples before training.
const EXAMPLES: &str = "examples";
const STATE: &str = "resume/state.safetensors";
/// An empty file that is removed once the observer has been told of the last snapshot, and its measures are written.
const UNFINISHED: &str = "resume/unfinished";

/// The trainer's record, with what the folder held when it was saved.
#[derive(Serialize, Deserialize)]
struct Bookmark<P> {
    step: u64,
    /// In the order of `Log::ALL`. A log past the end of this list is empty.
    log_bytes: Vec<u64>,
    progress: P,
}

/// What was found in the folder.
pub enum Opened<P> {
    Finished,
    /// With the state to go on from, if any had been saved.
    Unfinished(Box<RunWriter>, Option<Box<SavedState<P>>>),
}

pub struct RunWriter {
    folder: PathBuf,
    /// Each log, if it exists, and its length.
    logs: Vec<(Option<File>, u64)>,
    /// The columns that `accuracy.csv` was begun with. A run of an earlier version goes on with fewer than a new one has.
    accuracy_columns: Vec<String>,
    _lock: Lock,
}

fn is_leftover(name: &str) -> bool {
    matches!(leftover_of(name), Some(RUN_MANIFEST | "state.safetensors"))
}

/// Refuses a folder that holds anything but a run, and one that holds a run that is not to be resumed.
pub fn check_folder(folder: &Path, resume: bool) -> Result<()> {
    let place = folder.display();
    if !folder.join(RUN_MANIFEST).exists() {
        let names = if folder.exists() { names_in(folder)? } else { Vec::new() };
        let own = |name: &String| match name.as_str() {
            RESUME => names_in(&folder.join(RESUME)).is_ok_and(|inside| inside.is_empty()),
            EXAMPLES => folder.join(EXAMPLES).is_dir(),
            name => name == LOCK_FILE || (is_leftover(name) && folder.join(LOCK_FILE).exists()),
        };
        require!(names.iter().all(own), "{place} is not empty, and holds no run; choose a new folder");
        return Ok(());
    }
    require!(
        resume,
        "{place} already holds a run; choose another folder, or pass {} to go on with it",
        option("resume")
    );
    Ok(())
}

/// Refuses a folder that cannot be trained into, and returns the run that it holds, if any.
fn inspect<C: RunConfig>(folder: &Path, config: &C, resume: bool) -> Result<Option<Manifest<C>>> {
    let place = folder.display();
    check_folder(folder, resume)?;
    if !folder.join(RUN_MANIFEST).exists() {
        return Ok(None);
    }
    let manifest = Manifest::<C>::read(OpenFile::file(&folder.join(RUN_MANIFEST))?)?;
    require!(
        manifest.imported.is_empty(),
        "{place} holds an imported model; train on from it with {} and a new folder",
        option("init")
    );
    if !manifest.config.results_match(config) {
        let differences = manifest.config.differences(config).join(", ");
        return Err(usage!(
            "{place} holds a run with {differences}; resume it with its own settings, or choose another folder"
        ));
    }
    let numerics = numerics_of(config);
    if let Some(old) = manifest.provenance.iter().find(|stretch| stretch.numerics != numerics) {
        let problem = format!(
            "was trained with numerics {}, and this version has {numerics}; train into a new folder",
            old.numerics
        );
        return Err(Error::file(folder, problem));
    }
    Ok(Some(manifest))
}

/// Opens a log for appending, cut back to this length.
fn open_log(folder: &Path, log: Log, bytes: u64) -> Result<File> {
    let path = folder.join(log.file());
    let file = File::options().create(true).append(true).open(&path).map_err(Error::io(&path))?;
    if file.metadata().map_err(Error::io(&path))?.len() < bytes {
        return Err(Error::file(
            path,
            "is shorter than when the run was saved; restore it, or train into a new folder",
        ));
    }
    file.set_len(bytes).map_err(Error::io(&path))?;
    Ok(file)
}

/// The columns of a log; none if it is empty.
fn columns_of(path: &Path) -> Result<Vec<String>> {
    let mut header = String::new();
    File::open(path).and_then(|file| BufReader::new(file).read_line(&mut header)).map_err(Error::io(path))?;
    Ok(tables::parse(path, &header)?.columns().to_vec())
}

impl RunWriter {
    /// Takes the folder, and puts it back as it was at the last save.
    pub fn open<P: Serialize + DeserializeOwned>(
        folder: &Path,
        config: &impl RunConfig,
        resume: bool,
        mut provenance: Provenance,
    ) -> Result<Opened<P>> {
        // Once before locking, so that a refusal leaves no lock file; once after, when nothing can change.
        inspect(folder, config, resume)?;
        let lock = Lock::take(folder)?;
        let found = inspect(folder, config, resume)?;
        let is_under_way = [STATE, UNFINISHED].iter().any(|file| folder.join(file).exists());
        if found.is_some() && !is_under_way && Self::reached_the_end(folder, config)? {
            return remove(&folder.join(RESUME)).map(|()| Opened::Finished);
        }
        let saved = match folder.join(STATE) {
            path if path.exists() => Some(SavedState::<Bookmark<P>>::read(OpenFile::file(&path)?)?),
            _ => None,
        };
        let bookmark = saved.as_ref().map(|saved| &saved.progress);
        provenance.from_step = bookmark.map_or(0, |bookmark| bookmark.step);
        let mut manifest = found.unwrap_or_else(|| Manifest {
            config: config.clone(),
            provenance: Vec::new(),
            imported: Vec::new(),
        });
        manifest.provenance.retain(|earlier| earlier.from_step < provenance.from_step);
        let continues =
            |last: &Provenance| *last == Provenance { from_step: last.from_step, ..provenance.clone() };
        if !manifest.provenance.last().is_some_and(continues) {
            manifest.provenance.push(provenance);
        }
        create_folder(&folder.join(RESUME))?;
        manifest.write(folder)?;
        File::create(folder.join(UNFINISHED)).map_err(Error::io(folder.join(UNFINISHED)))?;

        let mut logs = Vec::new();
        for log in Log::ALL {
            let bytes =
                bookmark.and_then(|bookmark| bookmark.log_bytes.get(log as usize).copied()).unwrap_or(0);
            let file = match (log, bytes) {
                (Log::Measures, 0) => remove(&folder.join(log.file())).map(|()| None)?,
                _ => Some(open_log(folder, log, bytes)?),
            };
            logs.push((file, bytes));
        }
        let accuracy_columns = columns_of(&folder.join(Log::Accuracy.file()))?;
        let writer = Self { folder: folder.to_owned(), logs, accuracy_columns, _lock: lock };
        writer.remove_later_than(bookmark.map(|bookmark| bookmark.step))?;
        let unwrap = |saved: SavedState<Bookmark<P>>| Box::new(saved.map(|bookmark| bookmark.progress));
        Ok(Opened::Unfinished(Box::new(writer), saved.map(unwrap)))
    }

    /// Adds the model of the last of these sources to a run that was trained elsewhere. Its step is its number.
    pub fn add_imported(
        folder: &Path,
        config: &impl RunConfig,
        sources: &[String],
        weights: &Weights,
    ) -> Result<()> {
        let snapshot = |trained_on: usize| Snapshot {
            step: trained_on as u64,
            epoch: 0,
            trained_on,
            label: Snapshot::label_after(trained_on),
        };
        write_weights(&folder.join(Snapshot::file(sources.len() as u64, "model")), weights)?;
        for log in Log::ALL.into_iter().filter(|&log| log != Log::Measures) {
            write_file(&folder.join(log.file()), &[])?;
        }
        write_table(&folder.join(Log::Snapshots.file()), &Table::of((1..=sources.len()).map(snapshot)))?;
        Manifest { config: config.clone(), provenance: Vec::new(), imported: sources.to_vec() }.write(folder)
    }

    /// The last snapshot is the last thing that training writes.
    fn reached_the_end<C: RunConfig>(folder: &Path, config: &C) -> Result<bool> {
        let last = Snapshot::label_after(config.experience_count());
        let ended = Run::<C>::open(folder)?.snapshots().iter().any(|snapshot| snapshot.label == last);
        if !ended && !folder.join(RESUME).exists() {
            return Err(Error::file(
                folder,
                "is unfinished, but its resume/ folder is gone; train into a new folder",
            ));
        }
        Ok(ended)
    }

    /// The start is kept even if nothing was saved, since the model that it came from may be gone.
    fn remove_later_than(&self, saved_step: Option<u64>) -> Result<()> {
        for name in names_in(&self.folder)? {
            let step = name.strip_prefix("step-").and_then(|step| step.parse::<u64>().ok());
            if is_leftover(&name) || step > saved_step.or(Some(0)) {
                remove(&self.folder.join(name))?;
            }
        }
        for folder in [RESUME, &Snapshot::folder(0)].map(|name| self.folder.join(name)) {
            let names = if folder.exists() { names_in(&folder)? } else { Vec::new() };
            let mut leftovers = names.iter().filter(|name| leftover_of(name).is_some());
            leftovers.try_for_each(|name| remove(&folder.join(name)))?;
        }
        Ok(())
    }

    pub fn append(&mut self, log: Log, rows: &Table) -> Result<()> {
        let has_own_columns = log == Log::Accuracy && !self.accuracy_columns.is_empty();
        let fitted = has_own_columns.then(|| rows.with_columns(&self.accuracy_columns));
        let (rows, (file, length)) = (fitted.as_ref().unwrap_or(rows), &mut self.logs[log as usize]);
        let file = match file {
            Some(file) => file,
            None => file.insert(open_log(&self.folder, log, 0)?),
        };
        let header = (*length == 0 && !rows.cells().is_empty()).then_some(rows.columns());
        let bytes = csv_bytes(header.into_iter().chain(rows.cells().iter().map(Vec::as_slice)));
        file.write_all(&bytes).map_err(Error::io(self.folder.join(log.file())))?;
        *length += bytes.len() as u64;
        Ok(())
    }

    pub fn snapshot_folder(&self, step: u64) -> PathBuf {
        self.folder.join(Snapshot::folder(step))
    }

    pub fn capture_path(&self, step: u64, set: &str) -> PathBuf {
        self.folder.join(Snapshot::capture_file(step, set))
    }

    pub fn frame_path(&self, step: u64, set: &str) -> PathBuf {
        self.folder.join(Snapshot::frame_file(step, set))
    }

    /// Keeps the trainer's state with a snapshot, for side runs that start from it.
    pub fn keep_state<P: Serialize + DeserializeOwned>(
        &self,
        step: u64,
        state: &SavedState<P>,
    ) -> Result<()> {
        state.write(&self.folder.join(Snapshot::file(step, "state")))
    }

    /// Makes everything so far durable, as the point that a resumed run goes on from.
    pub fn save<P: Serialize + DeserializeOwned>(&self, step: u64, state: SavedState<P>) -> Result<()> {
        self.sync()?;
        let log_bytes = self.logs.iter().map(|&(_, bytes)| bytes).collect();
        state.map(|progress| Bookmark { step, log_bytes, progress }).write(&self.folder.join(STATE))
    }

    pub fn sync(&self) -> Result<()> {
        self.logs
            .iter()
            .flat_map(|(file, _)| file)
            .try_for_each(File::sync_data)
            .map_err(Error::io(&self.folder))
    }

    pub fn finish(self) -> Result<()> {
        self.sync()?;
        remove(&self.folder.join(UNFINISHED))?;
        remove(&self.folder.join(RESUME))
    }
}
