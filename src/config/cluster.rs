//! Resolves how Kafka is reached: the user's librdkafka properties for each client, and their login.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::catalogue::{self, Client, Ruling, rule};
use super::credentials::OAuth;
use super::reader::{Reader, nearest, quoted};
use super::secrets::{Live, Secret, read_file};
use super::settings::PROPERTY;
use super::typed::{Given, Origin};
use super::values::{self, Parsed};
use crate::backoff::Backoff;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub brokers: Vec<String>,
    /// The user's librdkafka properties for each client, under their canonical names.
    pub consumer: BTreeMap<String, Live>,
    pub producer: BTreeMap<String, Live>,
    /// For OAUTHBEARER with client credentials. Its properties are in neither map.
    pub oauth: Option<KafkaOAuth>,
    /// `None` where no group is joined or asked about.
    pub group: Option<String>,
    pub backoff: Backoff,
    pub topic_refresh: Duration,
}

#[derive(Clone, Debug)]
pub struct KafkaOAuth {
    pub client: OAuth,
    /// SASL extensions, sent to the broker with each token.
    pub extensions: Vec<(String, String)>,
    /// Authorities to trust for the token server, besides the system's.
    pub ca_file: Option<PathBuf>,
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

struct Property<'a> {
    /// As typed, with any prefix.
    key: &'a str,
    name: &'static str,
    value: &'a str,
    only: Option<Client>,
    given: &'a Given,
}

impl Property<'_> {
    fn refusal(&self, why: &str) -> String {
        let shown = if self.is_hidden() { "a hidden value".into() } else { quoted(self.value) };
        let origin = &self.given.origin;
        format!("{} is {shown} {origin}: {why}", label(self.key, origin))
    }

    fn is_hidden(&self) -> bool {
        self.given.referenced || catalogue::is_secret(self.name)
    }

    fn live(&self) -> Live {
        self.given.live.clone().unwrap_or_else(|| Live::fixed(self.value))
    }
}

/// The consumer's properties and the producer's, and the OAuth client that they share.
pub(super) fn properties(
    reader: &mut Reader,
    brokers: &[String],
    check: PropertyCheck,
) -> ([BTreeMap<String, Live>; 2], Option<KafkaOAuth>) {
    let mut properties = Vec::new();
    for given in reader.typed.all(&PROPERTY) {
        match property(given) {
            Ok(property) => properties.push(property),
            Err(message) => reader.refuse(message),
        }
    }
    // Weakest first. The sort is stable, so among equals the last one typed wins.
    properties.sort_by_key(|property| (property.given.layer, property.only.is_some()));
    let mut oauth = None;
    let clients = Client::BOTH.map(|client| {
        let chosen: Chosen = properties
            .iter()
            .filter(|p| p.only.is_none_or(|only| only == client) && client.takes(p.name))
            .map(|property| (property.name, property))
            .collect();
        let accepted = accepted(reader, client, &chosen, check);
        oauth = login(reader, &chosen, brokers).or(oauth.take());
        accepted
    });
    (clients, oauth)
}

