//! Matrix products of bfloat16 pairs with f32 sums, by AVX-512's dot-product instruction.
//!
//! Two neighbouring terms of a sum share the 32 bits of one f32. So the f32 kernels serve, at half the depth.

use super::simd::{Isa, Vector};

/// How a kernel adds a product to a sum.
pub trait Product: Copy {
    fn add<S: Isa>(self, simd: S, a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S>;
}

#[derive(Clone, Copy)]
pub struct Single;

impl Product for Single {
    #[inline(always)]
    fn add<S: Isa>(self, simd: S, a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S> {
        simd.fma(a, b, sum)
    }
}

/// Proof that the processor has the instruction.
#[derive(Clone, Copy)]
pub struct Bf16(());

impl Bf16 {
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if pulp::x86::V4::is_available() && is_x86_feature_detected!("avx512bf16") {
            return Some(Self(()));
        }
        None
    }

    /// Compiles `work` for the instruction, as `kernel!` does for an instruction set.
    #[inline(always)]
    #[allow(unsafe_code, reason = "pulp does not wrap this instruction")]
    pub fn vectorize(self, work: impl FnOnce()) {
        #[cfg_attr(
            target_arch = "x86_64",
            target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")
        )]
        unsafe fn with_features(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` exists only where the processor has these features.
        unsafe { with_features(work) }
    }
}

impl Product for Bf16 {
    #[inline(always)]
    #[allow(unsafe_code, reason = "pulp does not wrap this instruction")]
    fn add<S: Isa>(self, _: S, _a: Vector<S>, _b: Vector<S>, _sum: Vector<S>) -> Vector<S> {
        #[cfg(target_arch = "x86_64")]
        if S::LANES == 16 {
            use bytemuck::cast;
            // SAFETY: `self` exists only where the processor has the instruction.
            return cast(unsafe { std::arch::x86_64::_mm512_dpbf16_ps(cast(_sum), cast(_a), cast(_b)) });
        }
        unreachable!("only AVX-512 is given bf16 products")
    }
}

/// Added before the lower 16 bits are dropped, it rounds to the nearest.
const HALF: u32 = 0x8000;
const UPPER: u32 = 0xffff_0000;

/// Two numbers rounded to bfloat16, in the bits of one f32.
#[inline(always)]
pub fn pair(first: f32, second: f32) -> f32 {
    f32::from_bits(first.to_bits().wrapping_add(HALF) >> 16 | second.to_bits().wrapping_add(HALF) & UPPER)
}

/// [`pair`] in every lane.
#[inline(always)]
pub fn pair_vectors<S: Isa>(simd: S, first: Vector<S>, second: Vector<S>) -> Vector<S> {
    let first = simd.add_u32s(simd.transmute_u32s_f32s(first), simd.splat_u32s(HALF));
    let second = simd.add_u32s(simd.transmute_u32s_f32s(second), simd.splat_u32s(HALF));
    let lower = simd.wrapping_dyn_shr_u32s(first, simd.splat_u32s(16));
    simd.transmute_f32s_u32s(simd.or_u32s(lower, simd.and_u32s(second, simd.splat_u32s(UPPER))))
}
