//! Renders one log record as exactly one line, whatever text it holds, and the lengths of time in it.

use std::fmt::Write as _;
use std::time::Duration;

use jiff::Timestamp;
use log::kv::{self, Key, Value, VisitSource, VisitValue};
use log::{Level, Record};
use serde_json::Value as Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

/// The line, with its line feed. Only JSON has `event` and `group`, which are for programs.
pub(super) fn render(
    format: Format,
    time: Timestamp,
    group: Option<&str>,
    record: &Record,
) -> String {
    let mut fields = Fields::default();
    // Our visitors never fail.
    let _ = record.key_values().visit(&mut fields);
    let (level, message) = (record.level(), record.args().to_string());
    let named = fields.0.iter().position(|(key, _)| key == "event");
    // Only debug lines and those of libraries have no event of their own.
    let unnamed = || if level >= Level::Debug { "debug" } else { "library" }.into();
    let event = named.map_or_else(unnamed, |at| fields.0.remove(at).1);
    if format == Format::Json {
        let group = group.map(|group| ("group".into(), group.into()));
        fields.0.splice(..0, [("event".into(), event)].into_iter().chain(group));
    }
    let mut line = match format {
        Format::Text => format!("{time:.3} {level:<5} {message}"),
        Format::Json => format!(
            r#"{{"time":"{time:.3}","level":"{}","message":{}"#,
            level.as_str().to_lowercase(),
            Json::from(message)
        ),
    };
    for (key, value) in fields.0 {
        let _ = match (format, &value) {
            (Format::Text, Json::String(text)) if is_bare(text) => write!(line, " {key}={text}"),
            (Format::Text, _) => write!(line, " {key}={value}"),
            (Format::Json, _) => {
                // A repeated name would hide ours from most parsers.
                let taken = matches!(key.as_str(), "time" | "level" | "message");
                write!(line, ",{}:{value}", Json::from(if taken { key + "_" } else { key }))
            }
        };
    }
    if format == Format::Json {
        line.push('}');
    }
    escaped(&line) + "\n"
}

fn is_bare(text: &str) -> bool {
    let needs_quotes = |c: char| c.is_whitespace() || is_unprintable(c) || "\"=\\".contains(c);
    !text.is_empty() && !text.contains(needs_quotes)
}

/// What could end a line, drive a terminal or reorder the text around it.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The escapes are JSON's, so that a JSON line still parses to the text that was logged.
pub fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ if is_unprintable(c) => out.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => out.push(c),
        }
    }
    out
}

/// A record's fields in their order, less those that are `None`.
#[derive(Default)]
struct Fields(Vec<(String, Json)>);

impl<'kv> VisitSource<'kv> for Fields {
    fn visit_pair(&mut self, key: Key<'kv>, value: Value<'kv>) -> Result<(), kv::Error> {
        let mut field = Field(Json::Null);
        value.visit(&mut field)?;
        if !field.0.is_null() {
            self.0.push((key.to_string(), field.0));
        }
        Ok(())
    }
}

struct Field(Json);

impl VisitValue<'_> for Field {
    fn visit_any(&mut self, value: Value) -> Result<(), kv::Error> {
        self.0 = (value.to_bool().map(Json::from))
            .or_else(|| value.to_i64().map(Json::from))
            .or_else(|| value.to_u64().map(Json::from))
            .or_else(|| value.to_f64().filter(|number| number.is_finite()).map(Json::from))
            .unwrap_or_else(|| value.to_string().into());
        Ok(())
    }

    fn visit_null(&mut self) -> Result<(), kv::Error> {
        Ok(())
    }
}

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

    const HOSTILE: &str = "a\nb\r\u{1b}[2J\u{7f}\u{85}\u{9b}\u{2028}\u{2029}\u{202e}\"é";

    fn line(format: Format, message: &str, fields: &[(&str, Value)]) -> String {
        let mut record = Record::builder();
        record.level(log::Level::Warn).key_values(&fields);
        render(
            format,
            Timestamp::UNIX_EPOCH,
            Some("g"),
            &record.args(format_args!("{message}")).build(),
        )
    }

    #[test]
    fn fields_keep_their_order_and_their_types() {
        let fields = [
            ("topic", Value::from("7")),
            ("event", Value::from("halted")),
            ("offset", Value::from(i64::MAX)),
            ("status", Value::null()),
            ("seconds", Value::from(1.5)),
            ("lost", Value::from(true)),
            ("level", Value::from("a b")),
        ];
        assert_eq!(
            line(Format::Text, "refused", &fields),
            "1970-01-01T00:00:00.000Z WARN  refused topic=7 offset=9223372036854775807 \
             seconds=1.5 lost=true level=\"a b\"\n"
        );
        assert_eq!(
            line(Format::Json, "refused", &fields),
            concat!(
                r#"{"time":"1970-01-01T00:00:00.000Z","level":"warn","message":"refused","#,
                r#""event":"halted","group":"g","#,
                r#""topic":"7","offset":9223372036854775807,"seconds":1.5,"lost":true,"#,
                "\"level_\":\"a b\"}\n"
            )
        );
    }

    #[test]
    fn no_text_breaks_the_line_or_reaches_the_terminal() {
        for format in [Format::Text, Format::Json] {
            let line = line(format, HOSTILE, &[("reason", Value::from(HOSTILE))]);
            let body = line.strip_suffix('\n').unwrap();
            assert!(body.chars().all(|c| matches!(c, ' '..='~' | 'é')), "{line:?}");
        }
    }

    #[test]
    fn json_gives_back_the_text_that_was_logged() {
        let line = line(Format::Json, HOSTILE, &[("reason", Value::from(HOSTILE))]);
        let parsed: Json = serde_json::from_str(&line).unwrap();
        assert_eq!([&parsed["message"], &parsed["reason"]], [HOSTILE; 2]);
    }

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
