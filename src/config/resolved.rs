//! What the settings resolve to. A [`Config`] has passed every start-up check.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ureq::http::HeaderName;

use super::{Admin, Live, Secret, TlsFiles};
use crate::backoff::Backoff;
use crate::engine::Settings;
use crate::event::Shape;
use crate::verdict::StatusRules;

#[derive(Clone, Debug)]
pub struct Config {
    pub cluster: Cluster,
    pub engine: Settings,
    pub destination: Destination,
    pub shape: Shape,
    /// Set when the value's or the key's format is `registry`, or is `auto` and a URL is given.
    pub schema_registry: Option<SchemaRegistry>,
    pub admin: Option<Admin>,
}

/// How to reach Kafka.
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

/// OAuth2 client credentials.
#[derive(Clone, Debug)]
pub struct OAuth {
    pub token_url: Url,
    pub client_id: Live,
    pub client_secret: Live,
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// More fields for the body of the token request.
    pub params: Vec<(String, Secret)>,
}

/// How to reach Duraton, and how to read its answers.
#[derive(Clone, Debug)]
pub struct Destination {
    /// Its path ends in `/events`.
    pub url: Url,
    /// Every reading of this, and of a header's value, is fit for a header.
    pub api_key: Option<Live>,
    pub oauth: Option<OAuth>,
    pub headers: Vec<(HeaderName, Live)>,
    pub tls: TlsFiles,
    pub request_timeout: Duration,
    pub statuses: StatusRules,
}

/// How to reach the schema registry.
#[derive(Clone, Debug)]
pub struct SchemaRegistry {
    /// Its path does not end in a slash.
    pub url: Url,
    /// The URL's own, where that is the one to send.
    pub login: Option<RegistryLogin>,
    pub headers: Vec<(HeaderName, Live)>,
    pub tls: TlsFiles,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum RegistryLogin {
    /// `user:password`.
    Basic(Live),
    /// Every reading is fit for a header.
    Bearer(Live),
    OAuth(OAuth),
}

/// A URL, taken apart so that its secrets stay out of messages.
#[derive(Clone, Debug)]
pub struct Url {
    /// Scheme, host, port and path. Safe to print.
    pub address: String,
    /// What followed `?`, as typed.
    pub query: Option<Secret>,
    /// `user:password`, percent-decoded, for Basic authentication.
    pub login: Option<Secret>,
}
