//! Weights times activations.

use std::cell::RefCell;

use bytemuck::cast_slice;
use ndarray::ArrayView2;

use super::{
    activation::multiply_by,
    bf16::{Bf16, Product, Single, pair, pair_vectors},
    rows::{Rows, by_size, groups},
    simd::{Isa, Vector, kernel},
};

/// Outputs computed together. With [`Isa::ROWS`] positions, that fills the registers.
pub(super) const PANEL: usize = 4;
/// Inputs taken at a time, so that a group of rows stays in cache.
const DEPTH: usize = 256;

/// A matrix in the order in which the kernel reads it: `[depth block][panel][input][PANEL]`.
#[derive(Default)]
pub(super) struct Packed {
    outputs: usize,
    inputs: usize,
    values: Vec<[f32; PANEL]>,
    /// `values` with the inputs in bfloat16 pairs, if training uses bfloat16.
    pairs: Vec<[f32; PANEL]>,
}

impl Packed {
    /// Packs `matrix`, `[output, input]`, whose rows or columns are contiguous.
    pub fn fill(&mut self, matrix: ArrayView2<'_, f32>) {
        (self.outputs, self.inputs) = matrix.dim();
        let source = matrix.as_slice_memory_order().expect("weights are contiguous");
        let (outputs, inputs) = (self.outputs, self.inputs);
        self.values.resize(outputs.div_ceil(PANEL) * inputs, [0.0; PANEL]);
        let mut rest = &mut self.values[..];
        for first in (0..inputs).step_by(DEPTH) {
            let depth = DEPTH.min(inputs - first);
            for output in (0..outputs).step_by(PANEL) {
                let panel = rest.split_off_mut(..depth).expect("sized above");
                if output + PANEL > outputs {
                    for (input, group) in (first..).zip(panel) {
                        *group = std::array::from_fn(|row| {
                            matrix.get((output + row, input)).copied().unwrap_or(0.0)
                        });
                    }
                } else if matrix.is_standard_layout() {
                    let [a, b, c, d] =
                        std::array::from_fn(|row| &source[(output + row) * inputs + first..][..depth]);
                    (0..depth).for_each(|input| panel[input] = [a[input], b[input], c[input], d[input]]);
                } else {
                    for (column, group) in source[first * outputs..].chunks_exact(outputs).zip(panel) {
                        group.copy_from_slice(&column[output..output + PANEL]);
                    }
                }
            }
        }
    }

    fn fill_pairs(&mut self) {
        self.pairs.clear();
        let panels = self.outputs.div_ceil(PANEL);
        for block in self.values.chunks(DEPTH * panels) {
            for panel in block.chunks_exact(block.len() / panels) {
                let (both, odd) = panel.as_chunks::<2>();
                self.pairs.extend(both.iter().map(|[a, b]| std::array::from_fn(|row| pair(a[row], b[row]))));
                self.pairs.extend(odd.iter().map(|last| last.map(|weight| pair(weight, 0.0))));
            }
        }
    }
}

/// What a product is added to.
#[derive(Clone, Copy)]
pub(super) enum Onto<'a> {
    Zero,
    Bias(&'a [[f32; PANEL]]),
    /// What the output already holds.
    Output,
    /// Nothing; and the product is then multiplied by these factors, which are laid out like the output.
    ZeroThenTimes(&'a [f32]),
}

kernel! {
    /// `y[p, o] = onto + Σ_i weights[o, i] x[p, i]`.
    pub(super) fn multiply(simd, weights: &Packed, x: &Rows<S>, onto: Onto<'_>, y: &mut Rows<S>) {
        y.reshape(x.count, weights.outputs);
        let (panels, y_stride) = (weights.outputs.div_ceil(PANEL), y.stride);
        for first in (0..weights.inputs).step_by(DEPTH) {
            let depth = DEPTH.min(weights.inputs - first);
            let block = &weights.values[first * panels..][..depth * panels];
            let onto = if first == 0 { onto } else { Onto::Output };
            for rows in groups(x.count, S::ROWS) {
                let (x_rows, y_rows) = (&x.all()[rows.start * x.stride + first..], &mut y.all_mut()[rows.start * y_stride..]);
                let onto = match onto {
                    Onto::ZeroThenTimes(factors) => Onto::ZeroThenTimes(&factors[rows.start * y_stride * S::LANES..]),
                    other => other,
                };
                by_size!(rows rows.len(), multiply_rows::<S>((simd, Single), block, depth, (x_rows, x.stride), onto, (y_rows, y_stride)));
            }
        }
    }
}

/// [`multiply`] in bfloat16.
fn multiply_pairs<S: Isa>(
    simd: S,
    bf16: Bf16,
    weights: &Packed,
    x: &Rows<S>,
    onto: Onto<'_>,
    y: &mut Rows<S>,
) {
    /// An odd number of cache lines keeps the rows out of each other's cache sets.
    const STRIDE: usize = DEPTH / 2 + 1;
    thread_local!(static PAIRS: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) });

    #[inline(always)]
    fn body<S: Isa>(
        simd: S,
        bf16: Bf16,
        weights: &Packed,
        (x, pairs): (&Rows<S>, &mut [Vector<S>]),
        onto: Onto<'_>,
        y: &mut Rows<S>,
    ) {
        y.reshape(x.count, weights.outputs);
        let (panels, y_stride) = (weights.outputs.div_ceil(PANEL), y.stride);
        for first in (0..weights.inputs).step_by(DEPTH) {
            let inputs = DEPTH.min(weights.inputs - first);
            let block = &weights.pairs[first / 2 * panels..][..inputs.div_ceil(2) * panels];
            let onto = if first == 0 { onto } else { Onto::Output };
            for rows in groups(x.count, S::ROWS) {
                for (row, pairs) in rows.clone().zip(pairs.chunks_exact_mut(STRIDE)) {
                    let (both, odd) = x.row(row)[first..first + inputs].as_chunks::<2>();
                    for (target, &[a, b]) in pairs.iter_mut().zip(both) {
                        *target = pair_vectors(simd, a, b);
                    }
                    if let [last] = odd {
                        pairs[both.len()] = pair_vectors(simd, *last, simd.splat(0.0));
                    }
                }
                let y_rows = (&mut y.all_mut()[rows.start * y_stride..], y_stride);
                by_size!(rows rows.len(), multiply_rows::<S>((simd, bf16), block, inputs.div_ceil(2), (pairs, STRIDE), onto, y_rows));
            }
        }
    }

    PAIRS.with_borrow_mut(|floats| {
        floats.resize((S::ROWS * STRIDE + 1) * S::LANES, 0.0);
        let start = floats.as_ptr().align_offset(size_of::<Vector<S>>());
        let pairs = S::as_mut_simd_f32s(&mut floats[start..]).0;
        bf16.vectorize(
            #[inline(always)]
            || body(simd, bf16, weights, (x, { pairs }), onto, y),
        );
    });
}

