//! Starting a thread and taking a lock, neither of which may panic.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, String> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map_err(|error| {
        format!("cannot start the thread {name}: {error}; raise the limit on processes (ulimit -u)")
    })
}

/// A panic ends the process, so a poisoned lock is only ever seen on the way out.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
