//! Restoring one module at a time, and putting the findings together.

use std::collections::BTreeMap;

use ndarray::{Array1, Array2, Array3, ArrayView1, Axis, s};

use super::{
    Differences, Module, ModuleKind, ModuleRow, RestoredRow, Skill,
    likeness::Likeness,
    pairing::{Movement, Pairing, have_like_heads},
    swap::Recorded,
};
use data::{
    Error, Result,
    analysis::{PromptEstimate, bootstrap},
};
use model::Model;

/// Two losses that differ by less than this share of their size are the same but for rounding.
const ROUNDING: f32 = 1e-5;
/// A recovery that is further than this outside 0 to 1 gets an explanation.
const FAR: f64 = 0.5;

/// Which set of modules a [`Diff`] tests as a repair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Repairing {
    /// None; and no activations are patched either, which makes the rest three times as quick.
    Skip,
    /// A small one that regains nine tenths of the loss, on half of the inputs.
    Search,
    /// This one.
    Given(Vec<Module>),
}

/// An earlier and a later model, a skill of the earlier one, and perhaps one of the later.
pub struct Diff<'a> {
    pub(super) before: &'a Model,
    after: &'a Model,
    /// What errors call the two.
    names: [&'a str; 2],
    pub(super) skill: &'a Skill,
    /// With the earlier model's head, if the later has another.
    pub(super) pairing: Pairing,
    is_head_borrowed: bool,
    pub(super) movements: BTreeMap<Module, Movement>,
    /// With the later model's own head, and that model's losses.
    new_skill: Option<(&'a Skill, Pairing, Array1<f32>)>,
    pub(super) progress: &'a dyn Fn(f64),
}

/// Each example's loss in the two models.
pub(super) struct Baseline {
    pub before: Array1<f32>,
    pub after: Array1<f32>,
}

impl Baseline {
    /// Whether the later model is worse on some examples.
    pub fn has_loss(&self, indices: &[usize]) -> bool {
        let sum = |term: &dyn Fn(f32, f32) -> f32| {
            indices.iter().map(|&index| f64::from(term(self.before[index], self.after[index]))).sum::<f64>()
        };
        sum(&|before, after| after - before - ROUNDING * (before.abs() + after.abs())) > 0.0
    }

    /// The share of the loss on some examples that other losses regain.
    pub fn recovery(&self, losses: ArrayView1<'_, f32>, indices: &[usize]) -> Option<PromptEstimate> {
        let regained = (&self.after - &losses).select(Axis(0), indices).insert_axis(Axis(0));
        let lost = |_, at: usize| f64::from(self.after[indices[at]] - self.before[indices[at]]);
        self.has_loss(indices).then(|| bootstrap(regained.view(), lost)[0])
    }
}

impl<'a> Diff<'a> {
    /// Refuses models of different shapes. A later model whose head answers another question is read with the
    /// earlier one's.
    pub fn new(before: &'a Model, after: &'a Model, skill: &'a Skill) -> Result<Self> {
        Self::reading(before, after, skill, !have_like_heads(before, after))
    }

    pub(super) fn reading(
        before: &'a Model,
        after: &'a Model,
        skill: &'a Skill,
        is_head_borrowed: bool,
    ) -> Result<Self> {
        let pairing = Pairing::new(before, after, is_head_borrowed.then_some(before))?;
        let movements = pairing.movements()?;
        Ok(Self {
            before,
            after,
            names: ["the earlier model", "the later model"],
            skill,
            pairing,
            is_head_borrowed,
            movements,
            new_skill: None,
            progress: &|_| {},
        })
    }

    /// Gives the earlier and the later model names for errors.
    #[must_use]
    pub fn named(self, names: [&'a str; 2]) -> Self {
        Self { names, ..self }
    }

    /// Also measures what restoring costs on a skill of the later model.
    pub fn with_new_skill(self, skill: &'a Skill) -> Result<Self> {
        let pairing = Pairing::new(self.before, self.after, self.is_head_borrowed.then_some(self.after))?;
        let losses = skill.losses(self.after, &skill.all()).map_err(failure_of(self.names[1]))?;
        Ok(Self { new_skill: Some((skill, pairing, losses)), ..self })
    }

    /// Reports the share of the work that is done, from time to time.
    #[must_use]
    pub fn with_progress(self, progress: &'a dyn Fn(f64)) -> Self {
        Self { progress, ..self }
    }

    /// `[weights or activations, module, example]`: the loss with each module's weights restored and, if there is a
    /// donor, with its output taken from that model. It fills the progress from one share to another.
    fn sweep(
        &self,
        (skill, pairing): (&Skill, &Pairing),
        donor: Option<&Model>,
        [from, to]: [f64; 2],
    ) -> Result<Array3<f32>> {
        let (later, modules) = (&pairing.later, Module::all(self.after));
        let restored = modules
            .iter()
            .map(|&own| pairing.restored(|module| module == own))
            .collect::<Result<Vec<_>>>()?;
        let sites = Vec::from_iter(
            modules
                .iter()
                .flat_map(|module| module.outputs(later).into_iter().chain(module.resumes_at(later))),
        );
        let (mut losses, mut done) = (Array3::zeros((2, modules.len(), skill.inputs())), 0);
        for batch in skill.batches(later, &skill.all()) {
            let batch = batch?;
            let run = Recorded::new(later, &batch.input, &sites)?;
            let donor = donor.map(|donor| Recorded::new(donor, &batch.input, &sites)).transpose()?;
            for (index, (module, model)) in modules.iter().zip(&restored).enumerate() {
                let is_same = self.movements.get(module).is_none_or(|moved| moved.relative() == 0.0);
                let states = if is_same {
                    run.states.shallow_clone()
                } else {
                    run.with_weights(model, module.resumes_at(later))?
                };
                batch.record(model, &states, losses.slice_mut(s![0, index, ..]))?;
                if let Some(donor) = donor.as_ref().filter(|_| module.part != ModuleKind::Head) {
                    let states = run.with_activations(donor, &module.outputs(later))?;
                    batch.record(later, &states, losses.slice_mut(s![1, index, ..]))?;
                }
                done += batch.indices.len();
                (self.progress)(from + (to - from) * done as f64 / (modules.len() * skill.inputs()) as f64);
            }
        }
        Ok(losses)
    }

    /// What a model that is made of the two regains on some examples, and what it costs.
    pub(super) fn restored_row(
        &self,
        (restored, share): (String, f64),
        make: impl Fn(&Pairing) -> Result<Model>,
        (baseline, indices): (&Baseline, &[usize]),
    ) -> Result<RestoredRow> {
        let losses = baseline
            .has_loss(indices)
            .then(|| self.skill.losses(&make(&self.pairing)?, indices))
            .transpose()?;
        let cost = self.new_skill.as_ref().map(|(skill, pairing, own)| {
            Ok::<_, data::Error>(
                skill.mean((skill.losses(&make(pairing)?, &skill.all())? - own).view(), &skill.all()),
            )
        });
        let recovery = losses.and_then(|losses| baseline.recovery(losses.view(), indices));
        Ok(RestoredRow { restored, share, recovery, cost: cost.transpose()? })
    }

    /// The share of all weights that lie in some modules.
    pub(super) fn share_of(&self, is_counted: impl Fn(Module) -> bool) -> f64 {
        let count = |all: bool| {
            self.movements
                .iter()
                .filter(|(module, _)| all || is_counted(**module))
                .map(|(_, moved)| moved.weights)
                .sum::<usize>()
        };
        count(false) as f64 / count(true) as f64
    }

    /// Measures everything.
    pub fn measure(&self, repairing: &Repairing) -> Result<Differences> {
        let (skill, models, all) = (self.skill, [self.before, &self.pairing.later], self.skill.all());
        let (mut likeness, mut losses) = (Likeness::new(skill, models), Array2::zeros((2, skill.inputs())));
        for batch in skill.batches(self.before, &all) {
            let (batch, sites) = (batch?, likeness.sites());
            let runs = [
                Recorded::new(models[0], &batch.input, &sites)?,
                Recorded::new(models[1], &batch.input, &sites)?,
            ];
            for (side, run) in runs.iter().enumerate() {
                batch
                    .record(models[side], &run.states, losses.row_mut(side))
                    .map_err(failure_of(self.names[side]))?;
            }
            likeness.add(&batch, &runs)?;
        }
        let (attention, streams, changed) = likeness.finish()?;
        let baseline = Baseline { before: losses.row(0).to_owned(), after: losses.row(1).to_owned() };
        let (has_loss, lost) =
            (baseline.has_loss(&all), skill.mean((&baseline.after - &baseline.before).view(), &all));

        let donor = (*repairing != Repairing::Skip).then_some(self.before);
        let middle = if self.new_skill.is_some() { 0.5 } else { 0.7 };
        let swept =
            has_loss.then(|| self.sweep((skill, &self.pairing), donor, [0.05, middle])).transpose()?;
        let costs = self.new_skill.as_ref().map(|(skill, pairing, own)| {
            let added = self.sweep((skill, pairing), None, [middle, 0.7])?.index_axis_move(Axis(0), 0) - own;
            Ok::<_, data::Error>(Vec::from_iter(
                added.outer_iter().map(|added| skill.mean(added, &skill.all())),
            ))
        });
        let costs = costs.transpose()?;
        let row = |(index, module): (usize, Module)| {
            let regained =
                |method: usize| baseline.recovery(swept.as_ref()?.slice(s![method, index, ..]), &all);
            let recovery = regained(0);
            ModuleRow {
                module,
                name: module.to_string(),
                weight_change: self.movements.get(&module).map_or(0.0, |moved| moved.relative()),
                recovery: recovery.map(|recovery| recovery.mean),
                low: recovery.and_then(|recovery| recovery.low),
                high: recovery.and_then(|recovery| recovery.high),
                activation_recovery: regained(1)
                    .filter(|_| donor.is_some() && module.part != ModuleKind::Head),
                cost: costs.as_ref().map(|costs| costs[index]),
            }
        };
        let mut results = Vec::from_iter(Module::all(self.after).into_iter().enumerate().map(row));
        results.sort_by(|a, b| {
            b.recovery.unwrap_or(b.weight_change).total_cmp(&a.recovery.unwrap_or(a.weight_change))
        });

        let group = |(name, kind): (&str, Option<ModuleKind>)| {
            let is_in = |module: Module| kind.is_none_or(|kind| kind == module.part);
            self.restored_row(
                (name.to_owned(), self.share_of(is_in)),
                |pairing| pairing.restored(is_in),
                (&baseline, &all),
            )
        };
        let groups = [
            ("attention", Some(ModuleKind::Attention)),
            ("feed_forward", Some(ModuleKind::FeedForward)),
            ("everything", None),
        ];
        let groups = groups.into_iter().map(group).collect::<Result<Vec<_>>>()?;
        let mut warnings = self.warnings(lost, groups[2].recovery);
        let repair = self.repair(
            repairing,
            &baseline,
            swept.as_ref().map(|swept| swept.index_axis(Axis(0), 0)),
            &mut warnings,
        )?;
        let mut found = Differences {
            before: skill.value(baseline.before.view()),
            after: skill.value(baseline.after.view()),
            lost,
            undefined: (!has_loss).then(|| self.why_undefined()),
            new_skill: self.new_skill.as_ref().map(|(skill, _, own)| skill.value(own.view())),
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

    /// Says why the recovery that is furthest outside 0 to 1 is so, if it is far.
    fn explain_far_recovery(&self, found: &Differences) -> Option<String> {
        let of_parts = found.results.iter().flat_map(|row| {
            let patched = row.activation_recovery.map(|recovery| recovery.mean);
            [(row.name.clone(), row.recovery), (format!("the earlier output of {}", row.name), patched)]
        });
        let several = found.groups.iter().chain(found.repair.iter().flat_map(|repair| &repair.results));
        let of_several =
            several.map(|row| (row.restored.clone(), row.recovery.map(|recovery| recovery.mean)));
        let outside = |recovery: f64| (recovery - 1.0).max(-recovery);
        let (name, recovery) = of_parts
            .chain(of_several)
            .filter_map(|(name, recovery)| Some((name, recovery?)))
            .filter(|(_, recovery)| outside(*recovery) > FAR)
            .max_by(|a, b| outside(a.1).total_cmp(&outside(b.1)))?;
        let meaning = match recovery > 0.0 {
            true => {
                "does better than the earlier model itself, so training both helped and harmed on these inputs"
            }
            false => "does worse than the later model, whose other parts have come to depend on the change",
        };
        let advice = match self.skill.has_whole_texts {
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

    fn why_undefined(&self) -> String {
        if self.movements.values().all(|moved| moved.relative() == 0.0) {
            return "the two models have the same weights, so nothing was lost".to_owned();
        }
        format!(
            "the later model is no worse on {}, so nothing was lost; to see where a gain sits, give the models in the other order",
            self.skill.source
        )
    }

    /// `whole` is what restoring everything regains.
    fn warnings(&self, lost: PromptEstimate, whole: Option<PromptEstimate>) -> Vec<String> {
        let borrowed = "The later model has another head, so it is read with the earlier one's.";
        let unsure = "The loss is not clearly above 0, and each recovery is a share of it; give more inputs.";
        let unexplained = whole.filter(|whole| (whole.mean - 1.0).abs() > 0.01).map(|whole| {
            format!("Restoring everything regains {:.2}, not 1: the models also differ in their vocabulary or in a setting.", whole.mean)
        });
        let conditions = [
            (self.is_head_borrowed, borrowed),
            (whole.is_some() && lost.low.is_none_or(|low| low <= 0.0), unsure),
        ];
        let own = conditions.into_iter().filter(|(holds, _)| *holds).map(|(_, warning)| warning.to_owned());
        let mut of_inputs = self.skill.warnings.clone();
        if let Some((new, ..)) = self.new_skill.as_ref().filter(|(new, ..)| new.warnings != of_inputs) {
            of_inputs.extend_from_slice(&new.warnings);
        }
        of_inputs.into_iter().chain(own).chain(unexplained).collect()
    }
}

/// For `map_err`: says which model a measurement failed on.
pub(super) fn failure_of(name: &str) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Failed(cause) => Error::Failed(format!("{name}: {cause}")),
        other => other,
    }
}
