//! Resolves the names in a schema's files, and makes the tables that the decoder reads.
//!
//! `prost-reflect`'s pool is not used: it refuses field names and chains of `import public` that
//! `protoc` accepts, and panics on an edition. The registry has checked the schema already, so only
//! what would make a reading ambiguous is an error here.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;

use prost_reflect::prost_types::EnumDescriptorProto;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};

use super::super::codec::{Input, Source, check_name, literal};
use super::files::{FieldType, FileId, Files, MESSAGE_SET, MessageType};

pub type MessageId = usize;

#[derive(Debug, Default)]
pub struct Plan {
    pub messages: Vec<Message>,
    pub by_name: HashMap<String, MessageId>,
    /// The JSON text for each number of each enum.
    pub enums: Vec<BTreeMap<i64, String>>,
    /// The messages that the first index chooses from.
    top_level: Vec<MessageId>,
}

#[derive(Debug)]
pub struct Message {
    name: String,
    pub fields: BTreeMap<u32, Field>,
    pub has_oneof: bool,
    pub well_known: Option<WellKnown>,
    /// The MessageSet that it is, or can hold at any depth. Such a message is never decoded.
    pub message_set: Option<MessageId>,
    /// False for what the compiler makes of a `map<…>` field or a group in a text.
    java_counts: bool,
    is_map_entry: bool,
    nested: Vec<MessageId>,
}

#[derive(Debug)]
pub struct Field {
    /// The text before the value, such as `"orderId":`.
    pub label: String,
    /// Another field of its message has the same label.
    pub shares_label: bool,
    pub of: Type,
    pub target: Target,
    pub count: Count,
    pub oneof: Option<i32>,
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Scalar,
    /// The enum `NullValue`, whatever its number.
    Null,
    Enum(usize),
    Message(MessageId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// Its default value means that it is not set.
    Implicit,
    Optional,
    List,
    Map,
}

#[derive(Clone, Copy, Debug)]
pub enum WellKnown {
    Any,
    Timestamp,
    Duration,
    FieldMask,
    Value,
    /// Written as its first field alone: the wrappers, `Struct` and `ListValue`.
    Wrapper,
}

impl WellKnown {
    fn named(full_name: &str) -> Option<Self> {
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

/// The plan so far, and what is needed to add the fields to it.
struct Builder<'a> {
    files: &'a Files,
    plan: Plan,
    types: HashMap<String, (FileId, Target)>,
    /// What the latest file declares, and has yet to be added.
    scopes: Vec<Scope<'a>>,
}

/// Fields, with the full name of what they are declared in, and their message unless they are
/// extensions.
type Scope<'a> = (String, Option<MessageId>, &'a [FieldType]);

impl Plan {
    pub fn compile(source: &Source) -> Result<Self, String> {
        let (files, mut top_levels) = (&Files::load(source)?, Vec::new());
        let mut builder =
            Builder { files, plan: Self::default(), types: HashMap::new(), scopes: Vec::new() };
        for (id, loaded) in files.all.iter().enumerate() {
            let (file, visible) = (&loaded.file, files.visible_from(id));
            builder.scopes.push((file.package.clone(), None, &file.extensions));
            let fields = [&file.extensions[..], &[]];
            top_levels.push(builder.declare(
                id,
                &file.package,
                &file.messages,
                &file.enums,
                fields,
            )?);
            for (scope, message, fields) in take(&mut builder.scopes) {
                for field in fields {
                    builder.add_field(&visible, file.has_presence(), &scope, message, field)?;
                }
            }
        }
        let mut plan = Self { top_level: take(&mut top_levels[files.indexed()?]), ..builder.plan };
        plan.messages.iter_mut().for_each(mark_shared_labels);
        plan.mark_holders_of_message_sets();
        plan.refuse_message_sets(&plan.top_level)?;
        Ok(plan)
    }

    /// Reads Confluent's message indexes, which say which message of the file was written.
    pub fn indexed(&self, input: &mut Input) -> Result<MessageId, String> {
        let count = input.zigzag()?;
        let mut found = self.top_level.first().filter(|_| count == 0);
        // A huge count runs out of nested messages within a few turns.
        for _ in 0..count {
            let among = found.map_or(&self.top_level, |&outer| &self.messages[outer].nested);
            found = usize::try_from(input.zigzag()?).ok().and_then(|index| {
                // Java counts the messages in the text. Clients that count in a descriptor include
                // map entries, which shows when the index is too high for Java.
                let mut java = among.iter().filter(|&&id| self.messages[id].java_counts);
                java.nth(index).or(among.get(index).filter(|&&id| !self.messages[id].is_map_entry))
            });
            if found.is_none() {
                break;
            }
        }
        Ok(*found.ok_or("its message indexes name no message of the schema")?)
    }

