//! Opening a row's checkpoints one after another.

use std::path::PathBuf;

use super::{
    call::Call,
    checkpoint::short_name,
    diff::{Arguments, CHAINS},
    diff_inputs::{Source, snapshot},
    diff_row::{TEXT_SCORE, TextRow},
    figure_out::FigureFile,
    outcome::Outcome,
};
use crate::{
    inspect::Subject,
    lego::{
        causal::Pairs,
        runs::{Pick, Snapshot},
    },
    task::Change,
};
use data::Result;
use interp::{
    circuit::Circuit,
    diff::{NamedModel, Trajectory},
};

impl Arguments {
    pub(super) fn follow(
        &self,
        call: &Call<'_>,
        models: &[PathBuf],
        source: Option<Source>,
        file: FigureFile,
    ) -> Result<Outcome> {
        let circuit = self.row.circuit.as_ref().map(Circuit::read).transpose()?;
        let outcome = match source {
            Some(source) => self.follow_checkpoints(call, models, source, circuit)?,
            None => self.follow_snapshots(call, models, circuit.as_ref())?,
        };
        Ok(Outcome { figure_file: Some((file, "figure")), ..outcome })
    }

    fn follow_checkpoints(
        &self,
        call: &Call<'_>,
        models: &[PathBuf],
        source: Source,
        circuit: Option<Circuit>,
    ) -> Result<Outcome> {
        let row = self.row.begin(models.len(), TEXT_SCORE)?;
        // A mistyped name is refused before any checkpoint is measured.
        for model in
            models.iter().filter(|model| !model.exists() && !crate::lego::exchange::is_pretrained(model))
        {
            self.checkpoint.open(call, model)?;
        }
        let first = self.checkpoint.open_after(call, None, &models[0])?;
        let inputs = source.inputs(&first, self.objective(call))?;
        let prompts = self
            .row
            .repeated_tokens
            .map_or(Ok(inputs.prompts.clone()), |count| first.repeated_tokens(count, 1))?;
        let mut all = TextRow { row, inputs, prompts, circuit };
        for (index, model) in models.iter().enumerate() {
            let name = short_name(model).trim_start_matches("checkpoint-").to_owned();
            let later =
                (index > 0).then(|| self.checkpoint.open_after(call, Some(&first), model)).transpose();
            let attempt =
                later.and_then(|later| all.add(&first, later.as_ref().unwrap_or(&first), name.clone()));
            all.row.note_attempt(call, &name, attempt, models.len())?;
        }
        all.row.finish(&all.inputs.eval_set)
    }

    fn follow_snapshots(
        &self,
        call: &Call<'_>,
        models: &[PathBuf],
        circuit: Option<&Circuit>,
    ) -> Result<Outcome> {
        let runs = models.iter().map(|model| snapshot(call, model)).collect::<Result<Vec<_>>>()?;
        let snapshots = Vec::from_iter(runs.iter().flat_map(|(run, pick)| {
            let is_picked =
                move |snapshot: &&Snapshot| pick.is_none_or(|pick| pick == Pick::Step(snapshot.step));
            run.snapshots().iter().filter(is_picked).map(move |snapshot| (run, snapshot))
        }));
        let (mut row, count) =
            (self.row.begin(snapshots.len(), "previous_clause_mass")?, self.count().unwrap_or(CHAINS));
        let first = Subject::new(snapshots[0].0, Pick::Step(snapshots[0].1.step), self.on.as_deref())?;
        let (eval_set, set) = (first.eval_set(count)?, first.about().tested_on);
        let pairs =
            circuit.map(|_| Pairs::new(&first, Change::Root, 2 * count).prompts(&first)).transpose()?;
        let first_name = format!("{}@{}", snapshots[0].0.name(), snapshots[0].1.label);
        let trajectory = Trajectory {
            first: NamedModel::new(&first_name, first.encoder().model()),
            eval_set: &eval_set,
            circuit: circuit.zip(pairs.as_ref()),
        };
        row.warnings = first.about().warnings;
        for &(run, snapshot) in &snapshots {
            let name = format!("{}@{}", run.name(), snapshot.label);
            let short = if run.location() == runs[0].0.location() { &snapshot.label } else { &name };
            let attempt = Subject::new(run, Pick::Step(snapshot.step), Some(&set)).and_then(|later| {
                first.check_same_tokens(&later)?;
                let stage = trajectory.stage(NamedModel::new(&name, later.encoder().model()))?;
                row.add(short.clone(), later.attended(count)?, stage)
            });
            row.note_attempt(call, short, attempt, snapshots.len())?;
        }
        row.finish(&eval_set)
    }
}
