//! `diff` on a row of checkpoints.

use std::path::PathBuf;

use lego_interp::{
    Error, Result,
    causal::Pairs,
    circuit::Circuit,
    diff::{Attended, HeadValues, Skill, Stage, Trajectory},
    figure::{CheckpointsPage, Viewer, trajectory_figure},
    hub::Checkpoint,
    inspect::Subject,
    model::HeadName,
    store::Pick,
    task::Change,
};
use serde_json::json;

use super::{
    checkpoint::short_name,
    diff::{Arguments, CHAINS},
    diff_inputs::{Source, snapshot},
    diff_report::{about, filled},
    figure_out::FigureFile,
    output::{caption_warnings, merged, note, number, print, print_json},
    pairs_report::estimate,
};

/// Without --head, so many heads are shown.
const HEADS: usize = 5;

#[derive(clap::Args)]
#[group(id = "row", multiple = true)]
#[command(next_help_heading = "A row of checkpoints")]
pub struct RowOptions {
    /// Follow two models as a row too
    #[arg(long)]
    follow: bool,
    /// The heads to show, such as L5H5 [default: the five whose score changes most]
    #[arg(long, value_name = "HEAD", value_delimiter = ',')]
    head: Vec<HeadName>,
    /// Their score, as `attn` names it [default: previous_token, or previous_clause_mass; induction with --repeated-tokens]
    #[arg(long)]
    score: Option<String>,
    /// Score the heads on so many inputs of random tokens twice over, on which induction heads stand out
    #[arg(long, value_name = "N", requires = "texts")]
    repeated_tokens: Option<usize>,
    /// Also test this saved circuit at each checkpoint: on --pairs, or on chains with another root
    #[arg(long, value_name = "FILE", conflicts_with = "text_file")]
    circuit: Option<PathBuf>,
    /// Also write a page to slide through the checkpoints, ending in .html
    #[arg(long, value_name = "FILE")]
    view: Option<PathBuf>,
}

/// What is gathered as the checkpoints go by.
struct Row<'a> {
    options: &'a RowOptions,
    score: String,
    count: usize,
    page: Option<CheckpointsPage<'a>>,
    stages: Vec<Stage>,
    /// Short names, for an axis.
    names: Vec<String>,
    warnings: Vec<String>,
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

    fn begin(&self, count: usize, usual_score: &str) -> Result<Row<'_>> {
        if count < 2 {
            return Err(Error::Usage(
                "one model has nothing to be compared with; give a later one too".into(),
            ));
        }
        let usual = if self.repeated_tokens.is_some() { "induction" } else { usual_score };
        Ok(Row {
            options: self,
            score: self.score.as_deref().unwrap_or(usual).to_lowercase().replace(['-', ' '], "_"),
            count,
            page: self
                .view
                .as_ref()
                .map(|path| Viewer::at(path).map(|viewer| CheckpointsPage::new(viewer, count)))
                .transpose()?,
            stages: Vec::new(),
            names: Vec::new(),
            warnings: Vec::new(),
        })
    }
}

