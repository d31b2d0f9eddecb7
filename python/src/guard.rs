//! Running the library from Python: without the interpreter's lock, open to Ctrl-C, and with exceptions kept whole.

use std::{
    cell::Cell,
    io::ErrorKind,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use lego_interp::Error;
use pyo3::{exceptions::PyKeyboardInterrupt, prelude::*};

mod exceptions {
    pyo3::import_exception!(lego_interp.errors, Error);
    pyo3::import_exception!(lego_interp.errors, UsageError);
    pyo3::import_exception!(lego_interp.errors, FileError);
    pyo3::import_exception!(lego_interp.errors, MissingFileError);
}

/// Taking the lock more often than this would slow the work beside a busy Python thread.
const BETWEEN_CHECKS: Duration = Duration::from_millis(50);

/// An option as a keyword, such as `texts=` or `change="relation"`.
fn as_keyword(name: &str, value: Option<&str>) -> String {
    let keyword = match name {
        "text" | "text-file" => "texts".to_owned(),
        "new-text-file" => "new_texts".to_owned(),
        "with" | "from" => format!("{name}_"),
        _ => name.replace('-', "_"),
    };
    match value {
        Some(text) if text.parse::<f64>().is_err() => format!("{keyword}={text:?}"),
        _ => format!("{keyword}={}", value.unwrap_or_default()),
    }
}

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Usage(_) => exceptions::UsageError::new_err(message),
        Error::Io { source, .. } if source.kind() == ErrorKind::NotFound => {
            exceptions::MissingFileError::new_err(message)
        }
        Error::Io { .. } | Error::File { .. } | Error::Busy(_) => exceptions::FileError::new_err(message),
        _ => exceptions::Error::new_err(message),
    }
}

/// Keeps the first exception of one call while the library's own error unwinds in its place.
#[derive(Clone, Default)]
pub struct Guard(Arc<Mutex<Option<PyErr>>>);

impl Guard {
    fn raised(&self) -> std::sync::MutexGuard<'_, Option<PyErr>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls back into Python.
    pub fn call<T>(&self, callback: impl FnOnce(Python<'_>) -> PyResult<T>) -> lego_interp::Result<T> {
        Python::attach(callback).map_err(|error| {
            self.raised().get_or_insert(error);
            Error::Failed("Python raised an exception".to_owned())
        })
    }

    /// Whether an exception is waiting, such as that of a Ctrl-C.
    pub fn should_stop(&self) -> bool {
        thread_local!(static LAST_CHECK: Cell<Instant> = Cell::new(Instant::now()));
        if LAST_CHECK.get().elapsed() >= BETWEEN_CHECKS {
            LAST_CHECK.set(Instant::now());
            drop(self.call(|py| py.check_signals()));
        }
        self.raised().is_some()
    }

    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce() -> lego_interp::Result<T> + Send,
    ) -> PyResult<T> {
        lego_interp::spell_options_with(as_keyword);
        lego_interp::keep_freed_memory();
        let guard = self.clone();
        let outcome = py.detach(|| lego_interp::interruptible(move || guard.should_stop(), work));
        let raised = self.raised().take();
        match (raised, outcome) {
            // Training says where it stopped, and that it is saved.
            (Some(raised), Err(Error::Stopped(words)))
                if raised.is_instance_of::<PyKeyboardInterrupt>(py) =>
            {
                Err(PyKeyboardInterrupt::new_err(words))
            }
            (Some(raised), _) => Err(raised),
            (None, outcome) => outcome.map_err(exception),
        }
    }
}

/// A model, which Python's threads may share.
pub struct Shared<T>(pub T);

// SAFETY: tch withholds `Sync` only because a tensor can be changed through a shared handle. A model's tensors are
// never changed once it is loaded, and libtorch allows any number of threads to read them.
unsafe impl Sync for Shared<lego_interp::hub::Checkpoint> {}
// SAFETY: as above.
unsafe impl Sync for Shared<lego_interp::model::Encoder> {}

impl<T> std::ops::Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
