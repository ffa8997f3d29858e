//! OAUTHBEARER with client credentials.

use std::path::PathBuf;

use crate::config::credentials::OAuth;
use crate::config::property::{Chosen, Property, missing, parsed, word};
use crate::config::reader::Reader;
use crate::config::secrets::read_file;
use crate::config::values::{self, Parsed};

#[derive(Clone, Debug)]
pub struct KafkaOAuth {
    pub client: OAuth,
    /// SASL extensions, sent to the broker with each token.
    pub extensions: Vec<(String, String)>,
    /// Authorities to trust for the token server, besides the system's.
    pub ca_file: Option<PathBuf>,
}

const METHOD: &str = "sasl.oauthbearer.method";
const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const GRANT: &str = "sasl.oauthbearer.grant.type";
const METADATA: &str = "sasl.oauthbearer.metadata.authentication.type";
const CA_FILE: &str = "https.ca.location";

/// Whether the property is about fetching tokens, which librdkafka can't do without curl.
pub fn is_for_tokens(name: &str) -> bool {
    name.starts_with("https.")
        || name.starts_with("sasl.oauthbearer.") && name != "sasl.oauthbearer.config"
}

/// Why this build can't do what the property asks for.
pub fn unsupported(name: &str, value: &str) -> Option<String> {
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

pub(super) fn resolve(
    reader: &mut Reader,
    chosen: &Chosen,
    mechanism: &Property,
) -> Option<KafkaOAuth> {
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
