//! Gives freed memory back to the system.
//!
//! librdkafka starts and ends threads as brokers and producers come and go, and each takes its turn
//! in another of glibc's arenas. An arena keeps its high-water mark unless it is trimmed.

#[allow(unsafe_code)]
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's own locks, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
