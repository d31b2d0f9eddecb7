//! Restoring one module at a time, and putting the findings together.

use std::collections::BTreeMap;

use super::{
    Accuracies, Differences, EvalSet, Metric, Module, ModuleKind, ModuleRow, NamedModel, Remedy,
    RepairMethod, RepairMode, RestoredRow, Scores,
    gap::Gap,
    pairing::{ModelPair, WeightChange},
    repair::Skills,
    similarity::Similarity,
    swap::{RecordedPass, share_of_weights},
};
use data::{Result, error::usage};
use model::Model;

/// An earlier and a later model, and the inputs that measure the earlier one's skill.
pub struct Diff<'a> {
    pub before: NamedModel<'a>,
    pub after: NamedModel<'a>,
    pub eval_set: &'a EvalSet,
    /// The two models, both with the earlier model's head if their heads differ.
    pub(super) pairing: ModelPair,
    pub(super) weight_changes: BTreeMap<Module, WeightChange>,
    pub(super) new_skill: Option<NewSkill>,
    pub(super) progress: &'a dyn Fn(f64),
}

/// What the later model has learned, on which the cost of restoring is measured.
pub(super) struct NewSkill {
    pub gained: Gap,
    /// The two models, both with the later model's head.
    pub pairing: ModelPair,
}

impl<'a> Diff<'a> {
    /// Refuses models of different shapes. A later model whose head answers another question is read with the
    /// earlier one's.
    pub fn new(before: NamedModel<'a>, after: NamedModel<'a>, eval_set: &'a EvalSet) -> Result<Self> {
        let pairing = before.pair_with(after, before)?;
        let weight_changes = pairing.weight_changes()?;
        Ok(Self { before, after, eval_set, pairing, weight_changes, new_skill: None, progress: &|_| {} })
    }

    /// Also measures what restoring costs on a skill of the later model.
    pub fn with_new_skill(self, eval_set: &EvalSet) -> Result<Self> {
        let pairing = self.before.pair_with(self.after, self.after)?;
        let gained = Gap {
            eval_set: eval_set.clone(),
            better: eval_set.score(self.after.model).map_err(|error| self.after.blame(error))?,
            worse: eval_set.score(&pairing.restored(|_| true)?).map_err(|error| self.before.blame(error))?,
        };
        Ok(Self { new_skill: Some(NewSkill { gained, pairing }), ..self })
    }

    /// Reports the share of the work that is done, from time to time.
    #[must_use]
    pub fn with_progress(self, progress: &'a dyn Fn(f64)) -> Self {
        Self { progress, ..self }
    }

    /// The later model as the old skill reads it: with the earlier model's head, if the two differ.
    pub fn later(&self) -> &Model {
        &self.pairing.later
    }

    /// [`Self::later`] with the earlier weights in some modules. Nothing is copied.
    pub fn restored(&self, modules: &[Module]) -> Result<Model> {
        self.pairing.restored(|module| modules.contains(&module))
    }

    pub(super) fn has_moved(&self, module: Module) -> bool {
        self.weight_changes.get(&module).is_some_and(|moved| moved.relative() != 0.0)
    }

