//! Asks an OAuth2 server for a token with client credentials (RFC 6749, section 4.4).

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::utf8_percent_encode;
use serde_json::Value;
use ureq::http::{HeaderValue, Method, Request, header};

use super::credentials::{basic, basic_token};
use super::excerpt::URL_ESCAPED;
use super::network::Network;
use super::route::{Peer, Reply, Route, host_and_port};
use super::watched::Watched;
use crate::config::{self, OAuth, PemFile, Secret, TlsFiles};
use crate::threads::lock;
use crate::verdict::Failure;

/// For a server that does not say. A token that ends sooner is replaced once it is refused.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);
const SHORTEST_LIFETIME: Duration = Duration::from_secs(1);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 3600);

const FOR_KAFKA: Peer = Peer {
    name: "the token server",
    url_setting: "sasl.oauthbearer.token.endpoint.url",
    ca_setting: "https.ca.location",
    timeout_setting: None,
    identity_settings: None,
};

#[derive(Clone, Debug)]
pub struct Token {
    pub value: Secret,
    /// From a second to a day.
    pub lifetime: Duration,
}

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
    /// Makes no connection. `ca_file` adds to the system's roots.
    pub fn new(oauth: &OAuth, ca_file: Option<&Path>, timeout: Duration) -> Result<Self, String> {
        let authorities = ca_file.map(|path| PemFile::open(path.into())).transpose()?;
        let files = TlsFiles { authorities, identity: None };
        let route =
            Network::of_this_machine(&files).route(&oauth.token_url, &FOR_KAFKA, timeout)?;
        Self::over(route, oauth)
    }

    pub(crate) fn over(route: Arc<Route>, oauth: &OAuth) -> Result<Self, String> {
        let OAuth { client_id, client_secret, .. } = oauth.clone();
        let read = move || {
            Ok(Pair {
                id: client_id.read()?.expose().trim().to_owned(),
                secret: client_secret.read()?,
            })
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
            .flat_map(|(pair, _)| {
                [pair.secret.clone(), Secret::new(basic_token(&self.login(pair)))]
            })
            .chain(self.params.iter().cloned())
            .collect();
        let mut refusals: Vec<Failure> = Vec::new();
        for (secret, login) in tries {
            match self.ask(&secret, login, &hidden) {
                Ok(token) => {
                    if secret != newest && memory.warned_of.as_ref() != Some(&newest) {
                        log::warn!(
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
        let telling = refusals.into_iter().min_by_key(|no| no.cause.contains("invalid_client"));
        Err(telling.unwrap_or_default())
    }

    /// What messages call the server. Its path and query are left out, as they may hold a secret.
    pub(crate) fn server(&self) -> String {
        format!("the token server {}", host_and_port(&self.route.url))
    }

    pub(crate) fn url_setting(&self) -> &'static str {
        self.route.peer.url_setting
    }

    fn login(&self, pair: &Pair) -> Secret {
        Secret::new(format!("{}:{}", encoded(&pair.id), encoded(pair.secret.expose())))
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
                request.headers_mut().insert(header::AUTHORIZATION, basic(&self.login(pair)));
            }
            Login::InBody => {
                fields.extend([("client_id", &*pair.id), ("client_secret", pair.secret.expose())]);
            }
        }
        for (name, value) in fields {
            request.body_mut().push_str(&format!("&{}={}", encoded(name), encoded(value)));
        }
        let reply = self.route.exchange(request).map_err(|failure| Failure {
            cause: format!("no token from {}: {}", self.server(), failure.cause),
            ..failure
        })?;
        self.read(&reply, hidden)
    }

    fn read(&self, reply: &Reply, hidden: &[Secret]) -> Result<Token, Failure> {
        let answer = reply.answer();
        let status = answer.status;
        let check_url = format!("check that {} is the token endpoint", self.url_setting());
        let failure = |what: &str, remedy: &str| Failure {
            status: Some(status),
            cause: format!("{} answered HTTP {status}{what}", self.server()),
            remedy: Some(remedy.to_owned()),
            retry_after: answer.asked_wait(SystemTime::now()),
            timed_out: false,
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
    utf8_percent_encode(text, URL_ESCAPED).to_string().replace("%20", "+")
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
