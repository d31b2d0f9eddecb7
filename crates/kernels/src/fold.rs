//! With one head, attention's four matrices act only through two products.
//!
//! Scores are `x_k · (Kᵀ Q x_q + Kᵀ q)`, up to a term that the softmax ignores; and since a pattern's
//! rows sum to 1, the output is `O V (pattern x) + O v + o`. Capitals are weights, small letters biases.
//! Under dropout a row sums to some s instead, which adds `(s − 1) O v`.

use ndarray::{
    Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut1, ArrayViewMut2, Axis, aview1,
    linalg::{general_mat_mul, general_mat_vec_mul},
};

use super::{
    network::Network,
    norm::dot_with,
    rows::Rows,
    simd::{Isa, Vector, kernel},
};
use model::{Affine, BlockLayout, ModelConfig};

/// Whether a model's attention can be folded.
pub fn folds_attention(model: &ModelConfig) -> bool {
    model.heads == 1
}

/// One folded map or its gradient; kept between steps so that they do not allocate it.
pub(super) struct Folded {
    pub weight: Array2<f32>,
    pub bias: Array1<f32>,
}

impl Folded {
    pub fn new(width: usize) -> Self {
        Self { weight: Array2::zeros((width, width)), bias: Array1::zeros(width) }
    }

    /// Becomes the map that takes the query's place.
    pub fn query_key(&mut self, weights: &Network, block: &BlockLayout) {
        self.compose(weights.matrix(block.key).t(), weights, block.query);
    }

    /// Becomes the map that takes the output's place; `value_bias` gets `O v`.
    pub fn value_output(&mut self, weights: &Network, block: &BlockLayout, value_bias: &mut Vec<f32>) {
        self.compose(weights.matrix(block.output), weights, block.value);
        value_bias.clear();
        value_bias.extend(&self.bias);
        self.bias += &aview1(weights.at(block.output.bias));
    }

    fn compose(&mut self, outer: ArrayView2<'_, f32>, weights: &Network, inner: Affine) {
        general_mat_mul(1.0, &outer, &weights.matrix(inner), 0.0, &mut self.weight);
        times_vector(outer, aview1(weights.at(inner.bias)), self.bias.view_mut());
    }

    /// Replaces the gradients of the two folded maps, which stand in the query's and the output's
    /// places, by those of the block's own four.
    pub fn unfold(&mut self, weights: &Network, block: &BlockLayout, gradient: &mut [f32]) {
        self.split(weights, gradient, block.query, (block.key, true), block.query);
        self.split(weights, gradient, block.output, (block.output, false), block.value);
    }

    /// The chain rule for `outer (inner x + bias)`, whose gradient stands in the place of `folded`.
    fn split(
        &mut self,
        weights: &Network,
        gradient: &mut [f32],
        folded: Affine,
        outer: (Affine, bool),
        inner: Affine,
    ) {
        let (outer, transposed) = outer;
        self.weight.assign(&matrix_mut(weights, gradient, folded));
        self.bias.assign(&aview1(&gradient[weights.range(folded.bias)]));
        if folded.bias != inner.bias {
            // What `(s − 1) O v` gathered stands in the place of `v`.
            self.bias += &aview1(&gradient[weights.range(inner.bias)]);
        }

        let back = if transposed { weights.matrix(outer) } else { weights.matrix(outer).reversed_axes() };
        general_mat_mul(1.0, &back, &self.weight, 0.0, &mut matrix_mut(weights, gradient, inner));
        times_vector(back, self.bias.view(), ArrayViewMut1::from(&mut gradient[weights.range(inner.bias)]));

        let (from_inner, from_gradient) =
            ((weights.matrix(inner), aview1(weights.at(inner.bias))), (self.weight.view(), self.bias.view()));
        let (left, right) =
            if transposed { (from_inner, from_gradient) } else { (from_gradient, from_inner) };
        let mut target = matrix_mut(weights, gradient, outer);
        general_mat_mul(1.0, &left.0, &right.0.t(), 0.0, &mut target);
        target.outer_iter_mut().zip(left.1).for_each(|(mut row, &factor)| row.scaled_add(factor, &right.1));
    }
}

/// By how much a row of a dropped pattern sums to more than 1.
#[inline(always)]
fn excess<S: Isa>(simd: S, row: &[Vector<S>]) -> Vector<S> {
    let mut sum = simd.splat(-1.0);
    for &share in row {
        sum = simd.add(sum, share);
    }
    sum
}

kernel! {
    /// Adds `(s − 1) O v` to attention's output.
    pub(super) fn add_excess(simd, value_bias: &[f32], dropped: &Rows<S>, output: &mut Rows<S>) {
        for row in 0..output.count {
            let excess = excess(simd, dropped.row(row));
            for (value, &bias) in output.row_mut(row).iter_mut().zip(value_bias) {
                *value = simd.fma(excess, simd.splat(bias), *value);
            }
        }
    }
}

kernel! {
    /// The backward pass of [`add_excess`]: adds to the gradient at the dropped pattern, and to the lane sums of `O v`.
    pub(super) fn add_excess_back(simd, value_bias: &[f32], dropped: &Rows<S>, gradient: &Rows<S>, at_pattern: &mut Rows<S>, sums: &mut Rows<S>) {
        sums.reshape(1, gradient.width);
        for row in 0..gradient.count {
            let (excess, slopes) = (excess(simd, dropped.row(row)), gradient.row(row));
            for (sum, &slope) in sums.row_mut(0).iter_mut().zip(slopes) {
                *sum = simd.fma(excess, slope, *sum);
            }
            let at_sum = dot_with(simd, slopes, value_bias);
            for slope in at_pattern.row_mut(row) {
                *slope = simd.add(*slope, at_sum);
            }
        }
    }
}

/// `out = matrix vector`, walking whichever of the matrix's axes is contiguous.
fn times_vector(matrix: ArrayView2<'_, f32>, vector: ArrayView1<'_, f32>, mut out: ArrayViewMut1<'_, f32>) {
    if matrix.is_standard_layout() {
        general_mat_vec_mul(1.0, &matrix, &vector, 0.0, &mut out);
    } else {
        out.fill(0.0);
        matrix.axis_iter(Axis(1)).zip(vector).for_each(|(column, &factor)| out.scaled_add(factor, &column));
    }
}

fn matrix_mut<'a>(weights: &Network, gradient: &'a mut [f32], map: Affine) -> ArrayViewMut2<'a, f32> {
    let values = &mut gradient[weights.range(map.weight)];
    ArrayViewMut2::from_shape(weights.matrix(map).dim(), values)
        .expect("the gradient is laid out like the weights")
}
