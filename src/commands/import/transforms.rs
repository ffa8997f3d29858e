//! Connect's built-in transforms, each as the jq for the parts of the record that it changes.

use std::collections::BTreeMap;

use super::converters::Converter;
use super::document::quoted;
use super::jq::{self, Pattern, field, join};
use super::secrets::{has_reference, looks_random, may_name_a_secret, names_a_secret};

pub const PACKAGE: &str = "org.apache.kafka.connect.transforms.";

/// All that `SetSchemaMetadata` does to the data.
pub const NEEDS_SCHEMA: &str = "connect_require_schema";

/// A part of the record that an edit reads or changes.
#[derive(Clone, PartialEq, Eq)]
pub enum Part {
    Topic,
    Key,
    Value,
    /// Only whether it is there: no transform reads a header's value.
    Header(String),
}

impl Part {
    pub fn path(&self) -> &'static str {
        match self {
            Self::Topic => ".topic",
            Self::Key => ".key",
            Self::Value => ".value",
            Self::Header(_) => ".headers",
        }
    }
}

#[derive(Clone)]
pub enum Edit {
    /// Runs on the part itself.
    Update(Part, String),
    /// Runs on the record, and reads the parts that are listed.
    Assign(Part, String, Vec<Part>),
    Drop,
}

/// The settings of one transform or predicate. An error says why it can't be translated.
pub struct Options(pub BTreeMap<String, String>);

impl Options {
    pub fn get(&mut self, name: &str) -> Result<Option<String>, String> {
        match self.0.remove(name) {
            Some(value) if has_reference(&value) => Err(format!("its {name} is a reference")),
            value => Ok(value),
        }
    }

    pub fn required(&mut self, name: &str) -> Result<String, String> {
        self.get(name)?.ok_or_else(|| format!("it has no {name}"))
    }

    fn list(&mut self, name: &str) -> Result<Vec<String>, String> {
        let list = self.get(name)?.filter(|list| !list.is_empty());
        Ok(list.iter().flat_map(|list| list.split(',')).map(|it| it.trim().to_owned()).collect())
    }

    fn required_list(&mut self, name: &str) -> Result<Vec<String>, String> {
        Some(self.list(name)?)
            .filter(|it| !it.is_empty())
            .ok_or_else(|| format!("it has no {name}"))
    }

    fn choice(&mut self, name: &str, choices: &[&str]) -> Result<Option<String>, String> {
        match self.get(name)? {
            Some(value) if !choices.contains(&value.as_str()) => {
                Err(format!("its {name} is not {}", choices.join(" or ")))
            }
            value => Ok(value),
        }
    }

    /// Gives the steps of each name.
    fn paths(&mut self, names: &[String]) -> Result<Vec<Vec<String>>, String> {
        let syntax = self.choice("field.syntax.version", &["V1", "v1", "V2", "v2"])?;
        let is_nested = syntax.is_some_and(|syntax| syntax.ends_with('2'));
        let path =
            |name: &String| if is_nested { jq::nested_path(name) } else { Ok(vec![name.clone()]) };
        names.iter().map(path).collect()
    }
}

/// `class` is without its package. `value` is the value's converter, if that is known.
pub fn translate(
    class: &str,
    options: &mut Options,
    value: Option<Converter>,
) -> Result<Vec<Edit>, String> {
    // The converter has put the defaults in already.
    options.0.remove("replace.null.with.default");
    let header = |name: String, code: &str| {
        Edit::Update(Part::Header(name.clone()), code.replace("NAME", &field(&name)))
    };
    let (name, part) = match class.split_once('$') {
        Some((name, "Value")) => (name, Part::Value),
        Some((name, "Key")) => (name, Part::Key),
        _ => {
            return match class {
                "Filter" => Ok(vec![Edit::Drop]),
                "RegexRouter" => regex_router(options).map(|edit| vec![edit]),
                "TimestampRouter" => timestamp_router(options).map(|edit| vec![edit]),
                "ValueToKey" => value_to_key(options).map(|edit| vec![edit]),
                "InsertHeader" => {
                    options.0.remove("value.literal");
                    Ok(vec![header(options.required("header")?, "NAME = true")])
                }
                "DropHeaders" => {
                    let names = options.required_list("headers")?;
                    Ok(names.into_iter().map(|name| header(name, "del(NAME)")).collect())
                }
                _ => Err("it is not one of Connect's own".into()),
            };
        }
    };
    let side = Side {
        is_plain: part == Part::Value && value.and_then(Converter::reader).is_none(),
        registry: value.filter(|it| part == Part::Value && it.has_registry()),
    };
    let code = match name {
        "Cast" => cast(options, &side)?,
        "ExtractField" => extract(options, &side)?,
        "Flatten" => {
            format!("connect_flatten({})", quoted(&options.get("delimiter")?.unwrap_or(".".into())))
        }
        "HoistField" => match options.required("field")? {
            name if side.is_plain => jq::object([(name, ".".into())]),
            name => format!("connect_hoist({})", quoted(&name)),
        },
        "InsertField" => return insert(options, part).map(|edit| vec![edit]),
        "MaskField" => {
            let replacement = options.get("replacement")?.map(|it| format!("({})", quoted(&it)));
            let mask = format!("connect_mask{}", replacement.unwrap_or_default());
            let update = side.update(&options.required_list("fields")?, &mask);
            format!("connect_require | connect_fields({update})")
        }
        "ReplaceField" => replace(options, &side)?,
        "TimestampConverter" => timestamp(options, &side)?,
        "SetSchemaMetadata" => {
            options.0.remove("schema.version");
            if options.get("schema.name")?.is_some_and(|it| it.starts_with("org.apache.kafka.")) {
                return Err("it gives the value a logical type".into());
            }
            NEEDS_SCHEMA.into()
        }
        "HeaderFrom" => {
            let (fields, headers) =
                (options.required_list("fields")?, options.required_list("headers")?);
            let operation = options.choice("operation", &["move", "copy"])?;
            let mut code = format!("connect_require([{}])", join(&fields, quoted));
            if operation.ok_or("it has no operation")? == "move" {
                code += &format!(" | {}", side.delete(&fields));
            }
            let added = headers.into_iter().map(|name| header(name, "NAME = true"));
            return Ok([Edit::Update(part, code)].into_iter().chain(added).collect());
        }
        _ => return Err("it is not one of Connect's own".into()),
    };
    Ok(vec![Edit::Update(part, code)])
}

