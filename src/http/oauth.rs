//! OAuth2 tokens: the request for one, and the thread that keeps one current.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;
use ureq::http::{HeaderValue, Method, Request, header};

use super::route::{MAX_ANSWER_BYTES, Network, Peer, Route};
use super::{Watched, basic, basic_token, host_and_port, sensitive, url_encoded};
use crate::config::{self, OAuth, Secret};
use crate::threads::{lock, spawn};
use crate::verdict::Failure;

/// For a server that does not say. A token that ends sooner is replaced once it is refused.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);
const SHORTEST_LIFETIME: Duration = Duration::from_secs(1);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const TOKENS_REMEMBERED: usize = 8;

#[derive(Clone, Debug)]
pub struct Token {
    pub value: Secret,
    /// From a second to a day.
    pub lifetime: Duration,
}

/// Asks for a token with client credentials (RFC 6749, section 4.4).
pub struct TokenClient {
    route: Arc<Route>,
    /// What the body says besides the grant and the login.
    fields: Vec<(String, String)>,
    /// The values of the extra parameters, which may be secrets.
    params: Vec<Secret>,
    secret: Watched<Pair>,
    memory: Mutex<Memory>,
}

/// A client id and its secret, which change together.
#[derive(Clone, PartialEq)]
struct Pair {
    id: String,
    secret: Secret,
}

impl Pair {
    fn login(&self) -> Secret {
        Secret::new(format!("{}:{}", encoded(&self.id), encoded(self.secret.expose())))
    }
}

#[derive(Default)]
struct Memory {
    /// What last drew a token.
    worked: Option<(Pair, Login)>,
    /// The refused secret that the log has been told of.
    warned_of: Option<Pair>,
}

#[derive(Clone, Copy)]
enum Login {
    Basic,
    InBody,
}

impl TokenClient {
    /// Makes no connection. An error is a mistake in the settings.
    pub fn new(
        network: &mut Network,
        oauth: &OAuth,
        peer: &'static Peer,
        timeout: Duration,
    ) -> Result<Self, String> {
        let route = network.route(&oauth.token_url, peer, timeout)?;
        let OAuth { client_id, client_secret, .. } = oauth.clone();
        let read = move || {
            let id = client_id.read()?.expose().trim().to_owned();
            Ok(Pair { id, secret: client_secret.read()? })
        };
        let named = [("scope", &oauth.scope), ("audience", &oauth.audience)];
        let named =
            named.into_iter().filter_map(|(name, value)| Some((name.into(), value.clone()?)));
        let extra = oauth.params.iter().map(|(name, value)| (name.clone(), value.expose().into()));
        Ok(Self {
            route,
            fields: named.chain(extra).collect(),
            params: oauth.params.iter().map(|(_, value)| value.clone()).collect(),
            secret: Watched::new("the OAuth client secret", read)?,
            memory: Mutex::default(),
        })
    }

    /// Tries the secret as it is now, then the last one that worked if that is refused. The
    /// timeout holds for each request, and only a refusal leads to another.
    pub fn fetch(&self) -> Result<Token, Failure> {
        let mut memory = lock(&self.memory);
        let newest = self.secret.get(true);
        let tries = match memory.worked.clone() {
            None => vec![(newest.clone(), Login::Basic), (newest.clone(), Login::InBody)],
            Some((old, login)) if old == newest => vec![(old, login)],
            Some((old, login)) => vec![(newest.clone(), login), (old, login)],
        };
        let hidden: Vec<_> = (tries.iter())
            .flat_map(|(pair, _)| [pair.secret.clone(), Secret::new(basic_token(&pair.login()))])
            .chain(self.params.iter().cloned())
            .collect();
        let mut refusals: Vec<Failure> = Vec::new();
        for (secret, login) in tries {
            match self.ask(&secret, login, &hidden) {
                Ok(token) => {
                    if secret != newest && memory.warned_of.as_ref() != Some(&newest) {
                        log::warn!(
                            event = "credentials_kept";
                            "the token server refuses the new OAuth client secret; the last one \
                             that worked stays in use"
                        );
                        memory.warned_of = Some(newest);
                    }
                    memory.worked = Some((secret, login));
                    return Ok(token);
                }
                Err(failure) if matches!(failure.status, Some(400 | 401 | 403)) => {
                    refusals.push(failure);
                }
                Err(failure) => return Err(failure),
            }
        }
        // A refusal of anything but the login comes from the try that got furthest.
        let furthest = refusals.into_iter().min_by_key(|no| no.cause.contains("invalid_client"));
        Err(furthest.unwrap_or_default())
    }

