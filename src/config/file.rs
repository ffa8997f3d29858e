//! Reads the config files into their layers of [`Typed`]. The table of settings decides every key.

use std::collections::HashMap;
use std::path::Path;

use super::catalogue::{self, split_client};
use super::reader::{Findings, given_up, is_enough, nearest};
use super::secrets::{is_pipe, read_text};
use super::setting::{Kind, Setting};
use super::settings::{ALL, ASSIGN, CONFIG, PROPERTY, REGISTRY_URL, URL, is_of_routes};
use super::typed::{ConfigFile, Given, Layer, Origin, Section, Typed, TypedRoute};
use super::yaml::{Entry, Node, Value, parse};
use crate::record::is_plain;

const ROUTES: &str = "duraton.routes";
/// Lists what someone must still see to. `import` writes it, and nothing overrides it.
const UNRESOLVED: &str = "unresolved";
const MOST_ROUTES: usize = 1_000;

/// The error is for a file of which nothing could be used.
pub(super) fn load(typed: &mut Typed) -> Result<Findings, String> {
    let (mut findings, mut paths) = (Findings::default(), Vec::new());
    for mut given in typed.effective(&CONFIG) {
        given.expand(&CONFIG, &typed.variables)?;
        paths.extend(given.paths().into_iter().map(|path| (path, given.origin.clone())));
    }
    for (place, (path, origin)) in paths.iter().enumerate() {
        let name = path.display();
        let text = read_text(path).map_err(|why| format!("{CONFIG} is set {origin}: {why}"))?;
        let root = parse(&text).map_err(|why| format!("{name} {why}"))?;
        let mut loader = Loader::new(path, &mut findings, None);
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
        let Loader { own, routes, .. } = loader;
        let is_empty = own.given.is_empty() && routes.is_empty();
        typed.files.push(ConfigFile { path: path.clone(), is_pipe: is_pipe(path), is_empty });
        typed.lay(&own, Layer::ConfigFile(place));
        for mut route in routes {
            match typed.routes.iter_mut().find(|known| known.name == route.name) {
                Some(known) => known.sections.append(&mut route.sections),
                None => typed.routes.push(route),
            }
        }
        if is_enough(&findings.refusals) {
            findings.refusals.push(given_up(path));
            break;
        }
    }
    Ok(findings)
}

/// Reads the top level of a file, or one route.
struct Loader<'a> {
    path: &'a Path,
    findings: &'a mut Findings,
    route: Option<&'a str>,
    own: Section,
    routes: Vec<TypedRoute>,
    /// The line of each full key, however it was spelled.
    seen: HashMap<String, usize>,
}

impl<'a> Loader<'a> {
    fn new(path: &'a Path, findings: &'a mut Findings, route: Option<&'a str>) -> Self {
        let (own, routes, seen) = Default::default();
        Self { path, findings, route, own, routes, seen }
    }

    fn refuse(&mut self, line: usize, why: &str) {
        let why = match self.route {
            Some(route) => format!("in the route {route}, {}", why.replace("duraton.", "")),
            None => why.into(),
        };
        self.findings.refusals.push(format!("{} line {line}: {why}", self.path.display()));
    }

    fn origin(&self, line: usize) -> Origin {
        Origin::ConfigFile { path: self.path.to_owned(), line }
    }

    fn add(&mut self, setting: &Setting, line: usize, text: &str) {
        let given = Given::new(text, self.origin(line));
        self.own.given.entry(setting.flag).or_default().push(given);
    }

    fn routes(&mut self, entry: &Entry) {
        const FORM: &str = "start each route with '- name: NAME', and indent its keys to match";
        match &entry.node.value {
            Value::List(routes) if routes.len() > MOST_ROUTES => {
                let why = format!("there are over {MOST_ROUTES} routes; divide them among groups");
                self.refuse(entry.line, &why);
            }
            Value::List(routes) => routes.iter().for_each(|route| match &route.value {
                Value::Map(entries) => self.route(route.line, entries),
                _ => self.refuse(route.line, &format!("this is not a route; {FORM}")),
            }),
            Value::Null => {}
            _ => self.refuse(entry.line, &format!("{ROUTES} takes a list; {FORM}")),
        }
    }

