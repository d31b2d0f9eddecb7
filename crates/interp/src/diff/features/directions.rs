//! The direction that the later model writes where a feature was active.
//!
//! The site's change is regressed on the earlier activations of all common features together. A feature's later
//! direction is its own plus its coefficients. So a feature that has turned, which the encoder no longer sees, can be
//! told from one that is gone.

use std::collections::BTreeMap;

use tch::{Kind, Tensor};

use super::PairedPass;
use data::Result;
use model::{Basis, convert::to_vec};

/// The penalty on a feature's coefficients, as a share of its own sum of squares. Features that are always active
/// together share their change.
const RIDGE: f64 = 0.03;
/// Below this length, a direction has no angle to speak of.
const SHORTEST: f32 = 0.1;

/// A later direction, against the feature's own.
pub(super) struct Turn {
    pub cosine: Option<f32>,
    pub length: f32,
}

pub(super) struct DirectionFit {
    features: Tensor,
    /// `[feature, width]`.
    directions: Tensor,
    /// For each half of the inputs, the activations' products with themselves and with the site's change. The last
    /// row is of a constant, which takes up any shift that all tokens share.
    sums: [[Tensor; 2]; 2],
}

impl DirectionFit {
    pub fn new(basis: &dyn Basis, features: Tensor) -> Result<Self> {
        let directions = basis.decoder()?.f_index_select(0, &features)?.f_to_kind(Kind::Double)?;
        let (count, width) = directions.size2()?;
        let zeros = |columns| Tensor::f_zeros([count + 1, columns], (Kind::Double, directions.device()));
        let sums = [[zeros(count + 1)?, zeros(width)?], [zeros(count + 1)?, zeros(width)?]];
        Ok(Self { features, directions, sums })
    }

    pub fn add(&mut self, half: usize, pass: &PairedPass<'_>) -> Result<()> {
        let earlier = pass.activations[0].f_index_select(2, &self.features)?;
        let predictors = Tensor::f_cat(&[&earlier, &pass.counted], 2)?.f_flatten(0, 1)?;
        let change = pass.site_change.f_neg()?.f_flatten(0, 1)?;
        for (sum, other) in self.sums[half].iter_mut().zip([&predictors, &change]) {
            *sum = sum.f_add(&predictors.f_tr()?.f_matmul(other)?)?;
        }
        Ok(())
    }

    /// The features that are active in both halves. The length comes from the product of the two halves' estimates:
    /// their errors are independent, so noise alone neither lengthens nor turns a direction.
    pub fn turns(&self) -> Result<BTreeMap<usize, Turn>> {
        let count = self.features.size1()?;
        let later = |[gram, moments]: &[Tensor; 2]| -> Result<_> {
            let squares = gram.f_diagonal(0, 0, 1)?;
            let penalties = squares.f_mul_scalar(RIDGE)?;
            drop(penalties.f_get(count)?.f_zero_()?);
            let penalties = penalties.f_masked_fill(&squares.f_eq(0.0)?, 1.0)?;
            let coefficients = Tensor::f_linalg_solve(&gram.f_add(&penalties.f_diag(0)?)?, moments, true)?;
            Ok((self.directions.f_add(&coefficients.f_narrow(0, 0, count)?)?, to_vec(&squares)?))
        };
        let ((first, in_first), (second, in_second)) = (later(&self.sums[0])?, later(&self.sums[1])?);
        let dot = |a: &Tensor, b: &Tensor| a.f_mul(b)?.f_sum_dim_intlist(1, false, None);
        let own = dot(&self.directions, &self.directions)?;
        let along = to_vec(&dot(&first.f_lerp(&second, 0.5)?, &self.directions)?.f_div(&own)?)?;
        let squared_lengths = to_vec(&dot(&first, &second)?.f_div(&own)?)?;
        let turn = |(index, feature): (usize, i64)| {
            let length = squared_lengths[index].max(along[index].powi(2)).sqrt();
            let turn = Turn { cosine: (length >= SHORTEST).then(|| along[index] / length), length };
            (in_first[index] > 0.0 && in_second[index] > 0.0 && length.is_finite())
                .then_some((feature as usize, turn))
        };
        Ok(Vec::<i64>::try_from(&self.features)?.into_iter().enumerate().filter_map(turn).collect())
    }
}
