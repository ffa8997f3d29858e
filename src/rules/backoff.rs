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
