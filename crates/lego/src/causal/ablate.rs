//! Ablation: replacing a site's activations with zeros, their mean, or those of an unrelated chain.

use std::ops::Range;

use serde::Serialize;
use tch::Tensor;

use super::{By, Selection, chain_order::InChainOrder};
use crate::{
    inspect::{Inputs, Score, Subject},
    task::Batch,
};
use data::Result;
use interp::causal::{Ablation, Means, Replace};
use model::{Input, NoHook, Prompts, Site, View, convert::to_array};

const MEAN_CHAINS: usize = 512;

/// How one variable is answered under one intervention.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AblationRow {
    /// What was done; `untouched` for the baseline.
    pub condition: String,
    /// The variable's chain position.
    pub position: usize,
    /// The share of chains on which the variable is answered correctly.
    pub accuracy: f64,
    /// The variable's mean cross-entropy.
    pub loss: f64,
}

/// Scores several conditions on the first test chains. `logits` gets a batch, the batch as the model's input and the
/// index of its first chain, and returns the logits under each condition.
pub(super) fn scores(
    subject: &Subject<'_>,
    inputs: usize,
    logits: impl Fn(&Batch, &Input, usize) -> Result<Vec<Tensor>>,
) -> Result<Vec<Score>> {
    let mut scores: Vec<Score> = Vec::new();
    for batch in subject.test_inputs(inputs).batches(subject.config())? {
        let batch = batch?;
        let all =
            logits(&batch, &subject.encoder().input(&batch)?, scores.first().map_or(0, Score::examples))?;
        scores.resize(all.len(), Score::default());
        for (score, logits) in scores.iter_mut().zip(all) {
            score.add(to_array(&logits)?.view(), &batch.labels);
        }
    }
    Ok(scores)
}

/// One row for each condition and variable. The first score is the untouched model's, and has no entry in `conditions`.
pub(super) fn condition_rows(conditions: Vec<String>, scores: Vec<Score>) -> Vec<AblationRow> {
    let rows = |(condition, score): (String, Score)| {
        let row = move |((accuracy, loss), position)| AblationRow {
            condition: condition.clone(),
            position,
            accuracy,
            loss,
        };
        score.accuracy().into_iter().zip(score.loss()).zip(1..).map(row)
    };
    ["untouched".to_owned()].into_iter().chain(conditions).zip(scores).flat_map(rows).collect()
}

/// Each piece of a sweep alone and then, if there are several, the whole selection.
pub(super) fn pieces_and_whole(
    selection: &Selection,
    by: By,
    subject: &Subject<'_>,
) -> Result<Vec<(String, Selection)>> {
    let mut pieces = selection.split(by, subject.config())?;
    if pieces.len() > 1 {
        pieces.push(("together".to_owned(), selection.clone()));
    }
    Ok(pieces)
}

/// Ablates a selection on `inputs` test chains: each layer, clause, role or head of it alone, then all together.
pub fn ablate(
    subject: &Subject<'_>,
    selection: &Selection,
    ablation: Ablation,
    by: By,
    inputs: usize,
) -> Result<Vec<AblationRow>> {
    let (model, config, sites) = (subject.encoder().model(), subject.config(), &selection.sites);
    let (labels, pieces): (Vec<_>, Vec<_>) = pieces_and_whole(selection, by, subject)?.into_iter().unzip();
    sites.iter().try_for_each(|&site| model.check(site))?;
    let means = (ablation == Ablation::Mean).then(|| means(subject, sites)).transpose()?;
    let scores = scores(subject, inputs, |shown, _, first| {
        let chains = InChainOrder::new(shown);
        let prompts = chains.prompts();
        let replacements = match (&means, ablation) {
            (Some(means), _) => sites
                .iter()
                .map(|&site| means.for_batch(&View::Site(site), &prompts))
                .collect::<Result<_>>()?,
            (None, Ablation::Resample) => {
                model.trace(&model.input(&unrelated(subject, first..first + shown.inputs())?)?, sites)?
            }
            (None, _) => sites.iter().map(|_| Tensor::from(0f32)).collect(),
        };
        let input = model.input(&prompts)?;
        let mut logits = vec![model.forward(&input, &mut NoHook)?];
        for piece in &pieces {
            let mut hook = Replace::new();
            for (&site, values) in sites.iter().zip(&replacements) {
                if piece.sites.contains(&site) {
                    let mask = piece.mask(site, &chains.batch, config.model.heads)?;
                    hook = hook.masked(site, mask, values.shallow_clone());
                }
            }
            logits.push(model.forward(&input, &mut hook)?);
        }
        Ok(logits)
    })?;
    Ok(condition_rows(labels, scores))
}

/// Chains that have nothing to do with the test chains at these indices.
fn unrelated(subject: &Subject<'_>, indices: Range<usize>) -> Result<Prompts> {
    let chains = subject.test_chains()?;
    let chains = Vec::from_iter(indices.map(|index| chains.unrelated(index)));
    Ok(InChainOrder::new(&subject.config().vocabulary().encode(&chains)?).prompts())
}

/// The means over chains that are not scored, so that no chain leaks into its own replacement.
fn means(subject: &Subject<'_>, sites: &[Site]) -> Result<Means> {
    let tokens = subject.config().task.encoding.positions(subject.config().task.length);
    let batches = Inputs::ranges(MEAN_CHAINS, tokens)?.map(|range| unrelated(subject, range));
    Means::over(
        subject.encoder().model(),
        &Vec::from_iter(sites.iter().copied().map(View::Site)),
        tokens,
        batches,
    )
}
