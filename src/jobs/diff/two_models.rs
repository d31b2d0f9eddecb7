//! Comparing an earlier model with a later one.

use super::{DiffInputs, DiffModels, DiffOptions, DiffPairOptions, SkillInput, TEST_INPUTS, TwoModelReport};
use crate::jobs::{Progress, common::announce_time};
use data::Result;
use forgetting::{Evidence, Plan, Test};
use hub::Checkpoint;
use interp::diff::{Diff, EvalSet, NamedModel, RepairMode, check_can_save, check_same_tokens};
use lego::{inspect::Subject, runs::Pick};
use model::Model;
use text::OldSkill;

/// The number of parts or features that the text lists.
pub(super) const TOP: usize = 12;

pub(super) fn compare(
    models: &DiffModels<'_>,
    inputs: &DiffInputs,
    options: &DiffOptions,
    progress: &dyn Progress,
) -> Result<TwoModelReport> {
    match inputs.skill.as_ref().or(options.own_skill(models).as_ref()) {
        Some(skill) => on_texts(models, skill, inputs, options, progress),
        None => on_chains(models, options, progress),
    }
}

/// About how much arithmetic the swaps and the repair take on one skill. The average swap runs half of the layers.
fn operations(model: &Model, skill: &EvalSet, is_quick: bool) -> f64 {
    let passes = if is_quick { model.layers() + 6 } else { 2 * model.layers() + 20 };
    let lengths = skill.examples.iter().map(|example| example.prompt.tokens.len());
    lengths.map(|length| (passes * length) as f64 * model.operations(length)).sum()
}

fn measure(
    diff: Diff<'_>,
    new_skill: Option<&EvalSet>,
    class_name: impl Fn(u32) -> String,
    judge: impl FnOnce(&Diff<'_>, Plan<'_>) -> Result<Evidence>,
    DiffOptions { repair: options, verdict, .. }: &DiffOptions,
    progress: &dyn Progress,
) -> Result<TwoModelReport> {
    let mode = match options.quick {
        true => RepairMode::Skip,
        false => RepairMode::named(&options.restore, diff.after.model)?,
    };
    let model = diff.after.model;
    let skills = [diff.eval_set].into_iter().chain(new_skill);
    announce_time(progress, model, skills.map(|skill| operations(model, skill, options.quick)).sum());
    let report_share = |share| progress.report(share, "");
    let diff = new_skill.into_iter().try_fold(diff, Diff::with_new_skill)?.with_progress(&report_share);
    let found = diff.measure(&mode)?;
    let skipped = [&verdict.skip[..], if options.quick { Test::SLOW } else { &[] }].concat();
    let report_tests = |share| progress.report(share, "erased, or only hidden?");
    let diff = diff.with_progress(&|_| {});
    let evidence = judge(&diff, Plan { skipped: &skipped, measured: Some(&found), progress: &report_tests })?;
    Ok(TwoModelReport {
        names: [diff.before.name, diff.after.name].map(String::from),
        skill: diff.eval_set.into(),
        new_skill: new_skill.map(Into::into),
        changed_classes: found
            .changed
            .iter()
            .map(|row| [row.before_id, row.after_id].map(&class_name))
            .collect(),
        found,
        evidence,
        saved: None,
        save_failure: None,
        top: options.top.unwrap_or(TOP),
    })
}

