//! Reads the config file into its layer of [`Typed`]. The table of settings decides every key.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::Path;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::catalogue::{self, split_client};
use super::reader::{Findings, given_up, is_enough, nearest};
use super::secrets::{MAX_FILE_BYTES, read_text};
use super::setting::{Kind, Setting};
use super::settings::{ALL, ASSIGN, CONFIG, PROPERTY};
use super::typed::{Given, Origin, Typed};
use super::values::{Parsed, is_plain};

/// The error is for a file of which nothing could be used.
pub(super) fn load(typed: &mut Typed) -> Result<Findings, String> {
    let Some(mut given) = typed.effective(&CONFIG).pop() else { return Ok(Findings::default()) };
    given.expand(&CONFIG, &typed.variables)?;
    let path = Path::new(&given.text);
    let name = path.display();
    let text = read_text(path).map_err(|why| format!("{CONFIG} is set {}: {why}", given.origin))?;
    let root = parse(&text).map_err(|why| format!("{name} {why}"))?;
    let mut loader = Loader { path, typed, findings: Findings::default(), seen: HashMap::new() };
    match root {
        None => loader.findings.warnings.push(format!("{name} holds no settings")),
        Some(Node { value: Value::Map(entries), .. }) => loader.section("", &entries),
        Some(Node { line, .. }) => {
            return Err(format!(
                "{name} line {line}: the file must be a YAML map with the keys duraton: and \
                 kafka:; give a file of KEY=VALUE properties with -F"
            ));
        }
    }
    if is_enough(&loader.findings.refusals) {
        loader.findings.refusals.push(given_up(path));
    }
    Ok(loader.findings)
}

struct Loader<'a> {
    path: &'a Path,
    typed: &'a mut Typed,
    findings: Findings,
    /// The line of each full key, however it was spelled.
    seen: HashMap<String, usize>,
}

