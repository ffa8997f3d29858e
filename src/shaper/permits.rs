//! Bounds how many heavy evaluations run at once. Each may take many times its record's size, and
//! more of them than there are cores would finish no sooner. Light ones take no permit, so a record
//! that uses up its budget holds none of them up.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::event::most_bytes;
use crate::ffi::trim_heap;
use crate::threads::{bytes_in, number_in};

/// The tree of a record that is all small numbers or objects, as a multiple of its text.
const TREE_FACTOR: usize = 40;

/// What an evaluation frees stays with its thread's arena, where the next thread can't use it. One
/// that took this long has freed megabytes, and giving them back adds little to its time.
const TRIM_AFTER: Duration = Duration::from_millis(50);

pub struct Permits {
    take: Sender<()>,
    taken: Receiver<()>,
}

pub struct Permit<'a> {
    permits: &'a Permits,
    since: Instant,
}

impl Permits {
    pub fn new(max_record_bytes: usize) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let tree = max_record_bytes.saturating_mul(TREE_FACTOR);
        let fitting = memory_limit() / tree.saturating_add(most_bytes(max_record_bytes));
        let (take, taken) = bounded(fitting.clamp(1, cores));
        Self { take, taken }
    }

    pub fn acquire(&self) -> Permit<'_> {
        _ = self.take.send(());
        Permit { permits: self, since: Instant::now() }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.since.elapsed() >= TRIM_AFTER {
            trim_heap();
        }
        _ = self.permits.taken.recv();
    }
}

/// The least of the machine's memory and the limits of the process's cgroups.
fn memory_limit() -> usize {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let own = Path::new("/sys/fs/cgroup").join(own);
    let limits = own.ancestors().filter_map(|group| number_in(group.join("memory.max")));
    let least = limits.chain(bytes_in("/proc/meminfo", "MemTotal")).min();
    least.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX)
}
