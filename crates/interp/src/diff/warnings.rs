//! What a reader must be told about a comparison's numbers.

use super::{Diff, Differences, RepairMethod};
use data::analysis::PromptEstimate;

/// A recovery that is further than this outside 0 to 1 gets an explanation.
const FAR_RECOVERY_MARGIN: f64 = 0.5;

impl Diff<'_> {
    /// A warning that explains the recovery furthest outside 0 to 1, if it is far outside.
    pub(super) fn explain_far_recovery(&self, found: &Differences) -> Option<String> {
        let of_parts = found.results.iter().flat_map(|row| {
            let patched = row.activation_recovery.map(|recovery| recovery.mean);
            [(row.name.clone(), row.recovery), (format!("the earlier output of {}", row.name), patched)]
        });
        let several = found.groups.iter().chain(found.repair.iter().flat_map(|repair| &repair.results));
        // A corrected bias is no mix of the two models.
        let several = several.filter(|row| row.method != RepairMethod::Bias);
        let of_several =
            several.map(|row| (row.restored.clone(), row.recovery.map(|recovery| recovery.mean)));
        let outside = |recovery: f64| (recovery - 1.0).max(-recovery);
        let (name, recovery) = of_parts
            .chain(of_several)
            .filter_map(|(name, recovery)| Some((name, recovery?)))
            .filter(|(_, recovery)| outside(*recovery) > FAR_RECOVERY_MARGIN)
            .max_by(|a, b| outside(a.1).total_cmp(&outside(b.1)))?;
        let meaning = match recovery > 0.0 {
            true => {
                "does better than the earlier model itself, so training both helped and harmed on these inputs"
            }
            false => "does worse than the later model, whose other parts have come to depend on the change",
        };
        let advice = match self.eval_set.has_whole_texts {
            true => {
                " Every token of the texts is scored; if the model was trained on answers alone, give a .jsonl or .csv \
                     file with `prompt` and `answer`."
            }
            false => "",
        };
        Some(format!(
            "A recovery of {recovery:.2} ({name}) is far outside 0 to 1: that mix of the two models {meaning}. Each recovery \
             is a multiple of the net loss, {:.3}, so a small loss gives large ones.{advice}",
            found.lost.mean
        ))
    }

    pub(super) fn why_undefined(&self) -> String {
        if self.weight_changes.values().all(|moved| moved.relative() == 0.0) {
            return "the two models have the same weights, so nothing was lost".to_owned();
        }
        format!(
            "the later model is no worse on {}, so nothing was lost; to see where a gain sits, give the models in the other order",
            self.eval_set.source
        )
    }

    /// `whole` is what restoring everything regains.
    pub(super) fn warnings(&self, lost: PromptEstimate, whole: Option<PromptEstimate>) -> Vec<String> {
        let borrowed = "The later model has another head, so it is read with the earlier one's.";
        let unsure = "The loss is not clearly above 0, and each recovery is a share of it; give more inputs.";
        let unexplained = whole.filter(|whole| (whole.mean - 1.0).abs() > 0.01).map(|whole| {
            format!("Restoring everything regains {:.2}, not 1: the models also differ in their vocabulary or in a setting.", whole.mean)
        });
        let conditions = [
            (self.before.has_other_head(self.after), borrowed),
            (whole.is_some() && lost.low.is_none_or(|low| low <= 0.0), unsure),
        ];
        let own = conditions.into_iter().filter(|(holds, _)| *holds).map(|(_, warning)| warning.to_owned());
        let mut of_inputs = self.eval_set.warnings.clone();
        if let Some(new) = self.new_skill.as_ref().filter(|new| new.gained.eval_set.warnings != of_inputs) {
            of_inputs.extend_from_slice(&new.gained.eval_set.warnings);
        }
        of_inputs.into_iter().chain(own).chain(unexplained).collect()
    }
}
