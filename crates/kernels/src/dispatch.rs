//! Running a kernel on this processor's instructions, and on several threads.

pub(super) use cpu::{on_chosen_instructions, on_torch_threads, share_out};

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