    /// What messages call the server. Its path and query are left out, as they may hold a secret.
    fn server(&self) -> String {
        format!("the token server {}", host_and_port(&self.route.url))
    }

    fn ask(&self, pair: &Pair, login: Login, hidden: &[Secret]) -> Result<Token, Failure> {
        let mut request = Request::new(String::from("grant_type=client_credentials"));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.route.url.clone();
        let form = HeaderValue::from_static("application/x-www-form-urlencoded");
        request.headers_mut().insert(header::CONTENT_TYPE, form);
        let mut fields =
            Vec::from_iter(self.fields.iter().map(|(name, value)| (&**name, &**value)));
        match login {
            Login::Basic => {
                request.headers_mut().insert(header::AUTHORIZATION, basic(&pair.login()));
            }
            Login::InBody => {
                fields.extend([("client_id", &*pair.id), ("client_secret", pair.secret.expose())]);
            }
        }
        for (name, value) in fields {
            request.body_mut().push_str(&format!("&{}={}", encoded(name), encoded(value)));
        }
        let reply = self.route.exchange(request, MAX_ANSWER_BYTES).map_err(|failure| Failure {
            cause: format!("no token from {}: {}", self.server(), failure.cause),
            ..failure
        })?;
        let answer = reply.answer();
        let status = answer.status;
        let check_url = format!("check that {} is the token endpoint", self.route.peer.url_setting);
        let failure = |what: &str, remedy: &str| Failure {
            status: Some(status),
            cause: format!("{} answered HTTP {status}{what}", self.server()),
            remedy: Some(remedy.to_owned()),
            retry_after: answer.asked_wait(SystemTime::now()),
            ..Failure::default()
        };
        if reply.head.status.is_success() {
            // The body is not quoted: it may hold a token in a shape that is not understood.
            return token(&reply.body, SystemTime::now()).map_err(|what| failure(what, &check_url));
        }
        let said = self.route.excerpts.quote(answer.gist(), hidden, None);
        Err(failure(
            &if said.is_empty() { said } else { format!(": {said}") },
            match status {
                400 | 401 | 403 => "check the OAuth client id, its secret and the scope",
                429 | 500.. => "check the token server's health and its rate limits",
                _ => &check_url,
            },
        ))
    }
}

fn encoded(text: &str) -> String {
    url_encoded(text).replace("%20", "+")
}

/// An error goes on from the status.
fn token(body: &[u8], now: SystemTime) -> Result<Token, &'static str> {
    let body = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body);
    let fields: Value = serde_json::from_slice(body).map_err(|_| ", but not with JSON")?;
    let value = fields["access_token"].as_str().ok_or(" with no access_token")?;
    let value = config::header_text(value).map_err(|_| " with a token that no header can hold")?;
    let lifetime = seconds(&fields["expires_in"])
        .or_else(|| jwt_lifetime(value.expose(), now))
        .unwrap_or(DEFAULT_LIFETIME);
    Ok(Token { value, lifetime: lifetime.clamp(SHORTEST_LIFETIME, LONGEST_LIFETIME) })
}

/// Zero counts as not said: some servers mean by it that the token never ends.
fn seconds(field: &Value) -> Option<Duration> {
    let number = field.as_f64().or_else(|| field.as_str()?.trim().parse().ok())?;
    (number > 0.0).then(|| Duration::try_from_secs_f64(number).unwrap_or(Duration::MAX))
}

fn jwt_lifetime(token: &str, now: SystemTime) -> Option<Duration> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('='));
    let claims: Value = serde_json::from_slice(&claims.ok()?).ok()?;
    seconds(&claims["exp"])?.checked_sub(now.duration_since(SystemTime::UNIX_EPOCH).ok()?)
}

/// Where tokens come from.
pub trait Fetch: FnMut() -> Result<Token, Failure> + Send + 'static {}

impl<F: FnMut() -> Result<Token, Failure> + Send + 'static> Fetch for F {}

/// What differs between the users of tokens.
pub trait TokenUser: Send + 'static {
    /// The share of a token's life after which the next is fetched.
    const REFRESH_AFTER: f64;
    /// How often [`Self::take_refusal`] is called.
    const POLL_EVERY: Duration = LONGEST_PAUSE;

    /// Sees the outcome of each fetch that began at `asked`, and may turn a token down.
    fn receive(&self, fetched: Result<Token, Failure>, _asked: Instant) -> Result<Token, Failure> {
        fetched
    }

    /// Whether a token has been refused, for a user that can't call [`TokenRefresher::deny`].
    fn take_refusal(&self) -> bool {
        false
    }

    /// The least time until the next fetch. `failures` counts the fetches in a row that failed,
    /// and `retries` also those that replaced a refused token.
    fn pause(&self, fetched: &Result<Token, Failure>, failures: u64, retries: u32) -> Duration;

    /// Logs the first failure in a row, or with `None` the recovery.
    fn log(&self, failure: Option<&Failure>, has_token: bool);
}

