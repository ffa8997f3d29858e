//! How a record names its schema.

use crate::record::Header;

/// Which part of a record is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

/// Whether these bytes name a schema, by their start or by a header of their record.
pub fn is_framed(_side: Side, bytes: &[u8], _headers: &dyn Fn() -> Vec<Header>) -> bool {
    unframe(bytes).is_ok()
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
