//! The C library's allocator, from which libtorch takes its tensors.

/// Has this process keep the memory that it frees, for its next tensors. By default glibc hands large blocks back to
/// the system at once, and every pass through a model then pays again for each page.
#[allow(unsafe_code)]
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` only sets two numbers, under the allocator's own lock.
    unsafe {
        // Blocks above this, such as a model's weights, still go back at once, and so leave no holes.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 30);
    }
}

/// Hands the memory that has been kept back to the system, so that it counts as free.
#[allow(unsafe_code)]
pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` touches only blocks that are free, under the allocator's own lock.
    unsafe {
        libc::malloc_trim(0);
    }
}
