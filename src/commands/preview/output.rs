//! What `preview` prints for each record: a block of text, or a line of JSON.

use log::info;
use serde_json::json;

use super::fail;
use crate::commands::output::{BAD, FAINT, FATAL, GOOD, STRONG, WAITING, emit, paint};
use crate::duraton::Outline;
use crate::event::Outcome;
use crate::record::Record;
use crate::telemetry::escaped;

/// Each method's error is the exit status to stop with.
pub(super) struct Output {
    outline: Outline,
    as_json: bool,
    /// By [`Fate`].
    counts: [u64; 3],
}

#[derive(Clone, Copy)]
enum Fate {
    Deliver,
    Filtered,
    Poison,
}

impl Fate {
    fn word(self) -> &'static str {
        ["deliver", "filtered", "poison"][self as usize]
    }
}

impl Output {
    pub(super) fn new(outline: Outline, as_json: bool) -> Self {
        Self { outline, as_json, counts: [0; 3] }
    }

    pub(super) fn heading(&self, text: &str) -> Result<(), u8> {
        if self.as_json {
            info!("{text}");
            return Ok(());
        }
        emit(&format!("{}\n\n", escaped(text)))
    }

    pub(super) fn record(&mut self, record: &Record, outcome: Outcome) -> Result<(), u8> {
        let place = format!("{}:{}", record.partition, record.offset);
        let (fate, detail) = match outcome {
            Outcome::Deliver(body) => (Fate::Deliver, String::from_utf8_lossy(&body).into_owned()),
            Outcome::Skip(why) => (Fate::Filtered, why.to_string()),
            Outcome::Poison(why) => (Fate::Poison, why),
            Outcome::Unavailable(failure) => {
                return Err(fail(FATAL, &format!("cannot decode {place}: {failure}")));
            }
        };
        self.counts[fate as usize] += 1;
        let text = match self.as_json {
            true => line(record, fate, &detail),
            false => self.block(&place, fate, &detail),
        };
        emit(&text)
    }

    fn block(&self, place: &str, fate: Fate, detail: &str) -> String {
        let paint = |style, text: &str| paint(style, escaped(text));
        let style = [GOOD, WAITING, BAD][fate as usize];
        let mut lines = vec![format!("{}  {}", paint(STRONG, place), paint(style, fate.word()))];
        let shown = escaped(detail);
        if let Fate::Deliver = fate {
            let head = self.outline.lines(detail.as_bytes());
            lines.extend(head.iter().map(|line| paint(FAINT, line)));
            if shown != detail {
                lines.push(paint(FAINT, "(the body's control characters are shown as escapes)"));
            }
        }
        lines.push(shown);
        lines.join("\n  ") + "\n\n"
    }

    pub(super) fn totals(&self) -> Result<(), u8> {
        if self.as_json {
            return Ok(());
        }
        let [deliver, filtered, poison] = self.counts;
        let totals = format!("{deliver} to deliver, {filtered} filtered, {poison} poison.");
        emit(&format!("{totals} Nothing was sent or committed.\n"))
    }
}

/// The body is spliced in, since a parse could change its numbers. JSON has raw tabs and line ends
/// only between tokens, and other control characters only in strings, where an escape means the same.
fn line(record: &Record, fate: Fate, detail: &str) -> String {
    let (name, value) = match fate {
        Fate::Deliver => ("body", detail.replace(['\n', '\r', '\t'], " ")),
        Fate::Filtered | Fate::Poison => ("reason", json!(detail).to_string()),
    };
    let (topic, partition) = (json!(*record.partition.topic), record.partition.index);
    let (offset, outcome) = (record.offset, fate.word());
    escaped(&format!(
        r#"{{"topic":{topic},"partition":{partition},"offset":{offset},"outcome":"{outcome}","{name}":{value}}}"#
    )) + "\n"
}