/// What is known of the key or the value that a transform works on.
struct Side {
    /// It is bare JSON, so that jq's own operators will do.
    is_plain: bool,
    /// Connect sees a schema, which an expression does not.
    registry: Option<Converter>,
}

impl Side {
    /// Connect adds a missing field as null, unless there is a schema.
    fn update(&self, names: &[String], code: &str) -> String {
        match (names, self.registry) {
            ([name], None) => format!("{} |= {code}", field(name)),
            (_, None) => format!("({}) |= {code}", join(names, field)),
            (_, Some(_)) => format!("({} | values) |= {code}", join(names, field)),
        }
    }

    fn delete(&self, names: &[String]) -> String {
        let code = format!("del({})", join(names, field));
        if self.is_plain { code } else { format!("connect_fields({code})") }
    }
}

fn cast(options: &mut Options, side: &Side) -> Result<String, String> {
    const TYPES: [&str; 8] =
        ["int8", "int16", "int32", "int64", "float32", "float64", "boolean", "string"];
    let call = |to: &str| match to.trim().to_ascii_lowercase() {
        to if TYPES.contains(&to.as_str()) => Ok(format!("connect_cast(\"{to}\")")),
        _ => Err(format!("its spec has a type other than {}", TYPES.join(", "))),
    };
    let spec = options.required_list("spec")?;
    if let [whole] = &spec[..]
        && !whole.contains(':')
    {
        return call(whole);
    }
    let mut casts = BTreeMap::new();
    for item in &spec {
        let (name, to) =
            item.split_once(':').ok_or("its spec has an item that is not FIELD:TYPE")?;
        casts.insert(name.trim().to_owned(), call(to)?);
    }
    let updates = casts.into_iter().map(|(name, call)| side.update(&[name], &call));
    Ok(format!("connect_fields({})", Vec::from_iter(updates).join(" | ")))
}

fn extract(options: &mut Options, side: &Side) -> Result<String, String> {
    let name = options.required("field")?;
    let path = options.paths(&[name])?.concat();
    // Every field of an Avro record is in its JSON, so one that is missing is not in the schema.
    let of_record = |name: &String| {
        let (text, field) = (quoted(name), field(name));
        format!("connect_fields(if has({text}) then {field} else error(\"no such field\") end)")
    };
    Ok(match side.registry {
        Some(Converter::Avro) => Vec::from_iter(path.iter().map(of_record)).join(" | "),
        _ if side.is_plain => path.iter().map(|name| field(name)).collect(),
        _ => format!("connect_extract([{}])", join(&path, quoted)),
    })
}

