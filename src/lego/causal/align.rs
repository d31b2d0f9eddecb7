//! Matching two inputs' positions by clause and role, since their clauses may be shown in different orders.

use ndarray::Array2;
use tch::{Device, Tensor};

use crate::lego::task::Batch;
use data::Result;
use model::{Site, convert::to_tensor};

/// `[input, position]`: where each position would be in chain order.
fn places(batch: &Batch) -> Result<Tensor> {
    let mut places = Array2::zeros((batch.inputs(), batch.positions()));
    for (input, mut row) in places.outer_iter_mut().enumerate() {
        row.iter_mut().zip(batch.places_in_chain_order(input)).for_each(|(cell, place)| *cell = place as i64);
    }
    to_tensor(places.view(), Device::Cpu)
}

/// Takes, along every axis of positions that the site has, the positions that `index` names.
fn gather(tensor: &Tensor, site: Site, index: &Tensor) -> Result<Tensor> {
    let axes: &[usize] = if site.has_keys() { &[2, 3] } else { &[site.position_axis() as usize] };
    axes.iter().try_fold(tensor.shallow_clone(), |tensor, &axis| {
        let mut shape = vec![1; tensor.dim()];
        (shape[0], shape[axis]) = index.size2()?;
        Ok(tensor.f_gather(axis as i64, &index.f_view(&shape[..])?.f_expand_as(&tensor)?, false)?)
    })
}

pub(super) fn to_chain_order(tensor: &Tensor, site: Site, batch: &Batch) -> Result<Tensor> {
    gather(tensor, site, &places(batch)?.f_argsort(1, false)?)
}

pub(super) fn from_chain_order(tensor: &Tensor, site: Site, batch: &Batch) -> Result<Tensor> {
    gather(tensor, site, &places(batch)?)
}

/// A donor's tensor, laid out like the recipient's inputs.
pub(super) fn align(tensor: &Tensor, site: Site, donor: &Batch, recipient: &Batch) -> Result<Tensor> {
    if donor.clause == recipient.clause {
        return Ok(tensor.shallow_clone());
    }
    from_chain_order(&to_chain_order(tensor, site, donor)?, site, recipient)
}
