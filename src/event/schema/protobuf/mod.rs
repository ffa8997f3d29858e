//! Protobuf behind Confluent's message indexes, which say which message of the file was written.

mod built_in;
mod files;
mod plan;
mod scalar;
mod walk;
mod well_known;
mod wire;

#[cfg(test)]
mod tests;

use prost_reflect::prost_types::DescriptorProto;

use super::Source;
use super::input::Input;
use super::output::Output;
use plan::{MessageId, Plan};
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
    /// Made by the compiler for a `map<…>` field, and so not in the text.
    implied: bool,
    nested: Vec<Declared>,
}

impl Protobuf {
    pub(super) fn compile(source: &Source) -> Result<Self, String> {
        let (pool, root) = files::load(source)?;
        let plan = Plan::new(&pool);
        let top_level = declared(&plan, root.package(), &root.message_type)?;
        Ok(Self { plan, top_level })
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
                        let mut written = among.iter().filter(|message| !message.implied);
                        written.nth(index).or(among.get(index).filter(|message| !message.implied))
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

fn declared(
    plan: &Plan,
    scope: &str,
    messages: &[DescriptorProto],
) -> Result<Vec<Declared>, String> {
    let dot = if scope.is_empty() { "" } else { "." };
    let one = |message: &DescriptorProto| {
        let name = format!("{scope}{dot}{}", message.name());
        Ok(Declared {
            id: *plan.by_name.get(&name).ok_or_else(|| format!("{name} is not defined"))?,
            implied: message.options.as_ref().is_some_and(|options| options.map_entry()),
            nested: declared(plan, &name, &message.nested_type)?,
        })
    };
    messages.iter().map(one).collect()
}
