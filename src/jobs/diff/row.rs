//! Measuring a row of checkpoints, one after another.

use super::{DiffInputs, DiffModels, DiffOptions, RowReport, SkillInput, TEST_INPUTS, inputs::Tokenized};
use crate::jobs::{Outcome, Progress};
use data::{Result, error::require};
use hub::Checkpoint;
use interp::{
    causal::CustomObjective,
    circuit::Circuit,
    diff::{NamedModel, Trajectory, attended, check_same_tokens},
    observe::without_spans,
};
use lego::{causal::ChainPairs, inspect::Subject, runs::Pick, task::Change};

/// A row of pretrained checkpoints. Each is measured against the first, and need not be kept.
pub struct CheckpointRow {
    report: RowReport,
    inputs: Tokenized,
    circuit: Option<Circuit>,
}

impl CheckpointRow {
    /// Begins a row of at least `count` checkpoints. It is empty until the first is added too.
    pub fn new(
        first: &Checkpoint,
        count: usize,
        skill: &SkillInput,
        custom: Option<&CustomObjective>,
        options: &DiffOptions,
    ) -> Result<Self> {
        let mut inputs = skill.tokenize(first, options, custom)?;
        let mut usual_score =
            inputs.signatures.first().map_or("previous_token", |first| &first.name).to_owned();
        if let Some(repeated) = options.row.repeated_tokens {
            (inputs.prompts, inputs.signatures) =
                (without_spans(first.repeated_tokens(repeated, 1)?), Vec::new());
            usual_score = "induction".to_owned();
        }
        let circuit = options.row.circuit.as_ref().map(Circuit::read).transpose()?;
        Ok(Self {
            report: RowReport::new(&inputs.eval_set, count, &usual_score, &options.row)?,
            inputs,
            circuit,
        })
    }

    /// Measures the next checkpoint. `label` is its short name, for tables and axes.
    pub fn add(&mut self, first: &Checkpoint, later: &Checkpoint, label: &str) -> Result<()> {
        let Tokenized { eval_set, texts, prompts, signatures, pairs } = &self.inputs;
        let circuit = self.circuit.as_ref().zip(pairs.as_ref());
        // The loss comes first, since its error names a checkpoint that has another shape or gives NaN.
        let stage = Trajectory { first: first.into(), eval_set, circuit }.stage(later.into())?;
        check_same_tokens(first, later, texts.iter().map(String::as_str))?;
        self.report.warnings.extend_from_slice(later.warnings());
        self.report.add(label, attended(later, prompts, signatures)?, stage)
    }

    /// The report on the checkpoints so far, with the caller's own warnings.
    pub fn outcome(&self, warnings: &[String]) -> Result<Outcome> {
        require!(!self.report.stages.is_empty(), "no checkpoint has been measured yet; train first");
        Ok(self.report.outcome(warnings))
    }
}

pub(super) fn follow(
    models: &DiffModels<'_>,
    inputs: &DiffInputs,
    options: &DiffOptions,
    progress: &dyn Progress,
) -> Result<RowReport> {
    let mut report = match inputs.skill.as_ref().or(options.own_skill(models).as_ref()) {
        Some(skill) => follow_checkpoints(
            &models.with_all_snapshots()?,
            skill,
            inputs.custom_objective.as_ref(),
            options,
            progress,
        )?,
        None => follow_snapshots(models, options, progress)?,
    };
    // One checkpoint alone is no row.
    match report.first_failure.take_if(|_| report.stages.len() < 2) {
        Some(failure) => Err(failure),
        None => Ok(report),
    }
}

fn follow_checkpoints(
    models: &DiffModels<'_>,
    skill: &SkillInput,
    custom: Option<&CustomObjective>,
    options: &DiffOptions,
    progress: &dyn Progress,
) -> Result<RowReport> {
    models.check_names()?;
    let first = models.checkpoint(0, None)?;
    let mut row = CheckpointRow::new(&first, models.all.len(), skill, custom, options)?;
    // Snapshots of the first model's run go by their labels alone.
    let first_name = models.all[0].short_name();
    let run = first_name.rsplit_once('@').filter(|_| first.snapshot.is_some());
    let of_first_run = run.map(|(run, _)| format!("{run}@")).unwrap_or_default();
    for (index, model) in models.all.iter().enumerate() {
        let name = model.short_name();
        let label = name.strip_prefix(&of_first_run).unwrap_or(&name).trim_start_matches("checkpoint-");
        let attempt = match index {
            0 => row.add(&first, &first, label),
            _ => models.checkpoint(index, Some(&first)).and_then(|later| row.add(&first, &later, label)),
        };
        row.report.note_attempt(label, attempt, [index + 1, models.all.len()], progress)?;
    }
    Ok(row.report)
}

fn follow_snapshots(
    models: &DiffModels<'_>,
    options: &DiffOptions,
    progress: &dyn Progress,
) -> Result<RowReport> {
    let circuit = options.row.circuit.as_ref().map(Circuit::read).transpose()?;
    let runs = models.all.iter().map(|model| model.snapshot()).collect::<Result<Vec<_>>>()?;
    let snapshots = Vec::from_iter(runs.iter().flat_map(|(run, step)| {
        let picked =
            run.snapshots().iter().filter(move |snapshot| step.is_none_or(|step| step == snapshot.step));
        picked.map(move |snapshot| (run, snapshot))
    }));
    let (first_run, count) = (&runs[0].0, options.repair.inputs.unwrap_or(TEST_INPUTS));
    let first_step = snapshots.first().map_or(0, |(_, snapshot)| snapshot.step);
    let first = Subject::new(first_run, Pick::Step(first_step), options.test_sets.on.as_deref())?;
    let (first_name, eval_set, about) = (first.name(), first.eval_set(count)?, first.about());
    let mut report = RowReport::new(&eval_set, snapshots.len(), "previous_clause_mass", &options.row)?;
    report.warnings.extend(about.warnings);
    let pairs = circuit
        .as_ref()
        .map(|_| ChainPairs::new(&first, Change::Root, 2 * count).prompts(&first))
        .transpose()?;
    let trajectory = Trajectory {
        first: NamedModel::new(&first_name, first.encoder().model()),
        eval_set: &eval_set,
        circuit: circuit.as_ref().zip(pairs.as_ref()),
    };
    for (&(run, snapshot), done) in snapshots.iter().zip(1..) {
        let name = format!("{}@{}", run.name(), snapshot.label);
        let label = if run.location() == first_run.location() { &snapshot.label } else { &name };
        let attempt =
            Subject::new(run, Pick::Step(snapshot.step), Some(&about.tested_on)).and_then(|later| {
                first.check_same_tokens(&later)?;
                let stage = trajectory.stage(NamedModel::new(&name, later.encoder().model()))?;
                report.add(label, later.attended(count)?, stage)
            });
        report.note_attempt(label, attempt, [done, snapshots.len()], progress)?;
    }
    Ok(report)
}
