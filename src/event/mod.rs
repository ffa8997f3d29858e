//! Turns a record into the body of `POST /events`. Pure: one record always gives the same bytes.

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
