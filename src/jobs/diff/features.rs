//! Comparing two models through a dictionary's features.

use super::{DiffInputs, DiffModels, DiffOptions, FeatureReport, two_models::TOP};
use crate::jobs::Progress;
use data::{Result, error::usage, options::option};
use interp::{
    dictionary::{Dictionary, measure_fits},
    diff::{Diff, check_same_tokens},
};
use model::Basis;

/// Where a model's variance explained is this much below the other's, its features tell only part of the change.
const WORSE_FIT: f64 = 0.3;

pub(super) fn compare(
    models: &DiffModels<'_>,
    inputs: &DiffInputs,
    address: &str,
    options: &DiffOptions,
    progress: &dyn Progress,
) -> Result<FeatureReport> {
    let own = options.own_skill(models);
    let skill = inputs.skill.as_ref().or(own.as_ref()).ok_or_else(|| {
        let [dictionary, texts, pairs] = ["dictionary", "text-file", "pairs"].map(option);
        usage!("{dictionary} needs snapshots of a run on text, or pretrained models with {texts} or {pairs}")
    })?;
    let before = models.checkpoint(0, None)?;
    let after = models.checkpoint(1, Some(&before))?;
    let (before, after) = (&**before, &**after);
    let old = skill.tokenize(before, options, inputs.custom_objective.as_ref())?;
    let report_share = |share| progress.report(share, "");
    let diff = Diff::new(before.into(), after.into(), &old.eval_set)?.with_progress(&report_share);
    check_same_tokens(before, after, old.texts.iter().map(String::as_str))?;

    let dictionary =
        Dictionary::open(address, before).or_else(|error| Dictionary::open(address, after).or(Err(error)))?;
    let is_of_later = dictionary.is_closer_to(after, before)?;
    let dictionary = if is_of_later { Dictionary::open(address, after)? } else { dictionary };
    let (own, models) = (if is_of_later { after } else { before }, [&before.model, diff.later()]);
    let for_relative = dictionary.for_relative(own, models[usize::from(!is_of_later)])?;
    let other = |side: usize| for_relative.as_ref().filter(|_| side != usize::from(is_of_later));
    let sites = [dictionary.input, dictionary.output];
    let fit = |side: usize| {
        let coder = &other(side).unwrap_or(&dictionary).coder;
        measure_fits(models[side], &old.eval_set, sites, &[coder]).map(|fits| fits[0])
    };
    let fits = [fit(0)?, fit(1)?];
    let prompts = Vec::from_iter(old.eval_set.examples.iter().map(|example| example.prompt.clone()));
    let basis = dictionary.into_basis(own, &prompts)?;
    let of_relative = for_relative.map(|dictionary| basis.with_coder_of(dictionary));
    let mut bases: [&dyn Basis; 2] = [&basis, of_relative.as_ref().unwrap_or(&basis)];
    bases.rotate_left(usize::from(is_of_later));

    let top = options.repair.top.unwrap_or(TOP);
    let found = diff.features(bases, top)?;
    let mut warnings =
        [before.warnings(), after.warnings(), &old.eval_set.warnings, &basis.report.warnings].concat();
    let lead = fits[0].variance_explained - fits[1].variance_explained;
    warnings.extend((lead.abs() > WORSE_FIT).then(|| {
        format!(
            "{address} explains much less of {}, so its features miss part of the change. The remainder holds that part.",
            if lead < 0.0 { &before.source } else { &after.source }
        )
    }));
    Ok(FeatureReport {
        names: [before, after].map(|checkpoint| checkpoint.source.clone()),
        skill: diff.eval_set.into(),
        tokens: found.features.iter().map(|row| before.readable(&[row.token_id]).concat()).collect(),
        dictionary: basis.report,
        fits,
        found,
        warnings,
        top,
    })
}
