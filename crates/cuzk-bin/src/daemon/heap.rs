//! Gives freed memory back to the system.

/// Returns the free pages that glibc keeps between live allocations, in each thread's arena.
///
/// A low, fixed `M_MMAP_THRESHOLD` would prevent such holes, but each block of a witness would
/// then be written to fresh pages.
pub(super) fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's own locks, and touches no allocated byte.
    unsafe {
        libc::malloc_trim(0);
    }
}
