//! The two requests of Confluent's API that reading needs, and what their answers mean.

use std::sync::Arc;
use std::time::SystemTime;

use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use ureq::http::{Request, header};

use crate::config::settings::{
    REGISTRY_LOGIN, REGISTRY_LOGIN_FILE, REGISTRY_TIMEOUT, REGISTRY_TOKEN_FILE, REGISTRY_URL,
};
use crate::config::{RegistryLogin, SchemaRegistry, Secret, Url};
use crate::duraton::credentials::{basic_token, sensitive};
use crate::duraton::excerpt::URL_ESCAPED;
use crate::duraton::network::Network;
use crate::duraton::route::{self, Peer, Route};
use crate::duraton::watched::Watched;
use crate::event::schema::Missing;
use crate::rules::answer::Answer;
use crate::rules::verdict::Failure;

/// A schema with all its references.
pub(super) const MAX_SCHEMA_BYTES: usize = 4 * 1024 * 1024;
/// A schema comes as a JSON string, and grows by its escapes.
const MAX_ANSWER_BYTES: usize = 4 * MAX_SCHEMA_BYTES;

const NO_SUCH_SUBJECT: u32 = 40401;
const NO_SUCH_VERSION: u32 = 40402;
const NO_SUCH_SCHEMA: u32 = 40403;