#[inline(always)]
fn multiply_rows<S: Isa, const ROWS: usize>(
    (simd, product): (S, impl Product),
    block: &[[f32; PANEL]],
    depth: usize,
    (x, x_stride): (&[Vector<S>], usize),
    onto: Onto<'_>,
    (y, y_stride): (&mut [Vector<S>], usize),
) {
    let x: [&[Vector<S>]; ROWS] = std::array::from_fn(|row| &x[row * x_stride..][..depth]);
    for (index, panel) in block.chunks_exact(depth).enumerate() {
        let mut sums = [[simd.splat(0.0); PANEL]; ROWS];
        for (row, sums) in sums.iter_mut().enumerate() {
            match onto {
                Onto::Zero | Onto::ZeroThenTimes(_) => {}
                Onto::Bias(bias) => {
                    for (sum, &bias) in sums.iter_mut().zip(&bias[index]) {
                        *sum = simd.splat(bias);
                    }
                }
                Onto::Output => sums.copy_from_slice(&y[row * y_stride + index * PANEL..][..PANEL]),
            }
        }
        for input in 0..depth {
            for output in 0..PANEL {
                let weight = simd.splat(panel[input][output]);
                for row in 0..ROWS {
                    sums[row][output] = product.add(simd, weight, x[row][input], sums[row][output]);
                }
            }
        }
        if let Onto::ZeroThenTimes(factors) = onto {
            let factors: &[Vector<S>] = cast_slice(factors);
            for (row, sums) in sums.iter_mut().enumerate() {
                for (sum, &factor) in sums.iter_mut().zip(&factors[row * y_stride + index * PANEL..][..PANEL])
                {
                    *sum = simd.mul(*sum, factor);
                }
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            y[row * y_stride + index * PANEL..][..PANEL].copy_from_slice(sums);
        }
    }
}

/// A linear map, packed for both directions.
#[derive(Default)]
pub(super) struct Linear {
    forward: Packed,
    backward: Packed,
    bias: Vec<[f32; PANEL]>,
}

impl Linear {
    pub fn fill(&mut self, weight: ArrayView2<'_, f32>, bias: &[f32], bf16: Option<Bf16>) {
        self.forward.fill(weight);
        self.backward.fill(weight.t());
        if bf16.is_some() {
            self.forward.fill_pairs();
            self.backward.fill_pairs();
        }
        self.bias.resize(bias.len().div_ceil(PANEL), [0.0; PANEL]);
        self.bias.as_flattened_mut()[..bias.len()].copy_from_slice(bias);
    }
}

/// A map with the number format of its products.
#[derive(Clone, Copy)]
pub(super) struct Map<'a>(pub &'a Linear, pub Option<Bf16>);

impl Map<'_> {
    fn multiply<S: Isa>(self, simd: S, weights: &Packed, x: &Rows<S>, onto: Onto<'_>, y: &mut Rows<S>) {
        match self.1 {
            Some(bf16) if const { S::LANES == 16 } => multiply_pairs(simd, bf16, weights, x, onto, y),
            _ => multiply(simd, weights, x, onto, y),
        }
    }

    pub fn apply<S: Isa>(self, simd: S, x: &Rows<S>, y: &mut Rows<S>) {
        self.multiply(simd, &self.0.forward, x, Onto::Bias(&self.0.bias), y);
    }

    /// Carries the gradient at the output back to the input.
    pub fn back<S: Isa>(self, simd: S, dy: &Rows<S>, onto: Onto<'_>, dx: &mut Rows<S>) {
        self.multiply(simd, &self.0.backward, dy, onto, dx);
    }

    /// [`Map::back`] onto zero, times some factors. Reading them during the product hides the wait for memory.
    pub fn back_times<S: Isa>(self, simd: S, dy: &Rows<S>, factors: &Rows<S>, dx: &mut Rows<S>) {
        if self.1.is_none() && dy.width <= DEPTH {
            return self.back(simd, dy, Onto::ZeroThenTimes(cast_slice(factors.all())), dx);
        }
        self.back(simd, dy, Onto::Zero, dx);
        multiply_by(simd, factors, dx);
    }
}
