//! Compiles an Avro schema and its references into a table of nodes, with every name resolved.
//!
//! Registries hold what Java's parser accepts, and `apache-avro`'s refuses some of that: names in
//! other scripts, wrong defaults, a type of the null namespace that is named from inside another.
//! So only what decides how bytes are read is looked at, by Java's rules.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::super::output::literal;
use super::super::{Source, check_name};
use super::Avro;

pub(super) type NodeId = usize;

#[derive(Debug)]
pub(super) enum Node {
    Null,
    Boolean,
    Int(Integer),
    Long(Integer),
    Float,
    Double,
    String,
    Bytes(Binary),
    Fixed(usize, Binary),
    /// The symbols, as JSON strings.
    Enum(Vec<String>),
    Union(Vec<NodeId>),
    /// Each field with the text before its value, such as `,"id":`.
    Record(Vec<(String, NodeId)>),
    Array(NodeId),
    Map(NodeId),
}

/// What an `int` or `long` stands for. `digits` are those of a second's fraction.
#[derive(Clone, Copy, Debug)]
pub(super) enum Integer {
    Plain,
    Date,
    Time { digits: u8 },
    Timestamp { digits: u8, zone: &'static str },
}

/// What `bytes` or a `fixed` stands for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Binary {
    Plain,
    Decimal { scale: usize },
    BigDecimal,
    Uuid,
    Duration,
}

pub(super) fn compile(source: &Source) -> Result<Avro, String> {
    let mut plan = Plan::default();
    for (name, text) in &source.references {
        plan.read(text).map_err(|why| format!("in the reference {name:?}, {why}"))?;
    }
    let root = plan.read(&source.text)?;
    Ok(Avro { nodes: plan.nodes, root })
}

#[derive(Default)]
struct Plan {
    nodes: Vec<Node>,
    /// By full name.
    named: HashMap<String, NodeId>,
}

impl Plan {
    /// `serde_json` refuses text nested past 128 levels, which bounds the recursion over a schema.
    fn read(&mut self, text: &str) -> Result<NodeId, String> {
        let schema = serde_json::from_str(text.trim_start_matches('\u{FEFF}'));
        self.add(&schema.map_err(|error| format!("it is not JSON ({error})"))?, "")
    }

