//! One thread's running sums of weight gradients.

use super::{
    bf16::{Bf16, pair_rows},
    norm::{Normalised, normalise_back},
    outer::{Turned, accumulate, accumulate_bias, accumulate_pairs, drain_lanes, drain_matrix, turn},
    prepared::Prepared,
    rows::Rows,
    simd::Isa,
};
use model::{Affine, Weights};

pub(super) struct Sums<S> {
    simd: S,
    bf16: Option<Bf16>,
    pairs: Rows<S>,
    /// By parameter, each in the form in which its kernel adds to it; empty if unused.
    parameters: Vec<Rows<S>>,
    /// The embedding tables, which come first among the weights, in their plain form.
    pub tables: Vec<f32>,
    turned: Turned<S>,
}

impl<S: Isa> Sums<S> {
    pub fn new(simd: S, bf16: Option<Bf16>, weights: &Weights) -> Self {
        let layout = weights.layout();
        Self {
            simd,
            bf16,
            pairs: Rows::default(),
            parameters: layout.parameters.iter().map(|_| Rows::default()).collect(),
            tables: vec![0.0; layout.range(layout.positions.unwrap_or(layout.tokens)).end],
            turned: Turned::default(),
        }
    }

    fn pair(parameters: &mut [Rows<S>], affine: Affine) -> [&mut Rows<S>; 2] {
        parameters.get_disjoint_mut([affine.weight, affine.bias]).expect("two parameters of the layout")
    }

    /// Adds the gradients of linear maps that all read `x`, given the gradient at each one's output.
    pub fn linear(&mut self, x: &Rows<S>, maps: &[(Affine, &Rows<S>)]) {
        let (simd, bf16) = (self.simd, self.bf16);
        bf16.inspect(|_| pair_rows(simd, x, &mut self.pairs));
        turn(simd, bf16.map_or(x, |_| &self.pairs), &mut self.turned);
        for &(map, dy) in maps {
            let [weight, bias] = Self::pair(&mut self.parameters, map);
            match bf16 {
                Some(bf16) if const { S::LANES == 16 } => {
                    pair_rows(simd, dy, &mut self.pairs);
                    accumulate_pairs(simd, bf16, &self.pairs, &self.turned, weight);
                }
                _ => accumulate(simd, dy, &self.turned, weight),
            }
            accumulate_bias(simd, dy, bias);
        }
    }

    /// The lane sums of a bias.
    pub fn of_bias(&mut self, map: Affine) -> &mut Rows<S> {
        &mut self.parameters[map.bias]
    }

    /// Adds a LayerNorm's gradients, and carries `gradient` from its output to its input.
    pub fn norm(&mut self, model: &Prepared, norm: Affine, kept: &Normalised<S>, gradient: &mut Rows<S>) {
        let [gain, bias] = Self::pair(&mut self.parameters, norm);
        normalise_back(self.simd, model.norm(norm).gain, kept, gradient, gain, bias);
    }

    /// Adds everything to a flat gradient, and starts again from zero.
    pub fn drain_into(&mut self, weights: &Weights, gradient: &mut [f32]) {
        for (total, sum) in gradient.iter_mut().zip(&mut self.tables) {
            *total += std::mem::take(sum);
        }
        for (sums, parameter) in
            self.parameters.iter_mut().zip(weights.parameters()).filter(|pair| pair.0.count > 0)
        {
            let totals = &mut gradient[parameter.range.clone()];
            match parameter.shape[..] {
                [_, inputs] => drain_matrix(self.simd, sums, inputs, totals),
                _ => drain_lanes(self.simd, sums, totals),
            }
        }
    }
}
