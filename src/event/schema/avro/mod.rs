//! Walks Avro bytes straight into JSON text.
//!
//! `apache-avro`'s reader is not used: it builds a tree of values many times the size of the record,
//! and its allocation limit is one for the process and counts each length alone. Here every step
//! writes output, so the output's limit bounds memory and time together, even for a block of a
//! billion nulls.

mod logical;
mod plan;

#[cfg(test)]
mod tests;

use super::input::{Input, text};
use super::output::{Output, Written};
use super::{Source, deeper};
use plan::{Binary, Node, NodeId};

#[derive(Debug)]
pub(super) struct Avro {
    nodes: Vec<Node>,
    root: NodeId,
}

impl Avro {
    pub(super) fn compile(source: &Source) -> Result<Self, String> {
        plan::compile(source)
    }

    pub(super) fn decode(&self, payload: &[u8], max_bytes: usize) -> Result<String, String> {
        let mut out = Output::new(payload, max_bytes);
        if let Node::Bytes(meaning) = self.nodes[self.root] {
            // Confluent's serializer leaves out the length when the whole schema is `bytes`.
            logical::binary(&mut out, meaning, payload)?;
            return out.finish();
        }
        let mut walk = Walk { nodes: &self.nodes, input: Input(payload), out };
        walk.value(self.root, 0)?;
        match walk.input.0.len() {
            0 => walk.out.finish(),
            left => Err(format!("the schema leaves {left} of its {} bytes unread", payload.len())),
        }
    }
}

struct Walk<'a> {
    nodes: &'a [Node],
    input: Input<'a>,
    out: Output,
}

impl Walk<'_> {
    fn value(&mut self, node: NodeId, depth: usize) -> Written {
        match &self.nodes[node] {
            Node::Null => self.out.raw("null"),
            Node::Boolean => match self.input.array()? {
                [0] => self.out.raw("false"),
                [1] => self.out.raw("true"),
                _ => Err("a boolean is neither 0 nor 1".into()),
            },
            Node::Int(meaning) => {
                let int = i32::try_from(self.input.zigzag()?);
                let int = int.map_err(|_| "an int is longer than 32 bits")?;
                logical::integer(&mut self.out, *meaning, int.into())
            }
            Node::Long(meaning) => logical::integer(&mut self.out, *meaning, self.input.zigzag()?),
            Node::Float => self.out.float(f32::from_le_bytes(self.input.array()?)),
            Node::Double => self.out.float(f64::from_le_bytes(self.input.array()?)),
            Node::String => self.string(),
            Node::Bytes(meaning) => {
                logical::binary(&mut self.out, *meaning, sized(&mut self.input)?)
            }
            Node::Fixed(size, meaning) => self.fixed(*size, *meaning),
            Node::Enum(symbols) => {
                let symbol = self.choose(symbols, "an enum")?;
                self.out.raw(symbol)
            }
            // No union holds a union, so this step needs no count of its own.
            Node::Union(branches) => {
                let branch = self.choose(branches, "a union")?;
                self.value(*branch, depth)
            }
            Node::Record(fields) => self.record(fields, deeper(depth)?),
            Node::Array(item) => {
                let depth = deeper(depth)?;
                self.out.raw("[")?;
                self.blocks(|walk| walk.value(*item, depth))?;
                self.out.raw("]")
            }
            Node::Map(value) => {
                let depth = deeper(depth)?;
                self.out.raw("{")?;
                self.blocks(|walk| {
                    walk.string()?;
                    walk.out.raw(":")?;
                    walk.value(*value, depth)
                })?;
                self.out.raw("}")
            }
        }
    }

    fn string(&mut self) -> Written {
        self.out.string(text(sized(&mut self.input)?)?)
    }

    fn fixed(&mut self, size: usize, meaning: Binary) -> Written {
        logical::binary(&mut self.out, meaning, self.input.take(size as u64)?)
    }

    fn choose<'c, T>(&mut self, choices: &'c [T], of: &str) -> Result<&'c T, String> {
        let index = usize::try_from(self.input.zigzag()?).ok();
        index
            .and_then(|index| choices.get(index))
            .ok_or_else(|| format!("an index is outside {of} of {}", choices.len()))
    }

    fn record(&mut self, fields: &[(String, NodeId)], depth: usize) -> Written {
        self.out.raw("{")?;
        for (label, node) in fields {
            self.out.raw(label)?;
            self.value(*node, depth)?;
        }
        self.out.raw("}")
    }

    fn blocks(&mut self, item: impl Fn(&mut Self) -> Written) -> Written {
        loop {
            let count = self.input.zigzag()?;
            if count == 0 {
                return Ok(());
            }
            let stated = if count < 0 { Some(self.input.zigzag()?) } else { None };
            let before = self.input.0.len();
            for _ in 0..count.unsigned_abs() {
                self.out.separate()?;
                item(self)?;
            }
            if stated.is_some_and(|size| usize::try_from(size) != Ok(before - self.input.0.len())) {
                return Err("a block is not of the size that it states".into());
            }
        }
    }
}

fn sized<'a>(input: &mut Input<'a>) -> Result<&'a [u8], String> {
    let length = u64::try_from(input.zigzag()?).map_err(|_| "a length is negative")?;
    input.take(length)
}