    fn add(&mut self, schema: &Value, namespace: &str) -> Result<NodeId, String> {
        let node = match (schema, &schema["type"]) {
            (Value::Array(branches), _) => self.union(branches, namespace)?,
            (Value::String(name), _) | (_, Value::String(name)) => {
                match (&**name, schema.is_object()) {
                    ("null", _) => Node::Null,
                    ("boolean", _) => Node::Boolean,
                    ("int", _) => Node::Int(Integer::Plain),
                    ("long", _) => Node::Long(Integer::Plain),
                    ("float", _) => Node::Float,
                    ("double", _) => Node::Double,
                    ("string", _) => Node::String,
                    ("bytes", _) => Node::Bytes(Binary::Plain),
                    ("array", true) => Node::Array(self.add(&schema["items"], namespace)?),
                    ("map", true) => Node::Map(self.add(&schema["values"], namespace)?),
                    ("record" | "error" | "enum" | "fixed", true) => {
                        return self.define(name, schema, namespace);
                    }
                    _ => return self.find(name, namespace),
                }
            }
            (_, Value::Null) => return Err("a type is missing".into()),
            (_, inner) => {
                let first_new = self.nodes.len();
                let id = self.add(inner, namespace)?;
                if id >= first_new {
                    apply_logical_type(&mut self.nodes[id], schema);
                }
                return Ok(id);
            }
        };
        self.nodes.push(node);
        let id = self.nodes.len() - 1;
        apply_logical_type(&mut self.nodes[id], schema);
        Ok(id)
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<Node, String> {
        let branches = branches.iter().map(|branch| self.add(branch, namespace));
        let branches: Vec<_> = branches.collect::<Result<_, _>>()?;
        if branches.iter().any(|&branch| matches!(self.nodes[branch], Node::Union(_))) {
            return Err("a union holds a union".into());
        }
        Ok(Node::Union(branches))
    }

    /// A name with no dot is looked for in the namespace around it, and then in the null namespace.
    fn find(&self, name: &str, namespace: &str) -> Result<NodeId, String> {
        let full = full_name(name, namespace)?;
        let found = self.named.get(&full).or_else(|| self.named.get(name));
        found.copied().ok_or_else(|| format!("{full} is not defined"))
    }

    fn define(&mut self, kind: &str, schema: &Value, namespace: &str) -> Result<NodeId, String> {
        let name = schema["name"].as_str().ok_or_else(|| format!("a type {kind:?} has no name"))?;
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(namespace))?;
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let invalid = |key| format!("{name} has no valid {key:?}");
        // The place is taken first, so that a record's fields can refer to it.
        let id = self.nodes.len();
        self.nodes.push(Node::Null);
        self.named.insert(name.clone(), id);
        self.nodes[id] = match kind {
            "fixed" => {
                Node::Fixed(count(&schema["size"]).ok_or_else(|| invalid("size"))?, Binary::Plain)
            }
            "enum" => {
                let symbols = schema["symbols"].as_array().and_then(|symbols| {
                    symbols.iter().map(|symbol| symbol.as_str().map(literal)).collect()
                });
                Node::Enum(symbols.ok_or_else(|| invalid("symbols"))?)
            }
            _ => {
                let (mut fields, mut seen) = (Vec::new(), HashSet::new());
                for field in schema["fields"].as_array().ok_or_else(|| invalid("fields"))? {
                    let label = field["name"].as_str().ok_or_else(|| invalid("fields"))?;
                    if !seen.insert(label) {
                        return Err(format!("{name} has two fields named {label:?}"));
                    }
                    let comma = if fields.is_empty() { "" } else { "," };
                    let node = self.add(&field["type"], namespace)?;
                    fields.push((format!("{comma}{}:", literal(label)), node));
                }
                Node::Record(fields)
            }
        };
        apply_logical_type(&mut self.nodes[id], schema);
        Ok(id)
    }
}

fn full_name(name: &str, namespace: &str) -> Result<String, String> {
    let full = match name.rsplit_once('.') {
        Some(("", name)) => name.into(),
        None if !namespace.is_empty() => format!("{namespace}.{name}"),
        _ => name.to_owned(),
    };
    check_name(full.len()).map(|()| full)
}

fn count(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

/// One that is unknown, invalid or on the wrong type changes nothing, as the specification asks.
fn apply_logical_type(node: &mut Node, schema: &Value) {
    let timestamp = |digits, zone| Integer::Timestamp { digits, zone };
    match (node, schema["logicalType"].as_str().unwrap_or_default()) {
        (Node::Int(meaning), "date") => *meaning = Integer::Date,
        (Node::Int(meaning), "time-millis") => *meaning = Integer::Time { digits: 3 },
        (Node::Long(meaning), "time-micros") => *meaning = Integer::Time { digits: 6 },
        (Node::Long(meaning), "timestamp-millis") => *meaning = timestamp(3, "Z"),
        (Node::Long(meaning), "timestamp-micros") => *meaning = timestamp(6, "Z"),
        (Node::Long(meaning), "timestamp-nanos") => *meaning = timestamp(9, "Z"),
        (Node::Long(meaning), "local-timestamp-millis") => *meaning = timestamp(3, ""),
        (Node::Long(meaning), "local-timestamp-micros") => *meaning = timestamp(6, ""),
        (Node::Long(meaning), "local-timestamp-nanos") => *meaning = timestamp(9, ""),
        (Node::Bytes(meaning), "big-decimal") => *meaning = Binary::BigDecimal,
        (Node::Fixed(16, meaning), "uuid") => *meaning = Binary::Uuid,
        (Node::Fixed(12, meaning), "duration") => *meaning = Binary::Duration,
        (Node::Bytes(meaning) | Node::Fixed(_, meaning), "decimal") => {
            if let Some(precision @ 1..) = count(&schema["precision"])
                && let Some(scale) = schema.get("scale").map_or(Some(0), count)
                && scale <= precision
            {
                *meaning = Binary::Decimal { scale };
            }
        }
        _ => {}
    }
}
