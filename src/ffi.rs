//! Keeps glibc's allocator from holding on to freed memory. Other C libraries need none of this.
//!
//! Threads come and go with senders, brokers and producers, and each takes its turn in another
//! arena. Every arena keeps its high-water mark, and glibc makes eight for each core.

#![allow(unsafe_code)]

/// Allows one arena for each core that the process may use, unless the user has chosen. It must come
/// before the first thread starts.
pub fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: it only sets a number, under the allocator's own lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.try_into().unwrap_or(1)) };
    }
}

/// Gives freed memory back to the system.
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's own locks, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
