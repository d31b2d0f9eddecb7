//! One writer to a folder.

use std::{
    fs::{File, TryLockError},
    path::Path,
};

use super::create_folder;
use crate::{Error, Result};

/// The file stays for good: removing it would let two processes each lock a file of this name.
pub const LOCK_FILE: &str = ".lock";

/// Held until it is dropped or the process ends, however it ends.
#[derive(Debug)]
pub struct Lock(#[expect(dead_code, reason = "closing the file releases the lock")] File);

impl Lock {
    fn file(folder: &Path) -> Result<File> {
        create_folder(folder)?;
        let options = File::options().create(true).write(true).truncate(false).open(folder.join(LOCK_FILE));
        options.map_err(Error::io(folder))
    }

    /// Fails with [`Error::Busy`] if another process holds the folder.
    pub fn take(folder: &Path) -> Result<Self> {
        let file = Self::file(folder)?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Busy(folder.to_owned())),
            Err(TryLockError::Error(error)) => Err(Error::io(folder)(error)),
        }
    }

    /// Waits for the folder.
    pub fn wait(folder: &Path) -> Result<Self> {
        let file = Self::file(folder)?;
        file.lock().map_err(Error::io(folder))?;
        Ok(Self(file))
    }
}
