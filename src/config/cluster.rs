//! Resolves how Kafka is reached: the user's librdkafka properties for each client, and their login.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::catalogue::{self, Client, Ruling, rule};
use super::login::{self, Iam, KafkaOAuth, Kerberos, Logins, is_for_tokens, unsupported};
use super::property::{Chosen, Property, label};
use super::reader::{Reader, nearest};
use super::secrets::{Live, Secret, read_file};
use super::settings::PROPERTY;
use super::typed::Given;
use crate::backoff::Backoff;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub brokers: Vec<String>,
    /// The user's librdkafka properties for each client, under their canonical names.
    pub consumer: BTreeMap<String, Live>,
    pub producer: BTreeMap<String, Live>,
    /// For OAUTHBEARER with client credentials. Its properties are in neither map.
    pub oauth: Option<KafkaOAuth>,
    /// For AWS_MSK_IAM, which the maps call OAUTHBEARER.
    pub iam: Option<Iam>,
    pub kerberos: Option<Kerberos>,
    /// `None` where no group is joined or asked about.
    pub group: Option<String>,
    pub backoff: Backoff,
    pub topic_refresh: Duration,
}

/// librdkafka reads these files once, when a client is made.
const FILES: [&str; 5] = [
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.crl.location",
    "ssl.key.location",
    "ssl.keystore.location",
];

/// One client's properties, under their canonical names.
pub type Properties = BTreeMap<String, Secret>;

/// The properties as they are at one moment, with the files that they name. No `Debug`: the files
/// hold keys.
#[derive(Clone, PartialEq, Eq)]
pub struct Snapshot {
    pub consumer: Properties,
    pub producer: Properties,
    files: BTreeMap<String, Vec<u8>>,
}

impl Snapshot {
    pub fn take(cluster: &Cluster) -> Result<Self, String> {
        let read = |properties: &BTreeMap<String, Live>| {
            let pair = |(name, value): (&String, &Live)| match value.read() {
                Ok(value) => Ok((name.clone(), value)),
                Err(why) => Err(format!("kafka.{name}: {why}")),
            };
            properties.iter().map(pair).collect::<Result<Properties, String>>()
        };
        let (consumer, producer) = (read(&cluster.consumer)?, read(&cluster.producer)?);
        let mut files = BTreeMap::new();
        for (name, value) in consumer.iter().chain(&producer) {
            let (text, path) = (value.expose(), Path::new(value.expose()));
            if !FILES.contains(&name.as_str()) || matches!(text, "probe" | "") || path.is_dir() {
                continue;
            } else if path.exists() && !path.is_file() {
                return Err(format!(
                    "kafka.{name}: {text} is not a regular file, and every client must read it; \
                     save it to one"
                ));
            }
            let bytes = read_file(path).map_err(|why| format!("kafka.{name}: {why}"))?;
            files.insert(text.to_owned(), bytes);
        }
        Ok(Self { consumer, producer, files })
    }

    /// The bytes of the file that this property names, if it names one.
    pub fn file(&self, name: &str, value: &Secret) -> Option<&[u8]> {
        self.files.get(value.expose()).filter(|_| FILES.contains(&name)).map(Vec::as_slice)
    }

    /// Whether a later snapshot of `cluster` could differ from this one.
    pub fn can_change(&self, cluster: &Cluster) -> bool {
        !self.files.is_empty()
            || !cluster.consumer.values().chain(cluster.producer.values()).all(Live::is_fixed)
    }

    pub fn differs_only_in_login(&self, other: &Self) -> bool {
        let rest = |properties: &Properties| {
            let mut rest = properties.clone();
            rest.retain(|name, _| name != "sasl.username" && name != "sasl.password");
            rest
        };
        self.files == other.files
            && rest(&self.consumer) == rest(&other.consumer)
            && rest(&self.producer) == rest(&other.producer)
    }

    /// The consumer with the producer's credentials, if they differ from its own.
    pub fn as_producer(&self) -> Option<Self> {
        let is_security = |name: &str| {
            ["sasl.", "ssl.", "security."].iter().any(|prefix| name.starts_with(prefix))
        };
        let own = self.consumer.iter().filter(|(name, _)| !is_security(name));
        let borrowed = self.producer.iter().filter(|(name, _)| is_security(name));
        let consumer: Properties =
            own.chain(borrowed).map(|(name, value)| (name.clone(), value.clone())).collect();
        (consumer != self.consumer).then(|| Self { consumer, ..self.clone() })
    }
}

/// Asks librdkafka whether a property takes a value. The reason may repeat the value.
pub type PropertyCheck = fn(name: &str, value: &str) -> Result<(), String>;

/// The consumer's properties and the producer's, and the logins that they share.
pub(super) fn properties(
    reader: &mut Reader,
    brokers: &[String],
    check: PropertyCheck,
) -> ([BTreeMap<String, Live>; 2], Logins) {
    let mut properties = Vec::new();
    for given in reader.typed.all(&PROPERTY) {
        match property(given) {
            Ok(property) => properties.push(property),
            Err(message) => reader.refuse(message),
        }
    }
    // Weakest first. The sort is stable, so among equals the last one typed wins.
    properties.sort_by_key(|property| (property.given.layer, property.only.is_some()));
    let mut logins = Logins::default();
    let clients = Client::BOTH.map(|client| {
        let chosen: Chosen = properties
            .iter()
            .filter(|p| p.only.is_none_or(|only| only == client) && client.takes(p.name))
            .map(|property| (property.name, property))
            .collect();
        let mut accepted = accepted(reader, client, &chosen, check);
        login::resolve(reader, &chosen, brokers, &mut accepted, &mut logins);
        accepted
    });
    logins.finish(reader);
    (clients, logins)
}

fn property(given: &Given) -> Result<Property<'_>, String> {
    let origin = &given.origin;
    // Nothing of a malformed pair is shown, since there is no telling which part is the secret.
    let Some((key, value)) = given.property().filter(|(key, _)| crate::record::is_plain(key))
    else {
        return Err(format!(
            "a Kafka property (-X) {origin} is not KEY=VALUE in UTF-8; write it as in \
             -X client.id=orders"
        ));
    };
    let refuse = |why: &str| format!("{} is set {origin}: {why}", label(key, origin));

    let (prefix, bare) = catalogue::split_client(key);
    let only = Client::BOTH.into_iter().find(|client| prefix.starts_with(client.name()));
    let name = catalogue::canonical(bare).ok_or_else(|| refuse(&unknown(bare)))?;
    if let Some(client) = only.filter(|client| !client.takes(name)).map(Client::name) {
        return Err(refuse(&format!("the {client} has no such property; drop the prefix")));
    }
    if only.is_some() && is_for_tokens(name) {
        return Err(refuse("both clients share one token; drop the prefix"));
    }
    Ok(Property { key, name, value, only, given })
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
            Ruling::Free if is_for_tokens(name) => {
                let Some(why) = unsupported(name, value) else { continue };
                why
            }
            Ruling::Free => match check(name, value) {
                Ok(()) => {
                    accepted.insert(name.to_owned(), property.live());
                    continue;
                }
                Err(mut why) => {
                    if property.is_hidden() && !value.is_empty() {
                        why = why.replace(value, "[hidden]");
                    }
                    format!("{}; librdkafka's CONFIGURATION.md lists what it takes", why.trim())
                }
            },
        };
        reader.refuse(property.refusal(&why));
    }
    accepted
}
