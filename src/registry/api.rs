//! The requests of Confluent's API that reading needs, and what their answers mean.

use std::sync::Arc;
use std::time::SystemTime;

use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::{HeaderValue, Request};

use super::access::Access;
use super::rules::RuleSet;
use crate::answer::Answer;
use crate::config::settings::{
    REGISTRY_LOGIN, REGISTRY_LOGIN_FILE, REGISTRY_OAUTH_TOKEN_URL, REGISTRY_TIMEOUT,
    REGISTRY_TOKEN_FILE, REGISTRY_URL,
};
use crate::config::{SchemaRegistry, Secret, Url};
use crate::event::schema::Missing;
use crate::event::schema::framing::SchemaId;
use crate::http::excerpt::URL_ESCAPED;
use crate::http::network::Network;
use crate::http::route::{self, Peer, Route};
use crate::verdict::Failure;

/// A schema with all its references.
pub(super) const MAX_SCHEMA_BYTES: usize = 4 * 1024 * 1024;
/// A schema comes as a JSON string, and grows by its escapes.
const MAX_ANSWER_BYTES: usize = 4 * MAX_SCHEMA_BYTES;

const NO_SUCH_SUBJECT: u32 = 40401;
const NO_SUCH_VERSION: u32 = 40402;
const NO_SUCH_SCHEMA: u32 = 40403;

/// Without it, Confluent's server leaves out the fields that its old clients would refuse.
const ALL_FIELDS: &str = "confluent-accept-unknown-properties";

pub(super) const REGISTRY: Peer = Peer {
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
    pub rule_set: Option<RuleSet>,
    /// It starts with the context, outside the default one.
    pub subject: Option<String>,
    version: Option<i64>,
}

#[derive(Deserialize)]
pub(super) struct Reference {
    pub name: String,
    pub subject: String,
    pub version: i64,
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

/// Where a schema is registered: an id's versions have the first, and a GUID's ids the second.
#[derive(Deserialize)]
struct Place {
    subject: Option<String>,
    context: Option<String>,
}

pub(super) struct Api {
    url: Url,
    route: Arc<Route>,
    access: Access,
}

/// A request that did not draw what it asked for.
#[derive(Default)]
struct Miss {
    failure: Failure,
    /// The registry's own code, if it came with a 404.
    code: Option<u32>,
    is_overlong: bool,
}

impl Miss {
    fn is_not_found(&self) -> bool {
        matches!(self.code, Some(NO_SUCH_SUBJECT | NO_SUCH_VERSION | NO_SUCH_SCHEMA))
    }

    fn failure(self, wanted: &str) -> Failure {
        let cause = format!("the schema registry did not give {wanted}: {}", self.failure.cause);
        Failure { cause, ..self.failure }
    }

    fn missing(self, wanted: &str, schema: &str) -> Missing {
        if self.is_overlong {
            too_large(schema)
        } else {
            Missing::Unavailable(self.failure(wanted))
        }
    }
}

impl From<Failure> for Miss {
    fn from(failure: Failure) -> Self {
        Self { failure, ..Self::default() }
    }
}

impl Api {
    pub(super) fn new(settings: &SchemaRegistry) -> Result<Self, String> {
        let mut network = Network::of_this_machine(&settings.tls);
        Ok(Self {
            url: settings.url.clone(),
            route: network.route(&settings.url, &REGISTRY, settings.timeout)?,
            access: Access::new(settings, &mut network)?,
        })
    }

    /// The registry looks for the id under `subject` in each context, and then in the default one.
    pub(super) fn by_id(&self, id: SchemaId, subject: Option<&str>) -> Result<Document, Missing> {
        let name = format!("schema {id}");
        let (path, places, subject) = match id {
            // A registry's ids are signed. A number past their range draws a bare 404, on which
            // stray bytes would stall their partition under every policy.
            SchemaId::Number(number) => {
                (format!("/schemas/ids/{}", number.cast_signed()), "versions?deleted=true", subject)
            }
            SchemaId::Guid(_) => (format!("/schemas/guids/{id}"), "ids", None),
        };
        let query =
            |joint| subject.map(|it| format!("{joint}subject={}", escaped(it))).unwrap_or_default();
        let mut document: Document = match self.get(&format!("{path}{}", query('?'))) {
            Ok(document) => document,
            // Under a URL that names a context only the very subject is searched, and the producer
            // may name its subjects after records, or have written to another topic.
            Err(miss) if miss.is_not_found() && subject.is_some() => return self.by_id(id, None),
            Err(Miss { code: Some(NO_SUCH_SCHEMA), .. }) => {
                return Err(Missing::Unknown(format!(
                    "the schema registry has no {name}; check that the producer uses the registry \
                     at {}",
                    self.url.address
                )));
            }
            Err(miss) => return Err(miss.missing(&name, &name)),
        };
        // References need the context, which a GUID's answer lacks, as does an older registry's.
        if document.subject.is_none() && document.references.iter().flatten().next().is_some() {
            let places = self.get_if_known::<Vec<Place>>(&format!("{path}/{places}{}", query('&')));
            let places = places.map_err(|miss| miss.missing(&name, &name))?;
            document.subject = (places.into_iter().flatten().next())
                .and_then(|place| place.subject.or(place.context.map(|it| format!(":{it}:"))));
        }
        Ok(document)
    }

