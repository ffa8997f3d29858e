//! Whether the connector that lives through the run grows in memory, threads or open files.
//!
//! All three rise and fall with its share of the partitions and its backlog. A leak is what does not
//! fall again, so the process must come back, at rest, to about what was usual early in the run.

use std::fs;
use std::time::Duration;

use crate::support::poll;

/// For idle threads and connections to end.
const REST: Duration = Duration::from_secs(30);

/// Kilobytes of resident memory, threads, and open files.
pub type Usage = [u64; 3];

pub const UNITS: [&str; 3] = ["resident kB", "threads", "open files"];

pub fn usage(pid: u32) -> Option<Usage> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let field = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.trim_end_matches("kB").trim().parse().ok()
    };
    let files = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count();
    Some([field("VmRSS:")?, field("Threads:")?, files as u64])
}

#[derive(Default)]
pub struct Growth {
    /// The median of the run's second quarter. The first is for warming up.
    pub early: Usage,
    /// The median of its last quarter.
    pub late: Usage,
    pub at_rest: Usage,
}

impl Growth {
    pub fn measure(samples: &[Usage], pid: u32) -> Self {
        let quarter = samples.len() / 4;
        let (early, late) =
            (median(&samples[quarter..2 * quarter]), median(&samples[3 * quarter..]));
        let mut growth = Self { early, late, at_rest: Usage::default() };
        poll(REST, || {
            growth.at_rest = usage(pid).unwrap_or_default();
            growth.excesses().next().is_none().then_some(())
        });
        growth
    }

    pub fn excesses(&self) -> impl Iterator<Item = String> {
        let [memory, threads, files] = self.early;
        let limits = [memory + memory / 4 + 4_096, threads + 8, files + 16];
        (0..3).filter(move |kind| self.at_rest[*kind] > limits[*kind]).map(|kind| {
            format!(
                "{} grew from {} to {} at rest",
                UNITS[kind], self.early[kind], self.at_rest[kind]
            )
        })
    }
}

fn median(samples: &[Usage]) -> Usage {
    [0, 1, 2].map(|kind| {
        let mut values = Vec::from_iter(samples.iter().map(|sample| sample[kind]));
        values.sort_unstable();
        values.get(values.len() / 2).copied().unwrap_or_default()
    })
}
