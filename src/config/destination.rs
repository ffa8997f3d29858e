//! Resolves how Duraton is reached: the URL, the credentials, and the statuses that the user has moved.

use std::collections::BTreeSet;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use ureq::http::Uri;

use super::authentication::OAuthSettings;
use super::reader::Reader;
use super::settings::*;
use super::values::{self, Parsed};
use super::{Destination, Secret, Url, authentication};
use crate::verdict::StatusRules;

static OAUTH: OAuthSettings = OAuthSettings {
    token_url: &OAUTH_TOKEN_URL,
    client_id: &OAUTH_CLIENT_ID,
    secrets: [&OAUTH_CLIENT_SECRET, &OAUTH_CLIENT_SECRET_FILE],
    scope: &OAUTH_SCOPE,
    audience: &OAUTH_AUDIENCE,
    params: &OAUTH_PARAM,
};

pub(super) fn destination(reader: &mut Reader) -> Option<Destination> {
    let url = reader.one(&URL, events_url);
    let api_key = authentication::api_key(reader);
    let oauth = authentication::oauth(reader, &OAUTH);
    let headers = authentication::headers(reader, &HTTP_HEADER);
    let authorizer = authentication::authorizer(reader, &headers);
    let tls = authentication::tls(reader, [&CA_FILE, &CERT_FILE, &KEY_FILE]);
    let request_timeout = reader.one(&REQUEST_TIMEOUT, values::duration);
    let statuses = statuses(reader);
    let (url, request_timeout) = (url?, request_timeout?);
    if let Some(other) = authorizer.filter(|_| url.login.is_some()) {
        reader.warn(format!(
            "the login in {URL} is not sent: {other} takes the Authorization header"
        ));
    }
    let destination = Destination { url, api_key, oauth, headers, tls, request_timeout, statuses };
    warn_of_clear_text(reader, &destination);
    Some(destination)
}

fn warn_of_clear_text(reader: &mut Reader, destination: &Destination) {
    let Destination { url, api_key, oauth, headers, tls, .. } = destination;
    let carried = [
        api_key.as_ref().map(|_| "the API key"),
        oauth.as_ref().map(|_| "the OAuth token"),
        headers.first().map(|_| "the extra headers"),
        url.login.as_ref().map(|_| "the URL's login"),
    ];
    let carried = Vec::from_iter(carried.into_iter().flatten()).join(" and ");
    let mut trips = vec![(carried.as_str(), url, &URL)];
    trips.extend(
        oauth.iter().map(|to| ("the OAuth client secret", &to.token_url, &OAUTH_TOKEN_URL)),
    );
    for (what, url, setting) in &trips {
        if !what.is_empty() && url.crosses_network_in_clear() {
            reader.warn(format!(
                "{what} would cross the network in clear text to {}; start {setting} with https://",
                url.address
            ));
        }
    }
    if tls.identity.is_some() && trips.iter().all(|(_, url, _)| url.address.starts_with("http:")) {
        reader
            .warn(format!("the client certificate is not shown to Duraton: {URL} is not https://"));
    }
}

impl Url {
    pub fn crosses_network_in_clear(&self) -> bool {
        self.address.parse::<Uri>().is_ok_and(|uri| {
            uri.scheme_str() == Some("http")
                && !is_loopback(&bare_host(uri.host().unwrap_or_default()))
        })
    }
}

/// A host in lower case, without an IPv6 address's brackets or a name's final dot.
pub fn bare_host(host: &str) -> String {
    host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

/// Whether a [`bare_host`] is this machine.
pub fn is_loopback(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

fn events_url(text: &str) -> Parsed<Url> {
    let url = url(text)?;
    let address = url.address.trim_end_matches('/');
    // In `http://events` the word is the host.
    let base = address.strip_suffix("/events").filter(|base| !base.ends_with(":/"));
    Ok(Url { address: format!("{}/events", base.unwrap_or(address)), ..url })
}

/// Any http or https URL, with its path as typed.
pub(super) fn url(text: &str) -> Parsed<Url> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    let scheme = scheme.to_lowercase();
    if scheme != "http" && scheme != "https" {
        return Err("the URL must start with http:// or https://".into());
    }
    let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    // A password with a bare `/` would be read as a port and a path, and those are logged.
    if tail.contains('@') || rest.contains('#') {
        return Err("percent-encode each '#', any '/' or '?' in the login, and any '@' after it \
                    (%23, %2F, %3F, %40)"
            .into());
    }
    let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    values::host_and_port(host)?;
    if !tail.is_ascii() || format!("{scheme}://{host}{tail}").parse::<Uri>().is_err() {
        return Err("percent-encode spaces and special characters in the path and the query".into());
    }
    let (path, query) = tail.split_once('?').unwrap_or((tail, ""));

    let colon = if login.is_empty() || login.contains(':') { "" } else { ":" };
    let login = percent_decode_str(login).decode_utf8().map_err(|_| "write the login in UTF-8")?;
    let secret = |text: String| (!text.is_empty()).then(|| Secret::new(text));
    Ok(Url {
        address: format!("{scheme}://{host}{path}"),
        query: secret(query.to_owned()),
        login: secret(format!("{login}{colon}")),
    })
}

fn statuses(reader: &mut Reader) -> StatusRules {
    let retry = BTreeSet::from_iter(reader.many(&RETRY_STATUSES, values::status));
    let poison = BTreeSet::from_iter(reader.many(&POISON_STATUSES, values::status));
    for code in retry.intersection(&poison) {
        reader.refuse(format!(
            "{} and {}: {code} can't be both retried and poison; take it out of one list",
            reader.describe(&RETRY_STATUSES),
            reader.describe(&POISON_STATUSES)
        ));
    }
    StatusRules { retry, poison }
}
