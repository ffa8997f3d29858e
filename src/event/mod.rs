//! Turns a record into the body of `POST /events`. Pure: one record always gives the same bytes.

pub mod schema;
mod value;

#[cfg(test)]
mod tests;

use serde::Serialize;

use crate::record::Record;
use value::Data;

/// The settings that decide what a record's event looks like.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub app: Option<String>,
    /// The topic, when unset.
    pub event_name: Option<String>,
    pub dedupe_prefix: String,
    pub value_format: ValueFormat,
    pub tombstones: Tombstones,
    pub max_record_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueFormat {
    Json,
    Text,
    Base64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tombstones {
    Deliver,
    Skip,
}

/// What becomes of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The request's body.
    Deliver(Vec<u8>),
    /// Settled without a request.
    Skip,
    /// Why it cannot be an event. The reason holds none of the record's bytes.
    Poison(String),
}

/// The fields of Duraton's `POST /events`, in the order in which its SDK writes them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    app: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Data<'a>>,
    dedupe_id: std::fmt::Arguments<'a>,
}

/// Covers the fields around `data`, so that a usual body is allocated once.
const ENVELOPE_BYTES: usize = 256;

impl Shape {
    pub fn event(&self, record: &Record) -> Outcome {
        let data = match record.value.as_deref().map(|value| self.data(value)) {
            None => None,
            Some(Ok(data)) => data,
            Some(Err(reason)) => return Outcome::Poison(reason),
        };
        if data.is_none() && self.tombstones == Tombstones::Skip {
            return Outcome::Skip;
        }
        let mut body = Vec::with_capacity(data.as_ref().map_or(0, Data::len) + ENVELOPE_BYTES);
        let event = Event {
            name: self.event_name.as_deref().unwrap_or(&record.partition.topic),
            app: self.app.as_deref(),
            data,
            dedupe_id: format_args!("{}{}:{}", self.dedupe_prefix, record.partition, record.offset),
        };
        match serde_json::to_writer(&mut body, &event) {
            Ok(()) => Outcome::Deliver(body),
            Err(error) => Outcome::Poison(format!("the event cannot be written as JSON: {error}")),
        }
    }

    fn data<'a>(&self, value: &'a [u8]) -> Result<Option<Data<'a>>, String> {
        if value.len() > self.max_record_bytes {
            return Err(format!(
                "the value is {} bytes, over the {} that duraton.maxRecordBytes \
                 (--max-record-bytes) allows",
                value.len(),
                self.max_record_bytes
            ));
        }
        Data::read(value, self.value_format)
    }
}
