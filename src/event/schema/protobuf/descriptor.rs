//! The parts of a compiled `.proto` file that decide how bytes are read. `prost-types` has all the
//! other parts, but drops editions and their features.

use prost_reflect::prost::Message;
use prost_reflect::prost_types::{EnumDescriptorProto, UninterpretedOption};

/// The editions whose features are known here, each with its number in a compiled file.
pub(super) const EDITIONS: [(&str, i32); 2] = [("2023", 1000), ("2024", 1001)];

#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct File {
    #[prost(string, tag = 2)]
    pub(super) package: String,
    #[prost(string, repeated, tag = 3)]
    pub(super) imports: Vec<String>,
    /// Positions in `imports`.
    #[prost(uint32, repeated, tag = 10)]
    pub(super) public_imports: Vec<u32>,
    #[prost(message, repeated, tag = 4)]
    pub(super) messages: Vec<MessageType>,
    #[prost(message, repeated, tag = 5)]
    pub(super) enums: Vec<EnumDescriptorProto>,
    #[prost(message, repeated, tag = 7)]
    pub(super) extensions: Vec<FieldType>,
    #[prost(message, required, tag = 8)]
    pub(super) options: FileOptions,
    #[prost(string, tag = 12)]
    pub(super) syntax: String,
    #[prost(int32, optional, tag = 14)]
    pub(super) edition: Option<i32>,
}

#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct MessageType {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(message, repeated, tag = 2)]
    pub(super) fields: Vec<FieldType>,
    #[prost(message, repeated, tag = 3)]
    pub(super) messages: Vec<MessageType>,
    #[prost(message, repeated, tag = 4)]
    pub(super) enums: Vec<EnumDescriptorProto>,
    #[prost(message, repeated, tag = 6)]
    pub(super) extensions: Vec<FieldType>,
    #[prost(message, required, tag = 7)]
    options: MessageOptions,
}

#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct FieldType {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(string, tag = 2)]
    pub(super) extendee: String,
    #[prost(uint32, tag = 3)]
    pub(super) number: u32,
    #[prost(int32, tag = 4)]
    pub(super) label: i32,
    #[prost(int32, tag = 5)]
    pub(super) of: i32,
    #[prost(string, tag = 6)]
    pub(super) type_name: String,
    #[prost(message, required, tag = 8)]
    options: FieldOptions,
    #[prost(int32, optional, tag = 9)]
    pub(super) oneof: Option<i32>,
    #[prost(string, optional, tag = 10)]
    pub(super) json_name: Option<String>,
    #[prost(bool, tag = 17)]
    pub(super) proto3_optional: bool,
}

// A compiled file has each option in a field of its own. The parser leaves them `written`.

#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct FileOptions {
    #[prost(message, required, tag = 50)]
    features: Features,
    #[prost(message, repeated, tag = 999)]
    written: Vec<UninterpretedOption>,
}

#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
struct MessageOptions {
    #[prost(bool, tag = 1)]
    message_set_wire_format: bool,
    #[prost(bool, tag = 7)]
    map_entry: bool,
    #[prost(message, repeated, tag = 999)]
    written: Vec<UninterpretedOption>,
}

#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
struct FieldOptions {
    #[prost(message, required, tag = 21)]
    features: Features,
    #[prost(message, repeated, tag = 999)]
    written: Vec<UninterpretedOption>,
}

/// The other features choose between encodings that are all read, or only add checks.
#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
struct Features {
    #[prost(int32, optional, tag = 1)]
    field_presence: Option<i32>,
}

impl File {
    /// Whether a field that holds its default value is set, unless the field says otherwise.
    pub(super) fn has_presence(&self) -> bool {
        presence(&self.options.features, &self.options.written)
            .unwrap_or(self.edition.is_some() || self.syntax != "proto3")
    }
}

impl MessageType {
    /// Confluent's Java serializer registers a map as a message with this option written out.
    pub(super) fn is_map_entry(&self) -> bool {
        self.options.map_entry || value(&self.options.written, "map_entry") == Some("true")
    }

    pub(super) fn is_compiled_map_entry(&self) -> bool {
        self.options.map_entry
    }

    pub(super) fn is_message_set(&self) -> bool {
        self.options.message_set_wire_format
            || value(&self.options.written, "message_set_wire_format") == Some("true")
    }
}

impl FieldType {
    pub(super) fn has_presence(&self) -> Option<bool> {
        presence(&self.options.features, &self.options.written)
    }
}

fn presence(features: &Features, written: &[UninterpretedOption]) -> Option<bool> {
    const IMPLICIT: i32 = 2;
    let written = value(written, "field_presence").map(|value| !matches!(value, "IMPLICIT" | "2"));
    written.or(features.field_presence.map(|presence| presence != IMPLICIT))
}

/// Finds `name = value`, `outer.name = value` or `outer = { name: value }`.
fn value<'a>(options: &'a [UninterpretedOption], name: &str) -> Option<&'a str> {
    options.iter().find_map(|option| {
        let path = option.name.iter().map(|part| &*part.name_part);
        let value = option.aggregate_value().split(' ').chain([option.identifier_value()]);
        path.chain(value).skip_while(|word| *word != name).skip(1).find(|w| !matches!(*w, "" | ":"))
    })
}
