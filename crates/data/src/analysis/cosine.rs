//! How alike two snapshots' attention is on the same inputs.

use ndarray::{Array2, ArrayView2, ArrayView3, ArrayView4, Axis};

use super::visible_keys;
use crate::{Result, error::require};

/// A pattern this close to uniform has no direction but that of its rounding errors.
const FLAT: f64 = 1e-6;

/// One layer's attention cosine, averaged over any number of inputs in constant memory.
#[derive(Clone, Debug, Default)]
pub struct AttentionCosine {
    inputs: usize,
    plain: f64,
    centered: f64,
    some_are_flat: bool,
    causal: bool,
    window: Option<usize>,
}

impl AttentionCosine {
    /// Says whether each query sees only itself and what is before it, which changes the uniform level.
    #[must_use]
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Gives the layer's sliding window, which changes the uniform level too.
    #[must_use]
    pub fn within(self, window: Option<usize>) -> Self {
        Self { window, ..self }
    }

    /// Adds two sets of patterns for the same inputs, each `[input, head, query, key]`.
    pub fn add(&mut self, first: ArrayView4<'_, f32>, second: ArrayView4<'_, f32>) -> Result<()> {
        require!(
            first.shape() == second.shape(),
            "cannot compare attention of shapes {:?} and {:?}",
            first.shape(),
            second.shape()
        );
        for (a, b) in first.outer_iter().zip(second.outer_iter()) {
            let centered = cosine(a, b, |query, key| {
                let seen = visible_keys(query, first.dim().3, self.causal, self.window);
                f64::from(seen.contains(&key)) / seen.len() as f64
            });
            self.plain += cosine(a, b, |_, _| 0.0).unwrap_or_default();
            self.centered += centered.unwrap_or_default();
            self.some_are_flat |= centered.is_none();
            self.inputs += 1;
        }
        Ok(())
    }

    /// Adds one head's two patterns on one input, each `[query, key]`, without the attention that is paid to some
    /// keys. An input on which a pattern has no other attention is not counted.
    pub fn add_without(&mut self, patterns: [ArrayView2<'_, f32>; 2], is_left_out: &[bool]) {
        let counted = Array2::from_shape_fn(patterns[0].dim(), |(query, key)| {
            let seen = visible_keys(query, patterns[0].ncols(), self.causal, self.window);
            f32::from(!is_left_out[key] && seen.contains(&key))
        });
        let between = |[a, b]: &[Array2<f32>; 2]| {
            cosine(a.view().insert_axis(Axis(0)), b.view().insert_axis(Axis(0)), |_, _| 0.0)
        };
        let kept = patterns.map(|pattern| &pattern * &counted);
        let Some(plain) = between(&kept) else { return };
        let keys = counted.sum_axis(Axis(1)).mapv(|keys| keys.max(1.0));
        let centered = between(&kept.map(|kept| {
            let uniform = (kept.sum_axis(Axis(1)) / &keys).insert_axis(Axis(1));
            kept - &counted * &uniform
        }));
        self.plain += plain;
        self.centered += centered.unwrap_or_default();
        self.some_are_flat |= centered.is_none();
        self.inputs += 1;
    }

    /// The mean cosine of the flattened patterns; `None` before any input.
    pub fn plain(&self) -> Option<f64> {
        (self.inputs > 0).then(|| self.plain / self.inputs as f64)
    }

    /// The mean cosine after uniform attention is subtracted from every entry; `None` if a pattern is uniform.
    pub fn centered(&self) -> Option<f64> {
        (self.inputs > 0 && !self.some_are_flat).then(|| self.centered / self.inputs as f64)
    }
}

fn cosine(
    a: ArrayView3<'_, f32>,
    b: ArrayView3<'_, f32>,
    level: impl Fn(usize, usize) -> f64,
) -> Option<f64> {
    let [ab, aa, bb] = a.indexed_iter().zip(b).fold([0.0; 3], |[ab, aa, bb], (((_, query, key), &a), &b)| {
        let level = level(query, key);
        let (a, b) = (f64::from(a) - level, f64::from(b) - level);
        [ab + a * b, aa + a * a, bb + b * b]
    });
    (aa.min(bb).sqrt() > FLAT).then(|| ab / (aa * bb).sqrt())
}