    fn unresolved(&mut self, node: &Node) {
        let what = match &node.value {
            Value::Null => return,
            Value::List(items) => return items.iter().for_each(|item| self.unresolved(item)),
            Value::Text(text) => text.trim_end_matches('.'),
            Value::Map(_) => "this item",
        };
        self.refuse(
            node.line,
            &format!("unresolved: {what}. Once that is settled, delete this item"),
        );
    }

    fn route(&mut self, line: usize, entries: &[Entry]) {
        let (names, settings): (Vec<_>, Vec<_>) =
            entries.iter().cloned().partition(|entry| entry.key == "name");
        let (name, line) = match &names[..] {
            [] => return self.refuse(line, "this route has no name; add 'name: NAME' to it"),
            [Entry { node: Node { value: Value::Text(name), .. }, line, .. }]
                if is_plain(name) && name.len() <= 64 =>
            {
                (name, *line)
            }
            [only] => {
                let form =
                    "a route's name is 1 to 64 letters, digits, dots, underscores and hyphens";
                return self.refuse(only.line, form);
            }
            [_, second, ..] => {
                let why = "this route already has a name; put '- ' before it to start another";
                return self.refuse(second.line, why);
            }
        };
        if self.is_first(format!("route {name}"), &format!("the route {name}"), line) {
            let origin = self.origin(line);
            let mut loader = Loader::new(self.path, self.findings, Some(name));
            loader.section("duraton.", &settings);
            self.routes.push(TypedRoute { name: name.clone(), origin, sections: vec![loader.own] });
        }
    }

    /// Refuses, in a route, a setting that is the whole process's.
    fn is_in_place(&mut self, setting: &Setting, line: usize) -> bool {
        let is_in_place = self.route.is_none() || is_of_routes(setting);
        if !is_in_place {
            self.refuse(line, &format!("{setting} holds for all routes; move it to the top level"));
        }
        is_in_place
    }

    /// Leaves the setting given, so that it isn't reported as missing too.
    fn refuse_shape(&mut self, setting: &Setting, line: usize, why: &str) {
        self.refuse(line, &format!("{setting} {why}"));
        self.add(setting, line, "?");
        self.own.refused.insert(setting.flag);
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
            if key == UNRESOLVED {
                self.unresolved(&entry.node);
            } else if key == ROUTES && self.route.is_none() {
                if self.is_first(key.clone(), &key, entry.line) {
                    self.routes(entry);
                }
            } else if let Some((_, setting)) = keys().find(|(known, _)| *known == key)
                && !(is_section && matches!(entry.node.value, Value::Map(_)))
            {
                if self.is_in_place(setting, entry.line)
                    && self.is_first(key.clone(), &key, entry.line)
                {
                    self.setting(setting, entry);
                }
            } else if let Some((setting, name)) = keys().find_map(item_of) {
                if self.is_in_place(setting, entry.line) {
                    self.own.maps.insert(setting.flag);
                    self.named_item(setting, name, entry);
                }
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
            Value::Null if self.route.is_some() && [&URL, &REGISTRY_URL].contains(&setting) => {
                self.add(setting, entry.line, "");
            }
            Value::Null => self.findings.warnings.push(format!(
                "{} line {}: {setting} has no value and is ignored; quote one that starts with #",
                self.path.display(),
                entry.line
            )),
            Value::List(items) if takes_many => {
                self.own.given.entry(setting.flag).or_default();
                items.iter().for_each(|item| self.item(setting, item, item.line));
            }
            value if takes_many => {
                self.own.maps.extend(matches!(value, Value::Map(_)).then_some(setting.flag));
                self.item(setting, &entry.node, entry.line);
            }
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
    let settings = || ALL.iter().filter_map(|setting| setting.key).chain(["routes"]);
    let sections = || settings().filter_map(|key| Some(key.rsplit_once('.')?.0));
    if inner.is_none() {
        if settings().chain(sections()).any(|known| known == key) {
            return Some("indent it under duraton:".into());
        } else if let Some(meant) = nearest(key, ["duraton", "kafka"]) {
            return Some(format!("did you mean {meant}?"));
        }
    } else if bare == "routes" {
        return Some("routes can't be nested; indent it less".into());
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