fn on_texts(
    models: &DiffModels<'_>,
    skill: &SkillInput,
    inputs: &DiffInputs,
    options: &DiffOptions,
    progress: &dyn Progress,
) -> Result<TwoModelReport> {
    let (custom, folder) = (inputs.custom_objective.as_ref(), options.repair.save.as_ref());
    let before = models.checkpoint(0, None)?;
    let after = models.checkpoint(1, Some(&before))?;
    let (before, after) = (&**before, &**after);
    folder.into_iter().try_for_each(|folder| check_can_save(after, before, folder))?;
    let old = skill.tokenize(before, options, custom)?;
    let diff = Diff::new(before.into(), after.into(), &old.eval_set)?;
    check_same_tokens(before, after, old.texts.iter().map(String::as_str))?;
    let open = |name| Checkpoint::open_after(Some(before), name, before.loading());
    let control = options.verdict.control.as_ref().map(open).transpose()?;
    if let Some(control) = &control {
        Diff::new(before.into(), control.into(), &old.eval_set)?;
        check_same_tokens(before, control, old.texts.iter().map(String::as_str))?;
    }
    // The seed is for the earlier skill's pairs alone.
    let unseeded = DiffOptions { pairs: DiffPairOptions { seed: None, ..options.pairs }, ..options.clone() };
    let new_on = &options.test_sets.new_on;
    let takes_own = new_on.is_some() || inputs.skill.is_none() && after.snapshot.is_some();
    let own = takes_own.then(|| SkillInput::OfRun(new_on.clone()));
    let new = inputs.new_skill.as_ref().or(own.as_ref()).map(|new| new.tokenize(after, &unseeded, custom));
    let new = new.transpose()?;
    // Within one experience there is no new skill, unless the caller names one.
    let is_named = inputs.new_skill.is_some() || new_on.is_some();
    let new = new.as_ref().filter(|new| is_named || new.texts != old.texts).map(|new| &new.eval_set);
    let judge = |diff: &Diff<'_>, plan: Plan<'_>| {
        let subject = match skill {
            SkillInput::OfRun(on) => Some(text::watch::Subject::new(before, on.as_deref())?),
            SkillInput::Texts(_) | SkillInput::Pairs(_) => None,
        };
        OldSkill { earlier: before, subject: subject.as_ref() }.verdict(diff, control.as_ref(), plan)
    };
    let mut report = measure(diff, new, |id| before.class_name(id), judge, options, progress)?;
    report.found.warnings.splice(0..0, [before.warnings(), after.warnings()].concat());
    if let Some(folder) = folder {
        let saved = super::repair::save(&report.found, [before, after], folder);
        (report.saved, report.save_failure) = (saved.is_ok().then(|| folder.clone()), saved.err());
    }
    Ok(report)
}

fn on_chains(
    models: &DiffModels<'_>,
    options: &DiffOptions,
    progress: &dyn Progress,
) -> Result<TwoModelReport> {
    let ((old_run, old_step), (new_run, new_step)) = (models.all[0].snapshot()?, models.all[1].snapshot()?);
    let (sets, count) = (&options.test_sets, options.repair.inputs.unwrap_or(TEST_INPUTS));
    let before = Subject::new(&old_run, old_step.map_or(Pick::Last, Pick::Step), sets.on.as_deref())?;
    let after = Subject::new(&new_run, new_step.map_or(Pick::Last, Pick::Step), sets.new_on.as_deref())?;
    before.check_same_tokens(&after)?;
    let has_new_skill = sets.new_on.is_some() || before.about().tested_on != after.about().tested_on;
    let (old, new) = (before.eval_set(count)?, has_new_skill.then(|| after.eval_set(count)).transpose()?);
    let (old_name, new_name) = (before.name(), after.name());
    let diff = Diff::new(
        NamedModel::new(&old_name, before.encoder().model()),
        NamedModel::new(&new_name, after.encoder().model()),
        &old,
    )?;
    let group = before.config().story().group;
    let control = options.verdict.lego_control(&before)?;
    let control = control.as_ref().map(|(run, pick)| Subject::new(run, *pick, None)).transpose()?;
    let judge =
        |_: &Diff<'_>, plan: Plan<'_>| before.verdict_on(&old_run, &after, count, control.as_ref(), plan);
    let mut report =
        measure(diff, new.as_ref(), |id| group.name(id as usize).to_owned(), judge, options, progress)?;
    report.found.warnings.splice(0..0, before.about().warnings);
    Ok(report)
}
