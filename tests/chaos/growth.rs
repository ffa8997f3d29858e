//! Whether the connector that lives through the run grows in memory, threads or open files.
//!
//! All three rise and fall with its share of the partitions and its backlog. A leak is what does not
//! fall again, so at rest the process must come back to about what was usual early in the run. In
//! threads and files it must also match its peers, which were started again and again.

use std::fs;
use std::time::Duration;

use crate::support::poll;

/// For idle threads and connections to end.
const REST: Duration = Duration::from_secs(40);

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
}

impl Growth {
    pub fn measure(samples: &[Usage], pid: u32, peers: &[u32]) -> Self {
        let quarter = samples.len() / 4;
        let (early, late) = (&samples[quarter..2 * quarter], &samples[3 * quarter..]);
        let mut growth = Self { early: median(early), late: median(late), ..Self::default() };
        poll(REST, || {
            let peers = Vec::from_iter(peers.iter().filter_map(|peer| usage(*peer)));
            growth.peers =
                [0, 1, 2].map(|kind| peers.iter().map(|peer| peer[kind]).max().unwrap_or(0));
            growth.at_rest = usage(pid).unwrap_or_default();
            growth.excesses().next().is_none().then_some(())
        });
        growth
    }

    pub fn excesses(&self) -> impl Iterator<Item = String> {
        let usual = |kind: usize| self.early[kind].min(self.peers[kind]);
        let limits = [self.early[0] * 3 / 2 + 4_096, usual(1) + 8, usual(2) + 16];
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
