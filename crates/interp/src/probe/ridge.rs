//! Probes by ridge regression onto the classes, fitted in closed form: at once, or from running sums.

use tch::{Kind, Tensor};

use super::read::indices;
use data::Result;

/// The penalty for each example. The stream leaves a LayerNorm, so its units are of size 1.
const RIDGE: f64 = 1e-3;
/// The size that a standardised coordinate is given. Less than 1 strengthens the penalty, as few examples need.
const FEATURE_SIZE: f64 = 0.3;

/// One probe for each chain position.
pub struct RidgeProbes {
    examples: i64,
    /// `[position, feature, feature]` and `[position, feature, output]`.
    gram: Tensor,
    moments: Tensor,
}

/// `[input, position, width]` to `[position, input, width + 1]`; the last feature is 1.
fn features(states: &Tensor) -> Result<Tensor> {
    Ok(states.f_transpose(0, 1)?.f_to_kind(Kind::Double)?.f_pad([0, 1], "constant", 1.0)?)
}

impl Default for RidgeProbes {
    fn default() -> Self {
        Self { examples: 0, gram: Tensor::from(0f64), moments: Tensor::from(0f64) }
    }
}

impl RidgeProbes {
    /// Adds states, `[input, position, width]`, with their targets, `[input, position, output]`.
    pub fn add(&mut self, states: &Tensor, targets: &Tensor) -> Result<()> {
        let features = features(states)?;
        let transposed = features.f_transpose(1, 2)?;
        self.gram = self.gram.f_add(&transposed.f_matmul(&features)?)?;
        self.moments = self
            .moments
            .f_add(&transposed.f_matmul(&targets.f_transpose(0, 1)?.f_to_kind(Kind::Double)?)?)?;
        self.examples += states.size3()?.0;
        Ok(())
    }

    pub fn fit(&self) -> Result<FittedRidge> {
        solve(&self.gram, &self.moments, self.examples).map(FittedRidge)
    }
}

/// Solves for `values` with a Gram matrix, `[position, n, n]`, to which the penalty is added.
fn solve(gram: &Tensor, values: &Tensor, examples: i64) -> Result<Tensor> {
    let ridge = Tensor::f_eye(gram.size3()?.1, (Kind::Double, gram.device()))?
        .f_mul_scalar(RIDGE * examples as f64)?;
    Ok(values.f_cholesky_solve(&gram.f_add(&ridge)?.f_linalg_cholesky(false)?, false)?)
}

/// `[position, width + 1, output]`.
pub struct FittedRidge(Tensor);

impl FittedRidge {
    /// One probe from vectors whose coordinates have a deviation of 1, `[example, width]`, to `[example, output]`.
    pub(super) fn of_standardised(vectors: &Tensor, targets: &Tensor) -> Result<Self> {
        let (examples, width) = vectors.size2()?;
        let rows = features(&vectors.f_mul_scalar(FEATURE_SIZE)?.f_unsqueeze(1)?)?;
        let (columns, targets) = (rows.f_transpose(1, 2)?, targets.f_to_kind(Kind::Double)?.f_unsqueeze(0)?);
        // Both forms give the same weights. The one with the smaller matrix is faster.
        let weights = match width < examples {
            true => solve(&columns.f_matmul(&rows)?, &columns.f_matmul(&targets)?, examples)?,
            false => columns.f_matmul(&solve(&rows.f_matmul(&columns)?, &targets, examples)?)?,
        };
        weights.f_narrow(1, 0, width)?.f_mul_scalar_(FEATURE_SIZE).map(drop)?;
        Ok(Self(weights))
    }

    /// The first position's weights, `[output, width]`.
    pub(super) fn weights(&self) -> Result<Tensor> {
        Ok(self.0.f_get(0)?.f_slice(0, 0, -1, 1)?.f_tr()?)
    }

    /// `[input, position, output]`.
    pub fn predict(&self, states: &Tensor) -> Result<Tensor> {
        Ok(features(states)?.f_matmul(&self.0)?.f_transpose(0, 1)?)
    }
}

/// The class that each example of a fold is given by a probe which was fitted on the other folds. `vectors` is
/// `[example, width]`, and each fold lists some examples.
pub fn cross_validate(
    vectors: &Tensor,
    classes: &[usize],
    folds: &[Vec<usize>],
) -> Result<Vec<(usize, usize)>> {
    let vectors = vectors.f_to_kind(Kind::Double)?;
    let centred = vectors.f_sub(&vectors.f_mean_dim(0, true, None)?)?;
    let standardised = centred.f_div(&centred.f_std_dim(0, false, true)?.f_add_scalar(1e-6)?)?;
    let (targets, mut predicted) = (indices(classes)?.f_one_hot(-1)?, Vec::new());
    for (index, fold) in folds.iter().enumerate() {
        let others = indices(&[folds[..index].concat(), folds[index + 1..].concat()].concat())?;
        let probe = FittedRidge::of_standardised(
            &standardised.f_index_select(0, &others)?,
            &targets.f_index_select(0, &others)?,
        )?;
        let scores = probe.predict(&standardised.f_index_select(0, &indices(fold)?)?.f_unsqueeze(1)?)?;
        let chosen = Vec::<i64>::try_from(scores.f_argmax(2, false)?.f_view(-1)?)?;
        predicted.extend(fold.iter().copied().zip(chosen.into_iter().map(|class| class as usize)));
    }
    Ok(predicted)
}
