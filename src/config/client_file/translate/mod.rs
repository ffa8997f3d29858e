//! Turns the files' entries into librdkafka's properties. Each entry is translated, named in the
//! warning, or refused.

mod registry;
mod security;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use self::registry::inherit;
pub(super) use self::registry::registry_setting;
use super::java::{self, Entry};
use crate::config::catalogue::{self, Client, Ruling, rule, split_client};
use crate::config::reader::{given_up, is_enough, nearest};
use crate::config::secrets::{self, Live, Variables, read_text};
use crate::config::settings::*;
use crate::config::typed::Origin;

pub(super) struct Translated {
    pub key: String,
    pub value: String,
    pub origin: Origin,
    pub referenced: bool,
}

#[derive(Default)]
pub(super) struct Translation {
    /// Weakest first.
    pub properties: Vec<Translated>,
    pub refusals: Vec<String>,
    pub ignored: Vec<String>,
}

enum Outcome {
    Set(Vec<(String, String)>),
    /// With a few words on what holds instead, where that could surprise.
    Ignored(Option<&'static str>),
}

const IGNORED: Outcome = Outcome::Ignored(None);
const NOTHING: Outcome = Outcome::Set(Vec::new());

fn set(name: &str, value: impl Into<String>) -> Outcome {
    Outcome::Set(vec![(name.to_owned(), value.into())])
}

/// All that it takes to translate the files again.
pub(super) struct Files {
    pub paths: Vec<PathBuf>,
    pub variables: Variables,
    /// The canonical names that a stronger layer sets for both clients.
    pub overridden: BTreeSet<&'static str>,
    pub reads_registry: bool,
    /// A stronger layer gives the registry a login or a token.
    pub has_registry_login: bool,
    /// Kept so that a reference to a pipe is followed only once.
    pub references: Mutex<BTreeMap<(PathBuf, String), Live>>,
}

impl Files {
    pub fn translate(&self) -> Translation {
        let mut entries = Vec::new();
        let mut unreadable = Vec::new();
        for path in &self.paths {
            match read_text(path).and_then(|text| java::entries(path, &text)) {
                Ok(found) => entries.extend(found),
                Err(why) => unreadable.push(format!("{PROPERTIES_FILE}: {why}")),
            }
        }
        let mut translation = Translation::default();
        let latest: HashMap<_, _> =
            entries.iter().map(|entry| (entry.key.as_str(), entry)).collect();
        for entry in entries.iter().filter(|entry| std::ptr::eq(latest[&*entry.key], *entry)) {
            if is_enough(&translation.refusals) {
                translation.refusals.push(given_up(&entry.path));
                break;
            }
            let (prefix, name) = split_client(&entry.key);
            match (Line { files: self, latest: &latest, entry, prefix, name }).outcome() {
                Ok(Outcome::Set(pairs)) => {
                    for (name, value) in pairs {
                        let (key, origin) = (format!("{prefix}{name}"), entry.origin());
                        let referenced = entry.value.contains("${");
                        translation.properties.push(Translated { key, value, origin, referenced });
                    }
                }
                Ok(Outcome::Ignored(None)) => translation.ignored.push(shown(entry)),
                Ok(Outcome::Ignored(Some(note))) => {
                    translation.ignored.push(format!("{} ({note})", shown(entry)));
                }
                Err(why) => translation.refusals.push(format!(
                    "{} (-F) is set {}: {why}",
                    shown(entry),
                    entry.origin()
                )),
            }
        }
        inherit(&mut translation.properties);
        translation.refusals.splice(..0, unreadable);
        translation
    }

    /// `text` is the entry's value, or a part of it.
    fn expand(&self, entry: &Entry, text: &str) -> Result<String, String> {
        if !text.contains("${") {
            return Ok(text.to_owned());
        }
        let origin = entry.origin();
        let directory = origin.directory().unwrap_or(Path::new(""));
        let key = (directory.to_owned(), text.to_owned());
        let mut known = self.references.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(live) = known.get(&key) {
            return Ok(live.read()?.expose().to_owned());
        }
        let expanded = secrets::expand(text, &self.variables, directory)?;
        known.insert(key, expanded.live);
        Ok(expanded.text)
    }
}

pub(super) fn canonical(key: &str) -> Option<&'static str> {
    catalogue::canonical(split_client(key).1)
}

