//! Counts since 1970 as civil dates and times, within the years that RFC 3339 can write.

use jiff::SignedDuration;
use jiff::civil::{DateTime, date};

pub(super) const SECONDS_PER_DAY: i64 = 86_400;

/// Not through `jiff::Timestamp`, which stops short of 9999-12-31, many databases' "never".
pub(super) fn civil(seconds: i64, nanos: i32) -> Option<DateTime> {
    const YEARS_1_TO_9999: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;
    if !YEARS_1_TO_9999.contains(&seconds) || !(0..1_000_000_000).contains(&nanos) {
        return None;
    }
    date(1970, 1, 1).at(0, 0, 0, 0).checked_add(SignedDuration::new(seconds, nanos)).ok()
}
