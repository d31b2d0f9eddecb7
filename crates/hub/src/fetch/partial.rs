//! The file into which one process downloads a blob.
//!
//! On Lustre and some other file systems, a lock is granted to every process that asks. So no two processes ever
//! write one partial file. To resume a download, a process copies what an earlier one left.

use std::{
    fs::{self, File, Metadata, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::waiting;
use data::{Error, Result, store::names_in};

/// A partial file that has not grown for this long belongs to no running download.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);

/// Sets our partial files apart from those of Python's client, which are not ours to read or delete.
fn prefix(etag: &str) -> String {
    format!("{etag}.lego-")
}

fn partial_files(blobs: &Path, etag: &str) -> Vec<(PathBuf, Metadata)> {
    let names =
        names_in(blobs).unwrap_or_default().into_iter().filter(|name| name.starts_with(&prefix(etag)));
    names
        .map(|name| blobs.join(name))
        .filter_map(|path| Some((path.clone(), path.metadata().ok()?)))
        .collect()
}

/// A new partial file, which begins as a copy of the longest that is there.
pub(super) fn begin(blobs: &Path, etag: &str) -> Result<PathBuf> {
    let earlier = partial_files(blobs, etag);
    let mut own = tempfile::Builder::new()
        .prefix(&prefix(etag))
        .suffix(".incomplete")
        // A cache may be shared with other users, as far as the umask allows.
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(blobs)
        .map_err(Error::io(blobs))?;
    if let Some(Ok(mut longest)) =
        earlier.iter().max_by_key(|(_, about)| about.len()).map(|(path, _)| File::open(path))
    {
        waiting::copy(&mut longest, own.as_file_mut(), blobs)?;
    }
    let (_, own) = own.keep().map_err(|failure| Error::io(blobs)(failure.error))?;
    for (path, about) in earlier {
        if about.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)) {
            drop(fs::remove_file(path));
        }
    }
    Ok(own)
}

/// Deletes the partial files of a blob that is complete. A process that still writes one will find the blob instead.
pub(super) fn clear(blobs: &Path, etag: &str) {
    // One that cannot be deleted costs only room.
    partial_files(blobs, etag).into_iter().for_each(|(path, _)| drop(fs::remove_file(path)));
}
