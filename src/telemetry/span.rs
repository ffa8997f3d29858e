//! A length of time, as logs and tables show it.

use std::time::Duration;

/// Under a minute it shows fractions of a second.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()).replace(".0s", "s"),
        seconds => whole_span(seconds),
    }
}

/// The two largest units, rounded down.
pub fn whole_span(seconds: u64) -> String {
    let (minutes, hours) = (seconds / 60, seconds / 3_600);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3_600 => format!("{minutes}m{:02}s", seconds % 60),
        3_600..86_400 => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{}d{:02}h", hours / 24, hours % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_unit_takes_over_where_the_last_one_ends() {
        for (millis, fine, whole) in [
            (999, "999ms", "0s"),
            (1_000, "1s", "1s"),
            (59_900, "59.9s", "59s"),
            (60_000, "1m00s", "1m00s"),
            (3_599_999, "59m59s", "59m59s"),
            (3_600_000, "1h00m", "1h00m"),
            (86_399_999, "23h59m", "23h59m"),
            (90_000_000, "1d01h", "1d01h"),
        ] {
            assert_eq!(span(Duration::from_millis(millis)), fine);
            assert_eq!(whole_span(millis / 1_000), whole);
        }
    }
}
