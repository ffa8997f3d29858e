//! How many requests one partition may have in flight: cut by half on overload, raised slowly.

use std::time::Instant;

#[derive(Debug)]
pub(super) struct Throttle {
    most: usize,
    limit: usize,
    accepts: usize,
    cut_at: Option<Instant>,
}

impl Throttle {
    pub fn new(most: usize) -> Self {
        Self { most, limit: most, accepts: 0, cut_at: None }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Requests that were already out at the last cut say nothing of the limit after it.
    pub fn overloaded(&mut self, request_began: Instant, now: Instant) {
        if self.cut_at.is_none_or(|cut| request_began >= cut) {
            (self.limit, self.accepts, self.cut_at) = ((self.limit / 2).max(1), 0, Some(now));
        }
    }

    pub fn accepted(&mut self) {
        self.accepts += 1;
        if self.accepts >= self.limit {
            (self.limit, self.accepts) = ((self.limit + 1).min(self.most), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn one_burst_of_overload_cuts_once_and_each_round_of_accepts_adds_one() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut throttle = Throttle::new(8);
        let cuts = [(0, 10), (1, 11), (10, 20), (20, 30), (30, 40)].map(|(began, failed)| {
            throttle.overloaded(at(began), at(failed));
            throttle.limit()
        });
        assert_eq!(cuts, [4, 4, 2, 1, 1]);
        let limits: Vec<_> = (0..40).map(|_| (throttle.accepted(), throttle.limit()).1).collect();
        assert_eq!((&limits[..7], limits[39]), (&[2, 2, 3, 3, 3, 4, 4][..], 8));
    }
}
