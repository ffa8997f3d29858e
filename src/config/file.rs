//! Reads the config file into its layer of [`Typed`]. The table of settings decides every key.

use std::collections::HashMap;
use std::path::Path;

use super::effective::split_client;
use super::findings::{Findings, given_up, is_enough, nearest};
use super::setting::{Kind, Setting};
use super::settings::{ALL, ASSIGN, CONFIG, PROPERTY};
use super::typed::{Origin, Typed};
use super::yaml::{self, Entry, Node, Value};
use super::{catalogue, read_text};

/// The error is for a file of which nothing could be used.
pub(super) fn load(typed: &mut Typed) -> Result<Findings, String> {
    let Some(mut given) = typed.effective(&CONFIG).pop() else { return Ok(Findings::default()) };
    given.expand(&CONFIG, &typed.variables)?;
    let path = Path::new(&given.text);
    let name = path.display();
    let text = read_text(path).map_err(|why| format!("{CONFIG} is set {}: {why}", given.origin))?;
    let root = yaml::parse(&text).map_err(|f| format!("{name} line {}: {}", f.line, f.why))?;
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
        self.typed.add(setting, text.into(), origin);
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
    key.len() <= 120 && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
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
