//! LayerNorm and RMSNorm, with the residual sum that comes before them.

use super::{
    rows::{Rows, buffers},
    simd::{Isa, Vector, kernel},
};

/// A norm's weights.
#[derive(Clone, Copy)]
pub(super) struct Norm<'a> {
    pub gain: &'a [f32],
    pub bias: &'a [f32],
    pub epsilon: f32,
    /// Whether the mean is subtracted, which RMSNorm does not do.
    pub centred: bool,
}

buffers! {
    /// What LayerNorm keeps for the backward pass.
    Normalised {
        /// Before [`normalise`], the values to normalise. After it, the values with mean 0 and variance 1.
        pub values: Rows<S>,
        /// One over each position's standard deviation.
        scales: Rows<S>,
    }
}

/// Sums a term over `0..$count` in four strands, so that no addition waits for the one before.
macro_rules! strands {
    ($simd:ident, $count:expr, |$index:ident, $sum:ident| $step:expr) => {{
        let mut sums = [$simd.splat(0.0); 4];
        let whole = $count / 4 * 4;
        for first in (0..whole).step_by(4) {
            for (strand, sum) in sums.iter_mut().enumerate() {
                let ($index, $sum) = (first + strand, *sum);
                *sum = $step;
            }
        }
        for $index in whole..$count {
            let $sum = sums[0];
            sums[0] = $step;
        }
        $simd.add($simd.add(sums[0], sums[1]), $simd.add(sums[2], sums[3]))
    }};
}

/// Σ a b over two rows of one length.
#[inline(always)]
pub(super) fn dot<S: Isa>(simd: S, a: &[Vector<S>], b: &[Vector<S>]) -> Vector<S> {
    let b = &b[..a.len()];
    strands!(simd, a.len(), |i, sum| simd.fma(a[i], b[i], sum))
}

/// [`dot`] with weights that all lanes share.
#[inline(always)]
pub(super) fn dot_with<S: Isa>(simd: S, a: &[Vector<S>], weights: &[f32]) -> Vector<S> {
    let weights = &weights[..a.len()];
    strands!(simd, a.len(), |i, sum| simd.fma(a[i], simd.splat(weights[i]), sum))
}

kernel! {
    /// `y = norm(x + residual)`. `x` is `kept.values`; or a pre-norm model's stream, which is left holding the sum.
    pub(super) fn normalise(
        simd,
        norm: Norm<'_>,
        stream: Option<&mut Rows<S>>,
        residual: Option<&Rows<S>>,
        kept: &mut Normalised<S>,
        y: &mut Rows<S>,
    ) {
        let mut stream = stream;
        if let Some(stream) = &stream {
            kept.values.reshape(stream.count, stream.width);
        }
        let (count, width) = (kept.values.count, kept.values.width);
        y.reshape(count, width);
        kept.scales.reshape(1, count);
        let share = simd.splat(1.0 / width as f32);
        for row in 0..count {
            let x = &mut stream.as_deref_mut().unwrap_or(&mut kept.values).row_mut(row)[..width];
            let total = match residual {
                Some(residual) => {
                    let residual = &residual.row(row)[..width];
                    strands!(simd, width, |i, sum| {
                        x[i] = simd.add(x[i], residual[i]);
                        simd.add(sum, x[i])
                    })
                }
                None => strands!(simd, width, |i, sum| simd.add(sum, x[i])),
            };
            let mean = if norm.centred { simd.mul(total, share) } else { simd.splat(0.0) };
            let squares = strands!(simd, width, |i, sum| {
                let centred = simd.sub(x[i], mean);
                simd.fma(centred, centred, sum)
            });
            let scale = simd.div_f32s(simd.splat(1.0), simd.sqrt_f32s(simd.fma(squares, share, simd.splat(norm.epsilon))));
            kept.scales.row_mut(0)[row] = scale;
            let targets = kept.values.row_mut(row).iter_mut().zip(y.row_mut(row)).zip(norm.gain.iter().zip(norm.bias));
            if let Some(stream) = &stream {
                for (((normal, y), (&gain, &bias)), &x) in targets.zip(stream.row(row)) {
                    *normal = simd.mul(simd.sub(x, mean), scale);
                    *y = simd.fma(*normal, simd.splat(gain), simd.splat(bias));
                }
            } else {
                for ((x, y), (&gain, &bias)) in targets {
                    *x = simd.mul(simd.sub(*x, mean), scale);
                    *y = simd.fma(*x, simd.splat(gain), simd.splat(bias));
                }
            }
        }
    }
}

kernel! {
    /// Turns the gradient at the output into the gradient at the input, and adds to the weights' lane sums.
    pub(super) fn normalise_back(
        simd,
        norm: Norm<'_>,
        kept: &Normalised<S>,
        gradient: &mut Rows<S>,
        gain_sums: &mut Rows<S>,
        bias_sums: &mut Rows<S>,
    ) {
        let width = gradient.width;
        gain_sums.reshape(1, width);
        bias_sums.reshape(1, width);
        let (gain_sums, bias_sums) = (&mut gain_sums.row_mut(0)[..width], &mut bias_sums.row_mut(0)[..width]);
        let (gain, minus_share) = (&norm.gain[..width], simd.splat(-1.0 / width as f32));
        for row in 0..gradient.count {
            let (x, slopes) = (&kept.values.row(row)[..width], &mut gradient.row_mut(row)[..width]);
            let total = strands!(simd, width, |i, sum| {
                let slope = slopes[i];
                gain_sums[i] = simd.fma(slope, x[i], gain_sums[i]);
                bias_sums[i] = simd.add(slope, bias_sums[i]);
                slopes[i] = simd.mul(slope, simd.splat(gain[i]));
                simd.add(sum, slopes[i])
            });
            let shift = if norm.centred { simd.mul(total, minus_share) } else { simd.splat(0.0) };
            let tilt = simd.mul(dot(simd, slopes, x), minus_share);
            let scale = kept.scales.row(0)[row];
            for (slope, &x) in slopes.iter_mut().zip(x) {
                *slope = simd.mul(simd.fma(x, tilt, simd.add(*slope, shift)), scale);
            }
        }
    }
}
