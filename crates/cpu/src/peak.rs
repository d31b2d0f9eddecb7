//! The most arithmetic that one core can do.

use std::{hint::black_box, time::Instant};

use super::{
    bf16::{Bf16, Product, Single},
    on_chosen_instructions,
    simd::{Isa, kernel},
};

/// Enough independent sums to keep every unit busy. AVX2 has only 16 registers.
const SUMS: usize = 12;
const ROUNDS: usize = 200_000;
const TRIES: usize = 40;

/// The floating-point operations a second of multiply-adds that need no memory, at the best of some tries. Without
/// bf16 instructions, the figure for bfloat16 is that for f32.
pub fn peak_flops(in_bf16: bool) -> f64 {
    on_chosen_instructions!(simd => peak_on(simd, in_bf16))
}

fn peak_on<S: Isa>(simd: S, in_bf16: bool) -> f64 {
    let bf16 = Bf16::detect().filter(|_| in_bf16 && S::LANES == 16);
    let seconds = |_| {
        let began = Instant::now();
        match bf16 {
            Some(bf16) => bf16.vectorize(
                #[inline(always)]
                || multiply_and_add(simd, bf16),
            ),
            None => in_f32(simd),
        }
        began.elapsed().as_secs_f64()
    };
    let terms = ROUNDS * SUMS * S::LANES * if bf16.is_some() { 2 } else { 1 };
    2.0 * terms as f64 / (0..TRIES).map(seconds).fold(f64::INFINITY, f64::min)
}

kernel! {
    fn in_f32(simd) {
        multiply_and_add(simd, Single);
    }
}

#[inline(always)]
fn multiply_and_add<S: Isa>(simd: S, product: impl Product) {
    let (factor, mut sums) = black_box((simd.splat(0.5), [simd.splat(1.0); SUMS]));
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = product.add(simd, factor, factor, *sum);
        }
    }
    black_box(sums);
}
