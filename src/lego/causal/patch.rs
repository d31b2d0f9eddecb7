//! Activation patching, exact and by the gradient.

use ndarray::Array2;
use serde::Serialize;
use tch::{Kind, Tensor};

use super::{
    By, Direction, Pairs, Selection,
    effect::{Contrast, checked_gap, repeated},
};
use crate::{
    Result,
    causal::Replace,
    error::require,
    lego::inspect::Subject,
    model::{Encoder, Mode, Site},
    names::named_enum,
};

named_enum! {
    /// How a patch's effect is found.
    pub enum Method as "method" {
        /// By running the patched model.
        Exact = "exact",
        /// From one backward pass: the change in the activation, times the gradient there.
        Attribution = "attribution",
        /// Both ways, to see the estimate's error.
        Both = "both",
    }
}

/// The effect of one patch, as a normalised logit difference: 0 is the recipient's answer and 1 the donor's.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PatchRow {
    /// Which chain gave.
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
    let needed: Vec<Site> =
        sites.iter().flat_map(|&site| [site, Site::stream(site.layers_before())]).collect();
    let mut rows = Vec::new();
    for &direction in &pairs.directions {
        let (mut exact, mut gap) = (Array2::<f64>::zeros((sites.len(), cells.len())), 0.0);
        let mut estimate = exact.clone();
        for batches in pairs.chunks(subject, direction, cells.len())? {
            let contrast = Contrast::new(encoder, batches?, pairs.target, &needed)?;
            gap += contrast.gap;
            let slopes =
                if method == Method::Exact { Vec::new() } else { gradients(encoder, &contrast, sites)? };
            for (index, &site) in sites.iter().enumerate() {
                let masks = cells
                    .iter()
                    .map(|(_, cell)| cell.mask(site, &contrast.recipient, config.model.heads))
                    .collect::<Result<Vec<_>>>()?;
                if method != Method::Attribution {
                    let changes = changes(encoder, &contrast, site, &masks)?;
                    exact.row_mut(index).iter_mut().zip(changes).for_each(|(sum, change)| *sum += change);
                }
                if let Some(slope) = slopes.get(index) {
                    let products = contrast.donated(site)?.f_sub(&contrast.own.get(site)?)?.f_mul(slope)?;
                    for (sum, mask) in estimate.row_mut(index).iter_mut().zip(&masks) {
                        *sum += products.f_mul(mask)?.f_sum(Kind::Double)?.f_double_value(&[])?;
                    }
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

/// The change in the logit difference under each mask. All go through as one batch, and only through the
/// layers above; one under which the donor is no different need not be run at all.
fn changes(encoder: &Encoder, contrast: &Contrast, site: Site, masks: &[Tensor]) -> Result<Vec<f64>> {
    let (donated, done) = (contrast.donated(site)?, site.layers_before());
    let differs = donated.f_ne_tensor(&contrast.own.get(site)?)?.f_any_dim(-1, true)?;
    let mut live = Vec::new();
    for (index, mask) in masks.iter().enumerate() {
        live.extend((differs.f_logical_and(mask)?.f_any()?.f_int64_value(&[])? != 0).then_some(index));
    }
    let (copies, mut changes) = (live.len(), vec![0.0; masks.len()]);
    if copies > 0 {
        let mask = Tensor::f_cat(&Vec::from_iter(live.iter().map(|&index| &masks[index])), 0)?;
        let stream = repeated(&contrast.own.get(Site::stream(done))?, copies)?;
        let mut hook = Replace::new().masked(site, mask, repeated(&donated, copies)?);
        let differences =
            contrast.differences(&hook.run_from(encoder, &contrast.input(copies)?, (done, &stream))?)?;
        live.into_iter()
            .zip(Vec::<f64>::try_from(differences)?)
            .for_each(|(index, difference)| changes[index] = difference - contrast.base);
    }
    Ok(changes)
}

/// The gradient of the logit difference at each site, found by adding a zero there that autograd follows.
fn gradients(encoder: &Encoder, contrast: &Contrast, sites: &[Site]) -> Result<Vec<Tensor>> {
    let mut zeros = Vec::new();
    let mut hook = |site: Site, tensor: Tensor| {
        if !sites.contains(&site) {
            return Ok(tensor);
        }
        let zero = tensor.f_zeros_like()?.f_set_requires_grad(true)?;
        let sum = tensor.f_add(&zero)?;
        zeros.push(zero);
        Ok(sum)
    };
    let logits = encoder.forward(&contrast.input(1)?, Mode::Eval, &mut hook)?;
    Ok(Tensor::f_run_backward(&[contrast.differences(&logits)?], &zeros, false, false)?)
}
