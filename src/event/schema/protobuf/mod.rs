//! Decodes a Protobuf message straight into its canonical JSON.
//!
//! `prost-reflect`'s `DynamicMessage` is not used: two bytes of an empty message become a tree node
//! dozens of times their size, its maps come out in hash order, and each `Any` starts its depth
//! count afresh. This decoder holds only the places of fields beside the output.

mod files;
mod plan;

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::prost_types::field_descriptor_proto::Type;

use super::codec::{Input, Output, Written, civil, deeper, text, unzigzag};
pub use plan::Plan;
use plan::{Count, Field, Message, MessageId, Target, WellKnown, camel_case};

/// Ten thousand years.
const MAX_DURATION_SECONDS: u64 = 315_576_000_000;
const REDEFINED: &str = "its schema gives a google.protobuf type other fields than it has";

pub fn decode(plan: &Plan, payload: &[u8], max_bytes: usize) -> Result<String, String> {
    let (mut input, wire) = (Input(payload), Wire(payload));
    let id = plan.indexed(&mut input)?;
    Place::try_from(payload.len()).map_err(|_| "it is longer than a message can be")?;
    let places = wire.scan(input.0, Vec::new())?;
    let mut decoder = Decoder { plan, wire, out: Output::new(payload, max_bytes) };
    decoder.message(id, places, 0)?;
    decoder.out.finish()
}

struct Decoder<'a> {
    plan: &'a Plan,
    wire: Wire<'a>,
    out: Output,
}

impl<'a> Decoder<'a> {
    /// `places` are those of the message's fields, in the order of the wire.
    fn message(&mut self, id: MessageId, places: Vec<Place>, depth: usize) -> Written {
        let message = &self.plan.messages[id];
        if let Some(well_known) = message.well_known {
            return self.well_known(well_known, message, places, depth);
        }
        self.out.raw("{")?;
        self.members(message, places, deeper(depth)?)?;
        self.out.raw("}")
    }

    fn members(&mut self, message: &Message, mut places: Vec<Place>, depth: usize) -> Written {
        let wire = self.wire;
        self.resolve_oneofs(message, &mut places);
        places.sort_unstable_by_key(|&place| (wire.number(place), place));
        let mut shared_labels = None;
        for places in places.chunk_by(|&a, &b| wire.number(a) == wire.number(b)) {
            let number = wire.number(places[0]);
            if let Some(field) = message.fields.get(&number)
                && self.is_set(field, places)?
            {
                self.out.separate()?;
                if field.shares_label
                    && !shared_labels.get_or_insert_with(BTreeSet::new).insert(&field.label)
                {
                    // A reader would keep only one of two members with the same name.
                    let open = field.label.strip_suffix("\":").unwrap_or_default();
                    self.out.display(format_args!("{open}#{number}\":"))?;
                } else {
                    self.out.raw(&field.label)?;
                }
                self.field(field, places, depth)?;
            }
        }
        Ok(())
    }

    /// Drops what a later member of the same oneof has replaced.
    fn resolve_oneofs(&self, message: &Message, places: &mut Vec<Place>) {
        if !message.has_oneof {
            return;
        }
        let oneof = |place| message.fields.get(&self.wire.number(place))?.oneof;
        let mut last_runs = BTreeMap::new();
        for &place in places.iter() {
            if let Some(oneof) = oneof(place) {
                let start = last_runs.entry(oneof).or_insert(place);
                if self.wire.number(*start) != self.wire.number(place) {
                    *start = place;
                }
            }
        }
        places.retain(|&place| oneof(place).is_none_or(|oneof| place >= last_runs[&oneof]));
    }

    fn is_set(&self, field: &Field, places: &[Place]) -> Result<bool, String> {
        Ok(match field.count {
            Count::Implicit => !self.scalar(field, places.last().copied())?.is_default(),
            Count::List if packed_as(field.of).is_some() => {
                places.iter().any(|&place| !matches!(self.wire.value(place), Ok(Raw::Sized([]))))
            }
            _ => true,
        })
    }

    /// Writes the value that the field has after all of its `places`, which may be none.
    fn field(&mut self, field: &Field, places: &[Place], depth: usize) -> Written {
        match (field.count, field.target) {
            (Count::Map, Target::Message(entry)) => {
                self.map(&self.plan.messages[entry], places, deeper(depth)?)
            }
            (Count::List, _) => self.list(field, places, deeper(depth)?),
            _ => self.single(field, places, depth),
        }
    }

    fn single(&mut self, field: &Field, places: &[Place], depth: usize) -> Written {
        match field.target {
            Target::Message(id) => self.message(id, self.wire.fields(places)?, depth),
            _ => self.write(field, self.scalar(field, places.last().copied())?),
        }
    }

