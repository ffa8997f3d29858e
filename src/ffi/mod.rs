//! The C library: keeping glibc's allocator from holding on to freed memory, running out, ending the
//! process, and SIGHUP, which ctrlc can't tell from SIGTERM.
//!
//! Threads come and go with senders, brokers and producers, and each takes its turn in another
//! arena. Every arena keeps its high-water mark, and glibc makes eight for each core.

#![allow(unsafe_code)]

#[cfg(feature = "kerberos")]
pub mod kerberos;

use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};

/// Allows two arenas for each core that the process may use, unless the user has chosen. With one, the
/// partitions wait for the fetcher's lock. It must come before the first thread starts.
pub fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: it only sets a number, under the allocator's own lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, (2 * cores).try_into().unwrap_or(1)) };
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

/// The only way out of the process. It flushes nothing, and runs no C library's destructors: librdkafka's
/// threads may still be logging in, and MIT Kerberos aborts when they meet a lock that it has destroyed.
pub fn exit(status: u8) -> ! {
    // SAFETY: it is a bare system call.
    unsafe { libc::_exit(status.into()) }
}

/// Rust and librdkafka both abort when an allocation fails. This makes that an exit with a remedy.
pub fn explain_lack_of_memory() {
    extern "C" fn on_abort(_signal: libc::c_int) {
        const LINE: &str = "\nduraton-kafka: out of memory. What was not committed is sent at the \
            next start. Raise the limit (ulimit -d or -v), or lower --buffer-memory, \
            --max-in-flight or --max-record-bytes.\n";
        let is_of_memory = io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM);
        // SAFETY: all of these may be called in a signal handler.
        unsafe {
            if is_of_memory {
                libc::write(libc::STDERR_FILENO, LINE.as_ptr().cast(), LINE.len());
                exit(1);
            }
            libc::signal(libc::SIGABRT, libc::SIG_DFL);
            libc::raise(libc::SIGABRT);
        }
    }
    // SAFETY: the handler has the right type, takes no lock and allocates nothing.
    unsafe { libc::signal(libc::SIGABRT, on_abort as *const () as libc::sighandler_t) };
}

/// Has each SIGHUP write a byte to the stream that is returned, in place of what it did before.
pub fn hangups() -> io::Result<UnixStream> {
    static WRITER: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn on_hangup(_signal: libc::c_int) {
        // SAFETY: it may be called in a signal handler, and the socket is never closed.
        unsafe { libc::write(WRITER.load(Ordering::SeqCst), b"h".as_ptr().cast(), 1) };
    }
    let (reader, writer) = UnixStream::pair()?;
    writer.set_nonblocking(true)?;
    WRITER.store(writer.into_raw_fd(), Ordering::SeqCst);
    // SAFETY: the handler has the right type, takes no lock and allocates nothing.
    unsafe { libc::signal(libc::SIGHUP, on_hangup as *const () as libc::sighandler_t) };
    Ok(reader)
}