/// Requests that carry [`TokenRefresher::token`].
struct Requests;

impl TokenUser for Requests {
    const REFRESH_AFTER: f64 = 0.75;

    fn pause(&self, fetched: &Result<Token, Failure>, _: u64, retries: u32) -> Duration {
        let asked = fetched.as_ref().err().and_then(|failure| failure.retry_after);
        let doubled = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(retries));
        doubled.max(asked.unwrap_or_default()).min(LONGEST_PAUSE)
    }

    fn log(&self, failure: Option<&Failure>, has_token: bool) {
        match failure {
            Some(Failure { cause, .. }) if has_token => {
                log::warn!(event = "token_failed"; "{cause}; the current token stays in use until it expires");
            }
            // With no token left, each request reports the failure as its own.
            Some(_) => {}
            None => log::info!(event = "token_recovered"; "the token server gives tokens again"),
        }
    }
}

/// The one thread that fetches a server's tokens. It ends when this is dropped.
pub struct TokenRefresher(Arc<Shared>);

struct Shared {
    /// How long [`TokenRefresher::token`] waits for a fetch, and what it then says.
    patience: (Duration, Failure),
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    token: Option<Issued>,
    /// When the next fetch is wanted.
    due: Option<Instant>,
    not_before: Option<Instant>,
    /// The server has turned `token` away.
    denied: bool,
    /// Of the last fetch.
    failure: Option<Failure>,
    fetches: u64,
    /// The newest first.
    secrets: VecDeque<Secret>,
    closed: bool,
}

#[derive(Clone)]
pub struct Issued {
    pub header: HeaderValue,
    /// Which fetch brought it.
    pub number: u64,
    pub expires: Instant,
}

impl TokenRefresher {
    /// Fetches nothing until [`Self::token`] is called.
    pub fn on_demand(client: TokenClient) -> Result<Self, String> {
        let timeout = client.route.timeout;
        let late = Failure {
            cause: format!("no token from {} within {timeout:?}", client.server()),
            remedy: Some(format!("check {} and the network", client.route.peer.url_setting)),
            ..Failure::default()
        };
        Self::spawn(move || client.fetch(), Requests, None, (timeout, late))
    }

    /// Fetches at once, for a user that is handed each token. [`Self::token`] waits up to `timeout`.
    pub fn start(
        fetch: impl Fetch,
        user: impl TokenUser,
        timeout: Duration,
    ) -> Result<Self, String> {
        let late = Failure {
            cause: format!("no token within {timeout:?}"),
            remedy: Some("check that the token server or the source of credentials answers".into()),
            ..Failure::default()
        };
        Self::spawn(fetch, user, Some(Instant::now()), (timeout, late))
    }

    fn spawn(
        fetch: impl Fetch,
        user: impl TokenUser,
        due: Option<Instant>,
        patience: (Duration, Failure),
    ) -> Result<Self, String> {
        let state = Mutex::new(State { due, ..State::default() });
        let shared = Arc::new(Shared { patience, state, changed: Condvar::new() });
        let refresher = Self(Arc::clone(&shared));
        spawn("oauth", move || shared.refresh(fetch, &user)).map(|_| refresher)
    }

    pub fn secrets(&self) -> Vec<Secret> {
        lock(&self.0.state).secrets.iter().cloned().collect()
    }

    /// Waits only where that can bring a better token than there is, or the first news of why not.
    pub fn token(&self, aborted: &AtomicBool) -> Result<Issued, Failure> {
        let Shared { patience: (timeout, late), state, changed } = &*self.0;
        let mut state = lock(state);
        let now = Instant::now();
        if state.due.is_none() {
            state.due = Some(now);
            changed.notify_all();
        }
        let paused = state.not_before.is_some_and(|then| now < then);
        let usable = state.valid().is_some() && (!state.denied || paused);
        if !usable && state.failure.is_none() {
            let seen = state.fetches;
            let waiting =
                |state: &mut State| state.fetches == seen && !aborted.load(Ordering::SeqCst);
            (state, _) = (changed.wait_timeout_while(state, *timeout, waiting))
                .unwrap_or_else(PoisonError::into_inner);
        }
        if aborted.load(Ordering::SeqCst) {
            return Err(super::aborted());
        }
        state.valid().cloned().ok_or_else(|| match &state.failure {
            // Its status and its slowness are the token server's, and would pass for the request's.
            Some(Failure { cause, remedy, .. }) => {
                Failure { cause: cause.clone(), remedy: remedy.clone(), ..Failure::default() }
            }
            None => late.clone(),
        })
    }

