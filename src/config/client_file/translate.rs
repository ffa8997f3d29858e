//! Turns the files' entries into librdkafka's properties. Each entry is translated, named in the
//! warning, or refused.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::java::{self, Entry, Format, untranslatable};
use crate::config::catalogue::{self, Client, Ruling, rule, split_client};
use crate::config::login::IAM;
use crate::config::reader::{given_up, is_enough, nearest};
use crate::config::secrets::{self, Live, Variables, read_text};
use crate::config::setting::Setting;
use crate::config::settings::*;
use crate::config::typed::Origin;

const NO_JAVA: &str = "a Java class can't run here; remove it, and log in with sasl.username and \
    sasl.password, or with sasl.oauthbearer.token.endpoint.url, .client.id and .client.secret";

const IAM_HANDLER: &str = "software.amazon.msk.auth.iam.IAMClientCallbackHandler";
const IAM_BEARER_HANDLER: &str = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";

// The schema registry's properties, which become settings of ours when a format can use one.
const PREFIX: &str = "schema.registry.";
const SOURCE: &str = "basic.auth.credentials.source";
const USER_INFO: &str = "basic.auth.user.info";
const BEARER_SOURCE: &str = "bearer.auth.credentials.source";
const INHERIT: &str = "SASL_OAUTHBEARER_INHERIT";
const CLUSTER: &str = "bearer.auth.logical.cluster";
const POOL: &str = "bearer.auth.identity.pool.id";

/// Each name as it stands without [`PREFIX`].
static SETTINGS: [(&str, &Setting); 10] = [
    ("url", &REGISTRY_URL),
    (USER_INFO, &REGISTRY_LOGIN),
    ("bearer.auth.token", &REGISTRY_TOKEN),
    ("ssl.ca.location", &REGISTRY_CA_FILE),
    (CLUSTER, &REGISTRY_HEADER),
    (POOL, &REGISTRY_HEADER),
    (OAUTH[0].0, &REGISTRY_OAUTH_TOKEN_URL),
    (OAUTH[1].0, &REGISTRY_OAUTH_CLIENT_ID),
    (OAUTH[2].0, &REGISTRY_OAUTH_CLIENT_SECRET),
    (OAUTH[3].0, &REGISTRY_OAUTH_SCOPE),
];

