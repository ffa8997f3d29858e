//! What every HTTP client needs: connections, TLS, proxies, DNS and OAuth tokens.
//!
//! A [`Network`] makes the [`Route`] to a URL. A route makes single requests, or gives a
//! [`Connection`] that stays open.

mod dns;
mod excerpt;
mod oauth;
mod proxy;
mod route;
mod transport;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{HeaderValue, Uri};

use crate::config::{Live, Secret};
use crate::threads::lock;
use crate::verdict::Failure;
pub use excerpt::Excerpts;
pub(crate) use oauth::{Fetch, Issued, Token, TokenClient, TokenRefresher, TokenUser};
pub(crate) use route::{Connection, MAX_ANSWER_BYTES, Network, Peer, Reply, Route};
pub(crate) use transport::is_hang_up;

pub(crate) const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
pub(crate) const REREAD_EVERY: Duration = Duration::from_secs(1);

/// The last good value of a credential or a certificate that is read from files.
pub(crate) struct Watched<T> {
    /// For the log: `the API key`.
    what: String,
    load: Box<dyn Fn() -> Result<T, String> + Send + Sync>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: T,
    read_at: Instant,
    warned: bool,
}

impl Watched<Secret> {
    pub(crate) fn secret(what: impl Into<String>, live: &Live) -> Result<Self, String> {
        let live = live.clone();
        Self::new(what, move || live.read())
    }
}

impl<T: Clone + PartialEq> Watched<T> {
    pub(crate) fn new(
        what: impl Into<String>,
        load: impl Fn() -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let what = what.into();
        let value = load().map_err(|why| format!("{what}: {why}"))?;
        let state = Mutex::new(State { value, read_at: Instant::now(), warned: false });
        Ok(Self { what, load: Box::new(load), state })
    }

    /// Reads again if the value is a second old, or if `at_once`.
    pub(crate) fn get(&self, at_once: bool) -> T {
        let mut state = lock(&self.state);
        if at_once || state.read_at.elapsed() >= REREAD_EVERY {
            // Comparing contents catches what timestamps miss: two writes in one tick, and a
            // symlink that is swapped to an older file.
            let loaded = (self.load)();
            let warned = std::mem::replace(&mut state.warned, loaded.is_err());
            match loaded {
                Ok(value) if value != state.value => {
                    log::info!(event = "credentials_changed"; "{} changed; using the new one", self.what);
                    state.value = value;
                }
                Err(why) if !warned => {
                    log::warn!(event = "credentials_kept"; "{} stays as it was: {why}", self.what)
                }
                _ => {}
            }
            state.read_at = Instant::now();
        }
        state.value.clone()
    }
}

/// `None` only for a value that has not been through [`crate::config::header_text`].
pub(crate) fn sensitive(prefix: &str, value: &Secret) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("{prefix}{}", value.expose())).ok()?;
    header.set_sensitive(true);
    Some(header)
}

/// `user:password` as Basic authentication carries it.
fn basic_token(login: &Secret) -> String {
    let login = login.expose();
    BASE64_STANDARD.encode(if login.contains(':') { login.into() } else { format!("{login}:") })
}

pub(crate) fn basic(login: &Secret) -> HeaderValue {
    sensitive("Basic ", &Secret::new(basic_token(login))).expect("base64 is fit for a header")
}

/// The forms in which a server may echo `user:password`.
pub(crate) fn login_secrets(login: &Secret) -> [Secret; 2] {
    // With no password, the user name is the token.
    let (user, password) = login.expose().split_once(':').unwrap_or((login.expose(), ""));
    [
        Secret::new(if password.is_empty() { user } else { password }),
        Secret::new(basic_token(login)),
    ]
}

pub(crate) fn url_encoded(text: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if is_https(url) { 443 } else { 80 })
}

fn host_and_port(url: &Uri) -> String {
    format!("{}:{}", url.host().unwrap_or_default(), port(url))
}

/// The value of the `Host` header.
pub(crate) fn host(url: &Uri) -> String {
    match (is_https(url), port(url)) {
        (true, 443) | (false, 80) => url.host().unwrap_or_default().into(),
        _ => host_and_port(url),
    }
}

pub(crate) fn aborted() -> Failure {
    Failure { cause: "the request was aborted".into(), ..Failure::default() }
}