impl Row<'_> {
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

    fn add(
        &mut self,
        name: String,
        attended: Attended,
        stage: impl FnOnce(Vec<HeadValues>) -> Result<Stage>,
    ) -> Result<()> {
        self.asked(&attended.heads)?;
        self.page.iter_mut().try_for_each(|page| page.add(&attended))?;
        self.stages.push(stage(attended.heads)?);
        note(format!("{} of {} checkpoints: {name}", self.stages.len(), self.count));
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

    fn finish(mut self, skill: &Skill, file: &FigureFile, json: bool) -> Result<()> {
        let borrowing = self.stages.iter().find(|stage| stage.borrowed_head);
        self.warnings.extend(borrowing.map(|stage| {
            format!(
                "A checkpoint with another head, such as {}, is read with the first one's.",
                stage.checkpoint
            )
        }));
        self.warnings.sort();
        self.warnings.dedup();
        let (stages, heads, score) = (&self.stages, self.shown()?, &self.score);
        let title = format!("From {} to {}", stages[0].checkpoint, stages[stages.len() - 1].checkpoint);
        let method = format!(
            "On {} inputs of {}; head scores on {}. Weight change is since the first checkpoint. Names count from 0. Intervals are \
             95% bootstrap intervals over inputs.",
            skill.inputs(),
            skill.source(),
            if self.options.repeated_tokens.is_some() { "repeated random tokens" } else { "the same" }
        );
        let caption = format!("{method}{}", caption_warnings(&self.warnings));
        let figure = file.save(|| {
            Ok(trajectory_figure([&title, &caption], (stages, &self.names), skill.measure(), (score, &heads)))
        })?;
        self.page.iter().try_for_each(|page| {
            page.save([&title, &caption, skill.measure()], stages, (score, heads[0])).map(drop)
        })?;
        let page = self.options.view.as_ref().map(|path| path.to_string_lossy());
        if json {
            let rest = json!({ "intervals": "95% bootstrap over inputs", "warnings": self.warnings, "results": stages, "page": page, "figure": figure });
            return print_json(&merged([about(skill), rest]));
        }
        let of_heads = heads.iter().map(|&index| stages[0].heads[index].name.as_str());
        let header = Vec::from_iter(
            ["checkpoint", skill.measure(), "weight change", "faithfulness"].into_iter().chain(of_heads),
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
        print(format!(
            "{}\n{method} The heads' score is {score}; --json has all heads and scores.\n\n{table}\n",
            console::style(title).bold()
        ))?;
        self.warnings.iter().try_for_each(|warning| print(format!("Warning: {warning}")))?;
        page.iter().try_for_each(|path| print(format!("Wrote the page to {path}")))?;
        figure.announce("figure")
    }
}

impl Arguments {
    pub(super) fn follow(&self, models: &[PathBuf], source: Option<Source>, file: &FigureFile) -> Result<()> {
        let circuit = self.row.circuit.as_ref().map(Circuit::read).transpose()?;
        let Some(source) = source else { return self.follow_snapshots(models, circuit.as_ref(), file) };
        let (mut row, loading) =
            (self.row.begin(models.len(), "previous_token")?, self.checkpoint.loading()?);
        let first = Checkpoint::open_after(None, &models[0], loading)?;
        let inputs = source.inputs(&first, self.objective())?;
        let prompts =
            self.row.repeated_tokens.map_or(Ok(inputs.prompts), |count| first.repeated_tokens(count, 1))?;
        let trajectory = Trajectory::new(first.model(), &inputs.skill);
        let trajectory = circuit
            .iter()
            .zip(&inputs.pairs)
            .fold(trajectory, |all, (circuit, pairs)| all.with_circuit(circuit, pairs));
        for (index, model) in models.iter().enumerate() {
            let later =
                (index > 0).then(|| Checkpoint::open_after(Some(&first), model, loading)).transpose()?;
            let later = later.as_ref().unwrap_or(&first);
            first.diff(later, &inputs.skill)?;
            first.check_reads_alike(later, inputs.texts.iter().map(String::as_str))?;
            row.warnings.extend_from_slice(later.warnings());
            let name = short_name(model).trim_start_matches("checkpoint-").to_owned();
            row.add(name, later.attended(&prompts)?, |heads| trajectory.stage_of(&first, later, heads))?;
        }
        row.finish(&inputs.skill, file, self.json.json)
    }

    fn follow_snapshots(
        &self,
        models: &[PathBuf],
        circuit: Option<&Circuit>,
        file: &FigureFile,
    ) -> Result<()> {
        let runs = models.iter().map(|model| snapshot(model)).collect::<Result<Vec<_>>>()?;
        let snapshots = Vec::from_iter(runs.iter().flat_map(|(run, pick)| {
            let all = || run.snapshots().iter().map(|snapshot| Pick::Step(snapshot.step)).collect();
            pick.map_or_else(all, |pick| vec![pick]).into_iter().map(move |pick| (run, pick))
        }));
        let (mut row, count) =
            (self.row.begin(snapshots.len(), "previous_clause_mass")?, self.count().unwrap_or(CHAINS));
        let first = Subject::new(snapshots[0].0, snapshots[0].1, self.on.as_deref())?;
        let (skill, set) = (first.skill(count)?, first.about().tested_on);
        let pairs =
            circuit.map(|_| Pairs::new(&first, Change::Root, 2 * count).prompts(&first)).transpose()?;
        let trajectory = Trajectory::new(first.encoder().model(), &skill);
        let trajectory = circuit
            .into_iter()
            .zip(&pairs)
            .fold(trajectory, |all, (circuit, pairs)| all.with_circuit(circuit, pairs));
        row.warnings = first.about().warnings;
        for (run, pick) in snapshots {
            let later = Subject::new(run, pick, Some(&set))?;
            first.check_reads_alike(&later)?;
            let about = later.about();
            let name = format!("{}@{}", about.run, about.snapshot);
            let short = if run.location() == runs[0].0.location() { about.snapshot } else { name.clone() };
            row.add(short, later.attended(count)?, |heads| {
                trajectory.stage(&name, later.encoder().model(), heads)
            })?;
        }
        row.finish(&skill, file, self.json.json)
    }
}
