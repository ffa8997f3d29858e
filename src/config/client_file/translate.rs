//! Turns the files' entries into librdkafka's properties. Each entry is translated, named in the
//! warning, or refused.

use std::collections::HashMap;

use super::{Entry, Files, names, split_prefix};
use crate::config::catalogue::{self, Client};
use crate::config::findings::{given_up, is_enough};
use crate::config::guarded::{Ruling, rule};
use crate::config::nearest;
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
    ignored: Vec<String>,
}

impl Translation {
    pub fn warning(&self) -> Option<String> {
        let names = self.ignored.join(", ");
        (!names.is_empty()).then(|| {
            format!(
                "these properties from -F don't apply to the connector, and are ignored: {names}"
            )
        })
    }
}

pub(super) enum Outcome {
    Set(Vec<(String, String)>),
    /// With a few words on what holds instead, where that could surprise.
    Ignored(Option<&'static str>),
}

pub(super) const IGNORED: Outcome = Outcome::Ignored(None);

pub(super) fn set(name: &str, value: impl Into<String>) -> Outcome {
    Outcome::Set(vec![(name.to_owned(), value.into())])
}

pub(super) fn translate(files: &Files, entries: &[Entry]) -> Translation {
    let mut translation = Translation::default();
    let latest: HashMap<_, _> = entries.iter().map(|entry| (entry.key.as_str(), entry)).collect();
    for entry in entries.iter().filter(|entry| std::ptr::eq(latest[&*entry.key], *entry)) {
        if is_enough(&translation.refusals) {
            translation.refusals.push(given_up(&entry.path));
            break;
        }
        let (prefix, name) = split_prefix(&entry.key);
        match (Line { files, latest: &latest, entry, prefix, name }).outcome() {
            Ok(Outcome::Set(pairs)) => {
                translation.properties.extend(pairs.into_iter().map(|(name, value)| Translated {
                    key: format!("{prefix}{name}"),
                    value,
                    origin: entry.origin(),
                    referenced: entry.value.contains("${"),
                }));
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
    super::registry::inherit(&mut translation.properties);
    translation
}

/// A line that is no property may be a password that an editor has wrapped.
fn shown(entry: &Entry) -> String {
    let key = &entry.key;
    let is_plain =
        key.len() <= 120 && key.bytes().all(|b| b.is_ascii_lowercase() || b"._-".contains(&b));
    let is_name = is_plain && key.contains(['.', '_']) && !entry.value.is_empty();
    if is_name || super::canonical(key).is_some() { key.clone() } else { "a hidden name".into() }
}

pub(super) struct Line<'a> {
    pub files: &'a Files,
    /// The last entry of each key.
    latest: &'a HashMap<&'a str, &'a Entry>,
    pub entry: &'a Entry,
    prefix: &'a str,
    pub name: &'a str,
}

impl Line<'_> {
    pub fn value(&self) -> Result<String, String> {
        self.files.expand(self.entry, &self.entry.value)
    }

    /// Another property of the same client.
    pub fn other(&self, name: &str) -> Option<String> {
        let find = |key: &str| self.latest.get(key).copied();
        let entry = find(&format!("{}{name}", self.prefix)).or_else(|| find(name))?;
        self.files.expand(entry, &entry.value).ok().filter(|value| !value.is_empty())
    }

    pub fn is_overridden(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.files.overridden.contains(name))
    }

    fn outcome(&self) -> Result<Outcome, String> {
        match self.name {
            name if names::is_harmless(name) => self.registry(),
            "ssl.endpoint.identification.algorithm" if self.value()?.is_empty() => {
                Ok(set(self.name, "none"))
            }
            // Templates leave these blank, and both kinds of client read that as unset.
            name if self.entry.value.is_empty()
                && name.starts_with("ssl.")
                && (catalogue::canonical(name).is_some() || names::is_java_only(name)) =>
            {
                Ok(Outcome::Set(Vec::new()))
            }
            name if name.starts_with("ssl.") => self.tls(),
            name if name.starts_with("sasl.") => self.login(),
            _ => self.general(),
        }
    }

    pub fn general(&self) -> Result<Outcome, String> {
        let renamed = names::RENAMED.iter().find(|(java, _)| *java == self.name);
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
            ("partition.assignment.strategy", list) => set(name, names::assignors(list)?),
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
