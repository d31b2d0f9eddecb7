//! What `diff` gathers and reports along a row of checkpoints.

use std::path::PathBuf;

use crate::figure::{TextTimeline, Viewer, trajectory_figure};
use data::{Error, Result};
use hub::Checkpoint;
use interp::{
    causal::Objective,
    circuit::Circuit,
    diff::{Attended, EvalSet, HeadValues, Stage, TextExample, Trajectory},
};
use model::{HeadName, Prompt};
use serde_json::json;

use super::{
    call::Call,
    diff_inputs::{Inputs, Source},
    diff_report::{about, filled},
    outcome::Outcome,
    output::{caption_warnings, merged, number},
    pairs_report::estimate,
};

/// Without --head, so many heads are shown.
const HEADS: usize = 5;
pub(super) const TEXT_SCORE: &str = "previous_token";

#[derive(Clone, Default, clap::Args)]
#[group(id = "row", multiple = true)]
#[command(next_help_heading = "A row of checkpoints")]
pub struct RowOptions {
    /// Report two models as a series of checkpoints, as is done for more
    #[arg(long)]
    follow: bool,
    /// The heads to show, such as L5H5 [default: the five whose score changes most]
    #[arg(long, value_name = "HEAD", value_delimiter = ',')]
    head: Vec<HeadName>,
    /// The head score to show, as `attn` names it [default: previous_token, or previous_clause_mass; induction with --repeated-tokens]
    #[arg(long)]
    score: Option<String>,
    /// Score the heads on this many inputs of random tokens twice over, on which induction heads stand out
    #[arg(long, value_name = "N", requires = "texts")]
    pub(super) repeated_tokens: Option<usize>,
    /// Also test this saved circuit at each checkpoint: on --pairs, or on chains with another root
    #[arg(long, value_name = "FILE", conflicts_with = "text_file")]
    pub(super) circuit: Option<PathBuf>,
    /// Also write a page to slide through the checkpoints, ending in .html
    #[arg(long, value_name = "FILE")]
    view: Option<PathBuf>,
}

/// What is gathered as the checkpoints go by.
pub(super) struct Row {
    options: RowOptions,
    score: String,
    timeline: TextTimeline,
    stages: Vec<Stage>,
    /// Short names, for an axis.
    names: Vec<String>,
    pub warnings: Vec<String>,
    /// Why each checkpoint that is missing from the row could not be measured.
    failures: Vec<Error>,
}

impl RowOptions {
    pub fn are_given(&self) -> bool {
        self.follow
            || !self.head.is_empty()
            || self.score.is_some()
            || self.repeated_tokens.is_some()
            || self.circuit.is_some()
            || self.view.is_some()
    }

    pub(super) fn begin(&self, count: usize, usual_score: &str) -> Result<Row> {
        if count < 2 {
            return Err(Error::Usage(
                "one model has nothing to be compared with; give a later one too".into(),
            ));
        }
        self.view.as_deref().map(Viewer::at).transpose()?;
        let usual = if self.repeated_tokens.is_some() { "induction" } else { usual_score };
        Ok(Row {
            options: self.clone(),
            score: self.score.as_deref().unwrap_or(usual).to_lowercase().replace(['-', ' '], "_"),
            timeline: TextTimeline::of_checkpoints(count),
            stages: Vec::new(),
            names: Vec::new(),
            warnings: Vec::new(),
            failures: Vec::new(),
        })
    }
}

impl Row {
    /// The indices of the heads that were asked for.
    fn asked(&self, heads: &[HeadValues]) -> Result<Vec<usize>> {
        if !heads[0].scores.contains_key(&self.score) {
            let known = Vec::from_iter(heads[0].scores.keys().map(String::as_str)).join(", ");
            return Err(Error::Usage(format!("there is no score `{}`; choose from: {known}", self.score)));
        }
        let is = |name: &HeadName, row: &HeadValues| {
            name.head == row.head && name.layer.is_none_or(|layer| layer == row.layer)
        };
        if let Some(name) = self.options.head.iter().find(|name| !heads.iter().any(|row| is(name, row))) {
            return Err(Error::Usage(format!(
                "there is no head {name}; the last is {}",
                heads[heads.len() - 1].name
            )));
        }
        Ok((0..heads.len())
            .filter(|&index| self.options.head.iter().any(|name| is(name, &heads[index])))
            .collect())
    }

    /// The stage gets its heads from `attended`.
    pub fn add(&mut self, name: String, attended: Attended, mut stage: Stage) -> Result<()> {
        self.asked(&attended.heads)?;
        // Tables are grouped by these names, and two models in memory often share one.
        let place = format!(" ({})", self.stages.len() + 1);
        if self.stages.iter().any(|earlier| earlier.checkpoint == stage.checkpoint) {
            stage.checkpoint += &place;
        }
        let name = if self.names.contains(&name) { name + &place } else { name };
        self.timeline.add_checkpoint(&name, &attended);
        // The first checkpoint tells how large the page will be.
        if self.options.view.is_some() && self.stages.is_empty() {
            self.timeline.check_size()?;
        }
        self.stages.push(Stage { heads: attended.heads, ..stage });
        self.names.push(name);
        Ok(())
    }

    fn shown(&self) -> Result<Vec<usize>> {
        let mut heads = self.asked(&self.stages[0].heads)?;
        if heads.is_empty() {
            let range = |&index: &usize| {
                let scores = || self.stages.iter().filter_map(|stage| stage.heads[index].score(&self.score));
                scores()
                    .reduce(f64::max)
                    .zip(scores().reduce(f64::min))
                    .map_or(0.0, |(most, least)| most - least)
            };
            heads.extend(0..self.stages[0].heads.len());
            heads.sort_by(|a, b| range(b).total_cmp(&range(a)));
            heads.truncate(HEADS);
        }
        Ok(heads)
    }

