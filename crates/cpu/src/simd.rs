//! Instruction sets, chosen at run time through `pulp`.

use pulp::Simd;

use data::names::named_enum;

named_enum! {
    /// The vector instructions that our kernels run on, fastest first.
    pub enum InstructionSet as "instruction set" {
        /// x86-64 with 16 lanes.
        Avx512 = "avx512",
        /// x86-64 with 8 lanes and fused multiply-add.
        Avx2 = "avx2",
        /// 64-bit Arm with 4 lanes.
        Neon = "neon",
        /// Plain Rust on arrays of 4.
        Portable = "portable",
    }
}

impl InstructionSet {
    /// The instruction sets that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        let present = |set: &Self| match set {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => pulp::x86::V4::is_available(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => pulp::x86::V3::is_available(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => pulp::aarch64::Neon::is_available(),
            other => *other == Self::Portable,
        };
        Self::ALL.iter().copied().filter(present).collect()
    }

    /// The sequences that the fused engine computes at once.
    pub fn lanes(self) -> usize {
        match self {
            Self::Avx512 => 16,
            Self::Avx2 => 8,
            Self::Neon | Self::Portable => 4,
        }
    }

    /// The fastest, unless libtorch's own variable names another, so that one switch sets both engines.
    pub fn chosen() -> Self {
        let (available, named) =
            (Self::available(), std::env::var("ATEN_CPU_CAPABILITY").unwrap_or_default());
        *available.iter().find(|set| set.name() == named).unwrap_or(&available[0])
    }
}

/// In the fused engine, one value for each sequence of a tile.
pub type Vector<S> = <S as Simd>::f32s;

pub const MAX_LANES: usize = 16;

/// Declares a function that is compiled for the instruction set of its first argument. Whatever it
/// calls with vectors must be `#[inline(always)]`, and no closure, or that code falls back to calls.
#[macro_export]
macro_rules! kernel {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident($simd:ident $(, $argument:ident: $type:ty)* $(,)?) $body:block) => {
        $(#[$doc])*
        $visibility fn $name<S: Isa>($simd: S $(, $argument: $type)*) {
            // A function of its own, so that the compiler knows that the references do not alias.
            #[inline(always)]
            fn body<S: Isa>($simd: S $(, $argument: $type)*) $body
            // Moving the tuple out makes the closure `FnOnce`. An `FnMut` is called through a shim that is
            // not inlined, which makes every instruction a function call.
            let arguments = ($($argument,)*);
            pulp::Simd::vectorize($simd, #[inline(always)] move || {
                let ($($argument,)*) = { arguments };
                body($simd $(, $argument)*)
            });
        }
    };
}

pub use kernel;

/// Short names for the arithmetic that kernels use, and the one shuffle.
pub trait Isa: Simd {
    const LANES: usize = Self::F32_LANES;
    /// The rows of a product's sums that are kept in registers, four sums to a row: AVX-512 has 32 registers.
    const ROWS: usize = if Self::LANES == 16 { 6 } else { 3 };

    #[inline(always)]
    fn splat(self, value: f32) -> Self::f32s {
        self.splat_f32s(value)
    }

    #[inline(always)]
    fn add(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
        self.add_f32s(a, b)
    }

    #[inline(always)]
    fn sub(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
        self.sub_f32s(a, b)
    }

    #[inline(always)]
    fn mul(self, a: Self::f32s, b: Self::f32s) -> Self::f32s {
        self.mul_f32s(a, b)
    }

    /// `a * b + c`.
    #[inline(always)]
    fn fma(self, a: Self::f32s, b: Self::f32s, c: Self::f32s) -> Self::f32s {
        self.mul_add_f32s(a, b, c)
    }

    /// The first `LANES` values as a vector.
    #[inline(always)]
    fn load(self, lanes: &[f32; MAX_LANES]) -> Self::f32s {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&lanes[..Self::LANES]))
    }

    /// The first `LANES` positions as a vector. Floats hold them exactly.
    #[inline(always)]
    fn load_positions(self, positions: &[usize]) -> Self::f32s {
        let mut lanes = [0.0; MAX_LANES];
        for (lane, &position) in lanes.iter_mut().zip(&positions[..Self::LANES]) {
            *lane = position as f32;
        }
        self.load(&lanes)
    }

    /// The inverse of [`Isa::load`].
    #[inline(always)]
    fn lanes(self, vector: Self::f32s) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        lanes[..Self::LANES].copy_from_slice(bytemuck::cast_slice(&[vector]));
        lanes
    }

    /// Transposes a square of `LANES` vectors; each side has its vectors a step apart.
    #[inline(always)]
    fn transpose(
        self,
        source: &[Self::f32s],
        source_step: usize,
        target: &mut [Self::f32s],
        target_step: usize,
    ) {
        let (source, target): (&[f32], &mut [f32]) =
            (bytemuck::cast_slice(source), bytemuck::cast_slice_mut(target));
        for i in 0..Self::LANES {
            for j in 0..Self::LANES {
                target[j * target_step * Self::LANES + i] = source[i * source_step * Self::LANES + j];
            }
        }
    }
}

