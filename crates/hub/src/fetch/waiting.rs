//! Waits that Ctrl-C can end.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
    sync::mpsc::{Receiver, RecvTimeoutError, sync_channel},
    time::{Duration, Instant},
};

use data::{Error, Result, interrupt};

/// The time between two checks for Ctrl-C.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The results that a thread may have ready before they are taken.
const AHEAD: usize = 16;

pub(super) fn sleep(time: Duration) -> Result<()> {
    let end = Instant::now() + time;
    while Instant::now() < end {
        interrupt::check()?;
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// The results of blocking network calls, which run on a thread of their own.
///
/// After a Ctrl-C that thread lives on until its call returns, so the calls must write no file.
pub(super) struct Background<T>(Receiver<T>);

impl<T: Send + 'static> Background<T> {
    pub fn start(mut calls: impl Iterator<Item = T> + Send + 'static) -> Result<Self> {
        let (sender, receiver) = sync_channel(AHEAD);
        std::thread::Builder::new()
            .spawn(move || drop(calls.try_for_each(|result| sender.send(result))))
            .map_err(|error| Error::Failed(format!("cannot start a thread for the download: {error}")))?;
        Ok(Self(receiver))
    }

    /// Waits for the next result.
    pub fn take(&self) -> Result<T> {
        loop {
            interrupt::check()?;
            match self.0.recv_timeout(POLL_INTERVAL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Failed("the download ended unexpectedly; try again".to_owned()));
                }
            }
        }
    }
}

/// Copies all that `source` holds, which may be gigabytes.
pub(super) fn copy(source: &mut File, target: &mut impl Write, path: &Path) -> Result<()> {
    const PIECE: u64 = 8 << 20;
    while io::copy(&mut Read::take(&mut *source, PIECE), target).map_err(Error::io(path))? > 0 {
        interrupt::check()?;
    }
    Ok(())
}