/// The OAuth client's properties, each with the one of Kafka's that it can inherit.
const OAUTH: [(&str, &str); 4] = [
    ("bearer.auth.issuer.endpoint.url", "sasl.oauthbearer.token.endpoint.url"),
    ("bearer.auth.client.id", "sasl.oauthbearer.client.id"),
    ("bearer.auth.client.secret", "sasl.oauthbearer.client.secret"),
    ("bearer.auth.scope", "sasl.oauthbearer.scope"),
];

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

    fn login(&self) -> Result<Outcome, String> {
        const STOCK: &str = "\
            OAuthBearerLoginCallbackHandler ClientCredentialsJwtRetriever DefaultJwtRetriever
            DefaultJwtValidator ClientJwtValidator SaslClientCallbackHandler DefaultLogin";
        Ok(match self.name {
            "sasl.jaas.config" => self.jaas()?,
            name if name.ends_with(".class") => {
                let class = self.value()?;
                let short = class.rsplit('.').next().unwrap_or_default();
                let is_stock = class.starts_with("org.apache.kafka.") && java::is_in(STOCK, short);
                if !is_stock && ![IAM_HANDLER, IAM_BEARER_HANDLER].contains(&&*class) {
                    return Err(NO_JAVA.into());
                }
                NOTHING
            }
            "sasl.mechanism" if self.has_iam_bearer() && self.value()? == "OAUTHBEARER" => {
                set(self.name, IAM)
            }
            // In Java's files the first is only the program's path.
            "sasl.kerberos.kinit.cmd" | "sasl.kerberos.min.time.before.relogin"
                if self.latest.keys().any(|key| java::is_java_only(split_client(key).1)) =>
            {
                IGNORED
            }
            // Java has no such switch: there the address is enough.
            "sasl.oauthbearer.token.endpoint.url"
                if self.other("sasl.oauthbearer.method").is_none() =>
            {
                let method = ("sasl.oauthbearer.method".into(), "oidc".into());
                Outcome::Set(vec![method, (self.name.into(), self.value()?)])
            }
            _ => self.general()?,
        })
    }

    fn has_iam_bearer(&self) -> bool {
        self.other("sasl.login.callback.handler.class").is_some_and(|it| it == IAM_BEARER_HANDLER)
    }

    fn jaas(&self) -> Result<Outcome, String> {
        // References inside the entry are expanded after parsing, so a password may hold a quote.
        let is_whole = self.entry.value.starts_with("${");
        let login = java::jaas(&if is_whole { self.value()? } else { self.entry.value.clone() })?;
        let expand = |(option, text): (String, String)| {
            Ok((option, if is_whole { text } else { self.files.expand(self.entry, &text)? }))
        };
        let options: Vec<_> =
            login.options.into_iter().map(expand).collect::<Result<_, String>>()?;
        let is_oauth = match login.module.as_str() {
            "PlainLoginModule" | "ScramLoginModule" => false,
            "OAuthBearerLoginModule" if !self.has_iam_bearer() => true,
            "OAuthBearerLoginModule" | "IAMLoginModule" => {
                return Ok(Outcome::Set(java::iam(&options)));
            }
            "Krb5LoginModule" => {
                let mut pairs = java::kerberos(&options)?;
                if self.other("sasl.mechanism").is_none() {
                    pairs.push(("sasl.mechanism".into(), "GSSAPI".into()));
                }
                return Ok(Outcome::Set(pairs));
            }
            _ => return Err(NO_JAVA.into()),
        };
        let mut pairs = Vec::new();
        let mut extensions = Vec::new();
        for (option, value) in options {
            let name = match (is_oauth, option.as_str()) {
                (false, "username") => "sasl.username",
                (false, "password") => "sasl.password",
                (true, "clientId") => "sasl.oauthbearer.client.id",
                (true, "clientSecret") => "sasl.oauthbearer.client.secret",
                (true, "scope") => "sasl.oauthbearer.scope",
                (_, "serviceName") | (true, "ssl.truststore.type" | "ssl.truststore.password") => {
                    continue;
                }
                (true, "ssl.truststore.location") if self.is_overridden(&["https.ca.location"]) => {
                    continue;
                }
                (true, "ssl.truststore.location") => {
                    java::truststore(&value, "https.ca.location")?;
                    "https.ca.location"
                }
                (true, _) if option.starts_with("extension_") && !value.contains(',') => {
                    extensions.push(format!("{}={value}", &option["extension_".len()..]));
                    continue;
                }
                (false, "tokenauth") if value.eq_ignore_ascii_case("false") => continue,
                (false, "tokenauth") => {
                    return Err("librdkafka has no delegation tokens; use a SCRAM user".into());
                }
                (false, _) => return Err(untranslatable("username and password")),
                (true, _) => {
                    return Err(untranslatable(
                        "clientId, clientSecret, scope, ssl.truststore.location and \
                         extension_NAME with no comma",
                    ));
                }
            };
            // In Java, a property of its own beats the option.
            let own = name.replace(".client.", ".client.credentials.client.");
            if !is_oauth || self.other(&own).is_none() {
                pairs.push((name.to_owned(), value));
            }
        }
        if !extensions.is_empty() {
            pairs.push(("sasl.oauthbearer.extensions".into(), extensions.join(",")));
        }
        Ok(Outcome::Set(pairs))
    }

    fn tls(&self) -> Result<Outcome, String> {
        const KEYS: [&str; 3] = ["ssl.key.location", "ssl.key.pem", "ssl.keystore.location"];
        let replaced = Outcome::Ignored(Some("replaced by a stronger setting"));
        let name = self.name;
        Ok(match name {
            // The bytes tell the type, and a PEM truststore has no password.
            "ssl.truststore.type" | "ssl.keystore.type" | "ssl.truststore.password"
                if self.value().is_ok_and(|kind| !kind.eq_ignore_ascii_case("PKCS11"))
                    || name.ends_with("password") =>
            {
                NOTHING
            }
            "ssl.truststore.location" | "ssl.truststore.certificates"
                if self.is_overridden(&["ssl.ca.location", "ssl.ca.pem"]) =>
            {
                replaced
            }
            _ if name.starts_with("ssl.keystore.")
                && name != "ssl.keystore.password"
                && self.is_overridden(&KEYS) =>
            {
                replaced
            }
            "ssl.truststore.location" => {
                let path = self.value()?;
                java::truststore(&path, "ssl.ca.location")?;
                set("ssl.ca.location", path)
            }
            "ssl.keystore.location" => self.keystore()?,
            "ssl.truststore.certificates" => set("ssl.ca.pem", java::inline_pem(&self.value()?)?),
            "ssl.keystore.key" => set("ssl.key.pem", java::inline_pem(&self.value()?)?),
            "ssl.keystore.certificate.chain" => {
                set("ssl.certificate.pem", java::inline_pem(&self.value()?)?)
            }
            "ssl.enabled.protocols" if !self.value()?.contains("TLSv1.2") => {
                Err("librdkafka can't limit TLS versions; remove it, and set MinProtocol in \
                     OpenSSL's configuration file (OPENSSL_CONF)")?
            }
            "ssl.protocol" | "ssl.enabled.protocols" => {
                Outcome::Ignored(Some("OpenSSL agrees the version with the broker"))
            }
            "ssl.keymanager.algorithm" | "ssl.trustmanager.algorithm"
                if matches!(&*self.value()?, "PKIX" | "SunX509") =>
            {
                IGNORED
            }
            "ssl.cipher.suites" if self.value()?.contains("TLS_") => {
                Err("those are Java's names; list OpenSSL's for TLS 1.2 with colons between \
                     them, which `openssl ciphers -convert NAME` gives")?
            }
            "ssl.engine.factory.class"
            | "ssl.provider"
            | "ssl.keystore.type"
            | "ssl.truststore.type" => {
                Err("Java's TLS providers can't run here; remove it, and name PEM files in \
                     ssl.ca.location, ssl.certificate.location and ssl.key.location")?
            }
            _ => self.general()?,
        })
    }

    fn keystore(&self) -> Result<Outcome, String> {
        let path = self.value()?;
        if java::keystore(&path)? == Format::Pem {
            let names = ["ssl.certificate.location", "ssl.key.location"];
            return Ok(Outcome::Set(names.map(|name| (name.to_owned(), path.clone())).into()));
        }
        match (self.other("ssl.key.password"), self.other("ssl.keystore.password")) {
            (Some(key), Some(store)) if key != store => Err(
                "OpenSSL opens a PKCS12 keystore and its key with one password; export it again \
                     with one, and remove ssl.key.password"
                    .into(),
            ),
            _ => Ok(set(self.name, path)),
        }
    }

    /// For a property that is otherwise ignored.
    fn registry(&self) -> Result<Outcome, String> {
        if !self.files.reads_registry || self.entry.key.starts_with("producer.") {
            return Ok(IGNORED);
        }
        let [source, user_info, bearer] = [SOURCE, USER_INFO, BEARER_SOURCE]
            .map(|name| self.other(name).or_else(|| self.other(&format!("{PREFIX}{name}"))));
        let is_oauth = matches!(bearer.as_deref(), Some("OAUTHBEARER" | INHERIT));
        let of_oauth = |name| OAUTH.iter().any(|it| it.0 == name);
        let has_login = self.files.has_registry_login
            || (user_info.is_some() && source.as_deref() != Some("URL"));
        Ok(match (bare(self.name), source.as_deref()) {
            (Some(SOURCE), Some("USER_INFO" | "URL")) => NOTHING,
            (Some(SOURCE), Some(_)) => {
                Outcome::Ignored(Some("give the registry's login in basic.auth.user.info"))
            }
            (Some(USER_INFO), Some("URL")) => IGNORED,
            // An OAuth client that is not used need not be complete.
            (Some(name), _)
                if is_oauth && has_login && (name == BEARER_SOURCE || of_oauth(name)) =>
            {
                Outcome::Ignored(Some("the registry has another login"))
            }
            (Some(BEARER_SOURCE), _) => match bearer.as_deref() {
                Some(INHERIT) => set(INHERIT, ""),
                None | Some("OAUTHBEARER" | "STATIC_TOKEN") => NOTHING,
                Some(_) => Outcome::Ignored(Some("use OAUTHBEARER or STATIC_TOKEN")),
            },
            (Some("bearer.auth.token"), _) if is_oauth => IGNORED,
            (Some(name), _) if !is_oauth && of_oauth(name) => {
                Outcome::Ignored(Some("it needs bearer.auth.credentials.source=OAUTHBEARER"))
            }
            _ if registry_setting(self.name).is_none() => IGNORED,
            (name, _) => match self.value()? {
                value if value.is_empty() => NOTHING,
                id if name == Some(CLUSTER) => set(self.name, format!("target-sr-cluster: {id}")),
                id if name == Some(POOL) => set(self.name, pool_header(&id)),
                // Java's clients take a list, of servers that hold the same schemas.
                list if name == Some("url") => {
                    let next = list.match_indices(',').map(|(at, _)| at).find(|at| {
                        let rest = list[at + 1..].trim_start();
                        rest.starts_with("http://") || rest.starts_with("https://")
                    });
                    set(self.name, &list[..next.unwrap_or(list.len())])
                }
                value => set(self.name, value),
            },
        })
    }
}

