//! The hidden files and folders of writes that are under way, so that a process that is stopped can remove them.

use std::{
    collections::BTreeMap,
    fs::File,
    os::{
        fd::{AsRawFd, RawFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError, RwLock},
};

use super::{leftover_of, names_in};

struct UnderWay {
    folders: Vec<PathBuf>,
    /// The target and inode of the last file that was begun on each descriptor. A finished file has no hidden name,
    /// so its entry does no harm.
    files: BTreeMap<RawFd, (PathBuf, u64)>,
}

static UNDER_WAY: Mutex<UnderWay> = Mutex::new(UnderWay { folders: Vec::new(), files: BTreeMap::new() });
/// Shared by the steps that make or rename something, and taken for good by [`discard_unfinished`].
static MAY_WRITE: RwLock<()> = RwLock::new(());

fn under_way() -> MutexGuard<'static, UnderWay> {
    UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a step that makes or renames something. Steps must not be nested.
pub(super) fn undisturbed<T>(step: impl FnOnce() -> T) -> T {
    let _shared = MAY_WRITE.read().unwrap_or_else(PoisonError::into_inner);
    step()
}

pub(super) fn add_folder(folder: &Path) {
    under_way().folders.push(folder.to_owned());
}

pub(super) fn forget_folder(folder: &Path) {
    under_way().folders.retain(|listed| listed != folder);
}

/// Network file systems have no unnamed files, so there a file has a hidden name beside `target` until it is whole.
pub(super) fn add_file(file: &File, target: PathBuf) -> std::io::Result<()> {
    under_way().files.insert(file.as_raw_fd(), (target, file.metadata()?.ino()));
    Ok(())
}

/// Removes all that is half written. The process must end next, since every later write waits for ever.
pub fn discard_unfinished() {
    std::mem::forget(MAY_WRITE.write());
    let under_way = under_way();
    for folder in &under_way.folders {
        // Another thread may add a file while the folder is being emptied.
        (0..3).any(|_| std::fs::remove_dir_all(folder).is_ok());
    }
    under_way.files.values().for_each(|(target, inode)| remove_hidden_copy(target, *inode));
    // A writer that finds its folder gone then waits, and reports no error of its own.
    std::mem::forget(under_way);
}

fn remove_hidden_copy(target: &Path, inode: u64) {
    let (Some(folder), Some(file)) = (target.parent(), target.file_name()) else { return };
    for name in names_in(folder).unwrap_or_default() {
        let path = folder.join(&name);
        if leftover_of(&name).is_some_and(|of| file == of)
            && path.metadata().is_ok_and(|about| about.ino() == inode)
        {
            drop(std::fs::remove_file(path));
        }
    }
}

#[test]
fn only_the_hidden_file_that_we_have_open_is_removed() {
    let scratch = tempfile::tempdir().unwrap();
    let [ours, _] =
        [".a.csv.x1Y2z3", ".a.csv.backup"].map(|name| File::create(scratch.path().join(name)).unwrap());
    remove_hidden_copy(&scratch.path().join("a.csv"), ours.metadata().unwrap().ino());
    assert_eq!(names_in(scratch.path()).unwrap(), [".a.csv.backup"]);
}