    /// Takes note of how one of `count` checkpoints went. A failure after the first costs only its own place in the row.
    pub fn note_attempt(
        &mut self,
        call: &Call<'_>,
        name: &str,
        attempt: Result<()>,
        count: usize,
    ) -> Result<()> {
        data::interrupt::check()?;
        match attempt {
            Err(error) if self.stages.is_empty() => return Err(error),
            Err(error) => {
                self.warnings.push(format!("Checkpoint {name} is left out: {error}."));
                self.failures.push(error);
            }
            Ok(()) => {}
        }
        let done = self.stages.len() + self.failures.len();
        call.note(format!("{done} of {count} checkpoints: {name}"));
        call.host.into_iter().for_each(|host| host.progress(done as f64 / count as f64, name));
        Ok(())
    }

    /// The report, which fails if a checkpoint is missing from it.
    pub fn finish(mut self, eval_set: &EvalSet) -> Result<Outcome> {
        match std::mem::take(&mut self.failures).into_iter().next() {
            Some(failure) if self.stages.len() < 2 => Err(failure),
            failure => Ok(Outcome { failure, ..self.report(eval_set, &[])? }),
        }
    }

    fn report(&self, eval_set: &EvalSet, more_warnings: &[String]) -> Result<Outcome> {
        let mut warnings = [&self.warnings[..], &eval_set.warnings].concat();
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
        let (stages, heads, score) = (&self.stages, self.shown()?, &self.score);
        let title = format!("From {} to {}", stages[0].checkpoint, stages[stages.len() - 1].checkpoint);
        let method = format!(
            "On {} inputs of {}; head scores on {}. Weight change is since the first checkpoint. Names count from 0. Intervals are \
             95% bootstrap intervals over inputs.",
            eval_set.inputs(),
            eval_set.source,
            if self.options.repeated_tokens.is_some() { "repeated random tokens" } else { "the same" }
        );
        let caption = format!("{method}{}", caption_warnings(&warnings));
        let figure =
            trajectory_figure([&title, &caption], (stages, &self.names), &eval_set.measure, (score, &heads));
        let page =
            self.timeline.page_with_curves([&title, &caption, &eval_set.measure], stages, (score, heads[0]));
        let rest = json!({ "intervals": "95% bootstrap over inputs", "warnings": warnings, "results": stages, "page": null });
        let of_heads = heads.iter().map(|&index| stages[0].heads[index].name.as_str());
        let header = Vec::from_iter(
            ["checkpoint", &eval_set.measure, "weight change", "faithfulness"].into_iter().chain(of_heads),
        );
        let cells = |(stage, name): (&Stage, &String)| {
            let scores = heads.iter().map(|&index| Some(number(stage.heads[index].score(score))));
            let first = [
                Some(name.clone()),
                Some(estimate(stage.value)),
                Some(number(stage.weight_change)),
                stage.faithfulness.map(estimate),
            ];
            first.into_iter().chain(scores).collect()
        };
        let table = filled(&header, stages.iter().zip(&self.names).map(cells).collect());
        let text = format!(
            "{}\n{method} The heads' score is {score}; --json has all heads and scores.\n\n{table}\n{}",
            console::style(title).bold(),
            String::from_iter(warnings.iter().map(|warning| format!("\nWarning: {warning}")))
        );
        let (figure, page, page_file) = (Some(Ok(figure)), Some(page), self.options.view.clone());
        Ok(Outcome { figure, page, page_file, ..Outcome::new(text, merged([about(eval_set), rest])) })
    }
}

/// A row of pretrained checkpoints, each measured against the first and then let go.
pub struct TextRow {
    pub(super) row: Row,
    pub(super) inputs: Inputs,
    /// What the heads are scored on.
    pub(super) prompts: Vec<Prompt>,
    pub(super) circuit: Option<Circuit>,
}

impl TextRow {
    /// For checkpoints of unknown number, as during training.
    pub fn on_texts(first: &Checkpoint, texts: Vec<TextExample>, score: Option<String>) -> Result<Self> {
        let inputs = Source::Texts("the given texts".to_owned(), texts)
            .inputs(first, (Objective::LogitDifference, None))?;
        let row = RowOptions { score, ..RowOptions::default() }.begin(2, TEXT_SCORE)?;
        Ok(Self { row, prompts: inputs.prompts.clone(), inputs, circuit: None })
    }

    /// Measures the next checkpoint, which may be the first itself.
    pub fn add(&mut self, first: &Checkpoint, later: &Checkpoint, name: String) -> Result<()> {
        let Inputs { eval_set, texts, pairs, .. } = &self.inputs;
        let trajectory =
            Trajectory { first: first.into(), eval_set, circuit: self.circuit.as_ref().zip(pairs.as_ref()) };
        // The loss comes first, since its error names a checkpoint that has another shape or gives NaN.
        let stage = trajectory.stage(later.into())?;
        interp::diff::check_same_tokens(first, later, texts.iter().map(String::as_str))?;
        self.row.warnings.extend_from_slice(later.warnings());
        self.row.add(name, interp::diff::attended(later, &self.prompts)?, stage)
    }

    /// What `diff` reports of the checkpoints so far, with the host's own warnings.
    pub fn outcome(&self, warnings: &[String]) -> Result<Outcome> {
        data::error::require!(
            !self.row.stages.is_empty(),
            "no checkpoint has been measured yet; train first"
        );
        self.row.report(&self.inputs.eval_set, warnings)
    }
}