impl Loader<'_> {
    fn refuse(&mut self, line: usize, why: &str) {
        self.findings.refusals.push(format!("{} line {line}: {why}", self.path.display()));
    }

    fn add(&mut self, setting: &Setting, line: usize, text: &str) {
        let origin = Origin::ConfigFile { path: self.path.to_owned(), line };
        self.typed.add(setting, Given::new(text, origin));
    }

    /// Leaves the setting given, so that it isn't reported as missing too.
    fn refuse_shape(&mut self, setting: &Setting, line: usize, why: &str) {
        self.refuse(line, &format!("{setting} {why}"));
        self.add(setting, line, "?");
        self.typed.refused.insert(setting.flag);
    }

    fn is_first(&mut self, identity: String, shown: &str, line: usize) -> bool {
        let Some(first) = self.seen.get(&identity) else {
            self.seen.insert(identity, line);
            return true;
        };
        self.refuse(line, &format!("{shown} is already set at line {first}; keep one of the two"));
        false
    }

    fn section(&mut self, prefix: &str, entries: &[Entry]) {
        let mut sections = HashMap::new();
        for entry in entries {
            if is_enough(&self.findings.refusals) {
                return;
            }
            let key = format!("{prefix}{}", entry.key);
            let inside = format!("{key}.");
            let is_section = key == "kafka" || keys().any(|(known, _)| known.starts_with(&inside));
            if is_section && let Some(first) = sections.insert(&entry.key, entry.line) {
                self.refuse(
                    entry.line,
                    &format!("{key} is already set at line {first}; join the two"),
                );
            }
            let item_of = |(known, setting): (String, &'static Setting)| {
                setting.joiner?;
                Some((setting, key.strip_prefix(&known)?.strip_prefix('.')?))
            };
            if let Some((_, setting)) = keys().find(|(known, _)| *known == key)
                && !(is_section && matches!(entry.node.value, Value::Map(_)))
            {
                if self.is_first(key.clone(), &key, entry.line) {
                    self.setting(setting, entry);
                }
            } else if let Some((setting, name)) = keys().find_map(item_of) {
                self.named_item(setting, name, entry);
            } else if let Some(name) = key.strip_prefix("kafka.") {
                self.property(name, entry);
            } else if is_section {
                match &entry.node.value {
                    Value::Map(entries) => self.section(&inside, entries),
                    Value::Null => {}
                    _ => self.refuse(
                        entry.line,
                        &format!("{key} takes a map; indent lines of 'key: value' under it"),
                    ),
                }
            } else if !key.starts_with("x-") {
                self.unknown(&key, entry);
            }
        }
    }

    fn setting(&mut self, setting: &Setting, entry: &Entry) {
        let takes_many = matches!(setting.kind, Kind::List | Kind::Repeated);
        match &entry.node.value {
            Value::Null => self.findings.warnings.push(format!(
                "{} line {}: {setting} has no value and is ignored; quote one that starts with #",
                self.path.display(),
                entry.line
            )),
            Value::List(items) if takes_many => {
                items.iter().for_each(|item| self.item(setting, item, item.line));
            }
            _ if takes_many => self.item(setting, &entry.node, entry.line),
            Value::Text(text) => self.add(setting, entry.line, text),
            _ => self.refuse_shape(
                setting,
                entry.line,
                "takes one value, not a list or a map; quote text that starts with [ or {",
            ),
        }
    }

    fn item(&mut self, setting: &Setting, node: &Node, line: usize) {
        match &node.value {
            Value::Text(text) => self.add(setting, line, text),
            Value::Map(entries) if setting.joiner.is_some() => {
                entries.iter().for_each(|entry| self.named_item(setting, &entry.key, entry));
            }
            Value::Null => {
                self.refuse_shape(setting, line, "has an empty item; remove it, or quote 'null'");
            }
            _ => self.refuse_shape(
                setting,
                line,
                "takes a list of texts; quote an item that holds ': ' or starts with [ or {",
            ),
        }
    }

    fn named_item(&mut self, setting: &Setting, name: &str, entry: &Entry) {
        let shown = if setting.may_show(name) { name } else { "this name" };
        let identity = format!("--{} {name}", setting.flag);
        if !self.is_first(identity, &format!("in {setting}, {shown}"), entry.line) {
            return;
        }
        let joiner = setting.joiner.unwrap_or_default();
        match joined(&entry.node) {
            // A topic alone means all of its partitions.
            Some(list) if list.is_empty() && setting.flag == ASSIGN.flag => {
                self.add(setting, entry.line, name);
            }
            Some(value) if !matches!(entry.node.value, Value::Null) => {
                self.add(setting, entry.line, &format!("{name}{joiner}{value}"));
            }
            _ => self.refuse_shape(setting, entry.line, "needs a text or a list after each name"),
        }
    }

    fn property(&mut self, key: &str, entry: &Entry) {
        let (client, bare) = split_client(key);
        let name = catalogue::canonical(bare);
        let line = entry.line;
        match (&entry.node.value, joined(&entry.node)) {
            _ if !is_key(key) => self.refuse(line, STRAY),
            (Value::Map(entries), _) => self.section(&format!("kafka.{key}."), entries),
            (Value::Null, _) if matches!(key, "consumer" | "producer") => {}
            (Value::Null, _) if name.is_none() => self.refuse(line, STRAY),
            (Value::Null, _) | (_, None) => self.refuse(
                line,
                &format!("kafka.{key} needs a value; quote one that starts with #, [ or {{"),
            ),
            (_, Some(value)) => {
                let identity = format!("kafka.{client}{}", name.unwrap_or(bare));
                if self.is_first(identity, &format!("kafka.{key}"), line) {
                    self.add(&PROPERTY, line, &format!("{key}={value}"));
                }
            }
        }
    }

    fn unknown(&mut self, key: &str, entry: &Entry) {
        let advice = advice(key, &entry.node);
        if !is_key(key) || (advice.is_none() && matches!(entry.node.value, Value::Null)) {
            return self.refuse(entry.line, STRAY);
        }
        let advice = advice.unwrap_or_else(|| "man 5 duraton-kafka lists the keys".into());
        self.refuse(entry.line, &format!("{key} is not a setting; {advice}"));
    }
}

