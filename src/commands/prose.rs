//! Tables, sentences and times, as the reporting commands print them.

use jiff::Timestamp;
use serde::Serialize;

use super::palette::{Palette, STRONG};
use super::{FATAL, print};
use crate::telemetry::escaped;

const WIDTH: usize = 100;

/// The first row is the heading. The columns from `numbers.start` to `numbers.end` are set right.
pub(super) fn table<const N: usize>(
    rows: &[[String; N]],
    numbers: std::ops::Range<usize>,
) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let palette = Palette::for_stdout();
    let lines = rows.iter().enumerate().map(|(number, row)| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if numbers.contains(&column) {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        let line = escaped(Vec::from_iter(cells).join("  ").trim_end());
        (if number == 0 { palette.paint(STRONG, line) } else { line }) + "\n"
    });
    lines.collect()
}

/// Breaks the text between words, and begins each line with `indent`.
pub(super) fn paragraph(indent: &str, text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in escaped(text).split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < WIDTH => {
                line.extend([" ", word]);
            }
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n") + "\n"
}

pub(super) fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// A list that stays on one line.
pub(super) fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let first: Vec<_> = items.by_ref().take(10).map(|item| item.to_string()).collect();
    match items.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// Epoch milliseconds in RFC 3339. `None` for a record with no timestamp, or an absurd one.
pub(super) fn time(millis: i64) -> Option<String> {
    Timestamp::from_millisecond(millis).ok().filter(|_| millis >= 0).map(|time| time.to_string())
}

/// Prints one line of JSON, and returns the exit status.
pub(super) fn print_json(value: &impl Serialize) -> u8 {
    serde_json::to_string(value).map_or(FATAL, |text| print((escaped(&text) + "\n").as_bytes()))
}