#[inline(always)]
pub fn dot<S: Isa>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) = (S::as_simd_f32s(left), S::as_simd_f32s(right));
    let mut sums = simd.splat(0.0);
    for (&left, &right) in left.iter().zip(right) {
        sums = simd.fma(left, right, sums);
    }
    let mut sum = simd.reduce_sum_f32s(sums);
    for (left, right) in left_rest.iter().zip(right_rest) {
        sum += left * right;
    }
    sum
}

/// Asks for a line of memory to be brought into the first or the second level of cache.
#[inline(always)]
#[allow(unsafe_code, unused_variables)]
pub fn prefetch<const LEVEL: u8>(place: *const impl Sized) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and may name any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match LEVEL {
            1 => _mm_prefetch::<_MM_HINT_T0>(place.cast()),
            _ => _mm_prefetch::<_MM_HINT_T1>(place.cast()),
        }
    }
}

impl Isa for pulp::Scalar128b {
    /// Without the instruction, a fused multiply-add is a slow library call.
    #[inline(always)]
    fn fma(self, a: Self::f32s, b: Self::f32s, c: Self::f32s) -> Self::f32s {
        self.add(self.mul(a, b), c)
    }
}

/// For tests of 16 lanes on any processor.
impl Isa for pulp::Scalar512b {}

#[cfg(target_arch = "aarch64")]
impl Isa for pulp::aarch64::Neon {}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m256, __m512};

    use bytemuck::cast;
    use pulp::x86::{V3, V4};

    use super::Isa;

    impl Isa for V3 {
        #[inline(always)]
        fn transpose(self, source: &[Self::f32s], from: usize, target: &mut [Self::f32s], to: usize) {
            let (avx, mut rows): (_, [__m256; 8]) = (self.avx, bytemuck::Zeroable::zeroed());
            for (index, row) in rows.iter_mut().enumerate() {
                *row = cast(source[index * from]);
            }
            for half in [0, 4] {
                let [a, b, c, d] = [rows[half], rows[half + 1], rows[half + 2], rows[half + 3]];
                let (low_ab, high_ab) = (avx._mm256_unpacklo_ps(a, b), avx._mm256_unpackhi_ps(a, b));
                let (low_cd, high_cd) = (avx._mm256_unpacklo_ps(c, d), avx._mm256_unpackhi_ps(c, d));
                rows[half] = avx._mm256_shuffle_ps::<0x44>(low_ab, low_cd);
                rows[half + 1] = avx._mm256_shuffle_ps::<0xee>(low_ab, low_cd);
                rows[half + 2] = avx._mm256_shuffle_ps::<0x44>(high_ab, high_cd);
                rows[half + 3] = avx._mm256_shuffle_ps::<0xee>(high_ab, high_cd);
            }
            for k in 0..4 {
                target[k * to] = cast(avx._mm256_permute2f128_ps::<0x20>(rows[k], rows[k + 4]));
                target[(k + 4) * to] = cast(avx._mm256_permute2f128_ps::<0x31>(rows[k], rows[k + 4]));
            }
        }
    }

    impl Isa for V4 {
        /// Four rounds, each of which interleaves the first half of the rows with the second.
        #[inline(always)]
        fn transpose(self, source: &[Self::f32s], from: usize, target: &mut [Self::f32s], to: usize) {
            const LOW: [u32; 16] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
            const HIGH: [u32; 16] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
            let (source, target) = (&source[..=15 * from], &mut target[..=15 * to]);
            let mut rows: [__m512; 16] = bytemuck::Zeroable::zeroed();
            for (index, row) in rows.iter_mut().enumerate() {
                *row = cast(source[index * from]);
            }
            for _ in 0..4 {
                let before = rows;
                for index in 0..8 {
                    let (first, second) = (before[index], before[index + 8]);
                    rows[2 * index] = self.avx512f._mm512_permutex2var_ps(first, cast(LOW), second);
                    rows[2 * index + 1] = self.avx512f._mm512_permutex2var_ps(first, cast(HIGH), second);
                }
            }
            for (index, row) in rows.into_iter().enumerate() {
                target[index * to] = cast(row);
            }
        }
    }
}