    /// The scores with each module's weights restored; and, if there is a donor, with each module's output taken from
    /// that model. The progress goes from `from` to `to`.
    pub(super) fn sweep(
        &self,
        (eval_set, pairing): (&EvalSet, &ModelPair),
        donor: Option<&Model>,
        [from, to]: [f64; 2],
    ) -> Result<[Vec<Scores>; 2]> {
        let (later, modules) = (&pairing.later, Module::all(self.after.model));
        let restored = modules
            .iter()
            .map(|&own| pairing.restored(|module| module == own))
            .collect::<Result<Vec<_>>>()?;
        let sites = Vec::from_iter(
            modules
                .iter()
                .flat_map(|module| module.outputs(later).into_iter().chain(module.resumes_at(later))),
        );
        let (mut scores, mut done) =
            ([(); 2].map(|()| vec![Scores::empty(eval_set.inputs()); modules.len()]), 0);
        for batch in eval_set.batches(later) {
            let batch = batch?;
            let run = RecordedPass::new(later, &batch.input, &sites)?;
            let donor = donor.map(|donor| RecordedPass::new(donor, &batch.input, &sites)).transpose()?;
            for (index, (module, model)) in modules.iter().zip(&restored).enumerate() {
                let states = match self.has_moved(*module) {
                    true => run.with_weights(model, module.resumes_at(later))?,
                    false => run.states.shallow_clone(),
                };
                batch.record(model, &states, &mut scores[0][index])?;
                if let Some(donor) = donor.as_ref().filter(|_| module.part != ModuleKind::Head) {
                    let states = run.with_activations(donor, &module.outputs(later))?;
                    batch.record(later, &states, &mut scores[1][index])?;
                }
                done += batch.indices.len();
                (self.progress)(
                    from + (to - from) * done as f64 / (modules.len() * eval_set.inputs()) as f64,
                );
            }
        }
        Ok(scores)
    }

    /// The share of all weights that lie in some modules.
    pub fn share_of(&self, is_counted: impl Fn(Module) -> bool) -> f64 {
        share_of_weights(&self.weight_changes, is_counted)
    }

    pub(super) fn share_changed(&self, remedy: &Remedy) -> f64 {
        let all: WeightChange = self.weight_changes.values().copied().sum();
        match remedy {
            Remedy::Parts(modules) => self.share_of(|module| modules.contains(&module)),
            Remedy::Interpolation(percent) => f64::from(*percent > 0.0),
            Remedy::Bias(bias) => bias.shift.len() as f64 / all.weights as f64,
        }
    }

    /// How far a remedy moves the later model, where the earlier model is at 1.
    pub(super) fn distance(&self, remedy: &Remedy) -> f64 {
        let all: WeightChange = self.weight_changes.values().copied().sum();
        let squares: f64 = match remedy {
            Remedy::Parts(modules) => modules
                .iter()
                .filter_map(|module| self.weight_changes.get(module))
                .map(|moved| moved.changes)
                .sum(),
            Remedy::Interpolation(percent) => return percent / 100.0,
            Remedy::Bias(bias) => bias.shift.iter().map(|&shift| f64::from(shift).powi(2)).sum(),
        };
        if squares == 0.0 { 0.0 } else { (squares / all.changes).sqrt() }
    }

    /// Runs both models untouched.
    fn compare_untouched(&self) -> Result<(Gap, Similarity<'_>)> {
        let (eval_set, models) = (self.eval_set, [self.before.model, self.later()]);
        let (mut similarity, mut scores) =
            (Similarity::new(eval_set, models), [(); 2].map(|()| Scores::empty(eval_set.inputs())));
        for batch in eval_set.batches(self.before.model) {
            let (batch, sites) = (batch?, similarity.sites());
            let runs = [
                RecordedPass::new(models[0], &batch.input, &sites)?,
                RecordedPass::new(models[1], &batch.input, &sites)?,
            ];
            for (side, run) in runs.iter().enumerate() {
                batch
                    .record(models[side], &run.states, &mut scores[side])
                    .map_err(|error| [self.before, self.after][side].blame(error))?;
            }
            similarity.add(&batch, &runs)?;
        }
        let [better, worse] = scores;
        Ok((Gap { eval_set: eval_set.clone(), better, worse }, similarity))
    }

