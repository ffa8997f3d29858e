//! Parses a `.proto` text and its imports. An import is one of the schema's references or is built
//! in: no file is ever opened.

use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{EnumDescriptorProto, UninterpretedOption};
use protox::file::{FileResolver, GoogleFileResolver};

use super::super::codec::{MAX_DEPTH, Source};

const ROOT: &str = "<schema>";
const MAX_FILES: usize = 1000;

pub const MESSAGE_SET: &str =
    "uses Protobuf's MessageSet encoding (message_set_wire_format), which can't be read";

pub type FileId = usize;

#[derive(Default)]
pub struct Files {
    /// Each after its imports.
    pub all: Vec<Loaded>,
    /// The schema's own file. Those after it are there for an `Any` to hold.
    pub root: FileId,
    by_name: HashMap<String, FileId>,
}

pub struct Loaded {
    pub file: File,
    /// The registry served it compiled, and not as text.
    pub compiled: bool,
    imports: Vec<FileId>,
    public_imports: Vec<FileId>,
}

impl Files {
    pub fn load(source: &Source) -> Result<Self, String> {
        let mut files = Self::default();
        files.root = files.add(source, parse(ROOT, &source.text)?, 0)?;
        for name in ["any", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers"] {
            files.import(source, &format!("google/protobuf/{name}.proto"), 0)?;
        }
        Ok(files)
    }

    /// The file whose messages the indexes count. One with no message stands for its public import.
    pub fn indexed(&self) -> Result<FileId, String> {
        let mut id = self.root;
        while self.all[id].file.messages.is_empty() {
            id = match self.all[id].public_imports[..] {
                [] => break,
                [only] => only,
                _ => return Err("it has no message of its own, and several public imports".into()),
            };
        }
        Ok(id)
    }

    /// The files whose types this one may name.
    pub fn visible_from(&self, id: FileId) -> HashSet<FileId> {
        let (mut visible, mut next) = (HashSet::from([id]), self.all[id].imports.clone());
        while let Some(id) = next.pop() {
            if visible.insert(id) {
                next.extend(&self.all[id].public_imports);
            }
        }
        visible
    }

    fn import(&mut self, source: &Source, name: &str, depth: usize) -> Result<FileId, String> {
        if let Some(&id) = self.by_name.get(name) {
            return Ok(id);
        }
        if depth > MAX_DEPTH {
            return Err(format!("its imports form a cycle, or a chain of more than {MAX_DEPTH}"));
        }
        if depth > 0 && self.all.len() >= MAX_FILES {
            return Err(format!("it imports more than {MAX_FILES} files"));
        }
        let file = if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            (convert(&file)?, true)
        } else if let Some((_, text)) = source.references.iter().find(|(known, _)| known == name) {
            parse(name, text)?
        } else if let Some(text) = built_in(name) {
            parse(name, &text)?
        } else {
            return Err(format!("it imports {name:?}, which is not among its references"));
        };
        let id = self.add(source, file, depth)?;
        self.by_name.insert(name.into(), id);
        Ok(id)
    }

    fn add(
        &mut self,
        source: &Source,
        (file, compiled): (File, bool),
        depth: usize,
    ) -> Result<FileId, String> {
        let imports = file.imports.iter().map(|name| self.import(source, name, depth + 1));
        let imports: Vec<_> = imports.collect::<Result<_, _>>()?;
        let public = file.public_imports.iter().filter_map(|&at| imports.get(at as usize));
        let public_imports = public.copied().collect();
        self.all.push(Loaded { file, compiled, imports, public_imports });
        Ok(self.all.len() - 1)
    }
}

