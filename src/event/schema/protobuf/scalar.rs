//! Protobuf's scalar types: how each is read from the wire and written as JSON.

use prost_reflect::prost_types::field_descriptor_proto::Type;

use super::super::input::{text, unzigzag};
use super::super::output::{Output, Written};
use super::wire::{self, MISMATCH, Raw};

/// Ordered, for the keys of a map.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scalar<'a> {
    Bool(bool),
    Narrow(i64),
    /// 64 bits, which the JSON mapping quotes.
    Wide(i128),
    FloatBits(u32),
    DoubleBits(u64),
    String(&'a [u8]),
    Bytes(&'a [u8]),
}

/// The wire type of an item in a packed list, for the types that can be packed.
pub(super) fn packed_as(of: Type) -> Option<u32> {
    match of {
        Type::String | Type::Bytes | Type::Message | Type::Group => None,
        Type::Double | Type::Fixed64 | Type::Sfixed64 => Some(wire::FIXED64),
        Type::Float | Type::Fixed32 | Type::Sfixed32 => Some(wire::FIXED32),
        _ => Some(wire::VARINT),
    }
}

/// What a field that is not on the wire reads as.
pub(super) fn absent(of: Type) -> Raw<'static> {
    match packed_as(of) {
        None => Raw::Sized(&[]),
        Some(wire::FIXED64) => Raw::Fixed64(0),
        Some(wire::FIXED32) => Raw::Fixed32(0),
        Some(_) => Raw::Varint(0),
    }
}

impl<'a> Scalar<'a> {
    /// The casts cut a varint down to 32 bits, as the format defines.
    pub(super) fn read(of: Type, raw: Raw<'a>) -> Result<Self, String> {
        Ok(match (of, raw) {
            (Type::Bool, Raw::Varint(n)) => Self::Bool(n != 0),
            (Type::Int32 | Type::Enum, Raw::Varint(n)) => Self::Narrow((n as i32).into()),
            (Type::Uint32, Raw::Varint(n)) => Self::Narrow((n as u32).into()),
            (Type::Sint32, Raw::Varint(n)) => Self::Narrow(unzigzag((n as u32).into())),
            (Type::Fixed32, Raw::Fixed32(n)) => Self::Narrow(n.into()),
            (Type::Sfixed32, Raw::Fixed32(n)) => Self::Narrow(n.cast_signed().into()),
            (Type::Int64, Raw::Varint(n)) | (Type::Sfixed64, Raw::Fixed64(n)) => {
                Self::Wide(n.cast_signed().into())
            }
            (Type::Uint64, Raw::Varint(n)) | (Type::Fixed64, Raw::Fixed64(n)) => {
                Self::Wide(n.into())
            }
            (Type::Sint64, Raw::Varint(n)) => Self::Wide(unzigzag(n).into()),
            (Type::Float, Raw::Fixed32(bits)) => Self::FloatBits(bits),
            (Type::Double, Raw::Fixed64(bits)) => Self::DoubleBits(bits),
            (Type::String, Raw::Sized(bytes)) => Self::String(bytes),
            (Type::Bytes, Raw::Sized(bytes)) => Self::Bytes(bytes),
            _ => return Err(MISMATCH.into()),
        })
    }

    pub(super) fn is_default(self) -> bool {
        matches!(
            self,
            Self::Bool(false)
                | Self::Narrow(0)
                | Self::Wide(0)
                | Self::FloatBits(0)
                | Self::DoubleBits(0)
                | Self::String([])
                | Self::Bytes([])
        )
    }

    pub(super) fn write(self, out: &mut Output) -> Written {
        match self {
            Self::Bool(value) => out.value(value),
            Self::Narrow(value) => out.value(value),
            Self::Wide(value) => out.quoted(value),
            Self::FloatBits(bits) => out.float(f32::from_bits(bits)),
            Self::DoubleBits(bits) => out.float(f64::from_bits(bits)),
            Self::String(bytes) => out.string(text(bytes)?),
            Self::Bytes(bytes) => out.base64(bytes),
        }
    }

    pub(super) fn write_key(self, out: &mut Output) -> Written {
        match self {
            Self::Bool(value) => out.quoted(value),
            Self::Narrow(value) => out.quoted(value),
            Self::Wide(_) | Self::String(_) => self.write(out),
            _ => Err("a map has keys of a type that cannot be a key".into()),
        }?;
        out.raw(":")
    }
}
