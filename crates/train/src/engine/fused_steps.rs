//! A small decoder's steps in the fused kernels, on the memory of the libtorch engine's tensors.

use tch::Tensor;

use super::{inputs::pieces, own_loss::own_loss};
use data::Result;
use kernels::{Backpropagation, Batch, Loss};
use model::{
    Noise, Trainable,
    convert::{host_values, to_vec},
};

/// Overwrites the gradient and returns the loss; or does nothing, if the batch needs too much memory for the kernels.
pub(super) fn backward(
    fused: &mut dyn Backpropagation,
    weights: &Trainable,
    batch: &Batch,
    loss: Loss<'_>,
    noise: Noise,
    gradient: &mut Tensor,
) -> Result<Option<Tensor>> {
    if !fused.has_room_for(batch) {
        return Ok(None);
    }
    let mut values = weights.values().shallow_clone();
    if let Loss::CrossEntropy = loss {
        return Ok(Some(
            fused.backward(host_values(&mut values)?, batch, noise, host_values(gradient)?).into(),
        ));
    }
    // The caller's own loss is shown all logits at once.
    if pieces(weights.model(), batch)?.len() > 1 {
        return Ok(None);
    }
    let logits = Tensor::f_from_slice(&fused.logits(host_values(&mut values)?, batch, noise))?;
    let logits =
        logits.f_view([batch.targets.iter().sum::<usize>() as i64, -1])?.f_set_requires_grad(true)?;
    let (objective, value) =
        own_loss(loss, batch, 0, usize::MAX, &logits)?.expect("the loss is the caller's own");
    let slopes = to_vec(&Tensor::f_run_backward(&[objective], &[logits], false, false)?[0])?;
    fused.backward_from(host_values(&mut values)?, batch, noise, &slopes, host_values(gradient)?);
    Ok(Some(value))
}