/// Gives the file, and whether it came compiled.
fn parse(name: &str, text: &str) -> Result<(File, bool), String> {
    // Some serializers register a compiled file in base64, and some registries hand it back as it
    // came.
    let compiled = BASE64_STANDARD.decode(text.trim()).ok().filter(|bytes| !bytes.is_empty());
    if let Some(file) = compiled.and_then(|bytes| File::decode(&*bytes).ok()) {
        return match (&*file.syntax, file.edition) {
            ("" | "proto2" | "proto3", _) => Ok((File { edition: None, ..file }, true)),
            ("editions", Some(edition)) if EDITIONS.iter().any(|known| known.1 == edition) => {
                Ok((file, true))
            }
            ("editions", edition) => {
                Err(unknown_edition(&format!("number {}", edition.unwrap_or(0))))
            }
            (syntax, _) => Err(format!("it has the unknown syntax {syntax:?}")),
        };
    }
    let (text, edition) = reduce(text)?;
    match protox::file::File::from_source(name, &text) {
        Ok(file) => Ok((File { edition, ..convert(&file)? }, false)),
        // Its extensions may have numbers that the parser refuses.
        Err(_) if text.contains("message_set_wire_format") => Err(format!("{name} {MESSAGE_SET}")),
        // Only the debug form has the line and column.
        Err(error) => Err(format!("{error:?}")),
    }
}

fn convert(file: &protox::file::File) -> Result<File, String> {
    File::decode(&*file.file_descriptor_proto().encode_to_vec()).map_err(|error| error.to_string())
}

/// The editions whose features are known here, each with its number in a compiled file.
const EDITIONS: [(&str, i32); 2] = [("2023", 1000), ("2024", 1001)];

/// The parts of a compiled `.proto` file that decide how bytes are read. `prost-types` has all the
/// other parts, but drops editions and their features.
#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
pub struct File {
    #[prost(string, tag = 2)]
    pub package: String,
    #[prost(string, repeated, tag = 3)]
    imports: Vec<String>,
    /// Positions in `imports`.
    #[prost(uint32, repeated, tag = 10)]
    public_imports: Vec<u32>,
    #[prost(message, repeated, tag = 4)]
    pub messages: Vec<MessageType>,
    #[prost(message, repeated, tag = 5)]
    pub enums: Vec<EnumDescriptorProto>,
    #[prost(message, repeated, tag = 7)]
    pub extensions: Vec<FieldType>,
    #[prost(message, required, tag = 8)]
    options: FileOptions,
    #[prost(string, tag = 12)]
    syntax: String,
    #[prost(int32, optional, tag = 14)]
    edition: Option<i32>,
}

#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
pub struct MessageType {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, repeated, tag = 2)]
    pub fields: Vec<FieldType>,
    #[prost(message, repeated, tag = 3)]
    pub messages: Vec<MessageType>,
    #[prost(message, repeated, tag = 4)]
    pub enums: Vec<EnumDescriptorProto>,
    #[prost(message, repeated, tag = 6)]
    pub extensions: Vec<FieldType>,
    #[prost(message, required, tag = 7)]
    options: MessageOptions,
}

#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
pub struct FieldType {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub extendee: String,
    #[prost(uint32, tag = 3)]
    pub number: u32,
    #[prost(int32, tag = 4)]
    pub label: i32,
    #[prost(int32, tag = 5)]
    pub of: i32,
    #[prost(string, tag = 6)]
    pub type_name: String,
    #[prost(message, required, tag = 8)]
    options: FieldOptions,
    #[prost(int32, optional, tag = 9)]
    pub oneof: Option<i32>,
    #[prost(string, optional, tag = 10)]
    pub json_name: Option<String>,
    #[prost(bool, tag = 17)]
    pub proto3_optional: bool,
}

// A compiled file has each option in a field of its own. The parser leaves them `written`.

#[derive(Message)]
#[prost(prost_path = "prost_reflect::prost")]
struct FileOptions {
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
    pub fn has_presence(&self) -> bool {
        presence(&self.options.features, &self.options.written)
            .unwrap_or(self.edition.is_some() || self.syntax != "proto3")
    }
}

impl MessageType {
    /// Confluent's Java serializer registers a map as a message with this option written out.
    pub fn is_map_entry(&self) -> bool {
        self.options.map_entry || value(&self.options.written, "map_entry") == Some("true")
    }

    pub fn is_compiled_map_entry(&self) -> bool {
        self.options.map_entry
    }

    pub fn is_message_set(&self) -> bool {
        self.options.message_set_wire_format
            || value(&self.options.written, "message_set_wire_format") == Some("true")
    }
}

