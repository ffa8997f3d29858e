//! Reads the envelope that `kcat -J` prints around a record.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeOwned, Visitor};
use serde_json::value::RawValue;

use super::Specimen;
use crate::record::{Header, Offset, Partition, Record};

/// An object that lacks one of these is a value. Many have the first three, and hardly any `tstype`.
const MARKS: [&str; 5] = ["topic", "partition", "offset", "tstype", "payload"];
const ERRORS: [&str; 2] = ["key_error", "payload_error"];
const OTHERS: [&str; 6] = ["ts", "broker", "headers", "key", "key_schema_id", "value_schema_id"];

pub(super) enum Reading {
    Record(Specimen),
    /// kcat was told to decode the record and failed, so the bytes are not there.
    Undecoded,
    /// It has an envelope's fields, and this fault.
    Lookalike(String),
    Other,
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

pub(super) fn read(text: &[u8]) -> Reading {
    // kcat leaves bytes that are not UTF-8 raw in its strings. With each byte taken as one
    // character the line is JSON, and `narrow` gives the bytes back.
    let wide: String = text.iter().copied().map(char::from).collect();
    let Ok(fields) = serde_json::from_str::<Fields>(&wide) else { return Reading::Other };
    if !MARKS.iter().all(|name| fields.contains_key(*name)) {
        return Reading::Other;
    }
    let known = [&MARKS[..], &ERRORS, &OTHERS].concat();
    if fields.keys().any(|name| !known.contains(&name.as_str())) {
        return Reading::Lookalike("it has a field that kcat does not write".into());
    }
    if ERRORS.iter().any(|name| fields.contains_key(*name)) {
        return Reading::Undecoded;
    }
    specimen(&fields).map_or_else(Reading::Lookalike, Reading::Record)
}

fn specimen(fields: &Fields) -> Result<Specimen, String> {
    let content = |name| fields.get(name).and_then(|raw| bytes(raw));
    let record = Record {
        mark: None,
        partition: Partition::new(field::<String>(fields, "topic")?, field(fields, "partition")?),
        offset: Offset(field(fields, "offset")?),
        timestamp: field::<Option<i64>>(fields, "ts")?.unwrap_or(-1),
        key: content("key"),
        value: content("payload"),
    };
    let headers = fields.get("headers").map_or(Some(Vec::new()), |raw| headers(raw));
    Ok((record, headers.ok_or("its headers are not a list of names and values")?))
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