    fn scalar(&self, field: &Field, place: Option<Place>) -> Result<Scalar<'a>, String> {
        let absent = || packed_as(field.of).map_or(Raw::Sized(&[]), |it| Raw::Number(it, 0));
        Scalar::read(field.of, place.map_or_else(|| Ok(absent()), |place| self.wire.value(place))?)
    }

    fn write(&mut self, field: &Field, scalar: Scalar) -> Written {
        match (field.target, scalar) {
            (Target::Null, _) => self.out.raw("null"),
            (Target::Enum(id), Scalar::Narrow(number))
                if let Some(symbol) = self.plan.enums[id].get(&number) =>
            {
                self.out.raw(symbol)
            }
            _ => scalar.write(&mut self.out),
        }
    }

    fn list(&mut self, field: &Field, places: &[Place], depth: usize) -> Written {
        self.out.raw("[")?;
        for &place in places {
            if let Some(wire_type) = packed_as(field.of)
                && let Raw::Sized(items) = self.wire.value(place)?
            {
                let mut items = Input(items);
                while !items.0.is_empty() {
                    self.out.separate()?;
                    let item = raw(&mut items, 0, wire_type, 0)?;
                    self.write(field, Scalar::read(field.of, item)?)?;
                }
            } else {
                self.out.separate()?;
                self.single(field, &[place], depth)?;
            }
        }
        self.out.raw("]")
    }

    fn map(&mut self, entry: &Message, places: &[Place], depth: usize) -> Written {
        let (Some(key), Some(value)) = (entry.fields.get(&1), entry.fields.get(&2)) else {
            return Err(MISMATCH.into());
        };
        let wire = self.wire;
        let mut entries: Vec<(Option<Place>, Place)> = Vec::new();
        for &place in places {
            let key_place = wire.last(&wire.fields(&[place])?, 1);
            // Entries with no key are the shortest, and all but the last are replaced anyway.
            if key_place.is_none() {
                entries.pop_if(|(before, _)| before.is_none());
            }
            self.scalar(key, key_place)?;
            entries.push((key_place, place));
        }
        // Of entries with one key the last counts, so it is sorted first and survives.
        entries.sort_unstable_by_key(|&(at, place)| (self.scalar(key, at).ok(), !place));
        entries.dedup_by_key(|&mut (at, _)| self.scalar(key, at).ok());

        self.out.raw("{")?;
        for (key_place, place) in entries {
            self.out.separate()?;
            self.scalar(key, key_place)?.write_key(&mut self.out)?;
            let mut parts = wire.fields(&[place])?;
            parts.retain(|&part| wire.number(part) == 2);
            self.single(value, &parts, depth)?;
        }
        self.out.raw("}")
    }
}

/// The `google.protobuf` types that have a JSON form of their own.
impl<'a> Decoder<'a> {
    fn well_known(
        &mut self,
        which: WellKnown,
        message: &Message,
        mut places: Vec<Place>,
        depth: usize,
    ) -> Written {
        let wire = self.wire;
        match which {
            WellKnown::Any => self.any(&places, deeper(depth)?),
            WellKnown::Timestamp => self.timestamp(&places),
            WellKnown::Duration => self.duration(&places),
            WellKnown::FieldMask => self.field_mask(&places),
            WellKnown::Wrapper => {
                // A wrapper adds no depth, so one redefined to hold itself would never end.
                let field = message.fields.get(&1).filter(|field| !is_one_message(field));
                places.retain(|&place| wire.number(place) == 1);
                self.field(field.ok_or(REDEFINED)?, &places, depth)
            }
            WellKnown::Value => {
                self.resolve_oneofs(message, &mut places);
                let known = |&place| message.fields.get_key_value(&wire.number(place));
                let Some((&number, field)) = places.iter().rev().find_map(known) else {
                    return self.out.raw("null");
                };
                if let Target::Message(id) = field.target
                    && !matches!(self.plan.messages[id].well_known, Some(WellKnown::Wrapper))
                {
                    return Err(REDEFINED.into());
                }
                places.retain(|&place| wire.number(place) == number);
                self.field(field, &places, depth)
            }
        }
    }

