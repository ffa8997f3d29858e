//! What the sources of AWS credentials share: variables, requests, signatures and their answers.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use jiff::Timestamp;
use serde_json::Value;
use ureq::http::{Request, request};

use crate::config::{self, AwsKeys, Secret, TlsFiles};
use crate::http::{MAX_ANSWER_BYTES, Network, Peer, Route};
use crate::verdict::Failure;

/// The names of the parts, in STS's answers and those of a `credential_process`.
pub(super) const FIELDS: [&str; 3] = ["AccessKeyId", "SecretAccessKey", "SessionToken"];

#[derive(Clone)]
pub(super) struct Credentials {
    pub keys: AwsKeys,
    pub expires: Option<SystemTime>,
}

impl Credentials {
    /// An error reads on from the name of what answered, and quotes nothing of it.
    pub fn find(names: [&str; 3], find: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let keys = AwsKeys::find(names, &find).ok().flatten();
        let keys = keys.ok_or_else(|| format!("gave no {} and {}", names[0], names[1]))?;
        let expires = find("Expiration").map(|time| time.parse::<Timestamp>()).transpose();
        let expires = expires.map_err(|_| "gave an Expiration that is no RFC 3339 time")?;
        Ok(Self { keys, expires: expires.map(SystemTime::from) })
    }

    pub fn of_json(names: [&str; 3], text: &str) -> Result<Self, String> {
        let fields: Value = serde_json::from_str(text).map_err(|_| "did not answer with JSON")?;
        Self::find(names, |name| Some(fields[name].as_str()?.to_owned()))
    }

    pub fn time_left(&self) -> Option<Duration> {
        Some(self.expires?.duration_since(SystemTime::now()).unwrap_or_default())
    }
}

impl From<AwsKeys> for Credentials {
    fn from(keys: AwsKeys) -> Self {
        Self { keys, expires: None }
    }
}

/// An empty one counts as unset.
pub(super) fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

pub(super) fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

pub(super) fn failure(cause: impl Into<String>, remedy: impl Into<String>) -> Failure {
    Failure { cause: cause.into(), remedy: Some(remedy.into()), ..Failure::default() }
}

/// For a refusal of the settings, which ends with its remedy.
pub(super) fn mistake(text: String) -> Failure {
    match text.rsplit_once("; ") {
        Some((cause, remedy)) => failure(cause, remedy),
        None => failure(text, "check the AWS variables and profile"),
    }
}

/// A token that another program keeps current in a file.
pub(super) fn token_in(path: &str) -> Result<Secret, Failure> {
    config::Live::file(path.into()).and_then(|file| file.read()).map_err(mistake)
}

pub(super) fn request(head: request::Builder, body: String) -> Result<Request<String>, Failure> {
    head.body(body).map_err(|error| mistake(format!("no request for AWS can be made: {error}")))
}

/// Signs with Signature Version 4, as of now.
pub(super) fn sign(
    request: &mut Request<String>,
    keys: &AwsKeys,
    region: &str,
    service: &str,
    settings: SigningSettings,
) -> Result<(), Failure> {
    let remedy = "copy them again, each on one line and with no quotes";
    let unfit = || failure("the AWS credentials are malformed", remedy);
    // The signer panics on what no header can hold, and a broker would only say that access is denied.
    let is_fit = |byte: u8| byte.is_ascii_graphic() && !b"\"'".contains(&byte);
    let mut parts = [&keys.id, &keys.secret].into_iter().chain(&keys.session_token);
    if !parts.all(|part| part.expose().bytes().all(is_fit)) {
        return Err(unfit());
    }
    let (id, secret) = (keys.id.expose(), keys.secret.expose());
    let token = keys.session_token.as_ref().map(|token| token.expose().to_owned());
    let identity = aws_credential_types::Credentials::new(id, secret, token, None, "chain").into();
    let parameters = SigningParams::builder().identity(&identity).region(region).name(service);
    let parameters = parameters.time(SystemTime::now()).settings(settings).build();
    let parameters = parameters.map_err(|_| unfit())?.into();
    let headers = request.headers().iter();
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = SignableBody::Bytes(request.body().as_bytes());
    let signed =
        SignableRequest::new(request.method().as_str(), request.uri().to_string(), headers, body)
            .and_then(|signable| aws_sigv4::http_request::sign(signable, &parameters));
    signed.map_err(|_| unfit())?.into_parts().0.apply_to_request_http1x(request);
    Ok(())
}

/// A server that gives credentials.
#[derive(Clone)]
pub(super) struct Service {
    route: Arc<Route>,
    peer: &'static Peer,
    /// With its query, so not for printing.
    pub url: String,
}

impl Service {
    /// Through the usual proxies.
    pub fn remote(url: &str, peer: &'static Peer) -> Result<Self, String> {
        let files = TlsFiles { authorities: None, identity: None };
        Self::new(url, peer, Network::of_this_machine(&files), Duration::from_secs(5))
    }

    /// Never through a proxy, which would answer with the credentials of its own machine.
    pub fn local(url: &str, peer: &'static Peer) -> Result<Self, String> {
        let files = TlsFiles { authorities: None, identity: None };
        let network = Network { variable: &|_| None, ..Network::of_this_machine(&files) };
        Self::new(url, peer, network, Duration::from_secs(2))
    }

    fn new(
        url: &str,
        peer: &'static Peer,
        mut network: Network,
        timeout: Duration,
    ) -> Result<Self, String> {
        let url =
            config::url(url).map_err(|why| format!("{} is no URL; {why}", peer.url_setting))?;
        let route = network.route(&url, peer, timeout)?;
        Ok(Self { route, peer, url: peer.uri(&url.address, url.query.as_ref())?.to_string() })
    }

    /// The body of a good answer. Of any other, `explain` gives the gist and the remedy, and the gist
    /// is quoted without the `hidden` secrets.
    pub fn ask(
        &self,
        request: Request<String>,
        hidden: &[Secret],
        explain: impl Fn(&str) -> (String, &'static str),
    ) -> Result<String, Failure> {
        let name = self.peer.name;
        let reply = match request.method().as_str() {
            "GET" => self.route.exchange(request.map(drop), MAX_ANSWER_BYTES),
            _ => self.route.exchange(request, MAX_ANSWER_BYTES),
        };
        let reply = reply.map_err(|it| Failure {
            cause: format!("no answer from {name}: {}", it.cause),
            ..it
        })?;
        let body = String::from_utf8_lossy(&reply.body).into_owned();
        if reply.head.status.is_success() && reply.cut_short {
            let cause = format!("the answer from {name} was too slow, or broke off");
            return Err(failure(cause, "check the network, and any proxy"));
        } else if reply.head.status.is_success() {
            return Ok(body);
        }
        let (gist, remedy) = explain(&body);
        let said = self.route.excerpts.quote(gist.as_bytes(), hidden, None);
        let (status, colon) = (reply.head.status.as_u16(), if said.is_empty() { "" } else { ": " });
        Err(failure(format!("{name} answered HTTP {status}{colon}{said}"), remedy))
    }

    /// For an answer that [`Credentials`] can't be made of.
    pub fn unusable(&self, why: &str) -> Failure {
        failure(format!("{} {why}", self.peer.name), format!("check {}", self.peer.url_setting))
    }
}

pub(super) const fn peer(name: &'static str, url_setting: &'static str) -> Peer {
    Peer {
        name,
        url_setting,
        ca_setting: "SSL_CERT_FILE",
        timeout_setting: None,
        identity_settings: None,
    }
}
