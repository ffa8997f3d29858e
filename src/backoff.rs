//! How long to wait after a failure.

use std::time::Duration;

use rand::Rng;

/// The bounds of every wait: `retry.min` and `retry.max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    min: Duration,
    max: Duration,
}

impl Backoff {
    /// `None` unless `0 < min <= max`.
    pub fn new(min: Duration, max: Duration) -> Option<Self> {
        (!min.is_zero() && min <= max).then_some(Self { min, max })
    }

    pub fn min(&self) -> Duration {
        self.min
    }

    pub fn max(&self) -> Duration {
        self.max
    }

    /// The longest wait after `failures` failures in a row, counting from 1.
    pub fn window(&self, failures: u64) -> Duration {
        let mut window = self.min;
        for _ in 1..failures {
            if window >= self.max {
                break;
            }
            window = window.saturating_mul(2);
        }
        window.min(self.max)
    }

    /// A wait drawn uniformly between the minimum and the window. `asked` is the server's
    /// `Retry-After`, which can lengthen it as far as the maximum.
    pub fn wait(&self, failures: u64, asked: Option<Duration>, rng: &mut impl Rng) -> Duration {
        let drawn = rng.random_range(self.min..=self.window(failures));
        drawn.max(asked.unwrap_or_default()).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn bounds_must_be_positive_and_in_order() {
        assert_eq!(Backoff::new(Duration::ZERO, SECOND), None);
        assert_eq!(Backoff::new(2 * SECOND, SECOND), None);
        assert!(Backoff::new(SECOND, SECOND).is_some());
        let backoff = Backoff::new(SECOND, 2 * SECOND).unwrap();
        assert_eq!((backoff.min(), backoff.max()), (SECOND, 2 * SECOND));
    }

    #[test]
    fn the_window_doubles_up_to_the_maximum() {
        let backoff = Backoff::new(SECOND, 30 * SECOND).unwrap();
        let windows =
            [1, 2, 3, 4, 5, 6, u64::MAX].map(|failures| backoff.window(failures).as_secs());
        assert_eq!(windows, [1, 2, 4, 8, 16, 30, 30]);
    }

    #[test]
    fn every_wait_is_inside_the_bounds() {
        let any = |rng: &mut StdRng| match rng.random_range(0..8) {
            0 => Duration::MAX,
            _ => Duration::from_nanos((rng.random::<u64>() >> rng.random_range(0..64)).max(1)),
        };
        for seed in 0..200 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let one = any(rng);
            let other = if seed % 4 == 0 { one } else { any(rng) };
            let backoff = Backoff::new(one.min(other), one.max(other)).unwrap();
            for failures in (1..=200).chain([u64::MAX]) {
                let wait = backoff.wait(failures, None, rng);
                assert!((backoff.min..=backoff.window(failures)).contains(&wait), "seed {seed}");
                let asked = any(rng);
                let least = asked.clamp(backoff.min, backoff.max);
                let wait = backoff.wait(failures, Some(asked), rng);
                assert!((least..=backoff.max).contains(&wait), "seed {seed}");
            }
        }
    }

    #[test]
    fn waits_spread_evenly_over_the_window() {
        let backoff = Backoff::new(SECOND, 11 * SECOND).unwrap();
        let rng = &mut StdRng::seed_from_u64(1);
        let mut tenths = [0; 10];
        for _ in 0..10_000 {
            tenths[backoff.wait(9, None, rng).as_secs() as usize - 1] += 1;
        }
        assert!(tenths.iter().all(|count| (880..=1120).contains(count)), "{tenths:?}");
    }
}
