//! Turns descriptors into tables that threads share without counting references.

use std::collections::{BTreeMap, HashMap};

use prost_reflect::prost_types::FieldDescriptorProto;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::{DescriptorPool, EnumDescriptor, Kind, MessageDescriptor};

use super::super::output::literal;
use super::well_known::WellKnown;

pub(super) type MessageId = usize;

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) messages: Vec<Message>,
    pub(super) by_name: HashMap<String, MessageId>,
    /// The JSON text for each number of each enum.
    pub(super) enums: Vec<BTreeMap<i64, String>>,
}

#[derive(Debug)]
pub(super) struct Message {
    pub(super) fields: BTreeMap<u32, Field>,
    pub(super) has_oneof: bool,
    pub(super) well_known: Option<WellKnown>,
}

#[derive(Debug)]
pub(super) struct Field {
    /// The text before the value, such as `"orderId":`.
    pub(super) label: String,
    pub(super) of: Type,
    pub(super) target: Target,
    pub(super) count: Count,
    pub(super) oneof: Option<i32>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Scalar,
    /// The enum `NullValue`, whatever its number.
    Null,
    Enum(usize),
    Message(MessageId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Count {
    /// Its default value means that it is not set.
    Implicit,
    Optional,
    List,
    Map,
}

impl Plan {
    pub(super) fn new(pool: &DescriptorPool) -> Self {
        let by_name = positions(pool.all_messages().map(|message| message.full_name().into()));
        let enum_ids = positions(pool.all_enums().map(|symbols| symbols.full_name().into()));
        let target = |kind| match kind {
            Kind::Message(message) => Target::Message(by_name[message.full_name()]),
            Kind::Enum(null) if null.full_name() == "google.protobuf.NullValue" => Target::Null,
            Kind::Enum(symbols) => Target::Enum(enum_ids[symbols.full_name()]),
            _ => Target::Scalar,
        };
        let messages = pool.all_messages().map(|each| message(&each, &target)).collect();
        Self { messages, enums: pool.all_enums().map(|each| symbols(&each)).collect(), by_name }
    }
}

fn positions(names: impl Iterator<Item = String>) -> HashMap<String, usize> {
    names.zip(0..).collect()
}

fn message(message: &MessageDescriptor, target: &impl Fn(Kind) -> Target) -> Message {
    let field = |name: &str, proto: &FieldDescriptorProto, kind: Kind, presence| Field {
        label: format!("{}:", literal(name)),
        of: match kind {
            Kind::Message(_) => Type::Message,
            Kind::Enum(_) => Type::Enum,
            _ => proto.r#type(),
        },
        count: match (proto.label(), &kind) {
            (Label::Repeated, Kind::Message(entry)) if entry.is_map_entry() => Count::Map,
            (Label::Repeated, _) => Count::List,
            _ if presence => Count::Optional,
            _ => Count::Implicit,
        },
        target: target(kind),
        oneof: proto.oneof_index.filter(|_| !proto.proto3_optional()),
    };
    let own = message.fields().map(|own| {
        let proto = own.field_descriptor_proto();
        (own.number(), field(own.json_name(), proto, own.kind(), own.supports_presence()))
    });
    let added = message.extensions().map(|added| {
        let proto = added.field_descriptor_proto();
        (added.number(), field(added.json_name(), proto, added.kind(), true))
    });
    let fields: BTreeMap<_, _> = own.chain(added).collect();
    Message {
        has_oneof: fields.values().any(|field| field.oneof.is_some()),
        well_known: WellKnown::named(message.full_name()),
        fields,
    }
}

fn symbols(symbols: &EnumDescriptor) -> BTreeMap<i64, String> {
    // Backwards, so that the first of several aliases stays.
    let declared = symbols.enum_descriptor_proto().value.iter().rev();
    declared.map(|value| (value.number().into(), literal(value.name()))).collect()
}