    pub fn warning(&self) -> Option<String> {
        let found = [self.disputed_index(&self.top_level), self.shared_label()];
        found.into_iter().flatten().reduce(|first, second| format!("{first}. Also, {second}"))
    }

    /// Names the first index that is a message to Java, and another message to other clients.
    fn disputed_index(&self, among: &[MessageId]) -> Option<String> {
        let among = || among.iter().map(|&id| &self.messages[id]);
        let mut pairs = among().filter(|message| message.java_counts).zip(among());
        let Some((java, other)) =
            pairs.find(|(java, other)| java.name != other.name && !other.is_map_entry)
        else {
            return among().find_map(|message| self.disputed_index(&message.nested));
        };
        let (java, other) = (&java.name, &other.name);
        Some(format!(
            "clients disagree on a message index, and Java's meaning is used: a record of {other} \
             from a client that counts map entries and groups, as Python's does, is read as \
             {java}. If such a client writes it, make it a top-level message"
        ))
    }

    /// Names the first JSON name that two fields have, in a message that a record can hold.
    fn shared_label(&self) -> Option<String> {
        let (mut seen, mut next) = (HashSet::new(), Vec::new());
        let mut declared = self.top_level.clone();
        while let Some(id) = declared.pop() {
            next.push(id);
            declared.extend(&self.messages[id].nested);
        }
        while let Some(id) = next.pop() {
            let message = &self.messages[id];
            for field in message.fields.values().filter(|_| !seen.contains(&id)) {
                if field.shares_label {
                    return Some(format!(
                        "several fields of {} have the JSON name {}. Where a record sets more \
                         than one, each later one has `#` and its number after the name. Give \
                         each its own json_name",
                        message.name,
                        field.label.trim_end_matches(':')
                    ));
                }
                if let Target::Message(held) = field.target {
                    next.push(held);
                }
            }
            seen.insert(id);
        }
        None
    }

    fn refuse_message_sets(&self, among: &[MessageId]) -> Result<(), String> {
        among.iter().try_for_each(|&id| match self.messages[id].message_set {
            Some(set) => Err(format!("{} {MESSAGE_SET}", self.messages[set].name)),
            None => self.refuse_message_sets(&self.messages[id].nested),
        })
    }

    fn mark_holders_of_message_sets(&mut self) {
        let (mut holders, mut next) = (vec![Vec::new(); self.messages.len()], Vec::new());
        for (id, message) in self.messages.iter().enumerate() {
            next.extend(message.message_set);
            for field in message.fields.values() {
                if let Target::Message(held) = field.target {
                    holders[held].push(id);
                }
            }
        }
        while let Some(held) = next.pop() {
            for holder in take(&mut holders[held]) {
                self.messages[holder].message_set = self.messages[held].message_set;
                next.push(holder);
            }
        }
    }
}

impl<'a> Builder<'a> {
    /// Gives the ids of `messages`. `fields` are the fields and the extensions beside them.
    fn declare(
        &mut self,
        file: FileId,
        scope: &str,
        messages: &'a [MessageType],
        enums: &[EnumDescriptorProto],
        fields: [&[FieldType]; 2],
    ) -> Result<Vec<MessageId>, String> {
        check_name(scope.len())?;
        for symbols in enums {
            let name = join(scope, symbols.name());
            let is_null = name == "google.protobuf.NullValue";
            let target = if is_null { Target::Null } else { Target::Enum(self.plan.enums.len()) };
            self.name(file, &name, target)?;
            // Backwards, so that the first of several aliases stays.
            let values = symbols.value.iter().rev();
            let values = values.map(|value| (value.number().into(), literal(value.name())));
            self.plan.enums.push(values.collect());
        }
        let groups = fields.into_iter().flatten().filter(|field| field.of == Type::Group as i32);
        let groups: HashSet<_> = groups.map(|field| &field.type_name).collect();
        let mut ids = Vec::new();
        for message in messages {
            let (name, id) = (join(scope, &message.name), self.plan.messages.len());
            self.name(file, &name, Target::Message(id))?;
            self.plan.by_name.entry(name.clone()).or_insert(id);
            self.plan.messages.push(Message {
                name: name.clone(),
                fields: BTreeMap::new(),
                has_oneof: false,
                well_known: WellKnown::named(&name),
                message_set: message.is_message_set().then_some(id),
                java_counts: self.files.all[file].compiled
                    || !(message.is_compiled_map_entry() || groups.contains(&message.name)),
                is_map_entry: message.is_map_entry(),
                nested: Vec::new(),
            });
            let fields = [&message.fields[..], &message.extensions];
            self.plan.messages[id].nested =
                self.declare(file, &name, &message.messages, &message.enums, fields)?;
            self.scopes.extend([(name.clone(), Some(id), fields[0]), (name, None, fields[1])]);
            ids.push(id);
        }
        Ok(ids)
    }

