//! Finds the fields in Protobuf's wire format, without knowing their types.

use super::super::deeper;
use super::super::input::Input;

/// Where a field's tag starts in the payload. Four bytes, since a field can be as short as two and
/// the walk holds one of these for each.
pub(super) type Place = u32;

#[derive(Clone, Copy)]
pub(super) enum Raw<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    Sized(&'a [u8]),
    Group(&'a [u8]),
}

pub(super) const MISMATCH: &str = "a field is not encoded as its type asks";

impl<'a> Raw<'a> {
    /// What lies inside a message, a string or a packed list.
    pub(super) fn body(self) -> Result<&'a [u8], String> {
        match self {
            Self::Sized(body) | Self::Group(body) => Ok(body),
            _ => Err(MISMATCH.into()),
        }
    }

    pub(super) fn varint(self) -> Result<u64, String> {
        match self {
            Self::Varint(value) => Ok(value),
            _ => Err(MISMATCH.into()),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Wire<'a>(&'a [u8]);

impl<'a> Wire<'a> {
    pub(super) fn new(payload: &'a [u8]) -> Result<Self, String> {
        Place::try_from(payload.len()).map_err(|_| "it is longer than a message can be")?;
        Ok(Self(payload))
    }

    /// Adds the place of each field in `body`, which is a part of the payload.
    pub(super) fn scan(self, body: &'a [u8], places: &mut Vec<Place>) -> Result<(), String> {
        let mut input = Input(body);
        while !input.0.is_empty() {
            places.push((input.0.as_ptr().addr() - self.0.as_ptr().addr()) as Place);
            let (number, wire_type) = tag(&mut input)?;
            raw(&mut input, number, wire_type, 0)?;
        }
        Ok(())
    }

    /// The fields of a message. One that is written in several parts is their concatenation.
    pub(super) fn fields(self, parts: &[Place]) -> Result<Vec<Place>, String> {
        let mut places = Vec::new();
        for &part in parts {
            self.scan(self.value(part)?.body()?, &mut places)?;
        }
        Ok(places)
    }

    pub(super) fn number(self, place: Place) -> u32 {
        // The scan that found the place has read this tag, so the zero is never used.
        tag(&mut Input(&self.0[place as usize..])).map_or(0, |(number, _)| number)
    }

    pub(super) fn value(self, place: Place) -> Result<Raw<'a>, String> {
        let mut input = Input(&self.0[place as usize..]);
        let (number, wire_type) = tag(&mut input)?;
        raw(&mut input, number, wire_type, 0)
    }

    /// The place that counts for a field that is not repeated.
    pub(super) fn last(self, places: &[Place], number: u32) -> Option<Place> {
        places.iter().copied().rfind(|&place| self.number(place) == number)
    }
}

fn tag(input: &mut Input) -> Result<(u32, u32), String> {
    match u32::try_from(input.varint()?) {
        Ok(tag @ 8..) => Ok((tag >> 3, tag & 7)),
        _ => Err("a field number is out of range".into()),
    }
}

pub(super) const VARINT: u32 = 0;
pub(super) const FIXED64: u32 = 1;
const SIZED: u32 = 2;
const START_GROUP: u32 = 3;
const END_GROUP: u32 = 4;
pub(super) const FIXED32: u32 = 5;

pub(super) fn raw<'a>(
    input: &mut Input<'a>,
    number: u32,
    wire_type: u32,
    depth: usize,
) -> Result<Raw<'a>, String> {
    match wire_type {
        VARINT => input.varint().map(Raw::Varint),
        FIXED64 => input.array().map(u64::from_le_bytes).map(Raw::Fixed64),
        FIXED32 => input.array().map(u32::from_le_bytes).map(Raw::Fixed32),
        SIZED => {
            let length = input.varint()?;
            input.take(length).map(Raw::Sized)
        }
        START_GROUP => {
            let start = input.0;
            loop {
                let body = &start[..start.len() - input.0.len()];
                match tag(input)? {
                    (end, END_GROUP) if end == number => return Ok(Raw::Group(body)),
                    (number, wire_type) => raw(input, number, wire_type, deeper(depth)?)?,
                };
            }
        }
        _ => Err("a tag has a wire type that cannot stand there".into()),
    }
}
