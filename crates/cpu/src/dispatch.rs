//! Running a kernel on this processor's instructions, and on libtorch's threads.

use std::{
    ffi::c_void,
    ops::Range,
    sync::{Mutex, PoisonError},
};

use data::{Error, Result};

/// Evaluates an expression with a name bound to the instruction set of `InstructionSet::chosen`.
#[macro_export]
macro_rules! on_chosen_instructions {
    ($simd:ident => $work:expr) => {
        $crate::on_instructions!($crate::InstructionSet::chosen(), $simd => $work)
    };
}

/// Evaluates an expression with a name bound to an instruction set, or to plain Rust if the processor lacks that set.
#[macro_export]
macro_rules! on_instructions {
    ($set:expr, $simd:ident => $work:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::InstructionSet::Avx512 if let Some($simd) = pulp::x86::V4::try_new() => $work,
            #[cfg(target_arch = "x86_64")]
            $crate::InstructionSet::Avx2 if let Some($simd) = pulp::x86::V3::try_new() => $work,
            #[cfg(target_arch = "aarch64")]
            $crate::InstructionSet::Neon if let Some($simd) = pulp::aarch64::Neon::try_new() => $work,
            _ => {
                let $simd = pulp::Scalar128b;
                $work
            }
        }
    };
}

/// Shares `0..count` among libtorch's own threads, at least `least` to each. Those threads spin between libtorch's
/// operations, so they start at once, and any threads of ours would compete with them for the cores.
#[allow(unsafe_code)]
pub fn on_torch_threads<F: Fn(Range<usize>) + Sync>(count: usize, least: usize, work: &F) -> Result<()> {
    type Callback = extern "C" fn(i64, i64, *const c_void);
    unsafe extern "C" {
        /// Part of libtorch's stable C interface.
        fn torch_parallel_for(
            begin: i64,
            end: i64,
            grain: i64,
            call: Callback,
            context: *const c_void,
        ) -> i32;
    }
    extern "C" fn call<F: Fn(Range<usize>)>(begin: i64, end: i64, work: *const c_void) {
        // SAFETY: the context is the `&F` that is passed below.
        unsafe { (*work.cast::<F>())(begin as usize..end as usize) }
    }
    // SAFETY: `work` is `Sync`, and libtorch returns only when every call of it has ended.
    match unsafe {
        torch_parallel_for(0, count as i64, least as i64, call::<F>, std::ptr::from_ref(work).cast())
    } {
        0 => Ok(()),
        _ => Err(Error::Failed("libtorch could not start its threads".to_owned())),
    }
}

/// Each of libtorch's threads makes its own `buffers`, and then takes one job after another.
pub fn share_out<J, B>(
    jobs: impl Iterator<Item = J> + Send,
    buffers: &(impl Fn() -> B + Sync),
    work: &(impl Fn(&mut B, J) + Sync),
) -> Result<()> {
    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).next();
    on_torch_threads(tch::get_num_threads() as usize, 1, &|_| {
        let mut buffers = buffers();
        std::iter::from_fn(next).for_each(|job| work(&mut buffers, job));
    })
}
