//! How much one fetch may ask for. Kafka counts bytes as they are stored, so the sizes follow from
//! the buffer, the number of partitions with a backlog, and the compression that has been measured.

use std::time::{Duration, Instant};

const KIB: usize = 1024;

/// Assumed until there is a measure, so that the first responses are small whatever they hold.
const UNKNOWN_RATIO: f64 = 1024.0;

/// A measure can be too low, since a response may hold bytes that never become records. So a higher
/// one counts at once, and a lower one only after this long.
const RATIO_LIFETIME: Duration = Duration::from_secs(60);

/// Which of the two clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Large fetches and a short wait, for partitions that are behind or busy.
    Backlog,
    /// Small fetches and Kafka's usual wait, for the rest.
    LongPoll,
}

impl Mode {
    pub const ALL: [Self; 2] = [Self::Backlog, Self::LongPoll];

    pub fn wait(self) -> Duration {
        Duration::from_millis(if self == Self::Backlog { 50 } else { 500 })
    }
}

/// In bytes as they are stored. A broker sends one batch even if it is larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub partition: usize,
    pub response: usize,
}

impl Sizes {
    /// Whether either is under a third of its size in `other`.
    pub fn is_far_below(self, other: Self) -> bool {
        self.partition * 3 <= other.partition || self.response * 3 <= other.response
    }
}

#[derive(Debug)]
pub struct Load {
    buffer: usize,
    pub backlogged: usize,
    /// Bytes in memory for each byte fetched, and when that was measured.
    ratio: Option<(f64, Instant)>,
}

impl Load {
    pub fn new(buffer: usize) -> Self {
        Self { buffer, backlogged: 0, ratio: None }
    }

    pub fn buffer(&self) -> usize {
        self.buffer
    }

    /// How much of a partition's records is queued before its fetching stops.
    pub fn read_ahead(&self) -> usize {
        self.buffer / (2 * self.backlogged).max(8)
    }

    pub fn sizes(&self, mode: Mode) -> Sizes {
        let ratio = self.ratio.map_or(UNKNOWN_RATIO, |(ratio, _)| ratio);
        let stored = |unpacked: usize| ((unpacked as f64 / ratio) as usize).max(KIB);
        let response = stored(self.buffer / 8);
        let (partition, response) = match mode {
            // A part of a batch is of no use, and a Java producer's are of 16 KiB.
            Mode::Backlog => (stored(self.read_ahead() / 2).max(24 * KIB), response),
            Mode::LongPoll => (32 * KIB, response.min(256 * KIB)),
        };
        Sizes { partition: partition.min(response), response }
    }

    pub fn forget_compression(&mut self) {
        self.ratio = None;
    }

    /// Takes in that `stored` bytes became `unpacked` ones. Returns whether the sizes may have changed.
    pub fn measured(&mut self, stored: usize, unpacked: usize, now: Instant) -> bool {
        let measure = (unpacked as f64 / stored.max(1) as f64).clamp(1.0, UNKNOWN_RATIO);
        let old = self.ratio.map(|(ratio, _)| ratio);
        let ratio = match self.ratio {
            None => measure,
            Some((old, at)) if now >= at + RATIO_LIFETIME => measure.max(old / 4.0),
            Some((old, _)) if measure * 2.0 >= old => measure.max(old),
            Some(_) => return false,
        };
        self.ratio = Some((ratio, now));
        old.is_none_or(|old| ratio > old * 1.5)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1024 * KIB;

    fn response(load: &Load) -> usize {
        load.sizes(Mode::Backlog).response / KIB
    }

    #[test]
    fn fetches_start_small_narrow_at_once_and_widen_slowly() {
        let (mut load, start) = (Load::new(32 * MIB), Instant::now());
        let mut after = |seconds, ratio: usize| {
            load.measured(KIB, ratio * KIB, start + Duration::from_secs(seconds));
            response(&load)
        };
        let sizes = [after(0, 2), after(1, 64), after(2, 1), after(61, 1), after(121, 1)];
        assert_eq!(sizes, [2_048, 64, 64, 256, 1_024]);
        load.forget_compression();
        assert_eq!(response(&load), 4);
    }

    #[test]
    fn partitions_with_a_backlog_share_half_of_the_buffer() {
        let mut load = Load::new(32 * MIB);
        load.measured(KIB, KIB, Instant::now());
        let each = [1, 8, 128, 2_048].map(|backlogged| {
            load.backlogged = backlogged;
            (load.read_ahead() / KIB, load.sizes(Mode::Backlog).partition / KIB)
        });
        assert_eq!(each, [(4_096, 2_048), (2_048, 1_024), (128, 64), (8, 24)]);
    }
}
