//! Cuts standard input into records: bare values, or the lines of `kcat -J`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufRead, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use log::warn;
use serde::Deserializer;
use serde::de::{DeserializeOwned, IgnoredAny, Visitor};
use serde_json::value::RawValue;

use crate::commands::setup;
use crate::config::Config;
use crate::event::{Shape, ValueFormat};
use crate::record::{Header, Offset, Partition, Record};

/// An object that lacks one of these is a value. Many have the first three, and hardly any `tstype`.
const KCAT_ALWAYS: [&str; 5] = ["topic", "partition", "offset", "tstype", "payload"];
const KCAT_ERRORS: [&str; 2] = ["key_error", "payload_error"];
const KCAT_OTHERS: [&str; 6] =
    ["ts", "broker", "headers", "key", "key_schema_id", "value_schema_id"];
/// `skip` adds these for what is not UTF-8.
const EXACT: [&str; 3] = ["key_base64", "payload_base64", "headers_base64"];

/// A record with its headers.
pub(super) type FullRecord = (Record, Vec<Header>);

pub struct Input<R> {
    reader: R,
    /// A line that turned out to begin the next value.
    held: Option<Vec<u8>>,
    /// Whether JSON may span lines.
    joins_lines: bool,
    most_bytes: usize,
    /// Where a bare value is said to stand.
    partition: Partition,
    next: Offset,
}

impl<R: BufRead> Input<R> {
    pub fn new(reader: R, config: &Config) -> Self {
        // With several routes, only a line of kcat's can say which one a record takes.
        let named =
            setup::named_topics(config).first().copied().filter(|_| config.routes.len() == 1);
        let (topic, shapes) = (named.unwrap_or("stdin"), config.routes.iter().map(|it| &it.shape));
        let is_json = |it: &Shape| matches!(it.value_format, ValueFormat::Json | ValueFormat::Auto);
        let largest = shapes.clone().map(|shape| shape.max_record_bytes).max().unwrap_or_default();
        Self {
            reader,
            held: None,
            joins_lines: shapes.clone().any(is_json),
            // kcat writes a byte as up to six, and the key and the headers come on top.
            most_bytes: largest.saturating_mul(6).saturating_add(8 << 20),
            partition: Partition::new(topic, 0),
            next: Offset(0),
        }
    }

    fn record(&mut self) -> Result<Option<FullRecord>, String> {
        let Some(value) = self.value()? else { return Ok(None) };
        let offset = self.next;
        self.next.0 += 1;
        let place = format!("item {} of the input", offset.0 + 1);
        // kcat leaves bytes that are not UTF-8 raw in its strings. With each byte taken as one
        // character the line is JSON, and `narrow` gives the bytes back.
        let wide: String = value.iter().copied().map(char::from).collect();
        let fields = serde_json::from_str::<Fields>(&wide).unwrap_or_default();
        if KCAT_ALWAYS.iter().all(|name| fields.contains_key(*name)) {
            match kcat_record(&fields) {
                Ok(Some(record)) => return Ok(Some(record)),
                Ok(None) => {
                    return Err(format!("kcat could not decode {place}: run it without -s"));
                }
                Err(why) => {
                    warn!(event = "command_note"; "{place} is taken as a value, and not as kcat's line: {why}")
                }
            }
        }
        let (partition, value) = (self.partition.clone(), Some(value));
        let record = Record { partition, offset, mark: None, timestamp: -1, key: None, value };
        Ok(Some((record, Vec::new())))
    }

    /// The next line that is not blank, or the lines of one JSON object or array.
    fn value(&mut self) -> Result<Option<Vec<u8>>, String> {
        let mut value = loop {
            match self.line(0)? {
                Some(line) if line.trim_ascii().is_empty() => {}
                Some(line) => break line,
                None => return Ok(None),
            }
        };
        let mut unfinished = self.joins_lines
            && opens(value.trim_ascii_start())
            && parse(&value).is_err_and(|error| error.is_eof());
        while unfinished && let Some(line) = self.line(value.len())? {
            let before = value.len();
            value.extend(&line);
            // A broken value stays in one piece, and does not swallow the sound one after it.
            if opens(&line) && parse(&value).is_err_and(|error| !error.is_eof()) {
                value.truncate(before);
                self.held = Some(line);
                break;
            }
            let closes = matches!(line.trim_ascii_end(), [.., b'}' | b']']);
            unfinished = !(closes && parse(&value).is_ok());
        }
        value.pop_if(|byte| *byte == b'\n');
        value.pop_if(|byte| *byte == b'\r');
        Ok(Some(value))
    }

