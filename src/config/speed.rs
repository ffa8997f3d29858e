//! Resolves the settings for concurrency and the limits on it.

use std::time::Duration;

use super::Speed;
use super::reader::Reader;
use super::settings::{CONCURRENCY, MAX_IN_FLIGHT, ORDERING, RATE_LIMIT};
use super::values::{self, Parsed};

/// Each request in flight takes a thread and a connection.
const MOST_CONCURRENT: usize = 1_024;
/// Keeps the gap far from overflowing an `Instant`.
const SLOWEST_RATE: f64 = 0.001;
/// A gap of a nanosecond, the shortest that a `Duration` holds.
const FASTEST_RATE: f64 = 1e9;

pub(super) fn speed(reader: &mut Reader) -> Option<Speed> {
    let concurrency = reader.one(&CONCURRENCY, concurrency);
    let by_key = reader.choice(&ORDERING, &[true, false]);
    let max_in_flight = reader.one(&MAX_IN_FLIGHT, values::count);
    let request_gap = reader.one(&RATE_LIMIT, gap);
    Some(Speed {
        concurrency: concurrency?,
        by_key: by_key?,
        max_in_flight: usize::try_from(max_in_flight?).unwrap_or(usize::MAX),
        request_gap,
    })
}

fn concurrency(text: &str) -> Parsed<usize> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST_CONCURRENT).contains(count));
    count.ok_or_else(|| format!("use a whole number from 1 to {MOST_CONCURRENT}"))
}

fn gap(text: &str) -> Parsed<Duration> {
    match text.trim().parse::<f64>() {
        Ok(rate) if (SLOWEST_RATE..=FASTEST_RATE).contains(&rate) => {
            Ok(Duration::from_secs_f64(rate.recip()))
        }
        _ => Err(format!(
            "use a number of requests a second from {SLOWEST_RATE} to {FASTEST_RATE}, such as \
             200 or 0.5, or leave it unset for no limit"
        )),
    }
}