const REGISTRY: Peer = Peer {
    name: "the schema registry",
    url_setting: "duraton.schemaRegistry.url (--schema-registry)",
    ca_setting: "duraton.schemaRegistry.caFile (--schema-registry-ca-file)",
    timeout_setting: Some("duraton.schemaRegistry.timeout (--schema-registry-timeout)"),
    identity_settings: Some(
        "duraton.schemaRegistry.certFile (--schema-registry-cert-file) and its key",
    ),
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Document {
    pub schema: String,
    /// Left out for Avro.
    pub schema_type: Option<String>,
    pub references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
pub(super) struct Reference {
    pub name: String,
    subject: String,
    version: i64,
}

impl Reference {
    pub(super) fn bytes(&self) -> usize {
        self.name.len() + self.subject.len()
    }
}

#[derive(Deserialize)]
struct Complaint {
    error_code: u32,
}

pub(super) struct Api {
    url: Url,
    route: Arc<Route>,
    login: Option<Login>,
}

struct Login {
    is_basic: bool,
    secret: Watched<Secret>,
}

/// What a request is for.
#[derive(Clone, Copy)]
struct Errand<'a> {
    id: u32,
    reference: Option<&'a Reference>,
}

impl Api {
    pub(super) fn new(settings: &SchemaRegistry) -> Result<Self, String> {
        let SchemaRegistry { url, login, tls, timeout } = settings;
        let login = login.clone().map(|login| {
            let is_basic = matches!(login, RegistryLogin::Basic(_));
            let (RegistryLogin::Basic(live) | RegistryLogin::Bearer(live)) = login;
            let secret = Watched::new("the schema registry's login", move || live.read());
            secret.map(|secret| Login { is_basic, secret })
        });
        Ok(Self {
            url: url.clone(),
            route: Network::of_this_machine(tls).route(url, &REGISTRY, *timeout)?,
            login: login.transpose()?,
        })
    }

    pub(super) fn by_id(&self, id: u32) -> Result<Document, Missing> {
        // A registry's ids are signed. A number past their range draws a bare 404, on which stray
        // bytes would stall their partition under every policy.
        self.get(&format!("/schemas/ids/{}", id.cast_signed()), Errand { id, reference: None })
    }

    /// Old records may need a version that has since been soft-deleted.
    pub(super) fn referred_to(&self, id: u32, reference: &Reference) -> Result<Document, Missing> {
        let subject = utf8_percent_encode(&reference.subject, URL_ESCAPED);
        let path = format!("/subjects/{subject}/versions/{}?deleted=true", reference.version);
        self.get(&path, Errand { id, reference: Some(reference) })
    }

    /// Something that the registry said, fit for a log.
    pub(super) fn quote(&self, said: &str) -> String {
        self.route.excerpts.quote(said.as_bytes(), &[], None)
    }

    fn get(&self, path: &str, errand: Errand) -> Result<Document, Missing> {
        let unavailable = |failure: Failure| {
            let cause = format!("{}: {}", self.lack(errand), failure.cause);
            Missing::Unavailable(Failure { cause, ..failure })
        };
        let mut request = Request::new(());
        let address = format!("{}{path}", self.url.address);
        *request.uri_mut() = route::uri(&address, self.url.query.as_ref(), &REGISTRY)
            .map_err(|cause| unavailable(Failure { cause, ..Failure::default() }))?;
        let hidden = self.authorize(&mut request);
        let reply = self.route.exchange_up_to(request, MAX_ANSWER_BYTES as u64);
        let reply = reply.map_err(unavailable)?;
        let answer = reply.answer();
        let code = serde_json::from_slice(answer.body).ok().map(|said: Complaint| said.error_code);
        match (answer.status, code, errand.reference) {
            (200, ..) => match serde_json::from_slice(answer.body) {
                Ok(document) => return Ok(document),
                Err(error) if error.is_eof() && is_overlong_schema(answer.body) => {
                    return Err(too_large(errand.id));
                }
                Err(_) => {}
            },
            (404, Some(NO_SUCH_SCHEMA), None) => {
                return Err(Missing::Unknown(format!(
                    "the schema registry has no schema {}; check that the producer uses the \
                     registry at {}",
                    errand.id, self.url.address
                )));
            }
            _ => {}
        }
        let lacks_reference = errand.reference.is_some()
            && matches!(code, Some(NO_SUCH_SUBJECT | NO_SUCH_VERSION | NO_SUCH_SCHEMA));
        let remedy = if lacks_reference {
            "register or import that version again, under the same subject and number".into()
        } else {
            self.remedy(&answer)
        };
        Err(unavailable(Failure {
            status: Some(answer.status),
            cause: format!("HTTP {}{}", answer.status, self.what_came(&answer, &hidden)),
            remedy: Some(remedy),
            retry_after: answer.asked_wait(SystemTime::now()),
            timed_out: false,
        }))
    }

    /// Returns the secrets that an answer might echo.
    fn authorize(&self, request: &mut Request<()>) -> Vec<Secret> {
        let Some(Login { is_basic, secret }) = &self.login else { return Vec::new() };
        let secret = secret.get(true);
        let (scheme, hidden) = if *is_basic {
            // With no password, the user name is the token.
            let last = secret.expose().trim_end_matches(':');
            let last = last.split_once(':').map_or(last, |(_, password)| password);
            ("Basic ", vec![Secret::new(basic_token(&secret)), Secret::new(last)])
        } else {
            ("Bearer ", vec![secret])
        };
        let value = sensitive(scheme, &hidden[0]);
        request.headers_mut().extend(value.map(|value| (header::AUTHORIZATION, value)));
        hidden
    }

    fn lack(&self, Errand { id, reference }: Errand) -> String {
        match reference {
            None => format!("the schema registry did not give schema {id}"),
            Some(Reference { subject, version, .. }) => format!(
                "the schema registry did not give version {version} of the subject {}, which \
                 schema {id} refers to",
                self.quote(subject)
            ),
        }
    }

    /// Goes on from the status.
    fn what_came(&self, answer: &Answer, hidden: &[Secret]) -> String {
        let quote = |said: &[u8]| self.route.excerpts.quote(said, hidden, None);
        match (answer.status, answer.redirect_target()) {
            (300..=399, Some(target)) => format!(", a redirect to {}", quote(target.as_bytes())),
            (200, _) if answer.cut_short => ", but the answer broke off".into(),
            (200, _) if answer.is_html_page() => " with a web page, not a schema".into(),
            (200, _) => ", but not with a schema".into(),
            _ if answer.gist().is_empty() => String::new(),
            _ => format!(": {}", quote(answer.gist())),
        }
    }

    fn remedy(&self, answer: &Answer) -> String {
        match answer.status {
            401 | 403 if self.login.is_none() => {
                format!("set {REGISTRY_LOGIN}, {REGISTRY_LOGIN_FILE} or {REGISTRY_TOKEN_FILE}")
            }
            401 => "check the registry's login or token".into(),
            403 => "check the registry's login or token, and that it may read the subject".into(),
            407 => "check the login in the proxy's variable".into(),
            429 | 500.. => "check the registry's health and its rate limits".into(),
            200 if answer.cut_short => {
                format!("check the network; if the registry is only slow, raise {REGISTRY_TIMEOUT}")
            }
            300..=399 => format!("redirects are not followed; put the final URL in {REGISTRY_URL}"),
            _ if answer.says_plain_http_on_tls_port() => {
                format!("start {REGISTRY_URL} with https://")
            }
            _ => format!("check that {REGISTRY_URL} is the base of the registry's API"),
        }
    }
}

/// Some other server's endless answer says nothing about the record.
fn is_overlong_schema(body: &[u8]) -> bool {
    const FIELD: &[u8] = b"\"schema\"";
    body.len() == MAX_ANSWER_BYTES && body.windows(FIELD.len()).any(|window| window == FIELD)
}

pub(super) fn too_large(id: u32) -> Missing {
    let limit = MAX_SCHEMA_BYTES >> 20;
    Missing::Unknown(format!("schema {id} with its references is over the limit of {limit} MiB"))
}

pub(super) fn still_fetching(id: u32) -> Missing {
    Missing::Unavailable(Failure {
        cause: format!("the schema registry is slow, and has not given schema {id} yet"),
        remedy: Some("if this lasts, check the registry's health".into()),
        ..Failure::default()
    })
}
