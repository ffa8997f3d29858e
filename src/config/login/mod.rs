//! Judges a client's login and TLS properties as a whole, and gathers what the connector needs for
//! the logins that librdkafka can't make alone.

mod iam;
mod kerberos;
mod oauth;

use std::collections::BTreeMap;

pub use self::iam::{AwsKeys, AwsRole, Iam, aws_region};
pub use self::kerberos::{KINIT, Kerberos};
pub use self::oauth::KafkaOAuth;
pub(super) use self::oauth::{is_for_tokens, unsupported};
use super::property::{Chosen, missing, warn_unused, word};
use super::reader::Reader;
use super::secrets::Live;
use super::settings::AWS_REGION;
use super::values;

pub(super) const IAM: &str = "AWS_MSK_IAM";
const MECHANISM: &str = "sasl.mechanisms";
const PROTOCOL: &str = "security.protocol";
const MECHANISMS: &str = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, GSSAPI or AWS_MSK_IAM";

#[derive(Default)]
pub(super) struct Logins {
    pub oauth: Option<KafkaOAuth>,
    pub iam: Option<Iam>,
    pub kerberos: Option<Kerberos>,
}

impl Logins {
    /// Judges what the two clients have chosen between them.
    pub fn finish(&self, reader: &mut Reader) {
        match &self.iam {
            Some(_) if self.oauth.is_some() => reader.refuse(format!(
                "one Kafka client logs in with {IAM} and the other with OAUTHBEARER, but both share \
                 one token; drop the consumer. or producer. prefix"
            )),
            None if reader.one(&AWS_REGION, aws_region).is_some() => {
                reader.warn(format!("{AWS_REGION} is unused, since sasl.mechanism is not {IAM}"));
            }
            _ => {}
        }
    }
}

/// A process has one token and one ticket cache, so its clients must agree on what goes into them.
fn share<T: PartialEq>(reader: &mut Reader, mechanism: &str, shared: &mut Option<T>, own: T) {
    if shared.as_ref().is_some_and(|other| *other != own) {
        reader.refuse(format!(
            "the Kafka clients share one {mechanism} login, but their settings for it differ; drop \
             the consumer. or producer. prefix"
        ));
    }
    *shared = Some(own);
}

/// `accepted` is what librdkafka will get of `chosen`, and is changed to suit the login.
pub(super) fn resolve(
    reader: &mut Reader,
    chosen: &Chosen,
    brokers: &[String],
    accepted: &mut BTreeMap<String, Live>,
    logins: &mut Logins,
) {
    let mechanism = chosen.get(MECHANISM);
    // MSK has IAM on no other kind of listener.
    let usual = if mechanism.is_some_and(|it| it.value == IAM) { "sasl_ssl" } else { "plaintext" };
    let protocol = word(chosen, PROTOCOL).unwrap_or_else(|| usual.into());
    let (sasl, tls) = match protocol.as_str() {
        "plaintext" => (false, false),
        "ssl" => (false, true),
        "sasl_plaintext" => (true, false),
        "sasl_ssl" => (true, true),
        _ => return,
    };
    let because = format!("{PROTOCOL} is {protocol}");
    if !tls {
        let remedy = if sasl { "set it to sasl_ssl" } else { "set it to ssl or sasl_ssl" };
        warn_unused(reader, chosen, |name| name.starts_with("ssl."), &because, remedy);
    }
    if !sasl {
        let is_login = |name: &str| name.starts_with("sasl.") || is_for_tokens(name);
        warn_unused(reader, chosen, is_login, &because, "set it to sasl_ssl to log in");
        return;
    }

    // GSSAPI is every client's default, but more often the mechanism has been forgotten.
    let is_kerberos = chosen.keys().any(|name| kerberos::is_property(name))
        && !chosen.contains_key("sasl.username");
    let (name, property) = match mechanism {
        Some(mechanism) => (mechanism.value, mechanism),
        None if is_kerberos => ("GSSAPI", &chosen[PROTOCOL]),
        None => {
            return reader.refuse(chosen[PROTOCOL].refusal(&format!(
                "with no sasl.mechanism that means Kerberos, for which nothing is set; set \
                 sasl.mechanism to {MECHANISMS}"
            )));
        }
    };
    let remote = brokers.iter().find(|broker| !tls && !is_loopback(broker));
    if let (Some(broker), "PLAIN" | "OAUTHBEARER" | IAM) = (remote, name) {
        let secret = if name == "PLAIN" { "password" } else { "token" };
        reader.warn(format!(
            "the Kafka {secret} would cross the network to {broker} in clear text, since \
             {because}; use sasl_ssl"
        ));
    }
    match name {
        "OAUTHBEARER" => {
            logins.oauth = oauth::resolve(reader, chosen, property).or(logins.oauth.take());
        }
        "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" => {
            if let Some(names) = missing(chosen, &["sasl.username", "sasl.password"]) {
                reader.refuse(property.refusal(&format!("it also needs {names}")));
            }
        }
        "GSSAPI" if cfg!(feature = "kerberos") => {
            let kerberos = kerberos::resolve(reader, chosen, accepted);
            share(reader, name, &mut logins.kerberos, kerberos);
            accepted.insert(MECHANISM.into(), Live::fixed(name));
        }
        "GSSAPI" => reader.refuse(property.refusal(
            "this build has no Kerberos; build it with the default features, or use the package",
        )),
        IAM => {
            let hosts = Vec::from_iter(brokers.iter().map(|broker| host_of(broker)));
            let iam = iam::resolve(reader, chosen, &hosts);
            share(reader, name, &mut logins.iam, iam);
            accepted.remove(iam::OPTIONS);
            accepted.insert(MECHANISM.into(), Live::fixed("OAUTHBEARER"));
            accepted.insert(PROTOCOL.into(), Live::fixed(protocol));
        }
        _ => return reader.refuse(property.refusal(&format!("use {MECHANISMS}, in capitals"))),
    }
    let because = format!("sasl.mechanism is {name}");
    if name != "OAUTHBEARER" {
        warn_unused(reader, chosen, is_for_tokens, &because, "set it to OAUTHBEARER");
    }
    if name != "GSSAPI" {
        warn_unused(reader, chosen, kerberos::is_property, &because, "set it to GSSAPI");
    }
}

fn is_loopback(broker: &str) -> bool {
    values::is_loopback(&host_of(broker))
}

fn host_of(broker: &str) -> String {
    let rest = broker.split_once("://").map_or(broker, |(_, rest)| rest);
    let host = match rest.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => rest.split(':').next(),
    };
    values::bare_host(host.unwrap_or_default())
}
