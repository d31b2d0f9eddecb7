//! Probes by ridge regression onto the classes, fitted in closed form from running sums.

use tch::{Kind, Tensor};

use data::Result;

/// The penalty for each example. The stream leaves a LayerNorm, so its units are of size 1.
const RIDGE: f64 = 1e-3;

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
        let ridge = Tensor::f_eye(self.gram.size3()?.1, (Kind::Double, self.gram.device()))?
            .f_mul_scalar(RIDGE * self.examples as f64)?;
        Ok(FittedRidge(
            self.moments.f_cholesky_solve(&self.gram.f_add(&ridge)?.f_linalg_cholesky(false)?, false)?,
        ))
    }
}

pub struct FittedRidge(Tensor);

impl FittedRidge {
    /// `[input, position, output]`.
    pub fn predict(&self, states: &Tensor) -> Result<Tensor> {
        Ok(features(states)?.f_matmul(&self.0)?.f_transpose(0, 1)?)
    }
}