fn insert(options: &mut Options, part: Part) -> Result<Edit, String> {
    let (mut entries, mut reads) = (Vec::new(), vec![part.clone()]);
    for source in ["topic", "partition", "offset", "timestamp", "static"] {
        let Some(name) = options.get(&format!("{source}.field"))? else { continue };
        let name = name.strip_suffix(['?', '!']).unwrap_or(&name).to_owned();
        reads.extend((source == "topic").then_some(Part::Topic));
        let code = match source {
            "static" => match options.required("static.value")? {
                value
                    if names_a_secret(&name)
                        || may_name_a_secret(&name) && looks_random(&value) =>
                {
                    let why = "its static.value seems to be a secret, which an expression would \
                        show in logs";
                    return Err(why.into());
                }
                value => quoted(&value),
            },
            "timestamp" => "(.timestamp | connect_record_time)".into(),
            _ => format!(".{source}"),
        };
        entries.push((name, code));
    }
    options.0.remove("static.value");
    if entries.is_empty() {
        return Err("it inserts nothing".into());
    }
    let is_fixed = entries.iter().all(|(_, code)| code.starts_with('"'));
    let new = jq::object(entries);
    Ok(match is_fixed {
        true => Edit::Update(part, format!("connect_insert({new})")),
        false => {
            let code = format!("{new} as $new | {} | connect_insert($new)", part.path());
            Edit::Assign(part, code, reads)
        }
    })
}

/// Kafka 3 also takes `blacklist` and `whitelist`, unless the newer name is there.
fn replace(options: &mut Options, side: &Side) -> Result<String, String> {
    let mut either = |new, old| {
        let (has_new, of_old) = (options.0.contains_key(new), options.list(old));
        if has_new { options.list(new) } else { of_old }
    };
    let (exclude, include) = (either("exclude", "blacklist")?, either("include", "whitelist")?);
    let mut steps = Vec::new();
    if !exclude.is_empty() {
        steps.push(side.delete(&exclude));
    }
    if !include.is_empty() {
        let names = join(&include, quoted);
        steps.push(format!("connect_fields(with_entries(select(.key | IN({names}))))"));
    }
    let rename = |item: &String| match item.split(':').collect::<Vec<_>>()[..] {
        [old, new] => Ok((old.to_owned(), quoted(new))),
        _ => Err("its renames have an item that is not OLD:NEW"),
    };
    let renames: Vec<_> = options.list("renames")?.iter().map(rename).collect::<Result<_, _>>()?;
    if !renames.is_empty() {
        steps.push(format!("connect_rename({})", jq::object(renames)));
    }
    Ok(if steps.is_empty() { "connect_fields(.)".into() } else { steps.join(" | ") })
}

fn timestamp(options: &mut Options, side: &Side) -> Result<String, String> {
    let to = options.choice("target.type", &["string", "unix", "Date", "Time", "Timestamp"])?;
    let units = ["seconds", "milliseconds", "microseconds", "nanoseconds"];
    let unit = options.choice("unix.precision", &units)?.filter(|unit| unit != "milliseconds");
    let format = options.get("format")?.filter(|format| !format.is_empty());
    match (to.as_deref(), &format) {
        (None, _) => return Err("it has no target.type".into()),
        (Some("string"), None) => return Err("it has no format".into()),
        (Some("string"), Some(format)) => jq::check_date_format(format)?,
        (_, Some(format)) => jq::check_date_format_to_read(format)?,
        (_, None) => {}
    }
    let how = [("to", to), ("format", format), ("unit", unit)].into_iter();
    let how = jq::object(how.filter_map(|(name, value)| Some((name.into(), quoted(&value?)))));
    let call = format!("connect_timestamp({how})");
    Ok(match options.get("field")?.filter(|name| !name.is_empty()) {
        Some(name) if side.registry.is_none() => {
            format!("connect_timestamp({}; {how})", quoted(&name))
        }
        Some(name) => format!("connect_fields({})", side.update(&[name], &call)),
        None => call,
    })
}

fn value_to_key(options: &mut Options) -> Result<Edit, String> {
    let names = options.required_list("fields")?;
    let paths = options.paths(&names)?.into_iter().map(|path| format!("[{}]", join(path, quoted)));
    let code = format!(".value | connect_pick({})", jq::object(names.into_iter().zip(paths)));
    Ok(Edit::Assign(Part::Key, code, vec![Part::Value]))
}

fn regex_router(options: &mut Options) -> Result<Edit, String> {
    let pattern = Pattern::new(&options.required("regex")?)?;
    let replace = pattern.replace(&options.required("replacement")?)?;
    Ok(Edit::Update(Part::Topic, format!("if {} then {replace} end", pattern.test())))
}

fn timestamp_router(options: &mut Options) -> Result<Edit, String> {
    let format = options.get("timestamp.format")?.unwrap_or("yyyyMMdd".into());
    jq::check_date_format(&format)?;
    let template = options.get("topic.format")?.unwrap_or("${topic}-${timestamp}".into());
    let filled =
        quoted(&template).replace("${topic}", "\\(.topic)").replace("${timestamp}", "\\($time)");
    let code = format!(
        "(.timestamp | if . < 0 then error(\"no timestamp\") end \
         | connect_timestamp({{to: \"string\", format: {}}})) as $time | {filled}",
        quoted(&format)
    );
    Ok(Edit::Assign(Part::Topic, code, vec![Part::Topic]))
}
