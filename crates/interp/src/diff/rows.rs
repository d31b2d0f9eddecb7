//! What a [`Diff`](super::Diff) finds. Intervals are 95% bootstrap intervals over inputs.

use serde::Serialize;

use super::{Metric, Module, Remedy, RepairMethod, Scores};
use data::analysis::PromptEstimate;

/// One module: how far its weights moved, and what restoring them does.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ModuleRow {
    #[serde(flatten)]
    pub module: Module,
    /// The module's name, which counts from 0.
    pub name: String,
    /// The norm of the change in its weights, divided by the norm of the earlier weights.
    pub weight_change: f64,
    /// The share of the loss that its earlier weights regain; `None` if nothing was lost.
    pub recovery: Option<f64>,
    /// The recovery's interval, if it has one.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// The accuracy with its earlier weights.
    pub accuracy: Option<PromptEstimate>,
    /// The share of the loss that is regained by patching in the module's output from the earlier model.
    pub activation_recovery: Option<PromptEstimate>,
    /// How much worse its earlier weights make the new skill, in that skill's own unit.
    pub cost: Option<PromptEstimate>,
}

/// The later model after a [`Remedy`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RestoredRow {
    /// A description of what was restored.
    pub restored: String,
    pub method: RepairMethod,
    /// The share of all weights that is changed.
    pub share: f64,
    /// The norm of that change, divided by the norm of the change between the two models.
    pub distance: f64,
    /// The old skill's measure, and its accuracy.
    pub value: PromptEstimate,
    pub accuracy: Option<PromptEstimate>,
    /// The share of the loss that is regained; `None` if nothing was lost.
    pub recovery: Option<PromptEstimate>,
    /// The share of the lost accuracy that is regained; `None` if none was lost.
    pub accuracy_recovery: Option<PromptEstimate>,
    /// How much worse the new skill's measure gets.
    pub cost: Option<PromptEstimate>,
    pub new_accuracy: Option<PromptEstimate>,
    /// The share that is left of what the later model gained on the new skill; `None` if it gained nothing.
    pub retained: Option<PromptEstimate>,
}

/// Ways to bring a skill back, tested on inputs that did not fit them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Repair {
    /// The modules of the first result, if that puts parts back.
    pub modules: Vec<Module>,
    /// 0 if the user named the repair.
    pub choosing_inputs: usize,
    pub tested_inputs: usize,
    /// What the old skill is judged by; and the new one, if the later model gained on it.
    pub judged_by: Metric,
    pub new_judged_by: Option<Metric>,
    /// The two models on the same inputs as the results.
    pub earlier: RestoredRow,
    pub later: RestoredRow,
    /// Parts put back, interpolations and corrected biases, in that order. A repair that the user named comes first.
    pub results: Vec<RestoredRow>,
    /// The index of the result that is chosen, from 0.
    pub best: usize,
    /// The chosen change itself.
    #[serde(skip)]
    pub remedy: Remedy,
    /// Why a method was not tried.
    pub left_out: Option<String>,
}

/// A model's accuracy on a skill, if the inputs have one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Accuracies {
    pub accuracy: Option<PromptEstimate>,
    pub restricted_accuracy: Option<PromptEstimate>,
}

impl From<&Scores> for Accuracies {
    fn from(scores: &Scores) -> Self {
        Self {
            accuracy: scores.mean(Metric::Accuracy),
            restricted_accuracy: scores.mean(Metric::RestrictedAccuracy),
        }
    }
}

/// How alike one head's attention is in the two models.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CosineRow {
    pub layer: usize,
    pub head: usize,
    /// The head's name, which counts from 0.
    pub name: String,
    /// The mean cosine of its two patterns, without the attention that goes to the sinks: a decoder's first token, or
    /// an encoder's `[CLS]` and `[SEP]`. `None` if it attends to nothing else.
    pub cosine: Option<f64>,
    /// The cosine after uniform attention is subtracted from both patterns; `None` if a pattern is uniform.
    pub centered_cosine: Option<f64>,
    /// The mean cosine of its two whole patterns.
    pub cosine_with_sinks: Option<f64>,
}

/// How alike the two residual streams are at one depth.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CkaRow {
    /// The layers that have run; 0 for the embedding.
    pub layer: usize,
    /// The linear CKA of the two streams; `None` if either is constant.
    pub cka: Option<f64>,
    /// The CKA with the tokens shuffled: what unrelated streams of this size would score.
    pub shuffled_cka: Option<f64>,
}

/// An input whose predictions changed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChangedInput {
    /// The input's number, from 1.
    pub input: usize,
    /// The input's text, or else its name.
    pub text: String,
    /// The mean KL divergence from the earlier prediction to the later, over its read-outs.
    pub kl: f64,
    /// The token, from 1, at which the KL divergence is largest.
    pub position: usize,
    /// The likeliest class there in the earlier model.
    pub before_id: u32,
    /// The likeliest class there in the later model.
    pub after_id: u32,
}

/// All that [`Diff::measure`](super::Diff::measure) finds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Differences {
    /// The skill's measure in the earlier model.
    pub before: PromptEstimate,
    /// The skill's measure in the later model.
    pub after: PromptEstimate,
    pub answers_before: Accuracies,
    pub answers_after: Accuracies,
    /// What those accuracies count: `answers`; each of the `predictions` in inputs without answers; or a chain's variable.
    pub accuracy_of: String,
    /// By how much the later model is worse.
    pub lost: PromptEstimate,
    /// The reason that recovery is undefined, if it is.
    pub undefined: Option<String>,
    /// The new skill's measure in the later model.
    pub new_skill: Option<PromptEstimate>,
    pub new_accuracy: Option<PromptEstimate>,
    /// Each module; by recovery, or else by how far it moved.
    pub results: Vec<ModuleRow>,
    /// All attention, all feed-forward blocks, and everything, restored at once.
    pub groups: Vec<RestoredRow>,
    /// The repairs that were tried, and the best of them.
    pub repair: Option<Repair>,
    pub attention: Vec<CosineRow>,
    pub streams: Vec<CkaRow>,
    /// At most ten inputs, the most changed first.
    pub changed: Vec<ChangedInput>,
    /// What limits the results' meaning.
    pub warnings: Vec<String>,
}
