//! The HTTP client for Duraton: one attempt at a time, each ending in a verdict.

mod credentials;
mod forwarded;
mod sender;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ureq::http::{HeaderMap, header};

use crate::config::{Destination, Secret};
use crate::http::{MAX_ANSWER_BYTES, Network, Peer, Route, TokenClient, TokenRefresher};
use crate::threads::lock;
use crate::verdict::{Failure, StatusRules};
use credentials::{Credentials, KeyCache};
pub use forwarded::Forwarded;
pub use sender::{Abort, Outline, Sender};

const SUSPENDED_WARNING_EVERY: Duration = Duration::from_secs(60);

const DURATON: Peer = Peer {
    name: "Duraton",
    url_setting: "duraton.url (--url)",
    ca_setting: "duraton.tls.caFile (--ca-file)",
    timeout_setting: Some("duraton.requestTimeout (--request-timeout)"),
    identity_settings: Some("duraton.tls.certFile (--cert-file) and its key"),
};

const TOKEN_SERVER: Peer = Peer {
    name: "the token server",
    url_setting: "duraton.oauth.tokenUrl (--oauth-token-url)",
    ..DURATON
};

/// What a `GET` drew.
#[derive(Clone, Debug)]
pub struct Probe {
    pub status: u16,
    /// The start of the body, or a page's title, free of secrets. It may hold events' data.
    pub excerpt: String,
    pub is_json: bool,
}

/// What every partition shares: the credentials, the trusted roots and the DNS cache.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    /// The address without `/events`.
    base: String,
    route: Arc<Route>,
    credentials: Credentials,
    tokens: Option<TokenRefresher>,
    log_payloads: bool,
    statuses: StatusRules,
    warned_of_suspension: Mutex<Option<Instant>>,
}

impl Client {
    /// Makes no connection. An error is a mistake in the settings, and says how to fix it.
    pub fn new(destination: &Destination, log_payloads: bool) -> Result<Self, String> {
        Self::over(Network::of_this_machine(&destination.tls), destination, log_payloads)
    }

    fn over(
        mut network: Network,
        destination: &Destination,
        log_payloads: bool,
    ) -> Result<Self, String> {
        let timeout = destination.request_timeout;
        let tokens = destination.oauth.as_ref().map(|oauth| {
            TokenRefresher::on_demand(TokenClient::new(
                &mut network,
                oauth,
                &TOKEN_SERVER,
                timeout,
            )?)
        });
        let address = &destination.url.address;
        Ok(Self(Arc::new(Shared {
            tokens: tokens.transpose()?,
            route: network.route(&destination.url, &DURATON, timeout)?,
            credentials: Credentials::new(destination)?,
            base: address.strip_suffix("/events").unwrap_or(address).into(),
            log_payloads,
            statuses: destination.statuses.clone(),
            warned_of_suspension: Mutex::new(None),
        })))
    }

    /// Asks for a path under the base URL, such as `/healthz`, with all that a delivery carries.
    pub fn get(&self, path_and_query: &str) -> Result<Probe, Failure> {
        let Shared { base, route, credentials, tokens, .. } = &*self.0;
        let mut headers =
            HeaderMap::from_iter(KeyCache::new(credentials).headers(credentials, false).to_vec());
        if let Some(tokens) = tokens {
            headers.insert(header::AUTHORIZATION, tokens.token(&AtomicBool::new(false))?.header);
        }
        let reply = route.get(&format!("{base}{path_and_query}"), headers, MAX_ANSWER_BYTES)?;
        let answer = reply.answer();
        // A long answer is read only in part, so JSON that has begun well counts.
        let is_json = match serde_json::from_slice::<serde::de::IgnoredAny>(answer.body) {
            Ok(_) => true,
            Err(error) => error.is_eof() && answer.body.len() as u64 == MAX_ANSWER_BYTES,
        };
        Ok(Probe {
            status: answer.status,
            excerpt: self.0.quote(answer.gist(), None, Vec::new()),
            is_json,
        })
    }
}

impl Shared {
    fn quote(&self, said: &[u8], event: Option<&[u8]>, mut secrets: Vec<Secret>) -> String {
        secrets.extend(self.credentials.secrets());
        secrets.extend(self.tokens.iter().flat_map(TokenRefresher::secrets));
        self.route.excerpts.quote(said, &secrets, event)
    }

    /// A suspended project stores events and runs nothing, which no status shows.
    fn warn_of_suspension(&self) {
        let mut warned = lock(&self.warned_of_suspension);
        if warned.is_none_or(|at| at.elapsed() >= SUSPENDED_WARNING_EVERY) {
            *warned = Some(Instant::now());
            drop(warned);
            log::warn!(
                event = "project_suspended";
                "Duraton accepts events but says that the project is suspended, so they may start \
                 no workflow; their offsets are committed. Check the project in Duraton"
            );
        }
    }
}

#[cfg(test)]
mod tests;
