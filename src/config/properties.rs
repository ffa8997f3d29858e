//! Resolves the user's librdkafka properties into one map for each client.

use std::collections::BTreeMap;

use super::catalogue::{self, Client};
use super::findings::{nearest, quoted};
use super::guarded::{Ruling, rule};
use super::kafka_login::{self, Chosen};
use super::reader::Reader;
use super::settings::{BROKERS, PROPERTY};
use super::typed::{Given, Layer, Origin};
use super::{Live, values};

/// Asks librdkafka whether a property takes a value. The reason may repeat the value.
pub type PropertyCheck = fn(name: &str, value: &str) -> Result<(), String>;

pub(super) struct Property<'a> {
    /// As typed, with any prefix.
    key: &'a str,
    name: &'static str,
    pub value: &'a str,
    only: Option<Client>,
    origin: &'a Origin,
    live: Option<&'a Live>,
    referenced: bool,
}

impl Property<'_> {
    pub fn refusal(&self, why: &str) -> String {
        let hidden = self.is_hidden();
        let shown = if hidden { "a hidden value".into() } else { quoted(self.value) };
        format!("{} is {shown} {}: {why}", label(self.key, self.origin), self.origin)
    }

    fn is_hidden(&self) -> bool {
        self.referenced || catalogue::is_secret(self.name)
    }

    pub fn live(&self) -> Live {
        self.live.cloned().unwrap_or_else(|| Live::fixed(self.value))
    }
}

/// What the brokers and the properties resolve to.
pub(super) struct Clients {
    pub brokers: Vec<String>,
    pub consumer: BTreeMap<String, Live>,
    pub producer: BTreeMap<String, Live>,
    pub oauth: Option<super::KafkaOAuth>,
}

pub(super) fn cluster(reader: &mut Reader, check: PropertyCheck) -> Clients {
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
    let mut oauth = None;
    let [consumer, producer] = Client::BOTH.map(|client| {
        let chosen: Chosen = properties
            .iter()
            .filter(|p| p.only.is_none_or(|only| only == client) && client.takes(p.name))
            .map(|property| (property.name, property))
            .collect();
        let accepted = accepted(reader, client, &chosen, check);
        oauth = kafka_login::judge(reader, &chosen, &brokers).or(oauth.take());
        accepted
    });
    Clients { brokers, consumer, producer, oauth }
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
    let refuse = |why: &str| format!("{} is set {origin}: {why}", label(key, origin));

    let prefixed = |c: Client| Some((Some(c), key.strip_prefix(c.name())?.strip_prefix('.')?));
    let (only, bare) = Client::BOTH.into_iter().find_map(prefixed).unwrap_or((None, key));
    let name = catalogue::canonical(bare).ok_or_else(|| refuse(&unknown(bare)))?;
    if let Some(client) = only.filter(|client| !client.takes(name)) {
        return Err(refuse(&format!(
            "the {} has no such property; drop the prefix",
            client.name()
        )));
    }
    if only.is_some() && kafka_login::is_for_tokens(name) {
        return Err(refuse("both clients share one token; drop the prefix"));
    }
    Ok(Property {
        key,
        name,
        value,
        only,
        origin,
        live: given.live.as_ref(),
        referenced: given.referenced,
    })
}

fn label(key: &str, origin: &Origin) -> String {
    match origin.layer() {
        Layer::PropertiesFile => format!("kafka.{key} (-F)"),
        _ => format!("kafka.{key} (-X)"),
    }
}

fn unknown(name: &str) -> String {
    let advice = if name.starts_with("test.mock.") {
        return "that would void the promise that records come from the brokers named; to try the \
                connector with no broker, run duraton-kafka demo"
            .into();
    } else if name == "sasl.jaas.config" {
        "it is Java's, so set sasl.username and sasl.password, or give the whole file to -F".into()
    } else if name.starts_with("ssl.truststore.") {
        "it is Java's, so set ssl.ca.location to a PEM file".into()
    } else if let Some(meant) = nearest(name, catalogue::names()) {
        format!("did you mean {meant}?")
    } else {
        "its CONFIGURATION.md lists them".into()
    };
    format!("librdkafka has no such property to set; {advice}")
}

fn accepted(
    reader: &mut Reader,
    client: Client,
    chosen: &Chosen,
    check: PropertyCheck,
) -> BTreeMap<String, Live> {
    let mut accepted = BTreeMap::new();
    for &property in chosen.values() {
        let Property { name, value, .. } = *property;
        let why = match rule(client, name, value) {
            Ruling::Redundant => continue,
            Ruling::Refused(why) => why,
            Ruling::Free if kafka_login::is_for_tokens(name) => {
                let Some(why) = kafka_login::unsupported(name, value) else { continue };
                why
            }
            Ruling::Free => match check(name, value) {
                Ok(()) => {
                    accepted.insert(name.to_owned(), property.live());
                    continue;
                }
                Err(why) if property.is_hidden() && !value.is_empty() => {
                    rejected(&why.replace(value, "[hidden]"))
                }
                Err(why) => rejected(&why),
            },
        };
        reader.refuse(property.refusal(&why));
    }
    accepted
}

fn rejected(why: &str) -> String {
    format!("{}; librdkafka's CONFIGURATION.md lists what it takes", why.trim())
}
