//! Two models of one shape: what moved between them, what that cost, and which weights bring a lost skill back.

mod eval_set;
mod measure;
mod named_model;
mod pairing;
mod repair;
mod rows;
mod save;
mod similarity;
mod swap;
mod texts;
mod trajectory;

pub use crate::prompts::TextExample;
pub use eval_set::{EvalSet, Example, Target};
pub use measure::{Diff, RepairMode};
pub use model::{Module, ModuleKind};
pub use named_model::NamedModel;
pub use rows::{ChangedInput, CkaRow, CosineRow, Differences, ModuleRow, Repair, RestoredRow};
pub use save::{check_can_save, save_restored};
pub use swap::{WeightSwap, transplanted_logits, weight_swaps};
pub use texts::check_same_tokens;
pub use trajectory::{Attended, HeadValues, Stage, Trajectory, attended};