    fn any(&mut self, places: &[Place], depth: usize) -> Written {
        let (url, body) = (text(self.bytes(places, 1)?)?, self.bytes(places, 2)?);
        if url.is_empty() && body.is_empty() {
            return self.out.raw("{}");
        }
        self.out.raw("{\"@type\":")?;
        self.out.value(url)?;
        let name = url.rsplit_once('/').map_or(url, |(_, name)| name);
        if let Some(&id) = self.plan.by_name.get(name)
            && self.plan.messages[id].message_set.is_none()
        {
            let (message, places) = (&self.plan.messages[id], self.wire.scan(body, Vec::new())?);
            if message.well_known.is_some() {
                self.out.raw(",\"value\":")?;
                self.message(id, places, depth)?;
            } else {
                self.members(message, places, depth)?;
            }
        } else {
            // A schema need not import what its `Any` holds, and the rest of the record is sound.
            self.out.raw(",\"value\":")?;
            self.out.base64(body)?;
        }
        self.out.raw("}")
    }

    fn timestamp(&mut self, places: &[Place]) -> Written {
        let (seconds, nanos) = self.seconds_and_nanos(places)?;
        let at = civil(seconds, nanos).ok_or("a Timestamp is outside the years 1 to 9999")?;
        self.out.quoted(format_args!("{at:.0}{}Z", fraction(nanos.unsigned_abs())))
    }

    fn duration(&mut self, places: &[Place]) -> Written {
        let (seconds, nanos) = self.seconds_and_nanos(places)?;
        let sign = if seconds < 0 || nanos < 0 { "-" } else { "" };
        let signs_differ = seconds.signum() * i64::from(nanos.signum()) < 0;
        let (seconds, nanos) = (seconds.unsigned_abs(), nanos.unsigned_abs());
        if signs_differ || seconds > MAX_DURATION_SECONDS || nanos >= 1_000_000_000 {
            return Err("a Duration is out of range".into());
        }
        self.out.quoted(format_args!("{sign}{seconds}{}s", fraction(nanos)))
    }

    fn field_mask(&mut self, places: &[Place]) -> Written {
        let mut paths = String::new();
        let wire = self.wire;
        for (index, &place) in places.iter().filter(|&&place| wire.number(place) == 1).enumerate() {
            if index > 0 {
                paths.push(',');
            }
            paths += &camel_case(text(wire.value(place)?.body()?)?);
        }
        self.out.value(paths)
    }

    fn bytes(&self, places: &[Place], number: u32) -> Result<&'a [u8], String> {
        self.wire.last(places, number).map_or(Ok(&[]), |place| self.wire.value(place)?.body())
    }

    fn seconds_and_nanos(&self, places: &[Place]) -> Result<(i64, i32), String> {
        let varint = |number| match self.wire.last(places, number).map(|at| self.wire.value(at)) {
            None => Ok(0),
            Some(Ok(Raw::Number(VARINT, value))) => Ok(value),
            Some(other) => other.and(Err(MISMATCH.into())),
        };
        Ok((varint(1)?.cast_signed(), varint(2)? as i32))
    }
}

fn is_one_message(field: &Field) -> bool {
    matches!(field.target, Target::Message(_)) && !matches!(field.count, Count::List | Count::Map)
}

/// With 0, 3, 6 or 9 digits, whichever is the least that loses nothing.
fn fraction(nanos: u32) -> String {
    match nanos {
        0 => String::new(),
        _ if nanos.is_multiple_of(1_000_000) => format!(".{:03}", nanos / 1_000_000),
        _ if nanos.is_multiple_of(1000) => format!(".{:06}", nanos / 1000),
        _ => format!(".{nanos:09}"),
    }
}

/// Where a field's tag starts in the payload. Four bytes, since a field can be as short as two and
/// the decoder holds one of these for each.
type Place = u32;

#[derive(Clone, Copy)]
enum Raw<'a> {
    /// A wire type, and the bits that were read in it.
    Number(u32, u64),
    Sized(&'a [u8]),
    Group(&'a [u8]),
}

const MISMATCH: &str = "a field is not encoded as its type asks";

impl<'a> Raw<'a> {
    /// What lies inside a message, a string or a packed list.
    fn body(self) -> Result<&'a [u8], String> {
        match self {
            Self::Sized(body) | Self::Group(body) => Ok(body),
            _ => Err(MISMATCH.into()),
        }
    }
}

/// Finds the fields in the payload, without knowing their types.
#[derive(Clone, Copy)]
struct Wire<'a>(&'a [u8]);

impl<'a> Wire<'a> {
    /// Adds the place of each field in `body`, which is a part of the payload.
    fn scan(self, body: &'a [u8], mut places: Vec<Place>) -> Result<Vec<Place>, String> {
        let mut input = Input(body);
        while !input.0.is_empty() {
            places.push((input.0.as_ptr().addr() - self.0.as_ptr().addr()) as Place);
            let (number, wire_type) = tag(&mut input)?;
            raw(&mut input, number, wire_type, 0)?;
        }
        Ok(places)
    }

