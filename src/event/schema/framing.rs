//! How a record names its schema.

use std::borrow::Cow;
use std::fmt;

use super::codec::uuid;
use crate::record::Header;

/// Which part of a record is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Key,
    Value,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }

    fn header_name(self) -> &'static str {
        match self {
            Self::Key => "__key_schema_id",
            Self::Value => "__value_schema_id",
        }
    }

    /// The last header of the name counts, as in Confluent's Java client.
    fn header(self, headers: Vec<Header>) -> Option<Vec<u8>> {
        headers.into_iter().rfind(|header| header.name == self.header_name().as_bytes())?.value
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// Each context of a registry counts its own.
    Number(u32),
    Guid(u128),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => f.write_str(&uuid(*guid)),
        }
    }
}

pub struct Frame<'a> {
    pub id: SchemaId,
    /// What follows the id in a header: the message indexes, for Protobuf.
    indexes: Option<Vec<u8>>,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// A schema header goes before the framing, and leaves all of the bytes as the payload.
    pub fn read(side: Side, bytes: &'a [u8], headers: Vec<Header>) -> Result<Self, String> {
        let Some(header) = side.header(headers) else {
            let (id, payload) = unframe(bytes)?;
            return Ok(Self { id: SchemaId::Number(id), indexes: None, payload });
        };
        let named = match header.split_first() {
            Some((1, rest)) => (rest.split_first_chunk())
                .map(|(guid, rest)| (SchemaId::Guid(u128::from_be_bytes(*guid)), rest)),
            _ => unframe(&header).ok().map(|(id, rest)| (SchemaId::Number(id), rest)),
        };
        let (id, indexes) = named.ok_or_else(|| {
            format!("the header {} holds neither a schema's GUID nor its id", side.header_name())
        })?;
        Ok(Self { id, indexes: Some(indexes.to_vec()), payload: bytes })
    }

    /// The payload behind its message indexes, wherever those were written.
    pub fn protobuf(&self) -> Result<Cow<'a, [u8]>, String> {
        let Some(indexes) = &self.indexes else { return Ok(self.payload.into()) };
        // A count and that many indexes, as zigzag varints. Too few would be taken from the
        // payload.
        let ends = |byte: &u8| *byte < 0x80;
        let numbers = indexes.iter().filter(|byte| ends(byte)).count();
        match (indexes.first(), indexes.last()) {
            (Some(count), Some(last)) if ends(last) && usize::from(*count) + 2 == 2 * numbers => {
                Ok([indexes, self.payload].concat().into())
            }
            _ => Err("its schema header lacks Protobuf's message indexes".into()),
        }
    }
}

/// Whether these bytes name a schema, by their start or by a header of their record.
pub fn is_framed(side: Side, bytes: &[u8], headers: &dyn Fn() -> Vec<Header>) -> bool {
    matches!(bytes, [0, _, _, _, _, ..]) || side.header(headers()).is_some()
}

/// Splits Confluent's framing into the schema's id and the payload.
pub fn unframe(bytes: &[u8]) -> Result<(u32, &[u8]), String> {
    let found = match bytes {
        [0, a, b, c, d, payload @ ..] => {
            return Ok((u32::from_be_bytes([*a, *b, *c, *d]), payload));
        }
        [] | [0, ..] => "is shorter than that",
        [b'{' | b'[' | b'"', ..] => "looks like plain JSON",
        [b'O', b'b', b'j', 1, ..] => "looks like an Avro container file",
        [0xC3, 1, ..] => "looks like Avro's single-object encoding",
        [3, 0 | 5, ..] => "looks like AWS Glue's framing",
        _ => "starts with another byte",
    };
    Err(format!(
        "Confluent's framing is a zero byte and a schema id of four bytes, but this {found}"
    ))
}
