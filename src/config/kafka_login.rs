//! Judges a Kafka client's login and TLS properties as a whole, and gathers those for OAuth.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::properties::Property;
use super::reader::Reader;
use super::values::Parsed;
use super::{KafkaOAuth, OAuth, destination, read_file};

/// The properties in force for one client, by canonical name.
pub(super) type Chosen<'a> = BTreeMap<&'static str, &'a Property<'a>>;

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
pub(super) fn is_for_tokens(name: &str) -> bool {
    name.starts_with("https.")
        || name.starts_with("sasl.oauthbearer.") && name != "sasl.oauthbearer.config"
}

/// Why this build can't do what the property asks for.
pub(super) fn unsupported(name: &str, value: &str) -> Option<String> {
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

/// Returns the client credentials, if this client logs in with them.
pub(super) fn judge(
    reader: &mut Reader,
    chosen: &Chosen,
    brokers: &[String],
) -> Option<KafkaOAuth> {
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
    let exposed = match mechanism.value {
        "PLAIN" => Some("password"),
        "OAUTHBEARER" => Some("token"),
        _ => None,
    };
    if let (Some(secret), Some(broker)) = (exposed, remote) {
        warn(
            reader,
            format!(
                "the Kafka {secret} would cross the network to {broker} in clear text, since \
                 {because}; use sasl_ssl"
            ),
        );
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
    let token_url = parsed(reader, chosen, TOKEN_URL, destination::url);
    let extensions = parsed(reader, chosen, EXTENSIONS, extensions).unwrap_or_default();
    let ca_file = parsed(reader, chosen, CA_FILE, ca_file).flatten();
    let token_url = token_url?;
    if token_url.address.starts_with("http://") && !is_loopback(&token_url.address) {
        warn(
            reader,
            format!(
                "the Kafka client secret would cross the network to {} in clear text; use https:// \
                 in {TOKEN_URL}",
                token_url.address
            ),
        );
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
        warn(reader, format!("{because}, which leaves {names} unused; {remedy}"));
    }
}

/// The two clients mostly share their properties, and so their warnings.
fn warn(reader: &mut Reader, message: String) {
    if !reader.findings.warnings.contains(&message) {
        reader.warn(message);
    }
}

/// For a broker or a URL with no login.
fn is_loopback(address: &str) -> bool {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let host = match rest.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => rest.split([':', '/']).next(),
    };
    host.is_some_and(|host| super::is_loopback(&host.to_ascii_lowercase()))
}
