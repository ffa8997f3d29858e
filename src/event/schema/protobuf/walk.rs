//! Walks a Protobuf message straight into its canonical JSON.
//!
//! `prost-reflect`'s `DynamicMessage` is not used: two bytes of an empty message become a tree node
//! dozens of times their size, its maps come out in hash order, and each `Any` starts its depth
//! count afresh. This walk holds only the places of fields beside the output.

use std::collections::{BTreeMap, BTreeSet};

use super::super::deeper;
use super::super::input::Input;
use super::super::output::{Output, Written};
use super::plan::{Count, Field, Message, MessageId, Plan, Target};
use super::scalar::{Scalar, absent, packed_as};
use super::wire::{self, MISMATCH, Place, Raw, Wire};

pub(super) struct Walk<'a> {
    pub(super) plan: &'a Plan,
    pub(super) wire: Wire<'a>,
    pub(super) out: Output,
}

impl<'a> Walk<'a> {
    /// `places` are those of the message's fields, in the order of the wire.
    pub(super) fn message(&mut self, id: MessageId, places: Vec<Place>, depth: usize) -> Written {
        let message = &self.plan.messages[id];
        if let Some(well_known) = message.well_known {
            return self.well_known(well_known, message, places, depth);
        }
        self.out.raw("{")?;
        self.members(message, places, deeper(depth)?)?;
        self.out.raw("}")
    }

    pub(super) fn members(
        &mut self,
        message: &Message,
        mut places: Vec<Place>,
        depth: usize,
    ) -> Written {
        let wire = self.wire;
        self.settle_oneofs(message, &mut places);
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
    pub(super) fn settle_oneofs(&self, message: &Message, places: &mut Vec<Place>) {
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
    pub(super) fn field(&mut self, field: &Field, places: &[Place], depth: usize) -> Written {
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
        Scalar::read(field.of, place.map_or(Ok(absent(field.of)), |place| self.wire.value(place))?)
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
                    let item = wire::raw(&mut items, 0, wire_type, 0)?;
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
