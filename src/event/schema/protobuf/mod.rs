//! Protobuf behind Confluent's message indexes, which say which message of the file was written.

mod built_in;
mod descriptor;
mod files;
mod plan;
mod scalar;
mod text;
mod walk;
mod well_known;
mod wire;

#[cfg(test)]
mod tests;

use std::collections::HashSet;

use prost_reflect::prost_types::field_descriptor_proto::Type;

use super::Source;
use super::input::Input;
use super::output::Output;
use descriptor::{FieldType, MessageType};
use files::{Files, MESSAGE_SET};
use plan::{MessageId, Plan, Target, join};
use walk::Walk;
use wire::Wire;

#[derive(Debug)]
pub(super) struct Protobuf {
    plan: Plan,
    top_level: Vec<Declared>,
}

/// A message of the schema's own file.
#[derive(Debug)]
struct Declared {
    id: MessageId,
    /// False for what the compiler makes of a `map<…>` field or a group in a text.
    java_counts: bool,
    is_map_entry: bool,
    nested: Vec<Declared>,
}

impl Protobuf {
    pub(super) fn compile(source: &Source) -> Result<Self, String> {
        let files = Files::load(source)?;
        let (plan, indexed) = (Plan::new(&files)?, files.indexed()?);
        let file = &indexed.file;
        let top_level = declared(
            &plan,
            indexed.compiled,
            &file.package,
            &file.messages,
            file.extensions.iter(),
        )?;
        Ok(Self { plan, top_level })
    }

    pub(super) fn warning(&self) -> Option<String> {
        let found = [self.disputed_index(&self.top_level), self.shared_label()];
        found.into_iter().flatten().reduce(|first, second| format!("{first}. Also, {second}"))
    }

    /// Names the first index that is a message to Java, and another message to other clients.
    fn disputed_index(&self, among: &[Declared]) -> Option<String> {
        let mut pairs = among.iter().filter(|message| message.java_counts).zip(among);
        let Some((java, other)) =
            pairs.find(|(java, other)| java.id != other.id && !other.is_map_entry)
        else {
            return among.iter().find_map(|message| self.disputed_index(&message.nested));
        };
        let [java, other] = [java, other].map(|message| &self.plan.messages[message.id].name);
        Some(format!(
            "clients disagree on a message index, and Java's meaning is used: a record of {other} \
             from a client that counts map entries and groups, as Python's does, is read as \
             {java}. If such a client writes it, make it a top-level message"
        ))
    }

    /// Names the first JSON name that two fields have, in a message that a record can hold.
    fn shared_label(&self) -> Option<String> {
        let (mut seen, mut next) = (HashSet::new(), Vec::new());
        let mut declared = Vec::from_iter(&self.top_level);
        while let Some(message) = declared.pop() {
            next.push(message.id);
            declared.extend(&message.nested);
        }
        while let Some(id) = next.pop() {
            let message = &self.plan.messages[id];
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

    pub(super) fn decode(&self, payload: &[u8], max_bytes: usize) -> Result<String, String> {
        let mut input = Input(payload);
        let id = self.indexed(&mut input)?;
        let (wire, mut places) = (Wire::new(payload)?, Vec::new());
        wire.scan(input.0, &mut places)?;
        let mut walk = Walk { plan: &self.plan, wire, out: Output::new(payload, max_bytes) };
        walk.message(id, places, 0)?;
        walk.out.finish()
    }

    fn indexed(&self, input: &mut Input) -> Result<MessageId, String> {
        let mut found = None;
        match input.zigzag()? {
            0 => found = self.top_level.first(),
            // A huge count runs out of nested messages within a few turns.
            count => {
                for _ in 0..count {
                    let among = found.map_or(&self.top_level, |outer: &Declared| &outer.nested);
                    found = usize::try_from(input.zigzag()?).ok().and_then(|index| {
                        // Java counts the messages in the text. Clients that count in a descriptor
                        // include map entries, which shows when the index is too high for Java.
                        let mut java = among.iter().filter(|message| message.java_counts);
                        java.nth(index).or(among.get(index).filter(|other| !other.is_map_entry))
                    });
                    if found.is_none() {
                        break;
                    }
                }
            }
        }
        Ok(found.ok_or("its message indexes name no message of the schema")?.id)
    }
}

fn declared<'a>(
    plan: &Plan,
    compiled: bool,
    scope: &str,
    messages: &[MessageType],
    fields: impl Iterator<Item = &'a FieldType>,
) -> Result<Vec<Declared>, String> {
    let groups = fields.filter(|field| field.of == Type::Group as i32);
    let groups: HashSet<_> = groups.map(|field| &field.type_name).collect();
    let one = |message: &MessageType| {
        let name = join(scope, &message.name);
        let id = *plan.by_name.get(&name).ok_or_else(|| format!("{name} is not defined"))?;
        if let Some(set) = plan.messages[id].message_set {
            return Err(format!("{} {MESSAGE_SET}", plan.messages[set].name));
        }
        let fields = message.fields.iter().chain(&message.extensions);
        Ok(Declared {
            id,
            java_counts: compiled
                || !(message.is_compiled_map_entry() || groups.contains(&message.name)),
            is_map_entry: message.is_map_entry(),
            nested: declared(plan, compiled, &name, &message.messages, fields)?,
        })
    };
    messages.iter().map(one).collect()
}
