//! Two models of one shape: what moved between them, what that cost, and which weights bring a lost skill back.

mod examples;
mod likeness;
mod measure;
mod module;
pub mod pairing;
mod repair;
mod rows;
mod save;
pub mod skill;
pub mod swap;
mod texts;
mod trajectory;

pub use examples::TextExample;
pub use measure::{Diff, Repairing};
pub use module::{Module, ModuleKind};
pub use rows::{ChangedInput, CkaRow, CosineRow, Differences, ModuleRow, Repair, RestoredRow};
pub use save::{check_can_save, of_checkpoints, save_restored};
pub use skill::Skill;
pub use texts::{check_reads_alike, skill, skill_of};
pub use trajectory::{Attended, HeadValues, Stage, Trajectory, attended};
