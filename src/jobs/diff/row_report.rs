//! What `diff` gathers and reports along a row of checkpoints.

use serde_json::json;

use super::{EvalSummary, RowOptions, report::grid_without_empty_columns};
use crate::{
    draw::{RowPage, trajectory_figure},
    jobs::{
        Outcome, Progress,
        causal::{estimate, warning_lines},
        common::text::{bold, caption_warnings, merged, number},
    },
};
use data::{
    Error, Result,
    error::{require, usage},
    names::normal,
};
use interp::diff::{Attended, EvalSet, HeadValues, Stage};
use model::HeadName;

/// The number of heads that are shown, unless some are named.
const HEADS: usize = 5;

pub struct RowReport {
    pub skill: EvalSummary,
    pub stages: Vec<Stage>,
    /// Each stage's short name, for tables and axes.
    pub labels: Vec<String>,
    pub warnings: Vec<String>,
    /// Why the first missing checkpoint is missing. The warnings name all missing checkpoints.
    pub first_failure: Option<Error>,
    /// The head score that is shown.
    score: String,
    options: RowOptions,
    page: RowPage,
}

fn is_named(head: &HeadValues, name: &HeadName) -> bool {
    name.head == head.head && name.layer.is_none_or(|layer| layer == head.layer)
}

impl RowReport {
    pub(super) fn new(
        eval_set: &EvalSet,
        count: usize,
        usual_score: &str,
        options: &RowOptions,
    ) -> Result<Self> {
        require!(count > 1, "one model has nothing to be compared with; give a later one too");
        Ok(Self {
            skill: eval_set.into(),
            stages: Vec::new(),
            labels: Vec::new(),
            warnings: eval_set.warnings.clone(),
            first_failure: None,
            score: options.score.as_deref().unwrap_or(usual_score).to_owned(),
            options: options.clone(),
            page: RowPage::of_checkpoints(count),
        })
    }

    /// Spells the score as the heads do. Refuses a score or a head that the options name and the model lacks.
    fn check_names(&mut self, heads: &[HeadValues]) -> Result<()> {
        let known = Vec::from_iter(heads[0].scores.keys().map(String::as_str));
        let found = known.iter().find(|name| normal(name) == normal(&self.score).replace(' ', "_"));
        let unknown = || usage!("there is no score `{}`; choose from: {}", self.score, known.join(", "));
        self.score = found.ok_or_else(unknown)?.to_string();
        match self.options.head.iter().find(|name| !heads.iter().any(|head| is_named(head, name))) {
            Some(name) => Err(usage!("there is no head {name}; the last is {}", heads[heads.len() - 1].name)),
            None => Ok(()),
        }
    }

    /// The stage gets its heads from `attended`.
    pub(super) fn add(&mut self, label: &str, attended: Attended, mut stage: Stage) -> Result<()> {
        self.check_names(&attended.heads)?;
        // Tables are grouped by these names, and two models in memory often share one.
        let (mut label, place) = (label.to_owned(), format!(" ({})", self.stages.len() + 1));
        if self.labels.contains(&label) {
            label += &place;
        }
        self.page.add_checkpoint(&label, &stage.checkpoint, &attended);
        if self.stages.iter().any(|earlier| earlier.checkpoint == stage.checkpoint) {
            stage.checkpoint += &place;
        }
        // The first checkpoint tells how large the page will be.
        if self.options.view.is_some() && self.stages.is_empty() {
            self.page.check_size()?;
        }
        self.stages.push(Stage { heads: attended.heads, ..stage });
        self.labels.push(label);
        Ok(())
    }

