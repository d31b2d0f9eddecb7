//! Measuring a stored run: accuracy, attention and captures, a chunk of inputs at a time.
//!
//! ```
//! use lego::{inspect::Subject, runs::{Pick, Run}, signatures::Queries};
//!
//! let run = Run::open("run7")?;
//! let subject = Subject::new(&run, Pick::Last, None)?;
//! let layer4 = &subject.attention(&subject.test_inputs(100))?[3];
//! let found = layer4.signatures(Queries::default())?;
//! assert!(found.previous_clause_mass > layer4.uniform().previous_clause_mass);
//! # Ok::<(), data::Error>(())
//! ```

mod capture;
mod curves;
mod inputs;
mod logs;
mod rows;
mod scope;
mod subject;
pub(crate) mod tables;
mod timeline;

pub use capture::save_capture;
pub use figure::viewer::Scope;
pub use inputs::Inputs;
pub use logs::{Logs, analysis_is_outdated};
pub use rows::{SignatureRow, labels, signature_rows};
pub use subject::{About, Subject};
pub use timeline::{Contents, Timeline};
pub use train::Score;
