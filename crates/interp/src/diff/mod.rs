//! Two models of one shape: what moved between them, what that cost, and which weights bring a lost skill back.

mod batch;
mod eval_set;
mod features;
mod gap;
mod head_bias;
mod measure;
mod merit;
mod named_model;
mod pairing;
mod remedy;
mod repair;
mod rows;
mod save;
mod scores;
mod search;
mod similarity;
mod swap;
mod texts;
mod trajectory;
mod warnings;

pub use crate::prompts::TextExample;
pub use eval_set::{EvalSet, Example, Target};
pub use features::{Change, FeatureChange, FeatureDifferences, Patched, PatchedRow, PatchingBack};
pub use head_bias::HeadBias;
pub use measure::Diff;
pub use model::{Module, ModuleKind};
pub use named_model::NamedModel;
pub use remedy::{Remedy, RepairMethod, RepairMode};
pub use rows::{Accuracies, ChangedInput, CkaRow, CosineRow, Differences, ModuleRow, Repair, RestoredRow};
pub use save::{check_can_save, save_restored};
pub use scores::{ExampleScore, Metric, Scores};
pub use search::SmallestSet;
pub use swap::{WeightSwap, transplanted_logits, weight_swaps};
pub use texts::check_same_tokens;
pub use trajectory::{Attended, HeadValues, Stage, Trajectory, attended};