fn property(given: &Given) -> Result<Property<'_>, String> {
    let origin = &given.origin;
    // Nothing of a malformed pair is shown, since there is no telling which part is the secret.
    let Some((key, value)) = given.property().filter(|(key, _)| values::is_plain(key)) else {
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

fn label(key: &str, origin: &Origin) -> String {
    format!(
        "kafka.{key} ({})",
        if matches!(origin, Origin::PropertiesFile { .. }) { "-F" } else { "-X" }
    )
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

/// The properties in force for one client, by canonical name.
type Chosen<'a> = BTreeMap<&'static str, &'a Property<'a>>;

const METHOD: &str = "sasl.oauthbearer.method";
const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const GRANT: &str = "sasl.oauthbearer.grant.type";
const METADATA: &str = "sasl.oauthbearer.metadata.authentication.type";
const CA_FILE: &str = "https.ca.location";

pub(super) const NO_IAM: &str = "this build has no AWS IAM login; turn on SASL/SCRAM for the \
    cluster, and use sasl.mechanism=SCRAM-SHA-512 with sasl.username and sasl.password";
const MECHANISMS: &str = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";

/// Whether the property is about fetching tokens, which librdkafka can't do without curl.
fn is_for_tokens(name: &str) -> bool {
    name.starts_with("https.")
        || name.starts_with("sasl.oauthbearer.") && name != "sasl.oauthbearer.config"
}

/// Why this build can't do what the property asks for.
fn unsupported(name: &str, value: &str) -> Option<String> {
    let is = |word: &str| value.trim().eq_ignore_ascii_case(word);
    let only_credentials = || {
        format!(
            "tokens are fetched only with client credentials; remove it, and set {CLIENT_ID} and \
             {CLIENT_SECRET}"
        )
    };
    match name {
        METHOD if !is("oidc") && !is("default") => Some("use oidc".into()),
        GRANT if !is("client_credentials") => Some(only_credentials()),
        METADATA if !is("none") => Some(only_credentials()),
        _ if name.starts_with("sasl.oauthbearer.assertion.") => Some(only_credentials()),
        "sasl.oauthbearer.sub.claim.name" if !is("sub") => {
            Some("the broker picks the claim that names the user; remove it".into())
        }
        "https.ca.pem" => Some(format!("put the certificates in a file, and set {CA_FILE}")),
        _ => None,
    }
}

/// Judges a client's login and TLS properties as a whole. Returns the client credentials, if it
/// logs in with them.
fn login(reader: &mut Reader, chosen: &Chosen, brokers: &[String]) -> Option<KafkaOAuth> {
    let protocol = word(chosen, "security.protocol").unwrap_or_else(|| "plaintext".into());
    let (sasl, tls) = match protocol.as_str() {
        "plaintext" => (false, false),
        "ssl" => (false, true),
        "sasl_plaintext" => (true, false),
        "sasl_ssl" => (true, true),
        _ => return None,
    };
    let because = format!("security.protocol is {protocol}");
    if !tls {
        let remedy = if sasl { "set it to sasl_ssl" } else { "set it to ssl or sasl_ssl" };
        warn_unused(reader, chosen, |name| name.starts_with("ssl."), &because, remedy);
    }
    if !sasl {
        let is_login = |name: &str| name.starts_with("sasl.") || is_for_tokens(name);
        warn_unused(reader, chosen, is_login, &because, "set it to sasl_ssl to log in");
        return None;
    }

    let Some(mechanism) = chosen.get("sasl.mechanisms") else {
        reader.refuse(chosen["security.protocol"].refusal(&format!(
            "with no sasl.mechanism that means Kerberos (GSSAPI), which this build lacks; set \
             sasl.mechanism to {MECHANISMS}"
        )));
        return None;
    };
    let remote = brokers.iter().find(|broker| !tls && !is_loopback(broker));
    if let (Some(broker), "PLAIN" | "OAUTHBEARER") = (remote, mechanism.value) {
        let secret = if mechanism.value == "PLAIN" { "password" } else { "token" };
        reader.warn(format!(
            "the Kafka {secret} would cross the network to {broker} in clear text, since \
             {because}; use sasl_ssl"
        ));
    }
    let why = match mechanism.value {
        "OAUTHBEARER" => return oauth(reader, chosen, mechanism),
        "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" => {
            let because = format!("sasl.mechanism is {}", mechanism.value);
            warn_unused(reader, chosen, is_for_tokens, &because, "set it to OAUTHBEARER");
            format!("it also needs {}", missing(chosen, &["sasl.username", "sasl.password"])?)
        }
        "GSSAPI" => format!("this build has no Kerberos; use a listener with mTLS, {MECHANISMS}"),
        "AWS_MSK_IAM" => NO_IAM.into(),
        _ => format!("use {MECHANISMS}, in capitals"),
    };
    reader.refuse(mechanism.refusal(&why));
    None
}

fn oauth(reader: &mut Reader, chosen: &Chosen, mechanism: &Property) -> Option<KafkaOAuth> {
    let is_oidc = word(chosen, METHOD).is_some_and(|method| method == "oidc");
    let unsigned = chosen.get("enable.sasl.oauthbearer.unsecure.jwt");
    if let Some(unsigned) =
        unsigned.filter(|p| matches!(&*p.value.to_lowercase(), "true" | "t" | "1"))
    {
        if is_oidc {
            reader.refuse(unsigned.refusal(&format!("{METHOD} is oidc; drop one of the two")));
        }
        return None;
    }
    let method = (!is_oidc).then(|| format!("{METHOD}=oidc"));
    let lacking = [method, missing(chosen, &[TOKEN_URL, CLIENT_ID, CLIENT_SECRET])];
    let lacking: Vec<_> = lacking.into_iter().flatten().collect();
    if !lacking.is_empty() {
        let why = format!("there is no way to get a token; set {}", lacking.join(", "));
        reader.refuse(mechanism.refusal(&why));
        return None;
    }
    let token_url = parsed(reader, chosen, TOKEN_URL, values::url);
    let extensions = parsed(reader, chosen, EXTENSIONS, extensions).unwrap_or_default();
    let ca_file = parsed(reader, chosen, CA_FILE, ca_file).flatten();
    let token_url = token_url?;
    if token_url.crosses_network_in_clear() {
        reader.warn(format!(
            "the Kafka client secret would cross the network to {} in clear text; use https:// \
                 in {TOKEN_URL}",
            token_url.address
        ));
    }
    let client = OAuth {
        token_url,
        client_id: chosen[CLIENT_ID].live(),
        client_secret: chosen[CLIENT_SECRET].live(),
        scope: chosen.get(SCOPE).map(|p| p.value.trim().to_owned()).filter(|s| !s.is_empty()),
        audience: None,
        params: Vec::new(),
    };
    Some(KafkaOAuth { client, extensions, ca_file })
}

fn parsed<T>(
    reader: &mut Reader,
    chosen: &Chosen,
    name: &str,
    parse: impl Fn(&str) -> Parsed<T>,
) -> Option<T> {
    let property = chosen.get(name)?;
    parse(property.value).map_err(|why| reader.refuse(property.refusal(&why))).ok()
}

/// The rules are those of RFC 7628, section 3.1. librdkafka would apply them only to each token.
fn extensions(text: &str) -> Parsed<Vec<(String, String)>> {
    let pair = |item: &str| {
        let (name, value) = item.split_once('=')?;
        let good_name = !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphabetic());
        let good_value = value.bytes().all(|b| b == b' ' || b.is_ascii_graphic());
        (good_name && good_value && name != "auth").then(|| (name.to_owned(), value.to_owned()))
    };
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(pair).collect::<Option<_>>().ok_or_else(|| {
        "write NAME=VALUE pairs with commas between them, where a name is letters only and is not \
         auth, and a value is printable ASCII"
            .into()
    })
}

fn ca_file(text: &str) -> Parsed<Option<PathBuf>> {
    // librdkafka's word for the system's authorities, which are trusted anyway.
    if text == "probe" {
        return Ok(None);
    }
    let path = PathBuf::from(text);
    read_file(&path).map(|_| Some(path))
}

fn word(chosen: &Chosen, name: &str) -> Option<String> {
    chosen.get(name).map(|property| property.value.trim().to_lowercase())
}

fn missing(chosen: &Chosen, names: &[&str]) -> Option<String> {
    let absent = |name: &&str| chosen.get(*name).is_none_or(|property| property.value.is_empty());
    let names: Vec<_> = names.iter().copied().filter(absent).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

fn warn_unused(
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

fn is_loopback(broker: &str) -> bool {
    let rest = broker.split_once("://").map_or(broker, |(_, rest)| rest);
    let host = match rest.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => rest.split(':').next(),
    };
    host.is_some_and(|host| values::is_loopback(&values::bare_host(host)))
}