/// For what may be a piece of a secret that a slip of syntax has made into a key.
const STRAY: &str = "this is no known key with a value; write 'key: value' with a plain space \
    after the colon, and quote a value that holds a comma";

fn is_key(key: &str) -> bool {
    key.len() <= 120 && (key.is_empty() || is_plain(key))
}

fn keys() -> impl Iterator<Item = (String, &'static Setting)> {
    ALL.iter().filter_map(|setting| Some((format!("duraton.{}", setting.key?), *setting)))
}

/// A text, or a list of texts with commas between them.
fn joined(node: &Node) -> Option<String> {
    let text = |node: &Node| match &node.value {
        Value::Text(text) => Some(text.clone()),
        _ => None,
    };
    match &node.value {
        Value::Null => Some(String::new()),
        Value::List(items) => Some(items.iter().map(text).collect::<Option<Vec<_>>>()?.join(",")),
        _ => text(node),
    }
}

fn advice(key: &str, node: &Node) -> Option<String> {
    let inner = key.strip_prefix("duraton.");
    let bare = inner.unwrap_or(key);
    let settings = || ALL.iter().filter_map(|setting| setting.key);
    let sections = || settings().filter_map(|key| Some(key.rsplit_once('.')?.0));
    if inner.is_none() {
        if settings().chain(sections()).any(|known| known == key) {
            return Some("indent it under duraton:".into());
        } else if let Some(meant) = nearest(key, ["duraton", "kafka"]) {
            return Some(format!("did you mean {meant}?"));
        }
    } else if bare == "kafka" {
        return Some("kafka: goes at the top level, beside duraton:".into());
    }
    if let Some(key) = ALL.iter().find(|s| s.flag == bare).and_then(|setting| setting.key) {
        return Some(format!("did you mean duraton.{key}?"));
    } else if bare.contains('.') && catalogue::canonical(bare).is_some() {
        return Some("a Kafka property goes under kafka:".into());
    }
    let is_map = matches!(node.value, Value::Map(_));
    let meant = nearest(bare, settings().chain(sections().filter(|_| is_map)))?;
    Some(format!("did you mean duraton.{meant}?"))
}

const DEEPEST: usize = 32;
/// What anchors and aliases may copy in all, so that a small file can't fill the memory.
const COPY_BUDGET: usize = 16 * MAX_FILE_BYTES;

/// A tree of YAML that keeps lines, and keeps every scalar as the text that was written.
#[derive(Clone)]
struct Node {
    line: usize,
    value: Value,
}

#[derive(Clone)]
enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    /// In the order written, repeated keys included.
    Map(Vec<Entry>),
}

#[derive(Clone)]
struct Entry {
    key: String,
    line: usize,
    node: Node,
}

/// The error reads on from the file's name, and holds nothing of its text.
fn fault<T>(line: usize, why: impl Display) -> Parsed<T> {
    Err(format!("line {line}: {why}"))
}

