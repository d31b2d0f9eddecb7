//! A loss of the caller's own, as something that autograd can differentiate.

use tch::Tensor;

use data::Result;
use kernels::{Batch, Loss};
use model::convert::to_vec;

/// For a loss of the caller's own: a scalar with its gradient at the logits, `[target, class]`, and its value.
/// `piece` begins at the batch's input `first`.
pub(super) fn own_loss(
    loss: Loss<'_>,
    piece: &Batch,
    first: usize,
    supervised: usize,
    logits: &Tensor,
) -> Result<Option<(Tensor, Tensor)>> {
    Ok(match loss {
        Loss::CrossEntropy => None,
        Loss::OnLogits(loss) => {
            let value = loss(piece, first, logits)?.f_reshape(&[][..])?;
            Some((value.shallow_clone(), value.f_detach()?))
        }
        Loss::Custom(loss) => {
            let (values, classes) = (to_vec(logits)?, logits.size2()?.1 as usize);
            let (mut slopes, mut start, mut value) = (vec![0.0; values.len()], 0, 0.0);
            for (&targets, input) in piece.targets.iter().zip(first..).filter(|&(&targets, _)| targets > 0) {
                let own = start..start + targets.min(supervised) * classes;
                start = own.end;
                value += loss.gradient(input, &values[own.clone()], &mut slopes[own]);
            }
            let slopes = Tensor::f_from_slice(&slopes)?.f_view_as(logits)?.f_to_device(logits.device())?;
            Some((logits.f_mul(&slopes)?.f_sum(None)?, Tensor::from(value)))
        }
    })
}