impl FieldType {
    pub fn has_presence(&self) -> Option<bool> {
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

const OPTIONS: [&str; 4] = ["json_name", "map_entry", "message_set_wire_format", "features"];

/// Cuts a text down to what decides how bytes are read. The parser refuses some of what `protoc`
/// and the registries accept: a byte order mark, several forms of option, comments in some places,
/// and editions. What stays keeps its line, for errors.
///
/// Gives the text, and the number of its edition. An edition's grammar is that of proto3.
fn reduce(text: &str) -> Result<(String, Option<i32>), String> {
    let text = text.trim_start_matches('\u{FEFF}');
    let (starts, mut tokens): (Vec<_>, Vec<_>) = tokens(text).unzip();
    let mut edition = None;
    if let [keyword @ "edition", "=", name, ..] = &mut tokens[..] {
        let bare = name.trim_matches(['"', '\'']);
        let known = EDITIONS.iter().find(|(known, _)| *known == bare);
        edition = Some(known.ok_or_else(|| unknown_edition(bare))?.1);
        (*keyword, *name) = ("syntax", "'proto3'");
    }

    let (mut at, mut starts_statement) = (0, true);
    while at < tokens.len() {
        let rest = &mut tokens[at..];
        let ends_statement = matches!(rest[0], ";" | "{" | "}");
        if rest[0] == "[" {
            at += reduce_list(rest);
        } else if starts_statement && let Some(length) = needless(rest) {
            // The parser allows an empty statement wherever these can stand. With no `;` to end
            // it, the statement stays for the parser to refuse.
            if length < rest.len() {
                rest[..length].fill("");
            }
            at += length;
            continue;
        } else if starts_statement && rest[0] == "option" {
            at += until(rest, ";");
        } else {
            at += 1;
        }
        starts_statement = ends_statement;
    }

    let (mut reduced, mut end) = (String::new(), 0);
    for (span, token) in starts.into_iter().zip(tokens).filter(|(_, token)| !token.is_empty()) {
        reduced.extend(text[end..span.start].chars().map(|c| if c == '\n' { c } else { ' ' }));
        reduced += token;
        end = span.end;
    }
    Ok((reduced, edition))
}

fn unknown_edition(name: &str) -> String {
    let known = EDITIONS.map(|(name, _)| name).join(" and ");
    format!("it uses Protobuf edition {name}, and only editions {known} can be read")
}

/// How many tokens can go from the start of a statement.
fn needless(tokens: &[&str]) -> Option<usize> {
    match tokens {
        ["export" | "local", "message" | "enum", _, "{", ..] => Some(1),
        ["option", name, ..] if OPTIONS.contains(name) => None,
        // These words can also name an enum's value, or the type of a field in a oneof.
        [_, "=" | ".", ..] | ["reserved" | "extensions", _, "=", ..] => None,
        ["option" | "reserved" | "extensions", ..] | ["import", "option", ..] => {
            Some(until(tokens, ";"))
        }
        _ => None,
    }
}

/// Empties the needless options of the list that `tokens` starts with, and gives its length.
fn reduce_list(tokens: &mut [&str]) -> usize {
    let (mut at, mut kept) = (0, false);
    while at == 0 || tokens.get(at) == Some(&",") {
        let end = at + 1 + until(&tokens[at + 1..], ",");
        if tokens.get(at + 1).is_some_and(|name| OPTIONS.contains(name)) {
            tokens[at] = if kept { "," } else { "[" };
            kept = true;
        } else {
            tokens[at..end].fill("");
        }
        at = end;
    }
    if !kept && tokens.get(at) == Some(&"]") {
        tokens[at] = "";
    }
    at
}

/// The position of `end` outside brackets, or else of the bracket that closes around `tokens`.
fn until(tokens: &[&str], end: &str) -> usize {
    let mut depth = 0_usize;
    let found = tokens.iter().position(|&token| {
        match token {
            "{" | "[" | "(" | "<" => depth += 1,
            "}" | "]" | ")" | ">" if depth == 0 => return true,
            "}" | "]" | ")" | ">" => depth -= 1,
            _ => {}
        }
        depth == 0 && token == end
    });
    found.unwrap_or(tokens.len())
}

/// Words, strings and single signs, each with its place. Spaces and comments are left out.
fn tokens(text: &str) -> impl Iterator<Item = (std::ops::Range<usize>, &str)> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start();
            let end = if rest.starts_with("//") || rest.starts_with('#') {
                rest.find('\n').unwrap_or(rest.len())
            } else if let Some(comment) = rest.strip_prefix("/*") {
                comment.find("*/").map_or(rest.len(), |end| end + 4)
            } else {
                break;
            };
            rest = &rest[end..];
        }
        let length = match rest.chars().next()? {
            quote @ ('"' | '\'') => {
                let mut escaped = false;
                let end = rest[1..].find(|c| {
                    let closes = c == quote && !escaped;
                    escaped = c == '\\' && !escaped;
                    closes
                });
                end.map_or(rest.len(), |end| end + 2)
            }
            c if is_word(c) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            c => c.len_utf8(),
        };
        let (start, token) = (text.len() - rest.len(), &rest[..length]);
        rest = &rest[length..];
        Some((start..start + length, token))
    })
}