    pub fn measure(&self, mode: &RepairMode) -> Result<Differences> {
        if *mode == RepairMode::Only(RepairMethod::Bias) {
            self.bias_to_correct().map_err(|reason| usage!("{reason}; choose another repair"))?;
        }
        let (eval_set, (old, similarity)) = (self.eval_set, self.compare_untouched()?);
        let (attention, streams, changed) = similarity.finish()?;
        let gained = self.new_skill.as_ref().map(|new| &new.gained);
        let skills = Skills { old: (&old, old.metric()), new: gained.map(|gap| (gap, gap.metric())) };
        let is_worse = old.exists(skills.old.1);
        let lost = old.worse.gain_over(&old.better, Metric::Loss);
        let lost = lost.ok_or_else(|| usage!("{} has no input to measure; give some", eval_set.source))?;

        let donor = (*mode != RepairMode::Skip).then_some(self.before.model);
        let middle = if gained.is_some() { 0.45 } else { 0.65 };
        let swept =
            is_worse.then(|| self.sweep((eval_set, &self.pairing), donor, [0.05, middle])).transpose()?;
        let swept_new = self.new_skill.as_ref().map(|NewSkill { gained, pairing }| {
            self.sweep((&gained.eval_set, pairing), None, [middle, 0.65])
        });
        let swept_new = swept_new.transpose()?;
        let row = |(index, module): (usize, Module)| {
            let [restored, patched] = [0, 1].map(|method| swept.as_ref().map(|swept| &swept[method][index]));
            // A pass that keeps its attention patterns rounds otherwise, and an unchanged module must regain exactly 0.
            let restored = restored.map(|scores| if self.has_moved(module) { scores } else { &old.worse });
            let recovery = restored.and_then(|scores| old.closed_by(scores, Metric::Loss));
            ModuleRow {
                module,
                name: module.to_string(),
                weight_change: self.weight_changes.get(&module).map_or(0.0, |moved| moved.relative()),
                recovery: recovery.map(|recovery| recovery.mean),
                low: recovery.and_then(|recovery| recovery.low),
                high: recovery.and_then(|recovery| recovery.high),
                accuracy: restored.and_then(|scores| scores.mean(Metric::Accuracy)),
                activation_recovery: patched
                    .filter(|_| donor.is_some() && module.part != ModuleKind::Head)
                    .and_then(|scores| old.closed_by(scores, Metric::Loss)),
                cost: (swept_new.as_ref().zip(gained))
                    .and_then(|(swept, gained)| swept[0][index].gain_over(&gained.better, Metric::Loss)),
            }
        };
        let mut results = Vec::from_iter(Module::all(self.after.model).into_iter().enumerate().map(row));
        results.sort_by(|a, b| {
            b.recovery.unwrap_or(b.weight_change).total_cmp(&a.recovery.unwrap_or(a.weight_change))
        });

        let group = |kind: Option<ModuleKind>| {
            let mut modules = Module::all(self.after.model);
            modules.retain(|module| kind.is_none_or(|kind| kind == module.part));
            let restored = kind.map_or("everything", ModuleKind::name).to_owned();
            let remedy = Remedy::Parts(modules);
            let row = match kind {
                None if self.pairing.restores_exactly(self.before.model) => {
                    self.row(&remedy, skills, &old.better, gained.map(|gained| &gained.worse))
                }
                _ => self.restored_row(&remedy, skills)?,
            };
            Ok(RestoredRow { restored, ..row })
        };
        let groups = [Some(ModuleKind::Attention), Some(ModuleKind::FeedForward), None];
        let groups = groups.into_iter().map(group).collect::<Result<Vec<_>>>()?;
        let mut warnings = self.warnings(lost, groups[2].recovery);
        let repair = self.repair(mode, skills, swept.as_ref().map(|swept| &swept[0][..]), &mut warnings)?;
        let mut found = Differences {
            before: eval_set.value(&old.better),
            after: eval_set.value(&old.worse),
            answers_before: Accuracies::from(&old.better),
            answers_after: Accuracies::from(&old.worse),
            accuracy_of: eval_set.accuracy_of.clone(),
            lost,
            undefined: (!is_worse).then(|| self.why_undefined()),
            new_skill: gained.map(|gained| gained.eval_set.value(&gained.better)),
            new_accuracy: gained.and_then(|gained| gained.better.mean(Metric::Accuracy)),
            results,
            groups,
            repair,
            attention,
            streams,
            changed,
            warnings,
        };
        found.warnings.extend(self.explain_far_recovery(&found));
        Ok(found)
    }
}
