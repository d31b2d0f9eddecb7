//! What `diff` prints and draws of two models.

use std::path::PathBuf;

use serde_json::json;

use super::{EvalSummary, repair};
use crate::{
    draw::diff_figure,
    jobs::{
        Outcome,
        causal::{estimate, interval},
        common::text::{bold, caption_warnings, grid, merged, number},
        verdict::with_verdict,
    },
};
use data::{Error, printable};
use forgetting::Evidence;
use interp::diff::{ChangedInput, Differences};

const METHOD: &str = "Recovery is the share of that loss which is regained. Names count from 0. Intervals are 95% bootstrap intervals over inputs.";
/// The text shows this many of the heads, and of the inputs, that changed most.
const HEADS: usize = 3;
const TEXTS: usize = 5;

pub struct TwoModelReport {
    /// The earlier model's name, and the later one's.
    pub names: [String; 2],
    pub skill: EvalSummary,
    pub new_skill: Option<EvalSummary>,
    pub found: Differences,
    /// Whether what was lost is erased or hidden.
    pub evidence: Evidence,
    /// For each of `found.changed`, the likeliest class in the earlier and in the later model.
    pub changed_classes: Vec<[String; 2]>,
    /// The folder to which the repaired model was written.
    pub saved: Option<PathBuf>,
    /// Why the repaired model was not written, though that was asked for.
    pub save_failure: Option<Error>,
    /// The number of parts that the text lists.
    pub top: usize,
}

/// A table without the columns in which no row has a value.
pub(super) fn grid_without_empty_columns(header: &[&str], rows: Vec<Vec<Option<String>>>) -> String {
    let kept =
        Vec::from_iter((0..header.len()).filter(|&column| rows.iter().any(|row| row[column].is_some())));
    let cells = |row: &Vec<Option<String>>| {
        kept.iter().map(|&column| row[column].clone().unwrap_or("-".to_owned())).collect()
    };
    grid(kept.iter().map(|&column| header[column]), rows.iter().map(cells))
}

impl TwoModelReport {
    fn summary(&self) -> String {
        let Differences { before, after, lost, undefined, new_skill, .. } = &self.found;
        let (old, new) = (&self.skill, self.new_skill.as_ref());
        let mut lines = vec![format!(
            "On {} inputs of {}, the {} goes from {} to {}.",
            old.inputs,
            old.source,
            old.measure,
            estimate(*before),
            estimate(*after)
        )];
        lines.push(match undefined {
            Some(reason) => format!("Recovery is undefined: {reason}."),
            None => format!("That is worse by {}. {METHOD}", estimate(*lost)),
        });
        lines.extend(repair::accuracies(&self.found));
        lines.extend(new.zip(*new_skill).map(|(skill, value)| {
            format!(
                "Cost is by how much the later model's {} on {} inputs of {} gets worse; it is {}.",
                skill.measure,
                skill.inputs,
                skill.source,
                estimate(value)
            )
        }));
        lines.join("\n")
    }

    fn similarity_section(&self) -> String {
        let (found, mut heads) = (
            &self.found,
            Vec::from_iter(self.found.attention.iter().filter_map(|row| Some((row.cosine?, &row.name)))),
        );
        heads.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mean = data::analysis::mean(&Vec::from_iter(heads.iter().map(|head| head.0)));
        let with_sinks = Vec::from_iter(found.attention.iter().filter_map(|row| row.cosine_with_sinks));
        let lowest =
            Vec::from_iter(heads.iter().take(HEADS).map(|(cosine, name)| format!("{name} {cosine:.3}")));
        let cka = Vec::from_iter(
            found.streams.iter().map(|row| row.cka.map_or("-".to_owned(), |cka| format!("{cka:.2}"))),
        );
        let floor = found.streams.iter().filter_map(|row| row.shuffled_cka).reduce(f64::max);
        let cells = |(row, classes): (&ChangedInput, &[String; 2])| {
            let [before, after] = classes.each_ref().map(|class| format!("{class:?}"));
            let text = format!("{:?}", console::truncate_str(&row.text, 60, "…"));
            vec![row.input.to_string(), number(row.kl), row.position.to_string(), before, after, text]
        };
        let changed = match &found.changed[..] {
            [] => "No prediction changed.".to_owned(),
            rows => grid(
                ["most changed input", "KL", "at token", "before", "after", "text"],
                rows.iter().zip(&self.changed_classes).take(TEXTS).map(cells),
            ),
        };
        format!(
            "Attention cosine, without the sinks: {} over all heads ({} with them); the lowest are {}.\nCKA by depth: {}; of shuffled tokens, at most {}.\n{changed}",
            number(mean),
            number(data::analysis::mean(&with_sinks)),
            lowest.join(", "),
            cka.join(" "),
            number(floor)
        )
    }

    pub(super) fn outcome(&self) -> Outcome {
        let top = self.top;
        let (found, title) = (&self.found, format!("From {} to {}", self.names[0], self.names[1]));
        let caption = format!(
            "{} {}{}",
            self.summary().replace('\n', " "),
            found.repair.as_ref().map(repair::summary).unwrap_or_default(),
            caption_warnings(&found.warnings)
        );
        let figure = diff_figure(&title, &caption, found);
        let named = |(row, [before, after]): (&ChangedInput, &[String; 2])| {
            merged([json!(row), json!({ "before": before, "after": after })])
        };
        let changed = Vec::from_iter(found.changed.iter().zip(&self.changed_classes).map(named));
        let json = merged([
            json!({ "earlier": self.names[0], "later": self.names[1] }),
            json!(self.skill),
            json!({ "new_inputs": self.new_skill, "intervals": "95% bootstrap over inputs" }),
            json!(found),
            json!({ "changed": changed, "saved": self.saved.as_ref().map(|folder| folder.to_string_lossy()) }),
        ]);
        let parts = found.results.iter().take(top).map(|row| {
            let recovery =
                row.recovery.map(|recovery| format!("{recovery:.3} {}", interval(row.low, row.high)));
            vec![
                Some(row.name.clone()),
                Some(number(row.weight_change)),
                row.accuracy.map(|accuracy| number(accuracy.mean)),
                recovery,
                row.activation_recovery.map(estimate),
                row.cost.map(estimate),
            ]
        });
        let mut sections = vec![
            format!("{}\n{}", bold(title), self.summary()),
            self.similarity_section(),
            grid_without_empty_columns(
                &["part", "weight change", "accuracy", "recovery", "by its earlier output", "cost"],
                parts.collect(),
            ),
        ];
        if found.results.len() > top {
            sections[2] += &format!("\n{} more are not shown; --json has all.", found.results.len() - top);
        }
        let (measure, groups) =
            (&self.skill.measure, found.groups.iter().map(|row| (row.restored.clone(), row)));
        let has_effects = found.undefined.is_none() || found.new_skill.is_some();
        sections.extend(has_effects.then(|| repair::table(measure, groups)));
        sections.extend(found.repair.as_ref().map(|found| repair::section(found, measure)));
        let mut lines = vec![sections.join("\n\n") + "\n"];
        lines.extend(found.warnings.iter().map(|warning| format!("Warning: {warning}")));
        let outcome = Outcome { figure: Some(Ok(figure)), ..Outcome::new(lines.join("\n"), json) };
        let mut outcome = with_verdict(outcome, &self.evidence);
        if let Some(folder) = &self.saved {
            outcome.text += &format!("\nWrote the repaired model to {}", printable::line(folder.display()));
        }
        outcome
    }
}