    /// Old records may need a version that has since been soft-deleted. `name` is what messages
    /// call it, and `referrer` the schema that needs it.
    pub(super) fn by_version(
        &self,
        subject: &str,
        version: i64,
        name: &str,
        referrer: Option<&str>,
    ) -> Result<Document, Missing> {
        let path = format!("/subjects/{}/versions/{version}?deleted=true", escaped(subject));
        let document: Document = self.get(&path).map_err(|mut miss| {
            let Some(referrer) = referrer else { return miss.missing(name, name) };
            if miss.is_not_found() {
                let remedy =
                    "register or import that version again, under the same subject and number";
                miss.failure.remedy = Some(remedy.into());
            }
            miss.missing(&format!("{name}, which {referrer} refers to"), referrer)
        })?;
        let named = document.subject.filter(|named| !context(named).is_empty());
        Ok(Document { subject: named.or_else(|| Some(subject.into())), ..document })
    }

    /// A subject with its context, and its versions, the latest first.
    pub(super) fn versions(&self, subject: &str) -> Result<(String, Vec<i64>), Failure> {
        let path = |subject: &str| format!("/subjects/{}/versions", escaped(subject));
        let failure = |miss: Miss| miss.failure(&format!("the versions of {subject}"));
        // Only the request for one version searches the other contexts.
        let (named, latest) = match self.get::<Document>(&format!("{}/latest", path(subject))) {
            Ok(latest) => (latest.subject, latest.version),
            Err(miss) if miss.failure.status == Some(404) => (None, None),
            Err(miss) => return Err(failure(miss)),
        };
        let subject = named.unwrap_or_else(|| subject.into());
        let listed = self.get_if_known::<Vec<i64>>(&path(&subject)).map_err(failure)?;
        let mut versions = listed.unwrap_or_else(|| Vec::from_iter(latest));
        versions.sort_unstable_by(|a, b| b.cmp(a));
        Ok((subject, versions))
    }

    /// Something that the registry said, fit for a log.
    pub(super) fn quote(&self, said: &str) -> String {
        self.route.excerpts.quote(said.as_bytes(), &[], None)
    }

    /// For a request that not every registry has, or lets every reader make.
    fn get_if_known<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Miss> {
        self.get(path).map(Some).or_else(|miss| match miss.failure.status {
            Some(400 | 403..=405 | 501) => Ok(None),
            _ => Err(miss),
        })
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Miss> {
        let mut request = Request::new(());
        let address = format!("{}{path}", self.url.address);
        *request.uri_mut() = route::uri(&address, self.url.query.as_ref(), &REGISTRY)
            .map_err(|cause| Failure { cause, ..Failure::default() })?;
        request.headers_mut().insert(ALL_FIELDS, HeaderValue::from_static("true"));
        let shown = self.access.show(request.headers_mut())?;
        let reply = self.route.exchange_up_to(request, MAX_ANSWER_BYTES as u64)?;
        let answer = reply.answer();
        let mut miss = Miss::default();
        match answer.status {
            200 => match serde_json::from_slice(answer.body) {
                Ok(wanted) => return Ok(wanted),
                Err(error) => miss.is_overlong = error.is_eof() && is_overlong_schema(answer.body),
            },
            401 | 403 => self.access.denied(&shown),
            404 => {
                miss.code =
                    serde_json::from_slice(answer.body).ok().map(|it: Complaint| it.error_code)
            }
            _ => {}
        }
        miss.failure = Failure {
            status: Some(answer.status),
            cause: format!("HTTP {}{}", answer.status, self.what_came(&answer, &shown.secrets)),
            remedy: Some(self.remedy(&answer, path)),
            retry_after: answer.asked_wait(SystemTime::now()),
            timed_out: false,
        };
        Err(miss)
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

    fn remedy(&self, answer: &Answer, path: &str) -> String {
        match answer.status {
            401 | 403 if self.access.is_anonymous() => format!(
                "set {REGISTRY_LOGIN}, {REGISTRY_LOGIN_FILE}, {REGISTRY_TOKEN_FILE} or \
                 {REGISTRY_OAUTH_TOKEN_URL}"
            ),
            401 => "check the registry's login or token, and any headers that it needs".into(),
            403 => "check the registry's login or token, and that it may read the subject".into(),
            404 if path.starts_with("/schemas/guids/") => format!(
                "check that {REGISTRY_URL} is the base of the API of a registry that has GUIDs, \
                 as Confluent's has from version 8"
            ),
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

fn escaped(subject: &str) -> String {
    utf8_percent_encode(subject, URL_ESCAPED).to_string()
}

/// The `:.NAME:` that a subject starts with. It is empty in the default context.
pub(super) fn context(subject: &str) -> &str {
    let name = subject.strip_prefix(":.").and_then(|rest| rest.find(':'));
    name.filter(|bytes| *bytes > 0).map_or("", |bytes| &subject[..bytes + 3])
}

/// Some other server's endless answer says nothing about the record.
fn is_overlong_schema(body: &[u8]) -> bool {
    const FIELD: &[u8] = b"\"schema\"";
    body.len() == MAX_ANSWER_BYTES && body.windows(FIELD.len()).any(|window| window == FIELD)
}

pub(super) fn too_large(name: &str) -> Missing {
    let limit = MAX_SCHEMA_BYTES >> 20;
    Missing::Unknown(format!("{name} with its references is over the limit of {limit} MiB"))
}

pub(super) fn still_fetching(id: SchemaId) -> Missing {
    Missing::Unavailable(Failure {
        cause: format!("the schema registry is slow, and has not given schema {id} yet"),
        remedy: Some("if this lasts, check the registry's health".into()),
        ..Failure::default()
    })
}
