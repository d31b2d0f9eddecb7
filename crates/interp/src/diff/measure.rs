//! Restoring one module at a time, and putting the findings together.

use std::collections::BTreeMap;

use ndarray::{Array1, Array2, Array3, ArrayView1, Axis, s};

use super::{
    Differences, EvalSet, Module, ModuleKind, ModuleRow, NamedModel, RestoredRow,
    pairing::{ModelPair, WeightChange},
    similarity::Similarity,
    swap::{RecordedPass, share_of_weights},
};
use data::{
    Result,
    analysis::{PromptEstimate, bootstrap},
};
use model::Model;

/// Two losses that differ by less than this share of their size are the same but for rounding.
const ROUNDING: f32 = 1e-5;
/// A recovery that is further than this outside 0 to 1 gets an explanation.
const FAR_RECOVERY_MARGIN: f64 = 0.5;

/// Which set of modules a [`Diff`] tests as a repair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RepairMode {
    /// No repair and no activation patching, which makes a diff three times as quick.
    Skip,
    /// Search half of the inputs for a small set that regains nine tenths of the loss.
    Search,
    Given(Vec<Module>),
}

/// An earlier and a later model, and the inputs that measure the earlier one's skill.
pub struct Diff<'a> {
    pub before: NamedModel<'a>,
    pub after: NamedModel<'a>,
    pub eval_set: &'a EvalSet,
    /// The two models, both with the earlier model's head if their heads differ.
    pub(super) pairing: ModelPair,
    pub(super) weight_changes: BTreeMap<Module, WeightChange>,
    new_skill: Option<NewSkill<'a>>,
    pub(super) progress: &'a dyn Fn(f64),
}

/// What the later model has learned, on which the cost of restoring is measured.
struct NewSkill<'a> {
    eval_set: &'a EvalSet,
    /// The two models, both with the later model's head.
    pairing: ModelPair,
    /// The later model's loss on each example.
    losses: Array1<f32>,
}

/// Each example's loss in the two models.
pub(super) struct Losses {
    pub before: Array1<f32>,
    pub after: Array1<f32>,
}

impl Losses {
    /// Whether the later model is worse on some examples.
    pub fn is_worse(&self, indices: &[usize]) -> bool {
        let sum = |term: &dyn Fn(f32, f32) -> f32| {
            indices.iter().map(|&index| f64::from(term(self.before[index], self.after[index]))).sum::<f64>()
        };
        sum(&|before, after| after - before - ROUNDING * (before.abs() + after.abs())) > 0.0
    }

    /// The share of the lost performance that a model with these `losses` regains, on the examples at `indices`.
    pub fn recovery(&self, losses: ArrayView1<'_, f32>, indices: &[usize]) -> Option<PromptEstimate> {
        let regained = (&self.after - &losses).select(Axis(0), indices).insert_axis(Axis(0));
        let lost = |_, at: usize| f64::from(self.after[indices[at]] - self.before[indices[at]]);
        self.is_worse(indices).then(|| bootstrap(regained.view(), lost)[0])
    }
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
    pub fn with_new_skill(self, eval_set: &'a EvalSet) -> Result<Self> {
        let pairing = self.before.pair_with(self.after, self.after)?;
        let losses =
            eval_set.losses(self.after.model, &eval_set.all()).map_err(|error| self.after.blame(error))?;
        Ok(Self { new_skill: Some(NewSkill { eval_set, pairing, losses }), ..self })
    }

    /// Reports the share of the work that is done, from time to time.
    #[must_use]
    pub fn with_progress(self, progress: &'a dyn Fn(f64)) -> Self {
        Self { progress, ..self }
    }

    /// `[weights or activations, module, example]`: the loss with each module's weights restored and, if there is a
    /// donor, with its output taken from that model. The progress goes from `from` to `to`.
    fn sweep(
        &self,
        (eval_set, pairing): (&EvalSet, &ModelPair),
        donor: Option<&Model>,
        [from, to]: [f64; 2],
    ) -> Result<Array3<f32>> {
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
        let (mut losses, mut done) = (Array3::zeros((2, modules.len(), eval_set.inputs())), 0);
        for batch in eval_set.batches(later, &eval_set.all()) {
            let batch = batch?;
            let run = RecordedPass::new(later, &batch.input, &sites)?;
            let donor = donor.map(|donor| RecordedPass::new(donor, &batch.input, &sites)).transpose()?;
            for (index, (module, model)) in modules.iter().zip(&restored).enumerate() {
                let is_same = self.weight_changes.get(module).is_none_or(|moved| moved.relative() == 0.0);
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
                (self.progress)(
                    from + (to - from) * done as f64 / (modules.len() * eval_set.inputs()) as f64,
                );
            }
        }
        Ok(losses)
    }

    /// The recovery and the cost of the model that `make` mixes from the two, on the examples at `indices`.
    pub(super) fn restored_row(
        &self,
        (restored, share): (String, f64),
        make: impl Fn(&ModelPair) -> Result<Model>,
        (untouched, indices): (&Losses, &[usize]),
    ) -> Result<RestoredRow> {
        let losses = untouched
            .is_worse(indices)
            .then(|| self.eval_set.losses(&make(&self.pairing)?, indices))
            .transpose()?;
        let cost = self.new_skill.as_ref().map(|NewSkill { eval_set, pairing, losses: own }| {
            Ok::<_, data::Error>(
                eval_set
                    .mean((eval_set.losses(&make(pairing)?, &eval_set.all())? - own).view(), &eval_set.all()),
            )
        });
        let recovery = losses.and_then(|losses| untouched.recovery(losses.view(), indices));
        Ok(RestoredRow { restored, share, recovery, cost: cost.transpose()? })
    }