/// The one document that has content, if there is any.
fn parse(text: &str) -> Parsed<Option<Node>> {
    let parser = Parser::new_from_str(text);
    let mut builder = Builder { text, parser, anchors: HashMap::new(), copied: 0 };
    let mut document = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(document),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => {
                let node = builder.node(event, line, 0)?;
                if !matches!(node.value, Value::Null) && document.replace(node).is_some() {
                    return fault(line, "a second document starts here; remove the --- before it");
                }
            }
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Parsed<(Event<'a>, usize)> {
        match self.parser.next() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => fault(error.marker().line(), syntax_error(&error, self.text)),
            None => fault(self.text.lines().count(), "the file ends too soon; is it cut short?"),
        }
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Parsed<Node> {
        within_depth(depth, line)?;
        let (value, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                (scalar(&text, style, tag.as_deref()), anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth)?, anchor, tag),
            Event::Alias(anchor) => {
                let Some(node) = self.anchors.get(&anchor) else {
                    return fault(line, "an alias is inside its own anchor; move it out");
                };
                return copy(node, &mut self.copied, line, depth);
            }
            _ => return fault(line, "a value is missing"),
        };
        if tag.is_some_and(|tag| !tag.is_yaml_core_schema() || tag.suffix == "binary") {
            return fault(line, "tags are not read; quote a value that starts with !");
        }
        let node = Node { line, value };
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&node, &mut self.copied, line, depth)?);
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Parsed<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items)),
                (event, line) => items.push(self.node(event, line, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Parsed<Value> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (event, line) = self.next()?;
            let merges = match &event {
                Event::MappingEnd => break,
                Event::Scalar(key, ScalarStyle::Plain, ..) => key == "<<",
                _ => false,
            };
            let Value::Text(key) = self.node(event, line, depth + 1)?.value else {
                return fault(line, "a key must be text; quote it, or fill in the template here");
            };
            let (event, value_line) = self.next()?;
            let node = self.node(event, value_line, depth + 1)?;
            match node.value {
                _ if !merges => entries.push(Entry { key, line, node }),
                Value::List(maps) => merged.extend(maps),
                _ => merged.push(node),
            }
        }
        let mut taken: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
        for node in merged {
            let Value::Map(mut more) = node.value else {
                return fault(node.line, "<< takes a map or a list of maps, as in <<: *common");
            };
            more.retain(|entry| !taken.contains(&entry.key));
            taken.extend(more.iter().map(|entry| entry.key.clone()));
            entries.extend(more);
        }
        Ok(Value::Map(entries))
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let untyped = tag.is_none_or(|tag| tag.suffix == "null");
    match style {
        ScalarStyle::Plain if untyped && matches!(text, "" | "~" | "null" | "Null" | "NULL") => {
            Value::Null
        }
        ScalarStyle::Literal | ScalarStyle::Folded => {
            Value::Text(text.trim_end_matches('\n').into())
        }
        _ => Value::Text(text.into()),
    }
}

fn within_depth(depth: usize, line: usize) -> Parsed<()> {
    if depth > DEEPEST {
        return fault(line, format!("this is nested over {DEEPEST} deep, which no setting needs"));
    }
    Ok(())
}

fn copy(node: &Node, copied: &mut usize, line: usize, depth: usize) -> Parsed<Node> {
    let mut pending = vec![(node, depth)];
    while let Some((node, depth)) = pending.pop() {
        within_depth(depth, line)?;
        *copied += size_of::<Entry>();
        match &node.value {
            Value::Null => {}
            Value::Text(text) => *copied += text.len(),
            Value::List(items) => pending.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Map(entries) => {
                *copied += entries.iter().map(|entry| entry.key.len()).sum::<usize>();
                pending.extend(entries.iter().map(|entry| (&entry.node, depth + 1)));
            }
        }
    }
    if *copied > COPY_BUDGET {
        return fault(line, "the aliases expand to over 16 MiB; use fewer");
    }
    Ok(node.clone())
}

fn syntax_error(error: &ScanError, text: &str) -> String {
    let line = error.marker().line();
    let written = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let indent = &written[..written.len() - written.trim_start().len()];
    // The parser often notices a slip only on the next line.
    let nearby = || text.lines().take(line).skip(line.saturating_sub(2));
    // One of the parser's messages ends with a character of the file.
    let cause = error.info().split(": `").next().unwrap_or_default();
    let remedy = if indent.contains('\t') {
        "indent with spaces, not tabs"
    } else if written.starts_with("```") {
        "remove the Markdown fence"
    } else if nearby().any(|line| line.contains('\u{a0}')) {
        "there is a no-break space on this line or the one before; retype it as a plain space"
    } else if nearby().any(|line| line.trim_start().starts_with("//")) {
        "start a comment with #, not //"
    } else if written.contains("${") && written.contains(['[', ',']) {
        "inside [ ] or { }, put a reference in quotes"
    } else if cause.contains("escape") {
        "put text that has backslashes in single quotes"
    } else {
        "check the indentation and the space after each colon, and quote a value that has \
         punctuation"
    };
    format!("this is not valid YAML ({cause}); {remedy}")
}