/// The files that Confluent's registry lets a schema import without a reference, beyond those
/// that the parser has. Each holds the names and numbers of its public definition and nothing else.
fn built_in(name: &str) -> Option<String> {
    let (directory, file) = name.strip_suffix(".proto")?.rsplit_once('/')?;
    let body = match (directory, file) {
        // The options that it declares are never interpreted.
        ("confluent", "meta") => {
            "message Meta { string doc = 1; map<string, string> params = 2;
                repeated string tags = 3; }"
        }
        ("confluent/type", "decimal") => {
            "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"
        }
        ("confluent/type", "variant") => "message Variant { bytes metadata = 1; bytes value = 2; }",
        // Where clients other than Java's long kept it.
        ("confluent/types", "decimal") => "import public 'confluent/type/decimal.proto';",
        // These declare only options for one language's generated code.
        ("google/protobuf", file) if file.ends_with("_features") => "",
        ("google/type", file) => google_type(file)?,
        _ => return None,
    };
    Some(format!("syntax = 'proto3'; package {}; {body}", directory.replace('/', ".")))
}

fn google_type(file: &str) -> Option<&'static str> {
    Some(match file {
        "calendar_period" => {
            "enum CalendarPeriod { CALENDAR_PERIOD_UNSPECIFIED = 0; DAY = 1; WEEK = 2;
                FORTNIGHT = 3; MONTH = 4; QUARTER = 5; HALF = 6; YEAR = 7; }"
        }
        "color" => {
            "import 'google/protobuf/wrappers.proto';
            message Color { float red = 1; float green = 2; float blue = 3;
                google.protobuf.FloatValue alpha = 4; }"
        }
        "date" => "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
        "datetime" => {
            "import 'google/protobuf/duration.proto';
            message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4;
                int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
                oneof time_offset {
                    google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } }
            message TimeZone { string id = 1; string version = 2; }"
        }
        "dayofweek" => {
            "enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3;
                THURSDAY = 4; FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }"
        }
        "decimal" => "message Decimal { string value = 1; }",
        "expr" => {
            "message Expr { string expression = 1; string title = 2; string description = 3;
                string location = 4; }"
        }
        "fraction" => "message Fraction { int64 numerator = 1; int64 denominator = 2; }",
        "interval" => {
            "import 'google/protobuf/timestamp.proto';
            message Interval { google.protobuf.Timestamp start_time = 1;
                google.protobuf.Timestamp end_time = 2; }"
        }
        "latlng" => "message LatLng { double latitude = 1; double longitude = 2; }",
        "localized_text" => "message LocalizedText { string text = 1; string language_code = 2; }",
        "money" => "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
        "month" => {
            "enum Month { MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3; APRIL = 4;
                MAY = 5; JUNE = 6; JULY = 7; AUGUST = 8; SEPTEMBER = 9; OCTOBER = 10;
                NOVEMBER = 11; DECEMBER = 12; }"
        }
        "phone_number" => {
            "message PhoneNumber {
                message ShortCode { string region_code = 1; string number = 2; }
                oneof kind { string e164_number = 1; ShortCode short_code = 2; }
                string extension = 3; }"
        }
        "postal_address" => {
            "message PostalAddress { int32 revision = 1; string region_code = 2;
                string language_code = 3; string postal_code = 4; string sorting_code = 5;
                string administrative_area = 6; string locality = 7; string sublocality = 8;
                repeated string address_lines = 9; repeated string recipients = 10;
                string organization = 11; }"
        }
        "quaternion" => {
            "message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }"
        }
        "timeofday" => {
            "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3;
                int32 nanos = 4; }"
        }
        _ => return None,
    })
}
