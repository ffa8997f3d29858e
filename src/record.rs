//! A record and the coordinates that name it.

use std::fmt;
use std::sync::Arc;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

/// One partition of one topic. Prints as `topic:partition`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Partition {
    pub topic: Arc<str>,
    pub index: i32,
}

impl Partition {
    pub fn new(topic: impl Into<Arc<str>>, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.topic, self.index)
    }
}

/// Where one record stands in its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Offset(pub i64);

/// The next offset to read, which is what a group commits. It is a type of its own so that
/// committing a record's offset in place of the one after it does not compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position(pub i64);

impl Offset {
    /// The position from which this record is read again.
    pub fn at(self) -> Position {
        Position(self.0)
    }

    /// The position that leaves this record behind.
    pub fn after(self) -> Position {
        Position(self.0.saturating_add(1))
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Sets the dedupe ids of a replaced log apart from those of the old one. Written as eight hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mark(pub u32);

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

impl From<Mark> for String {
    fn from(mark: Mark) -> Self {
        mark.to_string()
    }
}

impl TryFrom<String> for Mark {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mark = u32::from_str_radix(&text, 16).ok().map(Self);
        mark.filter(|mark| mark.to_string() == text).ok_or("a mark is eight hex digits")
    }
}

/// A record's default dedupe id: `topic:partition:offset`, or `topic@mark:partition:offset`.
pub fn default_id(partition: &Partition, mark: Option<Mark>, offset: Offset) -> impl fmt::Display {
    fmt::from_fn(move |f| match mark {
        Some(mark) => write!(f, "{}@{mark}:{}:{offset}", partition.topic, partition.index),
        None => write!(f, "{partition}:{offset}"),
    })
}

/// The most events that a split may make of one record.
pub const MAX_PARTS: u32 = 10_000;

/// The parts of a split record that were refused. It is stored in a poison copy, as
/// `1,4-6;split=HASH`, with sixteen hex digits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedParts {
    pub indexes: RangeSet<u32>,
    /// Of the split's text. Under another split the indexes would mean other parts.
    pub split_hash: u64,
}

impl RefusedParts {
    /// As `1,4-6`.
    pub fn list(&self) -> String {
        let each = self.indexes.iter().map(|range| match range.len() {
            1 => range.start.to_string(),
            _ => format!("{}-{}", range.start, range.end - 1),
        });
        Vec::from_iter(each).join(",")
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (list, hash) = text.split_once(";split=")?;
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let (first, last) = (first.parse::<u32>().ok()?, last.parse::<u32>().ok()?);
            (first <= last && last < MAX_PARTS).then(|| first..last + 1)
        };
        let indexes = list.split(',').map(range).collect::<Option<_>>()?;
        Some(Self { indexes, split_hash: u64::from_str_radix(hash, 16).ok()? })
    }
}

impl fmt::Display for RefusedParts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{};split={:016x}", self.list(), self.split_hash)
    }
}

/// A Kafka record. It owns its bytes, so holding one through a stall pins no fetch buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub partition: Partition,
    pub offset: Offset,
    /// Set where its log replaced another.
    pub mark: Option<Mark>,
    /// Epoch milliseconds, or -1 where the record has none.
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// One of a record's headers. A name may repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// Whether it is made of the characters of a topic, a key, a variable or a host, and has any.
pub fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_plain_char)
}

pub fn is_plain_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

/// Everything, one topic, or one partition. Written `TOPIC[:PARTITION]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    pub topic: Option<String>,
    pub partition: Option<i32>,
}

impl Selector {
    pub fn matches(&self, partition: &Partition) -> bool {
        self.topic.as_ref().is_none_or(|topic| **topic == *partition.topic)
            && self.partition.is_none_or(|index| index == partition.index)
    }

    /// Whether it matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        (self.topic.is_none() || self.topic == other.topic)
            && (self.partition.is_none() || self.partition == other.partition)
    }
}

impl std::str::FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (topic, index) =
            text.split_once(':').map_or((text, None), |(t, index)| (t, Some(index)));
        let partition = index.map(|index| index.parse().ok().filter(|index| *index >= 0).ok_or(()));
        match partition.transpose() {
            Ok(partition) if is_plain(topic) => Ok(Self { topic: Some(topic.into()), partition }),
            _ => Err("write TOPIC or TOPIC:PARTITION, as in orders:0".into()),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.topic.as_deref().unwrap_or("all partitions"))?;
        self.partition.iter().try_for_each(|index| write!(f, ":{index}"))
    }
}
