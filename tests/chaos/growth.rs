//! Whether the connector that lives through the run grows in memory, threads or open files.
//!
//! All three rise and fall with its share of the partitions and its backlog. A leak is what does not
//! fall again, so at rest the process must be about as small as its peers, which were started again
//! and again.

use std::fs;
use std::time::Duration;

use crate::support::poll;

/// For idle threads and connections to end.
const REST: Duration = Duration::from_secs(40);

/// From this many samples on, a second apart, the medians are steady enough to compare.
const LONG_RUN: usize = 900;

/// Kilobytes of resident memory that no file backs, threads, and open files.
pub type Usage = [u64; 3];

pub const UNITS: [&str; 3] = ["memory, kB", "threads", "open files"];

pub fn usage(pid: u32) -> Option<Usage> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let field = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.trim_end_matches("kB").trim().parse().ok()
    };
    let files = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count();
    Some([field("RssAnon:")?, field("Threads:")?, files as u64])
}

#[derive(Default)]
pub struct Growth {
    /// The median of the run's second quarter. The first is for warming up.
    pub early: Usage,
    /// The median of its last quarter.
    pub late: Usage,
    pub at_rest: Usage,
    /// The most that a peer has at the same moment.
    pub peers: Usage,
    is_long: bool,
}

impl Growth {
    pub fn measure(samples: &[Usage], pid: u32, peers: &[u32]) -> Self {
        let quarter = samples.len() / 4;
        let (early, late) = (&samples[quarter..2 * quarter], &samples[3 * quarter..]);
        let mut growth = Self {
            early: median(early),
            late: median(late),
            is_long: samples.len() >= LONG_RUN,
            ..Self::default()
        };
        poll(REST, || {
            let peers = Vec::from_iter(peers.iter().filter_map(|peer| usage(*peer)));
            growth.peers =
                [0, 1, 2].map(|kind| peers.iter().map(|peer| peer[kind]).max().unwrap_or(0));
            growth.at_rest = usage(pid).unwrap_or_default();
            growth.excesses_at_rest().next().is_none().then_some(())
        });
        growth
    }

    pub fn excesses(&self) -> impl Iterator<Item = String> {
        let (early, late) = (self.early[0], self.late[0]);
        let crept = self.is_long && late > early * 6 / 5 + 4_096;
        let creep = crept.then(|| format!("growth in {}: {early} early, {late} late", UNITS[0]));
        creep.into_iter().chain(self.excesses_at_rest())
    }

    fn excesses_at_rest(&self) -> impl Iterator<Item = String> {
        // Early on it may have held no partition, so its own past is no measure alone.
        let [memory, threads, files] = self.peers;
        let limits = [memory.max(self.early[0]) * 3 / 2 + 4_096, threads + 8, files + 16];
        (0..3).filter(move |kind| self.at_rest[*kind] > limits[*kind]).map(move |kind| {
            format!(
                "growth in {}: {} at rest, above {}",
                UNITS[kind], self.at_rest[kind], limits[kind]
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