/// A line that is no property may be a password that an editor has wrapped.
fn shown(entry: &Entry) -> String {
    let key = &entry.key;
    let is_plain =
        key.len() <= 120 && key.bytes().all(|b| b.is_ascii_lowercase() || b"._-".contains(&b));
    let is_name = is_plain && key.contains(['.', '_']) && !entry.value.is_empty();
    if is_name || canonical(key).is_some() { key.clone() } else { "a hidden name".into() }
}

struct Line<'a> {
    files: &'a Files,
    /// The last entry of each key.
    latest: &'a HashMap<&'a str, &'a Entry>,
    entry: &'a Entry,
    prefix: &'a str,
    name: &'a str,
}

impl Line<'_> {
    fn value(&self) -> Result<String, String> {
        self.files.expand(self.entry, &self.entry.value)
    }

    /// Another property of the same client.
    fn other(&self, name: &str) -> Option<String> {
        let find = |key: &str| self.latest.get(key).copied();
        let entry = find(&format!("{}{name}", self.prefix)).or_else(|| find(name))?;
        self.files.expand(entry, &entry.value).ok().filter(|value| !value.is_empty())
    }

    fn is_overridden(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.files.overridden.contains(name))
    }

    fn outcome(&self) -> Result<Outcome, String> {
        match self.name {
            name if java::is_harmless(name) => self.registry(),
            "ssl.endpoint.identification.algorithm" if self.value()?.is_empty() => {
                Ok(set(self.name, "none"))
            }
            // Templates leave these blank, and both kinds of client read that as unset.
            name if self.entry.value.is_empty()
                && name.starts_with("ssl.")
                && (catalogue::canonical(name).is_some() || java::is_java_only(name)) =>
            {
                Ok(NOTHING)
            }
            name if name.starts_with("ssl.") => self.tls(),
            name if name.starts_with("sasl.") => self.login(),
            _ => self.general(),
        }
    }

    fn general(&self) -> Result<Outcome, String> {
        let renamed = java::RENAMED.iter().find(|(java, _)| *java == self.name);
        let name = renamed.map_or(self.name, |(_, ours)| ours);
        if name == "max.request.size" {
            let prefix = if self.prefix.is_empty() { "producer." } else { "" };
            return Ok(set(&format!("{prefix}message.max.bytes"), self.value()?));
        }
        let canonical = catalogue::canonical(name).ok_or_else(|| self.unknown())?;
        let value = self.value()?;
        let is_fixed = Client::BOTH.into_iter().any(|client| {
            let reached = self.prefix.is_empty() || self.prefix.starts_with(client.name());
            reached
                && client.takes(canonical)
                && matches!(rule(client, canonical, &value), Ruling::Refused(_))
        });
        Ok(match (canonical, value.as_str()) {
            // Ignoring a blacklist would send records that the file keeps out.
            ("group.id" | "metadata.broker.list" | "topic.blacklist", _) => set(name, value),
            ("auto.offset.reset", _) if is_fixed => Outcome::Ignored(Some(
                "a new group starts at --from, by default the earliest record",
            )),
            _ if is_fixed => IGNORED,
            ("partition.assignment.strategy", list) => set(name, java::assignors(list)?),
            // The producer is idempotent, and would not start with these.
            ("message.send.max.retries", "0") => IGNORED,
            ("max.in.flight.requests.per.connection", n) if n.parse().is_ok_and(|n: u32| n > 5) => {
                IGNORED
            }
            // Java's ways to ask for the default.
            ("client.dns.lookup", "default")
            | (
                "socket.send.buffer.bytes"
                | "socket.receive.buffer.bytes"
                | "connections.max.idle.ms",
                "-1",
            ) => IGNORED,
            _ => set(name, value),
        })
    }

    fn unknown(&self) -> String {
        if shown(self.entry) != self.entry.key {
            return "that line is no known property; write KEY=VALUE on one line, or in a Java file \
                    end the line before it with a backslash"
                .into();
        }
        let advice = nearest(self.name, catalogue::names().chain(["sasl.jaas.config"]))
            .map_or("remove it".into(), |meant| format!("remove it, or did you mean {meant}?"));
        format!(
            "librdkafka has no such property, and it is not known to be safe to ignore; {advice}"
        )
    }
}
