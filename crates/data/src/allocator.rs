//! The C library's allocator, from which libtorch takes its tensors.

/// Has this process keep the memory that it frees, for its next tensors. By default glibc hands large blocks back to
/// the system at once, and every pass through a model then pays again for each page. The user's own settings stand.
#[allow(unsafe_code)]
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        static ONCE: std::sync::Once = std::sync::Once::new();
        // Blocks above the first size, such as a model's tables, still go back at once, and so leave no holes.
        const SETTINGS: [(&str, libc::c_int, libc::c_int); 2] = [
            ("MALLOC_MMAP_THRESHOLD_", libc::M_MMAP_THRESHOLD, 32 << 20),
            ("MALLOC_TRIM_THRESHOLD_", libc::M_TRIM_THRESHOLD, 1 << 30),
        ];
        ONCE.call_once(|| {
            for (_, setting, bytes) in
                SETTINGS.into_iter().filter(|(name, ..)| std::env::var_os(name).is_none())
            {
                // SAFETY: `mallopt` only sets a number, under the allocator's own lock.
                unsafe { libc::mallopt(setting, bytes) };
            }
        });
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
