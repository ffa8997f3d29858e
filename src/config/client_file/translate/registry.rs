//! Translates the schema registry's properties, which become settings of ours when a format can use one.

use super::{IGNORED, Line, NOTHING, Outcome, Translated, canonical, set};
use crate::config::catalogue::split_client;
use crate::config::setting::Setting;
use crate::config::settings::*;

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

impl Line<'_> {
    /// For a property that is otherwise ignored.
    pub(super) fn registry(&self) -> Result<Outcome, String> {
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
pub fn registry_setting(name: &str) -> Option<(&'static str, &'static Setting)> {
    let bare = bare(name)?;
    SETTINGS.iter().copied().find(|(known, _)| *known == bare)
}

fn pool_header(pool: &str) -> String {
    format!("Confluent-Identity-Pool-Id: {pool}")
}

/// Replaces the mark that [`INHERIT`] leaves by what Kafka's OAuth client has, where the registry
/// has no property of its own.
pub(super) fn inherit(properties: &mut Vec<Translated>) {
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