    fn name(&mut self, file: FileId, name: &str, target: Target) -> Result<(), String> {
        check_name(name.len())?;
        // The files after the schema's own may repeat a type that it brought under another file
        // name.
        if self.types.insert(name.into(), (file, target)).is_some() && file <= self.files.root {
            return Err(format!("{name} is defined twice"));
        }
        Ok(())
    }

    /// Looks in `scope` first, and then in each scope around it.
    fn find(&self, visible: &HashSet<FileId>, mut scope: &str, name: &str) -> Option<Target> {
        let get = |name: &str| Some(self.types.get(name).filter(|(at, _)| visible.contains(at))?.1);
        if let Some(full) = name.strip_prefix('.') {
            return get(full);
        }
        loop {
            let found = get(&join(scope, name));
            if found.is_some() || scope.is_empty() {
                return found;
            }
            scope = scope.rsplit_once('.').map_or("", |(outer, _)| outer);
        }
    }

    fn add_field(
        &mut self,
        visible: &HashSet<FileId>,
        file_has_presence: bool,
        scope: &str,
        message: Option<MessageId>,
        field: &FieldType,
    ) -> Result<(), String> {
        let (FieldType { name, number, type_name, extendee, .. }, is_extension) =
            (field, message.is_none());
        let (id, json_name) = match message {
            Some(id) => (id, field.json_name.clone().unwrap_or_else(|| camel_case(name))),
            None => match self.find(visible, scope, extendee) {
                Some(Target::Message(id)) => (id, format!("[{}]", join(scope, name))),
                // It declares an option, for a message that our `descriptor.proto` is too old to
                // have.
                _ if extendee.contains("google.protobuf.") => return Ok(()),
                _ => {
                    return Err(format!(
                        "it extends {extendee}, which it does not define or import"
                    ));
                }
            },
        };
        let (of, target) = match (Type::try_from(field.of), self.find(visible, scope, type_name)) {
            (_, Some(target @ Target::Message(_))) => (Type::Message, target),
            (_, Some(target)) => (Type::Enum, target),
            (Ok(of), None) if !matches!(of, Type::Message | Type::Group | Type::Enum) => {
                (of, Target::Scalar)
            }
            _ => {
                let name = join(scope, name);
                return Err(format!("the type {type_name:?} of {name} is not defined or imported"));
            }
        };
        let count = match (field.label == Label::Repeated as i32, target) {
            (true, Target::Message(id)) if self.plan.messages[id].is_map_entry => Count::Map,
            (true, _) => Count::List,
            (false, Target::Message(_)) => Count::Optional,
            _ if is_extension || field.oneof.is_some() || field.proto3_optional => Count::Optional,
            _ if field.has_presence().unwrap_or(file_has_presence) => Count::Optional,
            _ => Count::Implicit,
        };
        let (label, oneof) =
            (format!("{}:", literal(&json_name)), field.oneof.filter(|_| !field.proto3_optional));
        let message = &mut self.plan.messages[id];
        message.has_oneof |= oneof.is_some();
        let field = Field { label, shares_label: false, of, target, count, oneof };
        // Unrelated files may give their options the same number, and options are never read.
        let is_option = is_extension && message.name.starts_with("google.protobuf.");
        if message.fields.insert(*number, field).is_some() && !is_option {
            return Err(format!("{} has two fields with the number {number}", message.name));
        }
        Ok(())
    }
}

fn mark_shared_labels(message: &mut Message) {
    let mut fields: Vec<_> = message.fields.values_mut().collect();
    fields.sort_unstable_by(|a, b| a.label.cmp(&b.label));
    for same in fields.chunk_by_mut(|a, b| a.label == b.label).filter(|same| same.len() > 1) {
        same.iter_mut().for_each(|field| field.shares_label = true);
    }
}

fn join(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.into() } else { format!("{scope}.{name}") }
}

pub fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut joined = String::from_iter(words.next());
    for mut letters in words.map(str::chars) {
        joined.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        joined.extend(letters);
    }
    joined
}
