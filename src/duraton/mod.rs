//! The HTTP client for Duraton: one attempt at a time, each ending in a verdict.

mod outline;
mod sender;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ureq::http::{Request, header};

use crate::config::{Destination, Url};
use crate::http::TokenClient;
use crate::http::credentials::{Credentials, Held};
use crate::http::network::Network;
use crate::http::renewal::{HeldToken, Renewal};
use crate::http::route::{self, Peer, Route};
use crate::threads::lock;
use crate::verdict::{AcceptResult, Failure, StatusRules};
pub use outline::Outline;
pub use sender::{Abort, Sender};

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
    url: Url,
    route: Arc<Route>,
    credentials: Credentials,
    renewal: Option<Renewal>,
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
        let renewal = destination.oauth.as_ref().map(|oauth| {
            let route = network.route(&oauth.token_url, &TOKEN_SERVER, timeout)?;
            Renewal::start(TokenClient::over(route, oauth)?, timeout)
        });
        Ok(Self(Arc::new(Shared {
            renewal: renewal.transpose()?,
            route: network.route(&destination.url, &DURATON, timeout)?,
            credentials: Credentials::new(destination)?,
            url: destination.url.clone(),
            log_payloads,
            statuses: destination.statuses.clone(),
            warned_of_suspension: Mutex::new(None),
        })))
    }

    /// A sender holds no socket and no buffer until its first request.
    pub fn sender(&self) -> Sender {
        Sender::new(Arc::clone(&self.0))
    }

    /// Asks for a path under the base URL, such as `/healthz`, with all that a delivery carries.
    pub fn get(&self, path_and_query: &str) -> Result<Probe, Failure> {
        let Shared { url, route, credentials, renewal, .. } = &*self.0;
        let base = url.address.strip_suffix("/events").unwrap_or(&url.address);
        let mut request = Request::new(());
        *request.uri_mut() =
            route::uri(&format!("{base}{path_and_query}"), url.query.as_ref(), &DURATON)
                .map_err(|cause| Failure { cause, ..Failure::default() })?;
        request.headers_mut().extend(Held::new(credentials).headers(credentials, false).to_vec());
        if let Some(renewal) = renewal {
            let value = HeldToken::default().header(renewal, &AtomicBool::new(false))?;
            request.headers_mut().insert(header::AUTHORIZATION, value);
        }
        let reply = route.exchange(request)?;
        let answer = reply.answer();
        // A long answer is read only in part, so JSON that has begun well counts.
        let is_json = match serde_json::from_slice::<serde::de::IgnoredAny>(answer.body) {
            Ok(_) => true,
            Err(error) => error.is_eof() && answer.body.len() as u64 == route::MAX_ANSWER_BYTES,
        };
        Ok(Probe { status: answer.status, excerpt: self.0.quote(answer.gist(), None), is_json })
    }
}

impl Shared {
    fn quote(&self, said: &[u8], event: Option<&[u8]>) -> String {
        let mut secrets = self.credentials.secrets();
        secrets.extend(self.renewal.iter().flat_map(Renewal::secrets));
        self.route.excerpts.quote(said, &secrets, event)
    }

    /// A suspended project stores events and runs nothing, which no status shows.
    fn warn_if_suspended(&self, result: AcceptResult) {
        if result != AcceptResult::Suspended {
            return;
        }
        let mut warned = lock(&self.warned_of_suspension);
        if warned.is_none_or(|at| at.elapsed() >= SUSPENDED_WARNING_EVERY) {
            *warned = Some(Instant::now());
            drop(warned);
            log::warn!(
                "Duraton accepts events but says that the project is suspended, so they may start \
                 no workflow; their offsets are committed. Check the project in Duraton"
            );
        }
    }
}

#[cfg(test)]
mod tests;
