//! The precisions in which features are screened: 8-bit integers where the processor multiplies those four times as
//! fast as floats, 16-bit integers on AVX2, which multiplies those twice as fast, and f32 elsewhere.

use super::vectors::{dot, fours};
use crate::simd::{Isa, Vector};

/// The screen adds its terms in another order than `dot` does.
const REORDERING_ERROR: f32 = 1e-5;
/// Adding 1.5 * 2^23 leaves the nearest whole number in a float's lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// How a packed row relates to its f32 values. A product of two packed rows, times both steps, is within
/// `first.error * second.length + second.error * first.length` of the f32 product.
#[derive(Clone, Copy, Default)]
pub(super) struct Rounding {
    pub step: f32,
    pub error: f32,
    pub length: f32,
    /// For a feature, the sum that its products start from.
    pub start: f32,
}

/// Packed values are kept in the bits of `f32`s, which are called words.
pub(super) trait Precision: Copy + Send + Sync {
    const VALUES_PER_WORD: usize;

    fn pack<S: Isa>(self, simd: S, row: &[f32], is_token: bool, words: &mut [f32]) -> Rounding;

    fn add_product<S: Isa>(
        self,
        simd: S,
        tokens: Vector<S>,
        weights: Vector<S>,
        sums: Vector<S>,
    ) -> Vector<S>;

    fn to_floats<S: Isa>(self, sums: Vector<S>) -> Vector<S>;

    /// Compiles `work` for the instructions that this precision needs.
    fn vectorize<S: Isa>(self, simd: S, work: impl FnOnce());
}

#[derive(Clone, Copy)]
pub(super) struct Float;

impl Precision for Float {
    const VALUES_PER_WORD: usize = 1;

    #[inline(always)]
    fn pack<S: Isa>(self, simd: S, row: &[f32], _: bool, words: &mut [f32]) -> Rounding {
        words.copy_from_slice(row);
        let length = dot(simd, row, row, None).sqrt();
        Rounding { step: 1.0, error: REORDERING_ERROR * length, length, start: 0.0 }
    }

    #[inline(always)]
    fn add_product<S: Isa>(
        self,
        simd: S,
        tokens: Vector<S>,
        weights: Vector<S>,
        sums: Vector<S>,
    ) -> Vector<S> {
        simd.fma(tokens, weights, sums)
    }

    #[inline(always)]
    fn to_floats<S: Isa>(self, sums: Vector<S>) -> Vector<S> {
        sums
    }

    #[inline(always)]
    fn vectorize<S: Isa>(self, simd: S, work: impl FnOnce()) {
        simd.vectorize(work);
    }
}

/// Proof that the kernel runs on AVX2.
#[derive(Clone, Copy)]
pub(super) struct Int16(());

impl Int16 {
    /// A packed row has this length. No value and no sum of products can then overflow.
    const LENGTH: f32 = 32_000.0;

    pub fn detect<S: Isa>() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if S::LANES == 8 && pulp::x86::V3::is_available() {
            return Some(Self(()));
        }
        None
    }
}

#[allow(unsafe_code, unused_variables, reason = "`Isa` has no arithmetic on integers")]
impl Precision for Int16 {
    const VALUES_PER_WORD: usize = 2;

    /// Each value is off by at most half a step, so the bound always holds.
    #[inline(always)]
    fn pack<S: Isa>(self, simd: S, row: &[f32], _: bool, words: &mut [f32]) -> Rounding {
        let length = dot(simd, row, row, None).sqrt().max(1e-18);
        let (scale, step) = (Self::LENGTH / length, length / Self::LENGTH);
        for (half, value) in bytemuck::cast_slice_mut::<_, i16>(words).iter_mut().zip(row) {
            *half = value.mul_add(scale, ROUNDER).to_bits() as i16;
        }
        let error = 0.5 * step * (row.len() as f32).sqrt() + REORDERING_ERROR * length;
        Rounding { step, error, length: length + error, start: 0.0 }
    }

    #[inline(always)]
    fn add_product<S: Isa>(self, _: S, tokens: Vector<S>, weights: Vector<S>, sums: Vector<S>) -> Vector<S> {
        #[cfg(target_arch = "x86_64")]
        if S::LANES == 8 {
            use bytemuck::cast;
            use std::arch::x86_64::{_mm256_add_epi32, _mm256_madd_epi16};
            // SAFETY: `self` exists only where the processor has the instructions.
            return cast(unsafe {
                _mm256_add_epi32(cast(sums), _mm256_madd_epi16(cast(tokens), cast(weights)))
            });
        }
        unreachable!("only AVX2 screens in 16 bits")
    }

