//! The exponential and the non-linearities, vectorised.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::{
    rows::Rows,
    simd::{Isa, Vector, kernel},
};
use model::Nonlinearity;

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

/// The logistic function and its derivative.
#[inline(always)]
fn logistic_gate<S: Isa>(simd: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let (one, odds) = (simd.splat(1.0), exp(simd, simd.neg_f32s(simd.abs_f32s(x))));
    let tail = simd.div_f32s(odds, simd.add(one, odds));
    (below(simd, x, tail), simd.mul(tail, simd.sub(one, tail)))
}

/// 1 above zero, and 0 elsewhere; and its derivative.
#[inline(always)]
fn step_gate<S: Isa>(simd: S, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let zero = simd.splat(0.0);
    (simd.select_f32s(simd.less_than_f32s(zero, x), simd.splat(1.0), zero), zero)
}

/// Each non-linearity is its input times a gate. This compiles a loop once for each gate.
macro_rules! with_gate {
    ($nonlinearity:expr, $gate:ident, $work:block) => {
        match $nonlinearity {
            Nonlinearity::Gelu => with_gate!(@ normal_gate, $gate, $work),
            Nonlinearity::GeluTanh | Nonlinearity::GeluSigmoid => with_gate!(@ tanh_gate, $gate, $work),
            Nonlinearity::Silu => with_gate!(@ logistic_gate, $gate, $work),
            Nonlinearity::Relu => with_gate!(@ step_gate, $gate, $work),
            Nonlinearity::Tanh => unreachable!("a model with tanh neurons is refused"),
        }
    };
    (@ $function:ident, $gate:ident, $work:block) => {{
        use $function as $gate;
        $work
    }};
}

kernel! {
    /// Applies the non-linearity in place, and keeps its derivative for the backward pass.
    pub(super) fn activate(simd, nonlinearity: Nonlinearity, values: &mut Rows<S>, slopes: &mut Rows<S>) {
        slopes.reshape(values.count, values.width);
        with_gate!(nonlinearity, gate_of, {
            for row in 0..values.count {
                for (value, slope) in values.row_mut(row).iter_mut().zip(slopes.row_mut(row)) {
                    let (gate, density) = gate_of(simd, *value);
                    *slope = simd.fma(*value, density, gate);
                    *value = simd.mul(*value, gate);
                }
            }
        });
    }
}

kernel! {
    /// Applies the non-linearity in place, when there will be no backward pass.
    pub(super) fn activate_only(simd, nonlinearity: Nonlinearity, values: &mut Rows<S>) {
        with_gate!(nonlinearity, gate_of, {
            for row in 0..values.count {
                for value in values.row_mut(row) {
                    *value = simd.mul(*value, gate_of(simd, *value).0);
                }
            }
        });
    }
}

kernel! {
    pub(super) fn activate_vectors(simd, nonlinearity: Nonlinearity, values: &mut [Vector<S>]) {
        with_gate!(nonlinearity, gate_of, {
            for value in values {
                *value = simd.mul(*value, gate_of(simd, *value).0);
            }
        });
    }
}

kernel! {
    /// Multiplies the results of [`activate`] by `other`, which becomes the product's derivative by itself.
    pub(super) fn open_gate(simd, values: &mut Rows<S>, slopes: &mut Rows<S>, other: &mut Rows<S>) {
        for row in 0..values.count {
            for ((value, slope), other) in values.row_mut(row).iter_mut().zip(slopes.row_mut(row)).zip(other.row_mut(row)) {
                (*value, *slope, *other) = (simd.mul(*value, *other), simd.mul(*slope, *other), *value);
            }
        }
    }
}

kernel! {
    /// The backward pass of [`open_gate`]. `gradient` goes from the product to the non-linearity's input.
    pub(super) fn split_at_gate(simd, slopes: &Rows<S>, other: &Rows<S>, gradient: &mut Rows<S>, at_other: &mut Rows<S>) {
        at_other.reshape(gradient.count, gradient.width);
        for row in 0..gradient.count {
            let factors = slopes.row(row).iter().zip(other.row(row));
            for ((own, at_other), (&slope, &other)) in gradient.row_mut(row).iter_mut().zip(at_other.row_mut(row)).zip(factors) {
                (*own, *at_other) = (simd.mul(*own, slope), simd.mul(*own, other));
            }
        }
    }
}

kernel! {
    pub(super) fn multiply_by(simd, factors: &Rows<S>, values: &mut Rows<S>) {
        for row in 0..values.count {
            for (value, &factor) in values.row_mut(row).iter_mut().zip(factors.row(row)) {
                *value = simd.mul(*value, factor);
            }
        }
    }
}
