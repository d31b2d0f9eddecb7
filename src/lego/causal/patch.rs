//! Activation patching by clause, role or head.

use ndarray::{Array2, aview1};
use serde::Serialize;

use super::{
    By, Pairs, Selection,
    effect::{Contrast, checked_gap, over_pairs},
};
use crate::{
    Result,
    causal::{
        Direction, Method,
        run::{Reach, needed_sites},
    },
    error::require,
    lego::inspect::Subject,
};

/// The effect of one patch, as a normalised logit difference: 0 is no change, and 1 the other chain's answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PatchRow {
    /// Which chain of the pair was patched.
    pub direction: Direction,
    /// The layer; 0 for the embedding.
    pub layer: usize,
    /// The clause, role or head; `all` in a sweep over layers alone.
    pub patched: String,
    /// The exact effect.
    pub effect: Option<f64>,
    /// The gradient's estimate of it.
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
    let mut rows = Vec::new();
    for &direction in &pairs.directions {
        let (mut exact, mut gap) = (Array2::<f64>::zeros((sites.len(), cells.len())), 0.0);
        let mut estimate = exact.clone();
        for batches in pairs.chunks(subject, direction)? {
            let contrast = Contrast::new(encoder, batches?, pairs.target, &needed)?;
            gap += contrast.gap;
            let gradients = if method == Method::Exact {
                Vec::new()
            } else {
                contrast.run.gradients(sites, &contrast.scorer)?
            };
            for (index, &site) in sites.iter().enumerate() {
                let pieces = Selection::cells(
                    cells.iter().map(|(_, piece)| piece),
                    site,
                    &contrast.batch,
                    config.model.heads,
                )?;
                let source = contrast.source(site)?;
                if method != Method::Attribution {
                    exact.row_mut(index).scaled_add(1.0, &aview1(&contrast.changes(&pieces, &source)?));
                }
                if let Some(gradient) = gradients.get(index) {
                    let products = source.f_sub(&contrast.run.activations.get(site)?)?.f_mul(gradient)?;
                    estimate.row_mut(index).scaled_add(1.0, &aview1(&over_pairs(&pieces.sums(&products)?)?));
                }
            }
        }
        let gap = checked_gap(gap, pairs)?;
        rows.extend(exact.indexed_iter().map(|((site, cell), exact)| {
            let effect = (method != Method::Attribution).then(|| exact / gap);
            let attribution = (method != Method::Exact).then(|| estimate[[site, cell]] / gap);
            let error = attribution.zip(effect).map(|(attribution, effect)| attribution - effect);
            PatchRow {
                direction,
                layer: sites[site].layer(),
                patched: cells[cell].0.clone(),
                effect,
                attribution,
                error,
            }
        }));
    }
    Ok(rows)
}
