//! Running a kernel on this processor's instructions, and on several threads.

/// Runs the first job on this thread, and each other job on a thread of its own.
pub(super) fn in_parallel<J: Send>(mut jobs: impl Iterator<Item = J>, work: impl Fn(J) + Sync) {
    let (own, work) = (jobs.next(), &work);
    std::thread::scope(|scope| {
        for job in jobs {
            scope.spawn(move || work(job));
        }
        own.into_iter().for_each(work);
    });
}

/// Evaluates an expression with a name bound to the instruction set of `InstructionSet::chosen`.
macro_rules! on_chosen_instructions {
    ($simd:ident => $work:expr) => {
        match $crate::InstructionSet::chosen() {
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

pub(super) use on_chosen_instructions;
