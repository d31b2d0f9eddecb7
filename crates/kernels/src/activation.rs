//! The non-linearities and their derivatives, on the rows of a tile.

use super::{
    rows::Rows,
    simd::{Isa, Vector, kernel},
};
pub(super) use cpu::gates::exp;
use cpu::gates::{logistic_gate, normal_gate, step_gate, tanh_gate};
use model::Nonlinearity;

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
