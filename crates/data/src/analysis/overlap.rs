//! How much the hidden activations of different inputs share.

use ndarray::{ArrayView2, Zip};

/// Three readings of activation overlap, each a mean over pairs of distinct inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overlap {
    pub dot: f64,
    pub cosine: f64,
    /// French's element-wise minimum, averaged over units.
    pub minimum: f64,
}

/// The overlap of `activations`, `[input, unit]`; `None` without two inputs.
pub fn activation_overlap(activations: ArrayView2<'_, f32>) -> Option<Overlap> {
    let (inputs, units) = activations.dim();
    let activations = activations.mapv(f64::from);
    let products = activations.dot(&activations.t());
    let mut sums = [0.0; 3];
    for (a, b) in (0..inputs).flat_map(|a| (0..a).map(move |b| (a, b))) {
        sums[0] += products[[a, b]];
        sums[1] += products[[a, b]] / (products[[a, a]] * products[[b, b]]).sqrt();
        let least =
            Zip::from(activations.row(a)).and(activations.row(b)).fold(0.0, |sum, a, b| sum + a.min(*b));
        sums[2] += least / units as f64;
    }
    let pairs = inputs * inputs.saturating_sub(1) / 2;
    let [dot, cosine, minimum] = sums.map(|sum| sum / pairs as f64);
    (pairs > 0).then_some(Overlap { dot, cosine, minimum })
}
