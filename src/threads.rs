//! Starting a thread and taking a lock, neither of which may panic.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use rlimit::Resource;

/// More than a thread's stack, and what other threads may have freed since it was refused.
const STACK_ROOM: usize = 16 << 20;

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, String> {
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(work);
    spawned
        .map_err(|error| format!("cannot start the thread {name}: {error}; {}", remedy(STACK_ROOM)))
}

/// Names the limit that has just refused a thread with this much stack. The system gives the same
/// error for all of them.
pub fn remedy(stack: usize) -> String {
    let memory = |resource: Resource, field, name, flag| {
        let limit = soft_limit(resource)?;
        (status_bytes(field)? + stack as u64 > limit).then(|| {
            format!(
                "the process is out of {name}: raise its limit of {} MiB (ulimit {flag})",
                limit >> 20
            )
        })
    };
    let processes = || match soft_limit(Resource::NPROC) {
        Some(limit) => format!("raise the limit of {limit} processes and threads (ulimit -u)"),
        None => "the system is out of threads (kernel.threads-max) or of memory".into(),
    };
    memory(Resource::AS, "VmSize", "address space", "-v")
        .or_else(|| memory(Resource::DATA, "VmData", "data memory", "-d"))
        .or_else(full_cgroup)
        .or_else(full_memory_map)
        .unwrap_or_else(processes)
}

fn soft_limit(resource: Resource) -> Option<u64> {
    resource.get_soft().ok().filter(|limit| *limit != rlimit::INFINITY)
}

pub fn number_in(path: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The directories of this process's cgroup and of those around it, innermost first.
pub fn cgroups() -> Vec<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    Path::new("/sys/fs/cgroup").join(own).ancestors().map(Path::to_owned).collect()
}

fn full_cgroup() -> Option<String> {
    cgroups().iter().find_map(|group| {
        let limit = number_in(group.join("pids.max"))?;
        (number_in(group.join("pids.current"))? + 8 > limit).then(|| {
            format!(
                "raise the cgroup's limit of {limit} tasks (pids.max, TasksMax or --pids-limit)"
            )
        })
    })
}

fn full_memory_map() -> Option<String> {
    let limit = number_in("/proc/sys/vm/max_map_count")?;
    let used = fs::read_to_string("/proc/self/maps").ok()?.lines().count() as u64;
    (used + 32 > limit)
        .then(|| format!("raise the limit of {limit} memory maps (vm.max_map_count)"))
}

/// One of the process's sizes, such as `VmRSS`. `None` where there is no /proc.
pub fn status_bytes(field: &str) -> Option<u64> {
    bytes_in("/proc/self/status", field)
}

/// A size in one of the files of /proc that give them in kB.
pub fn bytes_in(file: &str, field: &str) -> Option<u64> {
    let status = fs::read_to_string(file).ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    size.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// A panic ends the process, so a poisoned lock is only ever seen on the way out.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
