//! Activation patching by clause, role or head.

use ndarray::Array2;
use serde::Serialize;

use super::{
    By, Pairs, Selection,
    effect::{Contrast, checked_gap, over_pairs},
};
use crate::lego::inspect::Subject;
use data::{Result, error::require};
use interp::causal::{
    Direction, Method, extremes,
    run::{Reach, needed_sites},
};

/// The effect of one patch, as a normalised logit difference: 0 is no change, and 1 the other chain's answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PatchRow {
    /// Which chain of the pair was patched.
    pub direction: Direction,
    /// The layer; 0 for the embedding.
    pub layer: usize,
    /// The clause, role or head; `all` in a sweep over layers alone.
    pub patched: String,
    /// The exact effect. Under attribution, only the rows with the highest and the lowest estimates have one.
    pub effect: Option<f64>,
    /// The estimate of it by attribution.
    pub attribution: Option<f64>,
    /// The estimate minus the exact effect.
    pub error: Option<f64>,
}

/// Patches each of a selection's sites, in each clause, role or head alone.
pub fn patch(
    subject: &Subject<'_>,
    pairs: &Pairs,
    selection: &Selection,
    by: By,
    method: Method,
) -> Result<Vec<PatchRow>> {
    let (encoder, config, sites) = (subject.encoder(), subject.config(), &selection.sites);
    selection.check(config)?;
    require!(
        sites.is_sorted_by(|a, b| a.layer() < b.layer()),
        "a sweep takes one site from each layer, in order"
    );
    let cells = if by == By::Layer {
        vec![("all".to_owned(), selection.clone())]
    } else {
        selection.split(by, config)?
    };
    let needed = needed_sites(encoder.model(), sites, Reach::Total);
    // Each effect as a share of the gap, `[site, cell]`: estimated everywhere, or exact where `is_chosen` and else 0.
    let sweep = |direction, is_chosen: Option<&Array2<bool>>| -> Result<Array2<f64>> {
        let (mut sums, mut gap) = (Array2::<f64>::zeros((sites.len(), cells.len())), 0.0);
        for batches in pairs.chunks(subject, direction)? {
            let contrast = Contrast::new(encoder, batches?, pairs.target, &needed)?;
            gap += contrast.gap;
            let gradients = is_chosen
                .is_none()
                .then(|| contrast.run.relevance_gradients(sites, &contrast.scorer))
                .transpose()?;
            for (index, &site) in sites.iter().enumerate() {
                let chosen = Vec::from_iter(
                    (0..cells.len()).filter(|&cell| is_chosen.is_none_or(|is| is[[index, cell]])),
                );
                if chosen.is_empty() {
                    continue;
                }
                let pieces = chosen.iter().map(|&cell| &cells[cell].1);
                let pieces = Selection::cells(pieces, site, &contrast.batch, config.model.heads)?;
                let source = contrast.source(site)?;
                let changes = match &gradients {
                    Some(gradients) => {
                        let products =
                            source.f_sub(&contrast.run.activations.get(site)?)?.f_mul(&gradients[index])?;
                        over_pairs(&pieces.sums(&products)?)?
                    }
                    None => contrast.changes(&pieces, &source)?,
                };
                chosen.into_iter().zip(changes).for_each(|(cell, change)| sums[[index, cell]] += change);
            }
        }
        Ok(sums / checked_gap(gap, pairs)?)
    };
    let mut rows = Vec::new();
    for &direction in &pairs.directions {
        let estimates = (method != Method::Exact).then(|| sweep(direction, None)).transpose()?;
        let mut is_exact = Array2::from_elem((sites.len(), cells.len()), method != Method::Attribution);
        for index in extremes(&Vec::from_iter(estimates.iter().flatten().copied())) {
            is_exact[[index / cells.len(), index % cells.len()]] = true;
        }
        rows.extend(sweep(direction, Some(&is_exact))?.indexed_iter().map(|((site, cell), &exact)| {
            let effect = is_exact[[site, cell]].then_some(exact);
            let attribution = estimates.as_ref().map(|estimates| estimates[[site, cell]]);
            PatchRow {
                direction,
                layer: sites[site].layer(),
                patched: cells[cell].0.clone(),
                effect,
                attribution,
                error: attribution.zip(effect).map(|(attribution, effect)| attribution - effect),
            }
        }));
    }
    Ok(rows)
}