/// Only the login's properties may go without the prefix: a bare `ssl.ca.location` is Kafka's.
fn bare(name: &str) -> Option<&str> {
    name.strip_prefix(PREFIX).or(name.contains(".auth.").then_some(name))
}

/// With the property's bare name.
pub(super) fn registry_setting(name: &str) -> Option<(&'static str, &'static Setting)> {
    let bare = bare(name)?;
    SETTINGS.iter().copied().find(|(known, _)| *known == bare)
}

fn pool_header(pool: &str) -> String {
    format!("Confluent-Identity-Pool-Id: {pool}")
}

/// Replaces the mark that [`INHERIT`] leaves by what Kafka's OAuth client has, where the registry
/// has no property of its own.
fn inherit(properties: &mut Vec<Translated>) {
    if properties.extract_if(.., |it| split_client(&it.key).1 == INHERIT).count() == 0 {
        return;
    }
    let copy = |name: &str, of_kafka: &str, value: fn(&str) -> Option<String>| {
        let is_set = |it: &Translated| {
            registry_setting(split_client(&it.key).1).is_some_and(|it| it.0 == name)
        };
        let found = properties.iter().rfind(|it| {
            !it.key.starts_with("producer.") && canonical(&it.key) == canonical(of_kafka)
        });
        let found = found.filter(|_| !properties.iter().any(is_set))?;
        let (key, origin) = (name.into(), found.origin.clone());
        Some(Translated { key, value: value(&found.value)?, origin, ..*found })
    };
    let client = OAUTH.map(|(name, of_kafka)| copy(name, of_kafka, |value| Some(value.into())));
    let pool = copy(POOL, "sasl.oauthbearer.extensions", |list| {
        list.split(',').find_map(|it| it.trim().strip_prefix("identityPoolId=")).map(pool_header)
    });
    properties.extend(client.into_iter().chain([pool]).flatten());
}