    /// With its line end. `taken` is how much of the same value came before it.
    fn line(&mut self, taken: usize) -> Result<Option<Vec<u8>>, String> {
        if let Some(line) = self.held.take() {
            return Ok(Some(line));
        }
        let (mut line, room) = (Vec::new(), self.most_bytes.saturating_sub(taken));
        let read = self.reader.by_ref().take(room as u64).read_until(b'\n', &mut line);
        if read.map_err(|error| format!("cannot read standard input: {error}"))? == room {
            return Err(format!(
                "item {} of the input is far larger than duraton.maxRecordBytes \
                 (--max-record-bytes): give one value a line",
                self.next.0 + 1
            ));
        }
        Ok((!line.is_empty()).then_some(line))
    }
}

impl<R: BufRead> Iterator for Input<R> {
    type Item = Result<FullRecord, String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.record().transpose()
    }
}

fn opens(line: &[u8]) -> bool {
    matches!(line, [b'{' | b'[', ..])
}

fn parse(text: &[u8]) -> serde_json::Result<IgnoredAny> {
    serde_json::from_slice(text)
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// Reads the envelope that `kcat -J` prints around a record. `None` if kcat was told to decode the
/// record and failed, so that the bytes are not there. The error is why this is no envelope.
fn kcat_record(fields: &Fields) -> Result<Option<FullRecord>, String> {
    let known = [&KCAT_ALWAYS[..], &KCAT_ERRORS, &KCAT_OTHERS, &EXACT].concat();
    if fields.keys().any(|name| !known.contains(&name.as_str())) {
        return Err("it has a field that kcat does not write".into());
    }
    if KCAT_ERRORS.iter().any(|name| fields.contains_key(*name)) {
        return Ok(None);
    }
    let given = |name: &str| fields.get(name).and_then(|raw| bytes(raw));
    let exact = |name| BASE64_STANDARD.decode(given(&format!("{name}_base64"))?).ok();
    let content = |name| exact(name).or_else(|| given(name));
    let record = Record {
        mark: None,
        partition: Partition::new(field::<String>(fields, "topic")?, field(fields, "partition")?),
        offset: Offset(field(fields, "offset")?),
        timestamp: field::<Option<i64>>(fields, "ts")?.unwrap_or(-1),
        key: content("key"),
        value: content("payload"),
    };
    let decoded = |Header { name, value }| {
        let value = value.map(|it| BASE64_STANDARD.decode(it)).transpose().ok()?;
        Some(Header { name: BASE64_STANDARD.decode(name).ok()?, value })
    };
    let headers = match fields.get("headers_base64") {
        Some(raw) => headers(raw).and_then(|all| all.into_iter().map(decoded).collect()),
        None => fields.get("headers").map_or(Some(Vec::new()), |raw| headers(raw)),
    };
    Ok(Some((record, headers.ok_or("its headers are not a list of names and values")?)))
}

fn field<T: DeserializeOwned>(fields: &Fields, name: &str) -> Result<T, String> {
    let text = fields.get(name).map_or_else(|| b"null".into(), |raw| narrow(raw.get()));
    serde_json::from_slice(&text).map_err(|_| format!("its {name} has the wrong type"))
}

/// kcat prints names and values by turns in one array, though its help shows an object.
fn headers(raw: &RawValue) -> Option<Vec<Header>> {
    if let Ok(map) = serde_json::from_str::<Fields>(raw.get()) {
        let header =
            |(name, value): (String, _)| Header { name: narrow(&name), value: bytes(value) };
        return Some(map.into_iter().map(header).collect());
    }
    let list: Vec<&RawValue> = serde_json::from_str(raw.get()).ok()?;
    let header = |pair: &[&RawValue]| match pair {
        [name, value] => Some(Header { name: bytes(name)?, value: bytes(value) }),
        _ => None,
    };
    list.chunks(2).map(header).collect()
}

/// A string's bytes. Anything else but null is JSON that kcat has decoded, and stands for its text.
fn bytes(raw: &RawValue) -> Option<Vec<u8>> {
    let text = narrow(raw.get());
    match text.as_slice() {
        b"null" => None,
        [b'"', ..] => serde_json::Deserializer::from_slice(&text).deserialize_bytes(Bytes).ok(),
        _ => Some(text),
    }
}

fn narrow(wide: &str) -> Vec<u8> {
    wide.chars().map(|c| c as u8).collect()
}

struct Bytes;

impl Visitor<'_> for Bytes {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.to_vec())
    }
}
