//! Compiles an Avro schema and its references into a table of nodes, with every name resolved.

use std::collections::HashMap;
use std::sync::Once;

use apache_avro::schema::{DecimalSchema, FixedSchema, InnerDecimalSchema, Name, UuidSchema};
use apache_avro::{AvroResult, Schema, validator};
use serde_json::{Value, json};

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
    accept_any_name();
    let mut fields = Vec::new();
    for (name, text) in &source.references {
        let schema = read(text).map_err(|why| format!("in the reference {name:?}, {why}"))?;
        fields.push(json!({"name": format!("_{}", fields.len()), "type": schema}));
    }
    fields.push(json!({"name": "root", "type": read(&source.text)?}));
    // As the fields of one record they are parsed in order. The crate's own list parser goes in
    // hash order, and so only sometimes finds a type that another reference defines inside itself.
    let all = json!({"type": "record", "name": "_SchemaWithReferences", "fields": fields});
    let all = Schema::parse(all).map_err(|error| error.to_string())?;

    let mut plan = Plan::default();
    let all = plan.add(&all)?;
    match &plan.nodes[all] {
        Node::Record(fields) if let Some(&(_, root)) = fields.last() => {
            Ok(Avro { nodes: plan.nodes, root })
        }
        _ => Err("it defines no type".into()),
    }
}

/// `serde_json` refuses text nested past 128 levels, which bounds every recursion over a schema.
fn read(text: &str) -> Result<Value, String> {
    let mut schema =
        serde_json::from_str(text).map_err(|error| format!("it is not JSON ({error})"))?;
    prune(&mut schema)?;
    Ok(schema)
}

/// Keeps only what decides how bytes are read. Registries hold schemas whose defaults the crate
/// would refuse, and checking a default or copying a type for each alias has no bound.
fn prune(schema: &mut Value) -> Result<(), String> {
    match schema {
        Value::String(name) => check_name(name.len()),
        Value::Array(items) => items.iter_mut().try_for_each(prune),
        Value::Object(attributes) => {
            attributes.retain(|key, value| match key.as_str() {
                "type" | "name" | "namespace" | "fields" | "symbols" | "items" | "values"
                | "size" | "precision" | "scale" => true,
                "logicalType" => value.is_string(),
                _ => false,
            });
            // The crate can't ignore a logical type on these, as the specification asks.
            if ["fields", "symbols", "items", "values"]
                .iter()
                .any(|key| attributes.contains_key(*key))
            {
                attributes.remove("logicalType");
            }
            if attributes.contains_key("fields") && attributes.get("type") == Some(&json!("error"))
            {
                attributes.insert("type".into(), json!("record"));
            }
            attributes.values_mut().try_for_each(prune)
        }
        _ => Ok(()),
    }
}

/// Java takes letters of any script and long took any namespace, so registries hold such names.
fn accept_any_name() {
    struct Any;
    impl validator::SchemaNameValidator for Any {
        fn validate(&self, name: &str) -> AvroResult<usize> {
            Ok(name.rfind('.').map_or(0, |dot| dot + 1))
        }
    }
    impl validator::SchemaNamespaceValidator for Any {
        fn validate(&self, _: &str) -> AvroResult<()> {
            Ok(())
        }
    }
    impl validator::RecordFieldNameValidator for Any {
        fn validate(&self, _: &str) -> AvroResult<()> {
            Ok(())
        }
    }
    impl validator::EnumSymbolNameValidator for Any {
        fn validate(&self, _: &str) -> AvroResult<()> {
            Ok(())
        }
    }
    static SET: Once = Once::new();
    // Each fails only if the crate has parsed a schema already, and nothing else here calls it.
    SET.call_once(|| {
        let _ = validator::set_schema_name_validator(Box::new(Any));
        let _ = validator::set_schema_namespace_validator(Box::new(Any));
        let _ = validator::set_record_field_name_validator(Box::new(Any));
        let _ = validator::set_enum_symbol_name_validator(Box::new(Any));
    });
}

#[derive(Default)]
struct Plan<'a> {
    nodes: Vec<Node>,
    named: HashMap<&'a Name, NodeId>,
}

impl<'a> Plan<'a> {
    fn add(&mut self, schema: &'a Schema) -> Result<NodeId, String> {
        // The place is taken first, so that a record's fields can refer to it.
        let id = self.nodes.len();
        self.nodes.push(Node::Null);
        let timestamp = |digits, zone| Node::Long(Integer::Timestamp { digits, zone });
        self.nodes[id] = match schema {
            Schema::Ref { name } => {
                self.nodes.pop();
                return self
                    .named
                    .get(name)
                    .copied()
                    .ok_or_else(|| format!("{name} is not defined"));
            }
            Schema::Null => Node::Null,
            Schema::Boolean => Node::Boolean,
            Schema::Int => Node::Int(Integer::Plain),
            Schema::Long => Node::Long(Integer::Plain),
            Schema::Float => Node::Float,
            Schema::Double => Node::Double,
            Schema::String | Schema::Uuid(UuidSchema::String) => Node::String,
            Schema::Bytes | Schema::Uuid(UuidSchema::Bytes) => Node::Bytes(Binary::Plain),
            Schema::BigDecimal => Node::Bytes(Binary::BigDecimal),
            Schema::Decimal(DecimalSchema { scale, inner, .. }) => {
                let meaning = Binary::Decimal { scale: *scale };
                match inner {
                    InnerDecimalSchema::Bytes => Node::Bytes(meaning),
                    InnerDecimalSchema::Fixed(fixed) => self.fixed(id, fixed, meaning),
                }
            }
            Schema::Fixed(fixed) => self.fixed(id, fixed, Binary::Plain),
            Schema::Uuid(UuidSchema::Fixed(fixed)) => self.fixed(id, fixed, Binary::Uuid),
            Schema::Duration(fixed) => self.fixed(id, fixed, Binary::Duration),
            Schema::Date => Node::Int(Integer::Date),
            Schema::TimeMillis => Node::Int(Integer::Time { digits: 3 }),
            Schema::TimeMicros => Node::Long(Integer::Time { digits: 6 }),
            Schema::TimestampMillis => timestamp(3, "Z"),
            Schema::TimestampMicros => timestamp(6, "Z"),
            Schema::TimestampNanos => timestamp(9, "Z"),
            Schema::LocalTimestampMillis => timestamp(3, ""),
            Schema::LocalTimestampMicros => timestamp(6, ""),
            Schema::LocalTimestampNanos => timestamp(9, ""),
            Schema::Array(array) => Node::Array(self.add(&array.items)?),
            Schema::Map(map) => Node::Map(self.add(&map.types)?),
            Schema::Union(union) => {
                let branches = union.variants().iter().map(|branch| self.add(branch));
                Node::Union(branches.collect::<Result<_, _>>()?)
            }
            Schema::Enum(symbols) => {
                self.named.insert(&symbols.name, id);
                Node::Enum(symbols.symbols.iter().map(|symbol| literal(symbol)).collect())
            }
            Schema::Record(record) => {
                self.named.insert(&record.name, id);
                let mut fields = Vec::new();
                for field in &record.fields {
                    let comma = if fields.is_empty() { "" } else { "," };
                    let label = format!("{comma}{}:", literal(&field.name));
                    fields.push((label, self.add(&field.schema)?));
                }
                Node::Record(fields)
            }
        };
        Ok(id)
    }

    fn fixed(&mut self, id: NodeId, fixed: &'a FixedSchema, meaning: Binary) -> Node {
        self.named.insert(&fixed.name, id);
        Node::Fixed(fixed.size, meaning)
    }
}
