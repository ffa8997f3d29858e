//! Decodes what a schema registry's serializers write into JSON text. Pure: fetching is elsewhere.

mod avro;
mod calendar;
pub mod framing;
mod input;
mod output;
mod protobuf;

#[cfg(test)]
mod tests;

use serde_json::value::RawValue;

use crate::verdict::Failure;
use avro::Avro;
pub use framing::Side;
use protobuf::Protobuf;

/// How many arrays and objects may lie inside each other.
pub const MAX_DEPTH: usize = 128;

/// A namespace is copied into every name below it, so a long one multiplies.
const MAX_NAME_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Avro,
    Protobuf,
    Json,
}

/// A schema as the registry holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub kind: Kind,
    pub text: String,
    /// The name and text of all that it refers to, directly or not, each after its own references.
    pub references: Vec<(String, String)>,
}

/// Why there is no schema for an id.
#[derive(Clone, Debug)]
pub enum Missing {
    /// The registry has no such id, or its schema can't be used.
    Unknown(String),
    /// Asking again may help.
    Unavailable(Failure),
}

#[derive(Debug)]
pub struct Schema(Decoder);

#[derive(Debug)]
enum Decoder {
    Avro(Avro),
    Protobuf(Protobuf),
    Json,
}

impl Schema {
    pub fn compile(source: &Source) -> Result<Self, String> {
        let decoder = match source.kind {
            Kind::Avro => Avro::compile(source).map(Decoder::Avro),
            Kind::Protobuf => Protobuf::compile(source).map(Decoder::Protobuf),
            // The payload describes itself, and is not validated.
            Kind::Json => Ok(Decoder::Json),
        };
        decoder.map(Self).map_err(|why| {
            // The parsers quote what they refuse, which can be most of the schema.
            let why = &why[..why.floor_char_boundary(MAX_NAME_BYTES)];
            format!("the {:?} schema cannot be used: {why}", source.kind)
        })
    }

    /// What its user should know, though it decodes.
    pub fn warning(&self) -> Option<String> {
        match &self.0 {
            Decoder::Protobuf(protobuf) => protobuf.warning(),
            Decoder::Avro(_) | Decoder::Json => None,
        }
    }

    /// Gives JSON text of at most `max_bytes`, or a reason that holds none of the payload.
    pub fn decode(&self, payload: &[u8], max_bytes: usize) -> Result<String, String> {
        let (format, decoded) = match &self.0 {
            Decoder::Avro(avro) => ("Avro", avro.decode(payload, max_bytes)),
            Decoder::Protobuf(protobuf) => ("Protobuf", protobuf.decode(payload, max_bytes)),
            Decoder::Json => ("JSON", json(payload, max_bytes)),
        };
        decoded.map_err(|why| format!("the {format} data cannot be decoded: {why}"))
    }
}

fn json(payload: &[u8], max_bytes: usize) -> Result<String, String> {
    if payload.len() > max_bytes {
        return Err(output::too_large(max_bytes));
    }
    let text = input::text(payload)?;
    // A syntax error gives a fixed phrase and a position, and quotes none of the input.
    serde_json::from_str::<&RawValue>(text.strip_prefix('\u{FEFF}').unwrap_or(text))
        .map(|json| json.get().to_owned())
        .map_err(|error| error.to_string())
}

/// The depth inside one more array or object.
fn deeper(depth: usize) -> Result<usize, String> {
    if depth < MAX_DEPTH {
        Ok(depth + 1)
    } else {
        Err(format!("it is nested more than {MAX_DEPTH} levels deep"))
    }
}

fn check_name(bytes: usize) -> Result<(), String> {
    if bytes > MAX_NAME_BYTES {
        return Err(format!("it has a name of more than {MAX_NAME_BYTES} bytes"));
    }
    Ok(())
}
