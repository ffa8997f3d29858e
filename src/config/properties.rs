//! Resolves the user's librdkafka properties into one map for each client.

use std::collections::BTreeMap;

use super::catalogue::{self, Client};
use super::findings::{nearest, quoted};
use super::guarded::{Ruling, rule};
use super::reader::Reader;
use super::settings::{BROKERS, PROPERTY};
use super::typed::{Given, Origin};
use super::{Cluster, Live, values};

/// Asks librdkafka whether a property takes a value. The reason may repeat the value.
pub type PropertyCheck = fn(name: &str, value: &str) -> Result<(), String>;

struct Property<'a> {
    /// As typed, with any prefix.
    key: &'a str,
    name: &'static str,
    value: &'a str,
    only: Option<Client>,
    origin: &'a Origin,
    live: Option<&'a Live>,
}

pub(super) fn cluster(reader: &mut Reader, check: PropertyCheck) -> Cluster {
    let brokers = reader.many(&BROKERS, values::broker);
    let mut properties = Vec::new();
    for given in reader.typed.all(&PROPERTY) {
        match property(given) {
            Ok(property) => properties.push(property),
            Err(message) => reader.refuse(message),
        }
    }
    // Weakest first. The sort is stable, so among equals the last one typed wins.
    properties.sort_by_key(|property| (property.origin.layer(), property.only.is_some()));
    let [consumer, producer] = Client::BOTH.map(|c| for_client(reader, c, &properties, check));
    Cluster { brokers, consumer, producer, oauth: None }
}

fn property(given: &Given) -> Result<Property<'_>, String> {
    let origin = &given.origin;
    let is_key = |key: &str| {
        !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    // Nothing of a malformed pair is shown, since there is no telling which part is the secret.
    let pair = given.text.to_str().and_then(|text| text.split_once('='));
    let Some((key, value)) = pair.map(|(k, v)| (k.trim(), v)).filter(|(key, _)| is_key(key)) else {
        return Err(format!(
            "a Kafka property (-X) {origin} is not KEY=VALUE in UTF-8; write it as in \
             -X client.id=orders"
        ));
    };
    let refuse = |why: &str| format!("kafka.{key} (-X) is set {origin}: {why}");

    let prefixed = |c: Client| Some((Some(c), key.strip_prefix(c.name())?.strip_prefix('.')?));
    let (only, bare) = Client::BOTH.into_iter().find_map(prefixed).unwrap_or((None, key));
    let name = catalogue::canonical(bare).ok_or_else(|| refuse(&unknown(bare)))?;
    if let Some(client) = only.filter(|client| !client.takes(name)) {
        return Err(refuse(&format!(
            "the {} has no such property; drop the prefix",
            client.name()
        )));
    }
    Ok(Property { key, name, value, only, origin, live: given.live.as_ref() })
}

fn unknown(name: &str) -> String {
    let advice = if name.starts_with("test.mock.") {
        return "that would void the promise that records come from the brokers named; to try the \
                connector with no broker, run duraton-kafka demo"
            .into();
    } else if name == "sasl.jaas.config" {
        "it is Java's, so set sasl.username and sasl.password".into()
    } else if name.starts_with("ssl.truststore.") {
        "it is Java's, so set ssl.ca.location to a PEM file".into()
    } else if let Some(meant) = nearest(name, catalogue::names()) {
        format!("did you mean {meant}?")
    } else {
        "its CONFIGURATION.md lists them".into()
    };
    format!("librdkafka has no such property to set; {advice}")
}

fn for_client(
    reader: &mut Reader,
    client: Client,
    properties: &[Property],
    check: PropertyCheck,
) -> BTreeMap<String, Live> {
    let effective: BTreeMap<_, _> = properties
        .iter()
        .filter(|p| p.only.is_none_or(|only| only == client) && client.takes(p.name))
        .map(|property| (property.name, property))
        .collect();
    let mut accepted = BTreeMap::new();
    for &Property { key, name, value, origin, live, .. } in effective.into_values() {
        let hidden = catalogue::is_secret(name);
        let why = match rule(client, name, value) {
            Ruling::Redundant => continue,
            Ruling::Refused(why) => why,
            Ruling::Free => match check(name, value) {
                Ok(()) => {
                    accepted.insert(
                        name.to_owned(),
                        live.cloned().unwrap_or_else(|| Live::fixed(value)),
                    );
                    continue;
                }
                Err(why) if hidden && !value.is_empty() => {
                    rejected(&why.replace(value, "[hidden]"))
                }
                Err(why) => rejected(&why),
            },
        };
        let shown = if hidden { "a hidden value".into() } else { quoted(value) };
        reader.refuse(format!("kafka.{key} (-X) is {shown} {origin}: {why}"));
    }
    accepted
}

fn rejected(why: &str) -> String {
    format!("{}; librdkafka's CONFIGURATION.md lists what it takes", why.trim())
}
