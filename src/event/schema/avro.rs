//! Decodes Avro bytes straight into JSON text.
//!
//! `apache-avro`'s reader is not used: it builds a tree of values many times the size of the
//! record, and its allocation limit is one for the process and counts each length alone. Here every
//! step writes output, so the output's limit bounds memory and time together, even for a block of a
//! billion nulls.

use std::collections::{HashMap, HashSet};

use num_bigint::{BigInt, Sign};
use serde_json::Value;

use super::codec::{
    Input, Output, Source, Written, check_name, civil, deeper, literal, text, uuid,
};

/// About 2,400 digits. Turning binary into decimal digits takes more than linear time.
const MAX_DECIMAL_BYTES: usize = 1024;
/// Past this an exponent stands for the zeros.
const MAX_PLAIN_SCALE: usize = 1000;

#[derive(Debug)]
pub struct Avro {
    nodes: Vec<Node>,
    root: NodeId,
}

impl Avro {
    pub fn compile(source: &Source) -> Result<Self, String> {
        let mut compiler = Compiler::default();
        for (name, text) in &source.references {
            compiler.read(text).map_err(|why| format!("in the reference {name:?}, {why}"))?;
        }
        let root = compiler.read(&source.text)?;
        Ok(Self { nodes: compiler.nodes, root })
    }

    pub fn decode(&self, payload: &[u8], max_bytes: usize) -> Result<String, String> {
        let mut out = Output::new(payload, max_bytes);
        if let Node::Bytes(meaning) = self.nodes[self.root] {
            // Confluent's serializer leaves out the length when the whole schema is `bytes`.
            write_binary(&mut out, meaning, payload)?;
            return out.finish();
        }
        let mut decoder = Decoder { nodes: &self.nodes, input: Input(payload), out };
        decoder.value(self.root, 0)?;
        match decoder.input.0.len() {
            0 => decoder.out.finish(),
            left => Err(format!("the schema leaves {left} of its {} bytes unread", payload.len())),
        }
    }
}

type NodeId = usize;

#[derive(Debug)]
enum Node {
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
enum Integer {
    Plain,
    Date,
    Time { digits: u8 },
    Timestamp { digits: u8, zone: &'static str },
}

/// What `bytes` or a `fixed` stands for.
#[derive(Clone, Copy, Debug)]
enum Binary {
    Plain,
    Decimal { scale: usize },
    BigDecimal,
    Uuid,
    Duration,
}

/// Compiles a schema and its references into a table of nodes, with every name resolved.
///
/// Registries hold what Java's parser accepts, and `apache-avro`'s refuses some of that: names in
/// other scripts, wrong defaults, a type of the null namespace that is named from inside another.
/// So only what decides how bytes are read is looked at, by Java's rules.
#[derive(Default)]
struct Compiler {
    nodes: Vec<Node>,
    /// By full name.
    named: HashMap<String, NodeId>,
}

impl Compiler {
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

struct Decoder<'a> {
    nodes: &'a [Node],
    input: Input<'a>,
    out: Output,
}

impl Decoder<'_> {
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
                write_integer(&mut self.out, *meaning, int.into())
            }
            Node::Long(meaning) => write_integer(&mut self.out, *meaning, self.input.zigzag()?),
            Node::Float => self.out.float(f32::from_le_bytes(self.input.array()?)),
            Node::Double => self.out.float(f64::from_le_bytes(self.input.array()?)),
            Node::String => self.string(),
            Node::Bytes(meaning) => write_binary(&mut self.out, *meaning, sized(&mut self.input)?),
            Node::Fixed(size, meaning) => {
                write_binary(&mut self.out, *meaning, self.input.take(*size as u64)?)
            }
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
                self.blocks(|decoder| decoder.value(*item, depth))?;
                self.out.raw("]")
            }
            Node::Map(value) => {
                let depth = deeper(depth)?;
                self.out.raw("{")?;
                self.blocks(|decoder| {
                    decoder.string()?;
                    decoder.out.raw(":")?;
                    decoder.value(*value, depth)
                })?;
                self.out.raw("}")
            }
        }
    }

    fn string(&mut self) -> Written {
        self.out.string(text(sized(&mut self.input)?)?)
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

fn write_integer(out: &mut Output, meaning: Integer, count: i64) -> Written {
    let at = |digits: u8| {
        let per_second = 10_i64.pow(digits.into());
        let nanos = count.rem_euclid(per_second) * (1_000_000_000 / per_second);
        civil(count.div_euclid(per_second), i32::try_from(nanos).ok()?)
    };
    let readable = match meaning {
        Integer::Plain => None,
        Integer::Date => civil(count.saturating_mul(86_400), 0).map(|day| out.quoted(day.date())),
        Integer::Time { digits } => at(digits)
            .filter(|at| at.date() == jiff::civil::date(1970, 1, 1))
            .map(|at| out.quoted(format_args!("{:.*}", digits.into(), at.time()))),
        Integer::Timestamp { digits, zone } => {
            at(digits).map(|at| out.quoted(format_args!("{at:.*}{zone}", digits.into())))
        }
    };
    readable.unwrap_or_else(|| out.value(count))
}

fn write_binary(out: &mut Output, meaning: Binary, bytes: &[u8]) -> Written {
    let mut input = Input(bytes);
    match meaning {
        Binary::Plain => out.base64(bytes),
        Binary::Decimal { scale } => write_decimal(out, bytes, scale as i128),
        Binary::BigDecimal => {
            let (unscaled, scale) = (sized(&mut input)?, input.zigzag()?);
            if !input.0.is_empty() {
                return Err("a big-decimal has bytes after its scale".into());
            }
            write_decimal(out, unscaled, scale.into())
        }
        Binary::Uuid => out.quoted(uuid(u128::from_be_bytes(input.array()?))),
        Binary::Duration => {
            let mut part = || input.array().map(u32::from_le_bytes);
            let (months, days, millis) = (part()?, part()?, part()?);
            out.quoted(format_args!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000))
        }
    }
}

fn write_decimal(out: &mut Output, unscaled: &[u8], scale: i128) -> Written {
    if unscaled.len() > MAX_DECIMAL_BYTES {
        return Err(format!("a decimal is longer than {MAX_DECIMAL_BYTES} bytes"));
    }
    let unscaled = BigInt::from_signed_bytes_be(unscaled);
    match usize::try_from(scale) {
        Ok(0) => out.display(unscaled),
        Ok(scale @ ..=MAX_PLAIN_SCALE) => {
            let sign = if unscaled.sign() == Sign::Minus { "-" } else { "" };
            let digits = format!("{:01$}", unscaled.magnitude(), scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            out.display(format_args!("{sign}{whole}.{fraction}"))
        }
        _ => out.display(format_args!("{unscaled}e{}", -scale)),
    }
}
