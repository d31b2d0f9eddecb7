//! Linear centred kernel alignment (Kornblith et al., 2019), from running sums.

use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate, s};

use crate::{Result, error::require};

/// How alike two representations of the same examples are, up to rotation and scale.
#[derive(Clone, Debug)]
pub struct LinearCka {
    first_width: usize,
    examples: usize,
    /// The sum of each unit, with the two representations side by side.
    sums: Array1<f64>,
    products: Array2<f64>,
}

impl LinearCka {
    /// An empty sum, for two representations of these widths.
    pub fn new(first_width: usize, second_width: usize) -> Self {
        let width = first_width + second_width;
        Self { first_width, examples: 0, sums: Array1::zeros(width), products: Array2::zeros((width, width)) }
    }

    /// Adds examples; both are `[example, unit]`.
    pub fn add(&mut self, first: ArrayView2<'_, f32>, second: ArrayView2<'_, f32>) -> Result<()> {
        let both = concatenate(Axis(1), &[first.view(), second.view()]).unwrap_or_default().mapv(f64::from);
        require!(
            first.ncols() == self.first_width && both.ncols() == self.sums.len(),
            "cannot compare activations of shapes {:?} and {:?}",
            first.shape(),
            second.shape()
        );
        self.examples += both.nrows();
        self.sums += &both.sum_axis(Axis(0));
        self.products += &both.t().dot(&both);
        Ok(())
    }

    /// From 0 to 1; `None` if either representation is constant.
    pub fn value(&self) -> Option<f64> {
        let centred = Array2::from_shape_fn(self.products.dim(), |(a, b)| {
            self.products[[a, b]] - self.sums[a] * self.sums[b] / self.examples as f64
        });
        let (cut, size) = (self.first_width, |block: ArrayView2<'_, f64>| {
            block.iter().map(|value| value * value).sum::<f64>().sqrt()
        });
        let (first, second) = (size(centred.slice(s![..cut, ..cut])), size(centred.slice(s![cut.., cut..])));
        (first.min(second) > 1e-12 * size(self.products.view()))
            .then(|| size(centred.slice(s![..cut, cut..])).powi(2) / (first * second))
    }
}
