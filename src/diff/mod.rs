//! Two models of one shape: what moved between them, what that cost, and which weights bring a lost skill back.
//!
//! ```
//! use lego_interp::{diff::{Diff, Repairing}, inspect::Subject, store::{Pick, Run}};
//!
//! let run = Run::open("run7")?;
//! let [before, after] = [1, 2].map(|experience| Subject::new(&run, Pick::After(experience), Some("1")));
//! let (before, after) = (before?, after?);
//! let skill = before.skill(16)?;
//! let found = Diff::new(before.encoder().model(), after.encoder().model(), &skill)?.measure(&Repairing::Skip)?;
//! assert!(found.after.mean > found.before.mean);
//! # Ok::<(), lego_interp::Error>(())
//! ```

mod examples;
mod likeness;
mod measure;
mod module;
pub(crate) mod pairing;
mod repair;
mod rows;
mod save;
pub(crate) mod skill;
pub(crate) mod swap;
mod texts;
mod trajectory;

pub use examples::TextExample;
pub use measure::{Diff, Repairing};
pub use module::{Module, ModuleKind};
pub use rows::{ChangedInput, CkaRow, CosineRow, Differences, ModuleRow, Repair, RestoredRow};
pub use skill::Skill;
pub use trajectory::{Attended, HeadValues, Stage, Trajectory};
