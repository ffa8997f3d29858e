//! Resolves the names in a schema's files, and makes the tables that the walk reads.
//!
//! `prost-reflect`'s pool is not used: it refuses field names and chains of `import public` that
//! `protoc` accepts, and panics on an edition. The registry has checked the schema already, so only
//! what would make a reading ambiguous is an error here.

use std::collections::{BTreeMap, HashMap, HashSet};

use prost_reflect::prost_types::EnumDescriptorProto;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};

use super::super::check_name;
use super::super::output::literal;
use super::descriptor::{FieldType, MessageType};
use super::files::{FileId, Files};
use super::well_known::WellKnown;

pub(super) type MessageId = usize;

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) messages: Vec<Message>,
    pub(super) by_name: HashMap<String, MessageId>,
    /// The JSON text for each number of each enum.
    pub(super) enums: Vec<BTreeMap<i64, String>>,
}

#[derive(Debug)]
pub(super) struct Message {
    pub(super) name: String,
    pub(super) fields: BTreeMap<u32, Field>,
    pub(super) has_oneof: bool,
    pub(super) well_known: Option<WellKnown>,
    /// The MessageSet that it is, or can hold at any depth. Such a message is never walked.
    pub(super) message_set: Option<MessageId>,
}

#[derive(Debug)]
pub(super) struct Field {
    /// The text before the value, such as `"orderId":`.
    pub(super) label: String,
    /// Another field of its message has the same label.
    pub(super) shares_label: bool,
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

/// The plan so far, and what is needed to add the fields to it.
struct Builder<'a> {
    files: &'a Files,
    plan: Plan,
    types: HashMap<String, (FileId, Target)>,
    map_entries: HashSet<MessageId>,
}

/// Fields, with the full name of what they are declared in, and their message unless they are
/// extensions.
type Scope<'a> = (String, Option<MessageId>, &'a [FieldType]);

impl Plan {
    pub(super) fn new(files: &Files) -> Result<Self, String> {
        let mut builder = Builder {
            files,
            plan: Self::default(),
            types: HashMap::new(),
            map_entries: HashSet::new(),
        };
        for (id, loaded) in files.all.iter().enumerate() {
            let (file, visible) = (&loaded.file, files.visible_from(id));
            let mut scopes = vec![(file.package.clone(), None, &file.extensions[..])];
            builder.declare(id, &file.package, &file.messages, &file.enums, &mut scopes)?;
            for (scope, message, fields) in scopes {
                for field in fields {
                    builder.add_field(&visible, file.has_presence(), &scope, message, field)?;
                }
            }
        }
        builder.plan.messages.iter_mut().for_each(mark_shared_labels);
        builder.plan.mark_holders_of_message_sets();
        Ok(builder.plan)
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
            for holder in std::mem::take(&mut holders[held]) {
                self.messages[holder].message_set = self.messages[held].message_set;
                next.push(holder);
            }
        }
    }
}

impl<'a> Builder<'a> {
    fn declare(
        &mut self,
        file: FileId,
        scope: &str,
        messages: &'a [MessageType],
        enums: &[EnumDescriptorProto],
        scopes: &mut Vec<Scope<'a>>,
    ) -> Result<(), String> {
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
        for message in messages {
            let (name, id) = (join(scope, &message.name), self.plan.messages.len());
            self.name(file, &name, Target::Message(id))?;
            self.plan.by_name.entry(name.clone()).or_insert(id);
            self.map_entries.extend(message.is_map_entry().then_some(id));
            self.plan.messages.push(Message {
                name: name.clone(),
                fields: BTreeMap::new(),
                has_oneof: false,
                well_known: WellKnown::named(&name),
                message_set: message.is_message_set().then_some(id),
            });
            self.declare(file, &name, &message.messages, &message.enums, scopes)?;
            scopes.push((name.clone(), Some(id), &message.fields));
            scopes.push((name, None, &message.extensions));
        }
        Ok(())
    }

    fn name(&mut self, file: FileId, name: &str, target: Target) -> Result<(), String> {
        check_name(name.len())?;
        // The files after the schema's own may repeat a type that it brought under another file name.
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
                // It declares an option, for a message that our `descriptor.proto` is too old to have.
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
            (true, Target::Message(entry)) if self.map_entries.contains(&entry) => Count::Map,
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

pub(super) fn join(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.into() } else { format!("{scope}.{name}") }
}

pub(super) fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut joined = String::from_iter(words.next());
    for mut letters in words.map(str::chars) {
        joined.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        joined.extend(letters);
    }
    joined
}
