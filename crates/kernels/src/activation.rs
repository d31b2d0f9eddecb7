//! The exponential and both GELUs, vectorised.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::{
    rows::Rows,
    simd::{Isa, Vector, kernel},
};
use model::Activation;

/// Below this the exponential is returned as 0. It is far under f32's precision beside 1, and keeps
/// denormal numbers, which stall many processors, out of everything downstream.
const EXP_FLOOR: f32 = -30.0;

#[inline(always)]
fn polynomial<S: Isa, const N: usize>(simd: S, x: Vector<S>, highest_first: [f32; N]) -> Vector<S> {
    let mut value = simd.splat(highest_first[0]);
    for &coefficient in &highest_first[1..] {
        value = simd.fma(value, x, simd.splat(coefficient));
    }
    value
}

/// e^x for x ≤ 0, as 2^n e^r with |r| ≤ ln 2 / 2.
#[inline(always)]
pub(super) fn exp<S: Isa>(simd: S, x: Vector<S>) -> Vector<S> {
    // Adding this rounds to a whole number, and leaves the exponent field of 2^n in the low bits.
    let magic = simd.splat(12_582_912.0 + 127.0);
    let floor = simd.splat(EXP_FLOOR);
    let clamped = simd.max_f32s(floor, x);
    let shifted = simd.fma(clamped, simd.splat(LOG2_E), magic);
    let r = simd.fma(simd.sub(shifted, magic), simd.splat(-LN_2), clamped);
    let series = polynomial(simd, r, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    let power = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(shifted), simd.splat_u32s(23));
    let value = simd.mul(series, simd.transmute_f32s_u32s(power));
    simd.select_f32s(simd.less_than_f32s(x, floor), simd.splat(0.0), value)
}

/// For a symmetric distribution: the probability below `x`, given that of the tail beyond `|x|`.
#[inline(always)]
fn below<S: Isa>(simd: S, x: Vector<S>, tail: Vector<S>) -> Vector<S> {
    simd.select_f32s(simd.less_than_f32s(x, simd.splat(0.0)), tail, simd.sub(simd.splat(1.0), tail))
}

/// Φ(x) and its derivative, by Abramowitz and Stegun's 7.1.26 (error under 1.5e-7).
#[inline(always)]
fn normal_gate<S: Isa>(simd: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let one = simd.splat(1.0);
    let bell = exp(simd, simd.mul(simd.mul(x, simd.splat(-0.5)), x));
    let t = simd.div_f32s(one, simd.fma(simd.abs_f32s(x), simd.splat(0.327_591_1 * FRAC_1_SQRT_2), one));
    let half_series = polynomial(simd, t, [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8]);
    (below(simd, x, simd.mul(simd.mul(half_series, t), bell)), simd.mul(bell, simd.splat(0.398_942_3)))
}

/// (1 + tanh u) / 2 with u = √(2/π) (x + 0.044715 x³), and its derivative.
#[inline(always)]
fn tanh_gate<S: Isa>(simd: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    const LINEAR: f32 = 2.0 * 0.797_884_6;
    const CUBIC: f32 = LINEAR * 0.044_715;
    let (one, square) = (simd.splat(1.0), simd.mul(x, x));
    let odds = exp(simd, simd.mul(simd.abs_f32s(x), polynomial(simd, square, [-CUBIC, -LINEAR])));
    let tail = simd.div_f32s(odds, simd.add(one, odds));
    let slope =
        simd.mul(simd.mul(tail, simd.sub(one, tail)), polynomial(simd, square, [3.0 * CUBIC, LINEAR]));
    (below(simd, x, tail), slope)
}

kernel! {
    /// Applies the activation in place, and keeps its derivative for the backward pass.
    pub(super) fn activate(simd, activation: Activation, values: &mut Rows<S>, slopes: &mut Rows<S>) {
        slopes.reshape(values.count, values.width);
        for row in 0..values.count {
            for (value, slope) in values.row_mut(row).iter_mut().zip(slopes.row_mut(row)) {
                let (gate, density) = match activation {
                    Activation::Gelu => normal_gate(simd, *value),
                    Activation::GeluNew => tanh_gate(simd, *value),
                };
                *slope = simd.fma(*value, density, gate);
                *value = simd.mul(*value, gate);
            }
        }
    }
}

kernel! {
    /// Applies the activation in place, when there will be no backward pass.
    pub(super) fn activate_only(simd, activation: Activation, values: &mut Rows<S>) {
        for row in 0..values.count {
            for value in values.row_mut(row) {
                let (gate, _) = match activation {
                    Activation::Gelu => normal_gate(simd, *value),
                    Activation::GeluNew => tanh_gate(simd, *value),
                };
                *value = simd.mul(*value, gate);
            }
        }
    }
}

kernel! {
    pub(super) fn activate_back(simd, slopes: &Rows<S>, gradient: &mut Rows<S>) {
        for row in 0..gradient.count {
            for (gradient, &slope) in gradient.row_mut(row).iter_mut().zip(slopes.row(row)) {
                *gradient = simd.mul(*gradient, slope);
            }
        }
    }
}