    #[inline(always)]
    fn to_floats<S: Isa>(self, sums: Vector<S>) -> Vector<S> {
        #[cfg(target_arch = "x86_64")]
        if S::LANES == 8 {
            // SAFETY: as in `add_product`.
            return bytemuck::cast(unsafe { std::arch::x86_64::_mm256_cvtepi32_ps(bytemuck::cast(sums)) });
        }
        unreachable!("only AVX2 screens in 16 bits")
    }

    #[inline(always)]
    fn vectorize<S: Isa>(self, simd: S, work: impl FnOnce()) {
        simd.vectorize(work);
    }
}

/// Proof that the processor has AVX-512's dot product of bytes (VNNI).
#[derive(Clone, Copy)]
pub(super) struct Int8(());

impl Int8 {
    /// The instruction takes one side without a sign, so this is added to every value of a token.
    const OFFSET: u8 = 128;
    /// In wider rows, a sum could overflow.
    const MAX_WIDTH: usize = 1 << 16;

    #[allow(unused_variables)]
    pub fn detect<S: Isa>(width: usize) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if S::LANES == 16
            && width <= Self::MAX_WIDTH
            && pulp::x86::V4::is_available()
            && is_x86_feature_detected!("avx512vnni")
        {
            return Some(Self(()));
        }
        None
    }
}

#[allow(unsafe_code, unused_variables, reason = "pulp does not wrap these instructions")]
impl Precision for Int8 {
    const VALUES_PER_WORD: usize = 4;

    /// Rounding errors are spread evenly over one step, so the error of a product has a standard deviation of
    /// `step * length / 3.46` from each side. The bound is thus 3.5 to 4.9 standard deviations. A feature is lost only
    /// if its own error and a rival's together pass both bounds, and the two are tied to within the excess.
    #[inline(always)]
    fn pack<S: Isa>(self, simd: S, row: &[f32], is_token: bool, words: &mut [f32]) -> Rounding {
        let mut largest = [simd.splat(f32::MIN_POSITIVE); 4];
        for values in fours::<S>(row) {
            for at in 0..4 {
                largest[at] = simd.max_f32s(largest[at], simd.abs_f32s(values[at]));
            }
        }
        let [a, b, c, d] = largest;
        let largest =
            simd.reduce_max_f32s(simd.max_f32s(simd.max_f32s(a, b), simd.max_f32s(c, d))).max(1e-30);
        let (scale, offset, mut sum) = (127.0 / largest, if is_token { Self::OFFSET } else { 0 }, 0_i32);
        for (byte, value) in bytemuck::cast_slice_mut::<_, u8>(words).iter_mut().zip(row) {
            let rounded = value.mul_add(scale, ROUNDER).to_bits() as i8;
            *byte = rounded as u8 ^ offset;
            sum += i32::from(rounded);
        }
        let (step, start) = (largest / 127.0, bytemuck::cast(-i32::from(Self::OFFSET) * sum));
        Rounding { step, error: step, length: dot(simd, row, row, None).sqrt(), start }
    }

    #[inline(always)]
    fn add_product<S: Isa>(self, _: S, tokens: Vector<S>, weights: Vector<S>, sums: Vector<S>) -> Vector<S> {
        #[cfg(target_arch = "x86_64")]
        if S::LANES == 16 {
            use bytemuck::cast;
            // SAFETY: `self` exists only where the processor has the instruction.
            return cast(unsafe {
                std::arch::x86_64::_mm512_dpbusd_epi32(cast(sums), cast(tokens), cast(weights))
            });
        }
        unreachable!("only AVX-512 screens in 8 bits")
    }

    #[inline(always)]
    fn to_floats<S: Isa>(self, sums: Vector<S>) -> Vector<S> {
        #[cfg(target_arch = "x86_64")]
        if S::LANES == 16 {
            // SAFETY: as in `add_product`.
            return bytemuck::cast(unsafe { std::arch::x86_64::_mm512_cvtepi32_ps(bytemuck::cast(sums)) });
        }
        unreachable!("only AVX-512 screens in 8 bits")
    }

    #[inline(always)]
    fn vectorize<S: Isa>(self, _: S, work: impl FnOnce()) {
        #[cfg_attr(
            target_arch = "x86_64",
            target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512vnni")
        )]
        unsafe fn with_features(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` exists only where the processor has these features.
        unsafe { with_features(work) }
    }
}
