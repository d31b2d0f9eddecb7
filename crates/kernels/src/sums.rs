//! One thread's running sums of weight gradients.

use super::{
    bf16::{Bf16, pair_rows},
    network::Network,
    norm::{Normalised, normalise_back},
    outer::{Turned, accumulate, accumulate_bias, accumulate_pairs, drain_lanes, drain_matrix, turn},
    prepared::Prepared,
    rows::Rows,
    simd::Isa,
};
use model::Affine;

pub(super) struct Sums<S> {
    pub simd: S,
    bf16: Option<Bf16>,
    pairs: Rows<S>,
    /// By parameter, each in the form in which its kernel adds to it; empty if unused.
    parameters: Vec<Rows<S>>,
    /// By parameter, whether its sums are those of the transposed matrix.
    is_transposed: Vec<bool>,
    /// The trained embedding tables, which come first among the weights, in their plain form.
    pub tables: Vec<f32>,
    turned: Turned<S>,
}

impl<S: Isa> Sums<S> {
    pub fn new(simd: S, bf16: Option<Bf16>, network: &Network) -> Self {
        let tables =
            network.positions.into_iter().chain([network.tokens]).filter(|&table| network.is_trained(table));
        Self {
            simd,
            bf16,
            pairs: Rows::default(),
            parameters: network.parameters.iter().map(|_| Rows::default()).collect(),
            is_transposed: vec![false; network.parameters.len()],
            tables: vec![0.0; tables.map(|table| network.range(table).end).max().unwrap_or(0)],
            turned: Turned::default(),
        }
    }

    fn pair(parameters: &mut [Rows<S>], affine: Affine) -> [&mut Rows<S>; 2] {
        parameters.get_disjoint_mut([affine.weight, affine.bias]).expect("two parameters of the layout")
    }

    /// Adds the gradients of linear maps that all read `x`, given the gradient at each one's output.
    pub fn linear(&mut self, model: &Prepared, x: &Rows<S>, maps: &[(Affine, &Rows<S>)]) {
        let (simd, bf16, network) = (self.simd, self.bf16, model.network());
        if maps.iter().any(|(map, _)| network.is_trained(map.weight)) {
            bf16.inspect(|_| pair_rows(simd, x, &mut self.pairs));
            turn(simd, bf16.map_or(x, |_| &self.pairs), &mut self.turned);
        }
        for &(map, dy) in maps {
            let [weight, bias] = Self::pair(&mut self.parameters, map);
            match bf16 {
                _ if !network.is_trained(map.weight) => {}
                Some(bf16) if const { S::LANES == 16 } => {
                    pair_rows(simd, dy, &mut self.pairs);
                    accumulate_pairs(simd, bf16, &self.pairs, &self.turned, weight);
                }
                _ => accumulate(simd, dy, &self.turned, weight),
            }
            if network.is_trained(map.bias) {
                accumulate_bias(simd, dy, bias);
            }
        }
    }

    /// [`Sums::linear`] for one map whose input has left the cache. In a decoder, `x` and `dy` change places, so that
    /// `x` is read slowly during the product, and not at once to be turned.
    pub fn linear_from_kept(&mut self, model: &Prepared, x: &Rows<S>, map: Affine, dy: &Rows<S>) {
        let network = model.network();
        if network.encoder.is_some() || !network.is_trained(map.weight) {
            return self.linear(model, x, &[(map, dy)]);
        }
        let [weight, bias] = Self::pair(&mut self.parameters, map);
        self.is_transposed[map.weight] = true;
        turn(self.simd, dy, &mut self.turned);
        accumulate(self.simd, x, &self.turned, weight);
        if network.is_trained(map.bias) {
            accumulate_bias(self.simd, dy, bias);
        }
    }

    /// The lane sums of a bias.
    pub fn of_bias(&mut self, map: Affine) -> &mut Rows<S> {
        &mut self.parameters[map.bias]
    }

    /// Adds a norm's gradients, and carries `gradient` from its output to its input.
    pub fn norm(&mut self, model: &Prepared, norm: Affine, kept: &Normalised<S>, gradient: &mut Rows<S>) {
        let [gain, bias] = Self::pair(&mut self.parameters, norm);
        normalise_back(self.simd, model.norm(norm), kept, gradient, gain, bias);
    }

    /// Adds everything to a flat gradient, and starts again from zero.
    pub fn drain_into(&mut self, network: &Network, gradient: &mut [f32]) {
        for (total, sum) in gradient.iter_mut().zip(&mut self.tables) {
            *total += std::mem::take(sum);
        }
        let all = self.parameters.iter_mut().zip(&network.parameters).zip(&self.is_transposed);
        for ((sums, parameter), &is_transposed) in all.filter(|((sums, _), _)| sums.count > 0) {
            // A frozen norm's sums lie past the gradient's end.
            let totals = gradient.get_mut(parameter.range.clone()).unwrap_or_default();
            match parameter.shape[..] {
                [outputs, inputs] if is_transposed => {
                    let mut transposed = vec![0.0; totals.len()];
                    drain_matrix(self.simd, sums, outputs, &mut transposed);
                    for (output, row) in totals.chunks_exact_mut(inputs).enumerate() {
                        row.iter_mut()
                            .zip(transposed.chunks_exact(outputs))
                            .for_each(|(total, sums)| *total += sums[output]);
                    }
                }
                [_, inputs] => drain_matrix(self.simd, sums, inputs, totals),
                _ => drain_lanes(self.simd, sums, totals),
            }
        }
    }
}