    /// Asks for another token, unless this one has been replaced, and says why none has come.
    pub fn deny(&self, number: u64) -> Option<Failure> {
        let mut state = lock(&self.0.state);
        if !state.denied && state.token.as_ref().is_some_and(|token| token.number == number) {
            (state.denied, state.due) = (true, Some(Instant::now()));
            self.0.changed.notify_all();
        }
        state.failure.clone()
    }

    /// Makes those who wait for a token look at their abort flags.
    pub fn wake(&self) {
        // Under the lock, so that it cannot fall between a look and a wait.
        let _state = lock(&self.0.state);
        self.0.changed.notify_all();
    }
}

impl Drop for TokenRefresher {
    fn drop(&mut self) {
        lock(&self.0.state).closed = true;
        self.0.changed.notify_all();
    }
}

impl Shared {
    fn refresh<User: TokenUser>(&self, mut fetch: impl Fetch, user: &User) {
        let (mut failures, mut retries, mut pause) = (0, 0u32, Duration::ZERO);
        let mut last = Instant::now();
        while self.await_turn(user) {
            let asked = Instant::now();
            let fetched = user.receive(fetch(), asked);
            let mut state = lock(&self.state);
            let is_recent = asked - last < pause.max(LONGEST_PAUSE).saturating_mul(2);
            let is_retry = (fetched.is_err() || state.denied) && is_recent;
            retries = if is_retry { retries.saturating_add(1) } else { 0 };
            failures = if fetched.is_err() { failures + 1 } else { 0 };
            (last, pause) = (Instant::now(), user.pause(&fetched, failures, retries));
            state.not_before = Some(last + pause.min(LONGEST_LIFETIME));
            state.fetches += 1;
            let failure = fetched.map(|token| state.adopt(token, asked, User::REFRESH_AFTER)).err();
            let earlier = std::mem::replace(&mut state.failure, failure.clone());
            let has_token = state.valid().is_some();
            drop(state);
            self.changed.notify_all();
            if earlier.is_some() != failure.is_some() {
                user.log(failure.as_ref(), has_token);
            }
        }
    }

    /// False once there is nobody to fetch for.
    fn await_turn<User: TokenUser>(&self, user: &User) -> bool {
        let mut state = lock(&self.state);
        while !state.closed {
            if user.take_refusal() {
                (state.denied, state.due) = (true, Some(Instant::now()));
            }
            let turn = state.due.map(|due| due.max(state.not_before.unwrap_or(due)));
            let wait =
                turn.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            if wait.is_zero() {
                return true;
            }
            (state, _) = (self.changed.wait_timeout(state, wait.min(User::POLL_EVERY)))
                .unwrap_or_else(PoisonError::into_inner);
        }
        false
    }
}

impl State {
    fn valid(&self) -> Option<&Issued> {
        self.token.as_ref().filter(|token| Instant::now() < token.expires)
    }

    fn adopt(&mut self, token: Token, asked: Instant, refresh_after: f64) {
        // Its life began at some time during the request, which may have been a slow one.
        let born = asked.max(Instant::now().checked_sub(token.lifetime / 2).unwrap_or(asked));
        let (number, expires) = (self.fetches, born + token.lifetime);
        self.token =
            sensitive("Bearer ", &token.value).map(|header| Issued { header, number, expires });
        self.due = Some(born + token.lifetime.mul_f64(refresh_after));
        self.denied = false;
        self.secrets.push_front(token.value);
        self.secrets.truncate(TOKENS_REMEMBERED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lifetime_is_what_the_server_says_or_else_what_the_token_says() {
        let jwt =
            |exp| format!("e30.{}.x", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{exp}}}"#)));
        let cases = [
            (jwt(1090), "60", 60),
            (jwt(1090), r#""3599""#, 3599),
            (jwt(1090), "null", 90),
            (jwt(10), "null", 300),
            ("opaque".into(), "0", 300),
            ("opaque".into(), "-5", 300),
            ("opaque".into(), r#""NaN""#, 300),
            ("opaque".into(), "0.01", 1),
            ("opaque".into(), "1e300", 86_400),
        ];
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        for (value, expires_in, lifetime) in cases {
            let body = format!(r#"{{"access_token":"{value}","expires_in":{expires_in}}}"#);
            assert_eq!(token(body.as_bytes(), now).unwrap().lifetime.as_secs(), lifetime, "{body}");
        }
    }
}
