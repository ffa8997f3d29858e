//! The `google.protobuf` types that have a JSON form of their own.

use super::super::calendar::civil;
use super::super::deeper;
use super::super::input::text;
use super::super::output::Written;
use super::plan::{Count, Field, Message, Target, camel_case};
use super::walk::Walk;
use super::wire::Place;

#[derive(Clone, Copy, Debug)]
pub(super) enum WellKnown {
    Any,
    Timestamp,
    Duration,
    FieldMask,
    Value,
    /// Written as its first field alone: the wrappers, `Struct` and `ListValue`.
    Wrapper,
}

impl WellKnown {
    pub(super) fn named(full_name: &str) -> Option<Self> {
        Some(match full_name.strip_prefix("google.protobuf.")? {
            "Any" => Self::Any,
            "Timestamp" => Self::Timestamp,
            "Duration" => Self::Duration,
            "FieldMask" => Self::FieldMask,
            "Value" => Self::Value,
            "Struct" | "ListValue" | "BoolValue" | "StringValue" | "BytesValue" | "FloatValue"
            | "DoubleValue" | "Int32Value" | "Int64Value" | "UInt32Value" | "UInt64Value" => {
                Self::Wrapper
            }
            _ => return None,
        })
    }
}

/// Ten thousand years.
const MAX_DURATION_SECONDS: u64 = 315_576_000_000;
const REDEFINED: &str = "its schema gives a google.protobuf type other fields than it has";

impl<'a> Walk<'a> {
    pub(super) fn well_known(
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
                self.settle_oneofs(message, &mut places);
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
            let (message, mut places) = (&self.plan.messages[id], Vec::new());
            self.wire.scan(body, &mut places)?;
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
        let varint = |number| {
            self.wire.last(places, number).map_or(Ok(0), |place| self.wire.value(place)?.varint())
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
