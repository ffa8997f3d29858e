//! Lists the settings in force and where each came from, in a form that is safe to print.

use std::collections::BTreeMap;

use super::catalogue;
use super::reader::Reader;
use super::setting::{Kind, Secrecy, Setting};
use super::settings::{ALL, PROPERTY};
use super::typed::{Given, Layer};

const HIDDEN: &str = "[hidden]";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effective {
    /// `duraton.retry.min`, `kafka.client.id`, or the flag of a setting that has no key.
    pub key: String,
    pub value: String,
    /// Reads on from the value: `by default`, `from the command line`.
    pub origin: String,
}

pub(super) fn effective(reader: &Reader) -> Vec<Effective> {
    let settings = ALL.iter().filter(|setting| setting.kind != Kind::Properties);
    let mut list: Vec<_> = settings.filter_map(|setting| of_setting(reader, setting)).collect();
    list.extend(properties(reader));
    list
}

fn of_setting(reader: &Reader, setting: &Setting) -> Option<Effective> {
    let givens = reader.typed.effective(setting);
    let values: Vec<_> = givens.iter().map(|given| masked(setting, given)).collect();
    Some(Effective {
        key: setting.key.map_or_else(|| setting.to_string(), |key| format!("duraton.{key}")),
        value: values.join(", "),
        origin: givens.first()?.origin.to_string(),
    })
}

fn masked(setting: &Setting, given: &Given) -> String {
    let text = given.text.to_string_lossy();
    if given.may_show(setting) {
        text.into_owned()
    } else if setting.secrecy == Secrecy::Address && !given.referenced {
        bare_address(&text)
    } else {
        HIDDEN.into()
    }
}

fn bare_address(text: &str) -> String {
    let is_scheme = |scheme: &str| scheme.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let scheme = text.split_once("://").filter(|(scheme, _)| is_scheme(scheme));
    let (scheme, rest) = text.split_at(scheme.map_or(0, |(scheme, _)| scheme.len() + 3));
    let (address, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    // Either a password holds a `?` or the query holds an `@`, and there is no telling which.
    if query.contains('@') {
        return HIDDEN.into();
    }
    format!("{scheme}{}", address.rsplit('@').next().unwrap_or_default())
}

/// A property's `consumer.` or `producer.`, which may be missing, and the rest.
pub(super) fn split_client(key: &str) -> (&str, &str) {
    let client = ["consumer.", "producer."].into_iter().find(|client| key.starts_with(client));
    key.split_at(client.map_or(0, str::len))
}

fn properties(reader: &Reader) -> impl Iterator<Item = Effective> {
    let mut givens: Vec<_> = reader.typed.all(&PROPERTY).iter().collect();
    givens.sort_by_key(|given| given.origin.layer());
    let mut winners: BTreeMap<(&str, &str), (Layer, Effective)> = BTreeMap::new();
    for given in givens {
        let Some((key, value)) = given.text.to_str().and_then(|text| text.split_once('=')) else {
            continue;
        };
        let key = key.trim();
        let (client, bare) = split_client(key);
        let Some(name) = catalogue::canonical(bare) else { continue };
        let value = match value {
            _ if given.referenced || catalogue::is_secret(name) => HIDDEN.into(),
            url if url.contains("://") => bare_address(url),
            value => value.to_owned(),
        };
        let layer = given.origin.layer();
        if client.is_empty() {
            // A value for both clients beats one for a single client from a weaker layer.
            winners.retain(|(other, _), (old, _)| *other != name || *old == layer);
        }
        let origin = given.origin.to_string();
        winners.insert(
            (name, client),
            (layer, Effective { key: format!("kafka.{key}"), value, origin }),
        );
    }
    winners.into_values().map(|(_, effective)| effective)
}