    /// The share of all weights that lie in some modules.
    pub(super) fn share_of(&self, is_counted: impl Fn(Module) -> bool) -> f64 {
        share_of_weights(&self.weight_changes, is_counted)
    }

    pub fn measure(&self, mode: &RepairMode) -> Result<Differences> {
        let (eval_set, models, all) =
            (self.eval_set, [self.before.model, &self.pairing.later], self.eval_set.all());
        let (mut similarity, mut losses) =
            (Similarity::new(eval_set, models), Array2::zeros((2, eval_set.inputs())));
        for batch in eval_set.batches(self.before.model, &all) {
            let (batch, sites) = (batch?, similarity.sites());
            let runs = [
                RecordedPass::new(models[0], &batch.input, &sites)?,
                RecordedPass::new(models[1], &batch.input, &sites)?,
            ];
            for (side, run) in runs.iter().enumerate() {
                batch
                    .record(models[side], &run.states, losses.row_mut(side))
                    .map_err(|error| [self.before, self.after][side].blame(error))?;
            }
            similarity.add(&batch, &runs)?;
        }
        let (attention, streams, changed) = similarity.finish()?;
        let untouched = Losses { before: losses.row(0).to_owned(), after: losses.row(1).to_owned() };
        let (is_worse, lost) =
            (untouched.is_worse(&all), eval_set.mean((&untouched.after - &untouched.before).view(), &all));

        let donor = (*mode != RepairMode::Skip).then_some(self.before.model);
        let middle = if self.new_skill.is_some() { 0.5 } else { 0.7 };
        let swept =
            is_worse.then(|| self.sweep((eval_set, &self.pairing), donor, [0.05, middle])).transpose()?;
        let costs = self.new_skill.as_ref().map(|NewSkill { eval_set, pairing, losses: own }| {
            let added =
                self.sweep((eval_set, pairing), None, [middle, 0.7])?.index_axis_move(Axis(0), 0) - own;
            Ok::<_, data::Error>(Vec::from_iter(
                added.outer_iter().map(|added| eval_set.mean(added, &eval_set.all())),
            ))
        });
        let costs = costs.transpose()?;
        let row = |(index, module): (usize, Module)| {
            let regained =
                |method: usize| untouched.recovery(swept.as_ref()?.slice(s![method, index, ..]), &all);
            let recovery = regained(0);
            ModuleRow {
                module,
                name: module.to_string(),
                weight_change: self.weight_changes.get(&module).map_or(0.0, |moved| moved.relative()),
                recovery: recovery.map(|recovery| recovery.mean),
                low: recovery.and_then(|recovery| recovery.low),
                high: recovery.and_then(|recovery| recovery.high),
                activation_recovery: regained(1)
                    .filter(|_| donor.is_some() && module.part != ModuleKind::Head),
                cost: costs.as_ref().map(|costs| costs[index]),
            }
        };
        let mut results = Vec::from_iter(Module::all(self.after.model).into_iter().enumerate().map(row));
        results.sort_by(|a, b| {
            b.recovery.unwrap_or(b.weight_change).total_cmp(&a.recovery.unwrap_or(a.weight_change))
        });

        let group = |(name, kind): (&str, Option<ModuleKind>)| {
            let is_in = |module: Module| kind.is_none_or(|kind| kind == module.part);
            self.restored_row(
                (name.to_owned(), self.share_of(is_in)),
                |pairing| pairing.restored(is_in),
                (&untouched, &all),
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
            mode,
            &untouched,
            swept.as_ref().map(|swept| swept.index_axis(Axis(0), 0)),
            &mut warnings,
        )?;
        let mut found = Differences {
            before: eval_set.value(untouched.before.view()),
            after: eval_set.value(untouched.after.view()),
            lost,
            undefined: (!is_worse).then(|| self.why_undefined()),
            new_skill: self.new_skill.as_ref().map(|new| new.eval_set.value(new.losses.view())),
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

    /// A warning that explains the recovery furthest outside 0 to 1, if it is far outside.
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

    fn why_undefined(&self) -> String {
        if self.weight_changes.values().all(|moved| moved.relative() == 0.0) {
            return "the two models have the same weights, so nothing was lost".to_owned();
        }
        format!(
            "the later model is no worse on {}, so nothing was lost; to see where a gain sits, give the models in the other order",
            self.eval_set.source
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
            (self.before.has_other_head(self.after), borrowed),
            (whole.is_some() && lost.low.is_none_or(|low| low <= 0.0), unsure),
        ];
        let own = conditions.into_iter().filter(|(holds, _)| *holds).map(|(_, warning)| warning.to_owned());
        let mut of_inputs = self.eval_set.warnings.clone();
        if let Some(new) = self.new_skill.as_ref().filter(|new| new.eval_set.warnings != of_inputs) {
            of_inputs.extend_from_slice(&new.eval_set.warnings);
        }
        of_inputs.into_iter().chain(own).chain(unexplained).collect()
    }
}
