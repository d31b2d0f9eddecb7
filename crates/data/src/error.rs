//! The one error type.

use std::path::{Path, PathBuf};

use crate::printable::{line, lines, message};

pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong. Each message names the cause and, where there is one, the remedy.
/// Control characters in it are spelled out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request itself is wrong: an unknown name, a value out of range, a malformed chain.
    #[error("{}", message(.0))]
    Usage(String),
    /// The operating system refused to read or write a file.
    #[error("{}: {source}", line(path.display()))]
    Io { path: PathBuf, source: std::io::Error },
    /// A file does not hold what it should.
    #[error("{}: {}", line(path.display()), message(problem))]
    File { path: PathBuf, problem: String },
    /// Another process is writing the run.
    #[error("{}: another process is training this run; wait for it, or choose another folder", line(.0.display()))]
    Busy(PathBuf),
    /// The loss or the weights stopped being finite.
    #[error(
        "training diverged: the loss is not finite (NaN) at step {step}; lower train.lr or set train.clip, \
         and train into a new folder"
    )]
    Diverged { step: u64 },
    /// Training was asked to stop. The message says where it stopped, and that the run is saved.
    #[error("{0}")]
    Stopped(String),
    /// libtorch reported a failure.
    #[error("libtorch: {}", lines(.0))]
    Torch(String),
    /// libtorch could not allocate a tensor.
    #[error("out of memory; use fewer or shorter inputs, or a smaller model (libtorch: {})", lines(.0))]
    OutOfMemory(String),
    /// A model gave NaN or infinity. The message says on which input.
    #[error("{}", message(.0))]
    NotFinite(String),
    /// A valid request could not be carried out.
    #[error("{}", message(.0))]
    Failed(String),
}

impl Error {
    pub fn file(path: impl AsRef<Path>, problem: impl Into<String>) -> Self {
        Self::File { path: path.as_ref().to_owned(), problem: problem.into() }
    }

    /// For `map_err`: attaches the path that `std::io::Error` lacks.
    pub fn io(path: impl AsRef<Path>) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.as_ref().to_owned(), source }
    }
}

#[cfg(feature = "tch")]
impl From<tch::TchError> for Error {
    // Compiled only where it is used, so that crates without tch never link libtorch.
    #[inline]
    fn from(error: tch::TchError) -> Self {
        // libtorch appends a C++ backtrace, which tells a user nothing.
        let text = error.to_string();
        let cause = text.lines().next().unwrap_or_default();
        let cause = cause.trim_start_matches("Internal torch error: ").to_owned();
        // The words of a GPU's allocator, and of the CPU's.
        match cause.contains("out of memory") || cause.contains("can't allocate memory") {
            true => Self::OutOfMemory(cause),
            false => Self::Torch(cause),
        }
    }
}

/// Builds an [`Error::Usage`] from a format string.
#[macro_export]
macro_rules! usage {
    ($($message:tt)*) => { $crate::Error::Usage(format!($($message)*)) };
}

/// Returns an [`Error::Usage`] unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::usage!($($message)*));
        }
    };
}

pub use {require, usage};

/// Turns a number that counts from 1 into an index, or says what the range is.
pub fn index_of(what: &str, number: usize, count: usize) -> Result<usize> {
    require!((1..=count).contains(&number), "there is no {what} {number}; choose from 1 to {count}");
    Ok(number - 1)
}

/// The remedy for an unknown name: the nearest known one, or else all of them.
pub fn suggest<S: AsRef<str>>(typed: &str, known: &[S]) -> String {
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let likeness = |name: &&str| strsim::normalized_damerau_levenshtein(typed, name);
    match known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(&nearest) >= 0.6 => format!("did you mean `{nearest}`?"),
        _ => format!("choose from: {}", known.join(", ")),
    }
}