    /// The fields of a message. One that is written in several parts is their concatenation.
    fn fields(self, parts: &[Place]) -> Result<Vec<Place>, String> {
        parts
            .iter()
            .try_fold(Vec::new(), |places, &part| self.scan(self.value(part)?.body()?, places))
    }

    fn number(self, place: Place) -> u32 {
        // The scan that found the place has read this tag, so the zero is never used.
        tag(&mut Input(&self.0[place as usize..])).map_or(0, |(number, _)| number)
    }

    fn value(self, place: Place) -> Result<Raw<'a>, String> {
        let mut input = Input(&self.0[place as usize..]);
        let (number, wire_type) = tag(&mut input)?;
        raw(&mut input, number, wire_type, 0)
    }

    /// The place that counts for a field that is not repeated.
    fn last(self, places: &[Place], number: u32) -> Option<Place> {
        places.iter().copied().rfind(|&place| self.number(place) == number)
    }
}

fn tag(input: &mut Input) -> Result<(u32, u32), String> {
    match u32::try_from(input.varint()?) {
        Ok(tag @ 8..) => Ok((tag >> 3, tag & 7)),
        _ => Err("a field number is out of range".into()),
    }
}

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const SIZED: u32 = 2;
const START_GROUP: u32 = 3;
const END_GROUP: u32 = 4;
const FIXED32: u32 = 5;

fn raw<'a>(
    input: &mut Input<'a>,
    number: u32,
    wire_type: u32,
    depth: usize,
) -> Result<Raw<'a>, String> {
    match wire_type {
        VARINT => Ok(Raw::Number(VARINT, input.varint()?)),
        FIXED64 => Ok(Raw::Number(FIXED64, u64::from_le_bytes(input.array()?))),
        FIXED32 => Ok(Raw::Number(FIXED32, u32::from_le_bytes(input.array()?).into())),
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

/// Ordered, for the keys of a map.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scalar<'a> {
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
fn packed_as(of: Type) -> Option<u32> {
    match of {
        Type::String | Type::Bytes | Type::Message | Type::Group => None,
        Type::Double | Type::Fixed64 | Type::Sfixed64 => Some(FIXED64),
        Type::Float | Type::Fixed32 | Type::Sfixed32 => Some(FIXED32),
        _ => Some(VARINT),
    }
}

impl<'a> Scalar<'a> {
    /// The casts cut a varint down to 32 bits, as the format defines.
    fn read(of: Type, raw: Raw<'a>) -> Result<Self, String> {
        Ok(match (of, raw) {
            (Type::Bool, Raw::Number(VARINT, n)) => Self::Bool(n != 0),
            (Type::Int32 | Type::Enum, Raw::Number(VARINT, n)) => Self::Narrow((n as i32).into()),
            (Type::Uint32, Raw::Number(VARINT, n)) => Self::Narrow((n as u32).into()),
            (Type::Sint32, Raw::Number(VARINT, n)) => Self::Narrow(unzigzag((n as u32).into())),
            (Type::Fixed32, Raw::Number(FIXED32, n)) => Self::Narrow(n.cast_signed()),
            (Type::Sfixed32, Raw::Number(FIXED32, n)) => Self::Narrow((n as i32).into()),
            (Type::Int64, Raw::Number(VARINT, n)) | (Type::Sfixed64, Raw::Number(FIXED64, n)) => {
                Self::Wide(n.cast_signed().into())
            }
            (Type::Uint64, Raw::Number(VARINT, n)) | (Type::Fixed64, Raw::Number(FIXED64, n)) => {
                Self::Wide(n.into())
            }
            (Type::Sint64, Raw::Number(VARINT, n)) => Self::Wide(unzigzag(n).into()),
            (Type::Float, Raw::Number(FIXED32, bits)) => Self::FloatBits(bits as u32),
            (Type::Double, Raw::Number(FIXED64, bits)) => Self::DoubleBits(bits),
            (Type::String, Raw::Sized(bytes)) => Self::String(bytes),
            (Type::Bytes, Raw::Sized(bytes)) => Self::Bytes(bytes),
            _ => return Err(MISMATCH.into()),
        })
    }

    fn is_default(self) -> bool {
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

    fn write(self, out: &mut Output) -> Written {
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

    fn write_key(self, out: &mut Output) -> Written {
        match self {
            Self::Bool(value) => out.quoted(value),
            Self::Narrow(value) => out.quoted(value),
            Self::Wide(_) | Self::String(_) => self.write(out),
            _ => Err("a map has keys of a type that cannot be a key".into()),
        }?;
        out.raw(":")
    }
}