    /// Records whether a checkpoint was measured. A failure after the first checkpoint leaves out only that checkpoint.
    pub(super) fn note_attempt(
        &mut self,
        label: &str,
        attempt: Result<()>,
        [done, count]: [usize; 2],
        progress: &dyn Progress,
    ) -> Result<()> {
        data::interrupt::check()?;
        match attempt {
            Err(error) if self.stages.is_empty() => return Err(error),
            Err(error) => {
                self.warnings.push(format!("Checkpoint {label} is left out: {error}."));
                self.first_failure.get_or_insert(error);
            }
            Ok(()) => {}
        }
        progress.report(done as f64 / count as f64, &format!("{done} of {count} checkpoints: {label}"));
        Ok(())
    }

    /// The indices of the heads that were named, or else of those whose score changes most.
    fn shown_heads(&self) -> Vec<usize> {
        let (first, named) = (&self.stages[0].heads, &self.options.head);
        let mut heads = Vec::from_iter(0..first.len());
        if !named.is_empty() {
            heads.retain(|&index| named.iter().any(|name| is_named(&first[index], name)));
            return heads;
        }
        let range = |&index: &usize| {
            let scores = || self.stages.iter().filter_map(|stage| stage.heads[index].score(&self.score));
            scores().reduce(f64::max).zip(scores().reduce(f64::min)).map_or(0.0, |(most, least)| most - least)
        };
        heads.sort_by(|a, b| range(b).total_cmp(&range(a)));
        heads.truncate(HEADS);
        heads
    }

    pub(super) fn outcome(&self, more_warnings: &[String]) -> Outcome {
        let (skill, mut warnings) = (&self.skill, self.warnings.clone());
        let borrowing = self.stages.iter().find(|stage| stage.borrowed_head);
        warnings.extend(borrowing.map(|stage| {
            format!(
                "A checkpoint with another head, such as {}, is read with the first one's.",
                stage.checkpoint
            )
        }));
        warnings.sort();
        warnings.dedup();
        warnings.extend_from_slice(more_warnings);
        let (stages, heads, score) = (&self.stages, self.shown_heads(), &self.score);
        let title = format!("From {} to {}", stages[0].checkpoint, stages[stages.len() - 1].checkpoint);
        let method = format!(
            "On {} inputs of {}; head scores on {}. Weight change is since the first checkpoint. Names count from 0. Intervals are \
             95% bootstrap intervals over inputs.",
            skill.inputs,
            skill.source,
            if self.options.repeated_tokens.is_some() { "repeated random tokens" } else { "the same" }
        );
        let caption = format!("{method}{}", caption_warnings(&warnings));
        let figure =
            trajectory_figure([&title, &caption], (stages, &self.labels), &skill.measure, (score, &heads));
        let page = self.page.page_with_curves([&title, &caption, &skill.measure], stages, (score, heads[0]));
        let rest = json!({ "intervals": "95% bootstrap over inputs", "warnings": warnings, "results": stages, "page": null });
        let of_heads = heads.iter().map(|&index| stages[0].heads[index].name.as_str());
        let header = Vec::from_iter(
            ["checkpoint", &skill.measure, "accuracy", "restricted", "weight change", "faithfulness"]
                .into_iter()
                .chain(of_heads),
        );
        let cells = |(stage, name): (&Stage, &String)| {
            let scores = heads.iter().map(|&index| Some(number(stage.heads[index].score(score))));
            let first = [
                Some(name.clone()),
                Some(estimate(stage.value)),
                stage.answers.accuracy.map(|accuracy| number(accuracy.mean)),
                stage.answers.restricted_accuracy.map(|accuracy| number(accuracy.mean)),
                Some(number(stage.weight_change)),
                stage.faithfulness.map(estimate),
            ];
            first.into_iter().chain(scores).collect()
        };
        let table = grid_without_empty_columns(&header, stages.iter().zip(&self.labels).map(cells).collect());
        let text = format!(
            "{}\n{method} The heads' score is {score}; --json has all heads and scores.\n\n{table}\n{}",
            bold(title),
            warning_lines(&warnings)
        );
        Outcome {
            figure: Some(Ok(figure)),
            page: Some(page),
            ..Outcome::new(text, merged([json!(skill), rest]))
        }
    }
}
