//! The HTTP client for Duraton: one attempt at a time, each ending in a verdict.

mod credentials;
mod excerpt;
mod fault;
mod link;
mod proxy;
mod resolver;
mod route;
mod sender;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ureq::http::Uri;

use crate::config::Destination;
use crate::rules::verdict::StatusRules;
use credentials::Credentials;
use excerpt::Excerpts;
use proxy::Proxy;
use route::{Roots, Route};
pub use sender::{Abort, Sender};

const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
const SUSPENDED_WARNING_EVERY: Duration = Duration::from_secs(60);

/// What every partition shares: the credentials, the trusted roots and the DNS cache.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    /// With its query, so not for printing.
    url: Uri,
    route: Arc<Route>,
    credentials: Credentials,
    excerpts: Excerpts,
    statuses: StatusRules,
    warned_of_suspension: Mutex<Option<Instant>>,
}

impl Client {
    /// Makes no connection. An error is a mistake in the settings, and says how to mend it.
    pub fn new(destination: &Destination, log_payloads: bool) -> Result<Self, String> {
        Self::with_environment(destination, log_payloads, route::system_roots, |name| {
            std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
        })
    }

    fn with_environment(
        destination: &Destination,
        log_payloads: bool,
        roots: impl FnOnce() -> Result<Roots, String>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let address = &destination.url.address;
        let url = match &destination.url.query {
            Some(query) => format!("{address}?{}", query.expose()),
            None => address.clone(),
        };
        let url: Uri = url.parse().map_err(|error| {
            format!(
                "duraton.url (--url) is not a URL ({error}): percent-encode spaces and other \
                 special characters in {address} and its query"
            )
        })?;
        let proxy = Proxy::choose(&url, variable)?;
        let proxy_login = proxy.as_ref().and_then(|proxy| proxy.login.as_ref());
        Ok(Self(Arc::new(Shared {
            excerpts: Excerpts::new(&destination.url, proxy_login, log_payloads),
            credentials: Credentials::new(destination)?,
            route: Arc::new(Route::new(&url, proxy, destination.request_timeout, roots)?),
            url,
            statuses: destination.statuses.clone(),
            warned_of_suspension: Mutex::new(None),
        })))
    }

    /// A sender holds no socket and no buffer until its first request.
    pub fn sender(&self) -> Sender {
        Sender::new(Arc::clone(&self.0))
    }
}

impl Shared {
    /// A suspended project stores events and runs nothing, which no status shows.
    fn warn_if_suspended(&self, answer: &[u8]) {
        #[derive(serde::Deserialize)]
        struct Accepted {
            suspended: bool,
        }
        // Nearly every answer lacks the word, and a search is cheaper than a parse.
        let suspended = str::from_utf8(answer).is_ok_and(|text| {
            text.contains("suspended")
                && serde_json::from_str(text).is_ok_and(|accepted: Accepted| accepted.suspended)
        });
        if !suspended {
            return;
        }
        let mut warned = self.warned_of_suspension.lock().unwrap_or_else(PoisonError::into_inner);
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
