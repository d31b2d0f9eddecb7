//! Ablation: taking away what a site holds.

use std::{collections::BTreeMap, ops::Range};

use serde::Serialize;
use tch::{Kind, Tensor};

use super::{
    By, Selection,
    align::{align, from_chain_order, to_chain_order},
};
use crate::lego::{
    inspect::{Inputs, Score, Subject},
    task::Batch,
};
use data::Result;
use interp::causal::{Ablation, Replace};
use model::{Input, Site, convert::to_array};

const MEAN_CHAINS: usize = 512;

/// How one variable is answered under one intervention.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AblationRow {
    /// What was done; `untouched` for the baseline.
    pub condition: String,
    /// The variable's chain position.
    pub position: usize,
    /// The share of chains on which it is right.
    pub accuracy: f64,
    /// Its mean cross-entropy.
    pub loss: f64,
}

/// A score for each of the logits that come of a batch, its input and the index of its first chain.
pub(super) fn scores(
    subject: &Subject<'_>,
    inputs: usize,
    logits: impl Fn(&Batch, &Input, usize) -> Result<Vec<Tensor>>,
) -> Result<Vec<Score>> {
    let mut scores: Vec<Score> = Vec::new();
    for batch in subject.test_inputs(inputs).batches(subject.config())? {
        let batch = batch?;
        let all = logits(&batch, &subject.encoder().input(&batch)?, scores.first().map_or(0, Score::chains))?;
        scores.resize(all.len(), Score::default());
        for (score, logits) in scores.iter_mut().zip(all) {
            score.add(to_array(&logits)?.view(), &batch);
        }
    }
    Ok(scores)
}

/// Scores the untouched model, then each condition, on the first test chains. `hooks` gives a
/// [`Replace`] for every condition from a batch and the index of its first chain.
pub(super) fn score_conditions(
    subject: &Subject<'_>,
    inputs: usize,
    conditions: Vec<String>,
    hooks: impl Fn(&Batch, usize) -> Result<Vec<Replace>>,
) -> Result<Vec<AblationRow>> {
    let scores = scores(subject, inputs, |batch, input, first| {
        [Replace::new()]
            .into_iter()
            .chain(hooks(batch, first)?)
            .map(|mut hook| hook.run(subject.encoder(), input))
            .collect()
    })?;
    Ok(condition_rows(conditions, scores))
}

/// The rows of the untouched model's score, which comes first, and of each condition's.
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

/// Ablates a selection on so many test chains: each layer, clause, role or head of it alone, then all together.
pub fn ablate(
    subject: &Subject<'_>,
    selection: &Selection,
    ablation: Ablation,
    by: By,
    inputs: usize,
) -> Result<Vec<AblationRow>> {
    let (encoder, config, sites) = (subject.encoder(), subject.config(), &selection.sites);
    let (labels, pieces): (Vec<_>, Vec<_>) = pieces_and_whole(selection, by, subject)?.into_iter().unzip();
    let means = if ablation == Ablation::Mean { means(subject, sites)? } else { Vec::new() };
    let replacements = |batch: &Batch, first: usize| -> Result<Vec<Tensor>> {
        match ablation {
            Ablation::Zero => Ok(sites.iter().map(|_| Tensor::from(0f32)).collect()),
            Ablation::Mean => {
                let spread = |mean: &Tensor| {
                    mean.f_expand([&[batch.inputs() as i64], &mean.size()[..]].concat(), false)
                };
                sites
                    .iter()
                    .zip(&means)
                    .map(|(&site, mean)| from_chain_order(&spread(mean)?, site, batch))
                    .collect()
            }
            Ablation::Resample => {
                let donor = unrelated(subject, first..first + batch.inputs())?;
                let traced = encoder.trace(&encoder.input(&donor)?, sites)?;
                sites.iter().zip(&traced).map(|(&site, tensor)| align(tensor, site, &donor, batch)).collect()
            }
        }
    };
    score_conditions(subject, inputs, labels, |batch, first| {
        let replacements: BTreeMap<Site, Tensor> =
            sites.iter().copied().zip(replacements(batch, first)?).collect();
        let hook = |piece: &Selection| {
            piece.sites.iter().try_fold(Replace::new(), |hook, &site| {
                Ok(hook.masked(
                    site,
                    piece.mask(site, batch, config.model.heads)?,
                    replacements[&site].shallow_clone(),
                ))
            })
        };
        pieces.iter().map(hook).collect()
    })
}

fn unrelated(subject: &Subject<'_>, indices: Range<usize>) -> Result<Batch> {
    let chains = subject.test_chains()?;
    subject.config().vocabulary().encode(&Vec::from_iter(indices.map(|index| chains.unrelated(index))))
}

/// Each site's mean in chain order, over chains that are not scored, so that none leaks into its own mean.
fn means(subject: &Subject<'_>, sites: &[Site]) -> Result<Vec<Tensor>> {
    let (task, mut sums) = (&subject.config().task, Vec::from_iter(sites.iter().map(|_| Tensor::from(0f64))));
    for range in Inputs::ranges(MEAN_CHAINS, task.encoding.positions(task.length))? {
        let batch = unrelated(subject, range)?;
        let traced = subject.encoder().trace(&subject.encoder().input(&batch)?, sites)?;
        for ((sum, &site), tensor) in sums.iter_mut().zip(sites).zip(traced) {
            *sum = sum.f_add(&to_chain_order(&tensor, site, &batch)?.f_sum_dim_intlist(
                0,
                false,
                Kind::Double,
            )?)?;
        }
    }
    sums.iter().map(|sum| Ok(sum.f_div_scalar(MEAN_CHAINS as f64)?.f_to_kind(Kind::Float)?)).collect()
}
