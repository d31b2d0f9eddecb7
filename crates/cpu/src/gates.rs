//! The exponential and the non-linearities, vectorised. Each non-linearity is its input times a gate.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::simd::{Isa, Vector};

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
pub fn exp<S: Isa>(simd: S, x: Vector<S>) -> Vector<S> {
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
pub fn normal_gate<S: Isa>(simd: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let one = simd.splat(1.0);
    let bell = exp(simd, simd.mul(simd.mul(x, simd.splat(-0.5)), x));
    let t = simd.div_f32s(one, simd.fma(simd.abs_f32s(x), simd.splat(0.327_591_1 * FRAC_1_SQRT_2), one));
    let half_series = polynomial(simd, t, [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8]);
    (below(simd, x, simd.mul(simd.mul(half_series, t), bell)), simd.mul(bell, simd.splat(0.398_942_3)))
}

/// (1 + tanh u) / 2 with u = √(2/π) (x + 0.044715 x³), and its derivative.
#[inline(always)]
pub fn tanh_gate<S: Isa>(simd: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    const LINEAR: f32 = 2.0 * 0.797_884_6;
    const CUBIC: f32 = LINEAR * 0.044_715;
    let (one, square) = (simd.splat(1.0), simd.mul(x, x));
    let odds = exp(simd, simd.mul(simd.abs_f32s(x), polynomial(simd, square, [-CUBIC, -LINEAR])));
    let tail = simd.div_f32s(odds, simd.add(one, odds));
    let slope =
        simd.mul(simd.mul(tail, simd.sub(one, tail)), polynomial(simd, square, [3.0 * CUBIC, LINEAR]));
    (below(simd, x, tail), slope)
}

/// The logistic function and its derivative.
#[inline(always)]
pub fn logistic_gate<S: Isa>(simd: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let (one, odds) = (simd.splat(1.0), exp(simd, simd.neg_f32s(simd.abs_f32s(x))));
    let tail = simd.div_f32s(odds, simd.add(one, odds));
    (below(simd, x, tail), simd.mul(tail, simd.sub(one, tail)))
}

/// 1 above zero, and 0 elsewhere; and its derivative.
#[inline(always)]
pub fn step_gate<S: Isa>(simd: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let zero = simd.splat(0.0);
    (simd.select_f32s(simd.less_than_f32s(zero, x), simd.splat(1.0), zero), zero)
}

/// A non-linearity that a [`LinearMap`](crate::LinearMap) applies to its results while they are in cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Gelu,
    GeluTanh,
    Relu,
    Silu,
}

impl Activation {
    #[inline(always)]
    pub(super) fn apply<S: Isa>(self, simd: S, values: &mut [Vector<S>]) {
        macro_rules! times {
            ($gate:ident) => {
                for value in values {
                    *value = simd.mul(*value, $gate(simd, *value).0);
                }
            };
        }
        match self {
            Self::Gelu => times!(normal_gate),
            Self::GeluTanh => times!(tanh_gate),
            Self::Relu => times!(step_gate),
            Self::Silu => times!(logistic_gate),
        }
    }
}
