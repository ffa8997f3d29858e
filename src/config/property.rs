//! One Kafka property as it was given, and the questions that are asked of a client's set of them.

use std::collections::BTreeMap;

use super::catalogue::{self, Client};
use super::reader::{Reader, quoted};
use super::secrets::Live;
use super::typed::{Given, Origin};
use super::values::Parsed;

pub(super) struct Property<'a> {
    /// As typed, with any prefix.
    pub key: &'a str,
    pub name: &'static str,
    pub value: &'a str,
    pub only: Option<Client>,
    pub given: &'a Given,
}

impl Property<'_> {
    pub fn refusal(&self, why: &str) -> String {
        let shown = if self.is_hidden() { "a hidden value".into() } else { quoted(self.value) };
        let origin = &self.given.origin;
        format!("{} is {shown} {origin}: {why}", label(self.key, origin))
    }

    pub fn is_hidden(&self) -> bool {
        self.given.referenced || catalogue::is_secret(self.name)
    }

    pub fn live(&self) -> Live {
        self.given.live.clone().unwrap_or_else(|| Live::fixed(self.value))
    }
}

/// The properties in force for one client, by canonical name.
pub(super) type Chosen<'a> = BTreeMap<&'static str, &'a Property<'a>>;

pub(super) fn label(key: &str, origin: &Origin) -> String {
    format!(
        "kafka.{key} ({})",
        if matches!(origin, Origin::PropertiesFile { .. }) { "-F" } else { "-X" }
    )
}

pub(super) fn parsed<T>(
    reader: &mut Reader,
    chosen: &Chosen,
    name: &str,
    parse: impl Fn(&str) -> Parsed<T>,
) -> Option<T> {
    let property = chosen.get(name)?;
    parse(property.value).map_err(|why| reader.refuse(property.refusal(&why))).ok()
}

pub(super) fn word(chosen: &Chosen, name: &str) -> Option<String> {
    chosen.get(name).map(|property| property.value.trim().to_lowercase())
}

pub(super) fn missing(chosen: &Chosen, names: &[&str]) -> Option<String> {
    let absent = |name: &&str| chosen.get(*name).is_none_or(|property| property.value.is_empty());
    let names: Vec<_> = names.iter().copied().filter(absent).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

pub(super) fn warn_unused(
    reader: &mut Reader,
    chosen: &Chosen,
    is_unused: impl Fn(&str) -> bool,
    because: &str,
    remedy: &str,
) {
    let names: Vec<_> = chosen.keys().copied().filter(|name| is_unused(name)).collect();
    if !names.is_empty() {
        let names = names.join(", ");
        reader.warn(format!("{because}, which leaves {names} unused; {remedy}"));
    }
}
