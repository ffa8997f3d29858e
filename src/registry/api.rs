//! The requests of Confluent's API that reading needs, and what their answers mean.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::config::settings::{
    REGISTRY_LOGIN, REGISTRY_LOGIN_FILE, REGISTRY_OAUTH_TOKEN_URL, REGISTRY_TIMEOUT,
    REGISTRY_TOKEN_FILE, REGISTRY_URL,
};
use crate::config::{Live, RegistryLogin, SchemaRegistry, Secret};
use crate::event::schema::framing::SchemaId;
use crate::event::schema::{Kind, Missing, Source};
use crate::http::{
    Network, Peer, Reply, Route, TokenClient, TokenRefresher, Watched, basic, login_secrets,
    sensitive, url_encoded,
};
use crate::verdict::{Answer, Failure};

/// A schema with all its references.
const MAX_SCHEMA_BYTES: usize = 4 * 1024 * 1024;
/// A schema comes as a JSON string, and grows by its escapes.
const MAX_ANSWER_BYTES: usize = 4 * MAX_SCHEMA_BYTES;
const MAX_REFERENCES: usize = 256;

const NO_SUCH_SUBJECT: u32 = 40401;
const NO_SUCH_VERSION: u32 = 40402;
const NO_SUCH_SCHEMA: u32 = 40403;

/// Without it, Confluent's server leaves out the fields that its old clients would refuse.
const ALL_FIELDS: &str = "confluent-accept-unknown-properties";

const REGISTRY: Peer = Peer {
    name: "the schema registry",
    url_setting: "duraton.schemaRegistry.url (--schema-registry)",
    ca_setting: "duraton.schemaRegistry.caFile (--schema-registry-ca-file)",
    timeout_setting: Some("duraton.schemaRegistry.timeout (--schema-registry-timeout)"),
    identity_settings: Some(
        "duraton.schemaRegistry.certFile (--schema-registry-cert-file) and its key",
    ),
};

const TOKEN_SERVER: Peer = Peer {
    name: "the token server",
    url_setting: "duraton.schemaRegistry.oauth.tokenUrl (--schema-registry-oauth-token-url)",
    ..REGISTRY
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Document {
    schema: String,
    /// Left out for Avro.
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
    pub(super) rule_set: Option<RuleSet>,
    /// It starts with the context, outside the default one.
    subject: Option<String>,
    version: Option<i64>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

/// The rules of Confluent's data contracts. None is run here, so a schema is of use only if its
/// records are right without them. Migration rules are left out: they run only for a reader that
/// wants another version than the writer's.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RuleSet {
    domain_rules: Option<Vec<Rule>>,
    /// These work on the serialized bytes.
    encoding_rules: Option<Vec<Rule>>,
    enable_at: Option<String>,
}

#[derive(Deserialize)]
struct Rule {
    name: Option<String>,
    kind: Option<String>,
    mode: Option<String>,
    #[serde(rename = "type")]
    executor: Option<String>,
    disabled: Option<bool>,
}

impl RuleSet {
    /// Gives a warning if there is cause, or why the schema can't be used.
    pub(super) fn judge(&self, quote: &dyn Fn(&str) -> String) -> Result<Option<String>, String> {
        if self.enable_at.as_deref() == Some("NONE") {
            return Ok(None);
        }
        let domain = self.domain_rules.iter().flatten().map(|rule| (rule, false));
        let encoding = self.encoding_rules.iter().flatten().map(|rule| (rule, true));
        let mut warning = None;
        for (rule, encodes) in domain.chain(encoding).filter(|it| it.0.disabled != Some(true)) {
            let executor = rule.executor.as_deref().unwrap_or("no type");
            let does = |what| {
                let (name, executor) =
                    (quote(rule.name.as_deref().unwrap_or("?")), quote(executor));
                format!(
                    "its rule set has the rule {name} ({executor}), which {what}, and the connector runs no rules"
                )
            };
            let on_reading = rule.mode.as_deref() != Some("WRITE");
            if rule.kind.as_deref() == Some("CONDITION") {
                warning = warning.or_else(|| on_reading.then(|| does("has readers check records")));
            } else if executor.to_ascii_uppercase().contains("ENCRYPT") {
                return Err(does("encrypts data"));
            } else if on_reading || encodes {
                return Err(does("changes what a reader gets"));
            }
        }
        Ok(warning)
    }
}

#[derive(Deserialize)]
struct ErrorBody {
    error_code: u32,
}

/// Where a schema is registered: an id's versions have the first, and a GUID's ids the second.
#[derive(Deserialize)]
struct Place {
    subject: Option<String>,
    context: Option<String>,
}

pub(super) struct Api {
    address: String,
    route: Arc<Route>,
    login: Option<Login>,
    headers: Vec<(HeaderName, Watched<Secret>)>,
}

enum Login {
    Basic(Watched<Secret>),
    Bearer(Watched<Secret>),
    OAuth(TokenRefresher),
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
        let SchemaRegistry { url, login, headers, tls, timeout } = settings;
        let network = &mut Network::of_this_machine(tls);
        let route = network.route(url, &REGISTRY, *timeout)?;
        let watch = |what: &str, live: &Live| {
            Watched::secret(format!("the schema registry's {what}"), live)
        };
        let login = match login {
            None => None,
            Some(RegistryLogin::Basic(live)) => Some(Login::Basic(watch("login", live)?)),
            Some(RegistryLogin::Bearer(live)) => Some(Login::Bearer(watch("login", live)?)),
            Some(RegistryLogin::OAuth(oauth)) => {
                let client = TokenClient::new(network, oauth, &TOKEN_SERVER, *timeout)?;
                Some(Login::OAuth(TokenRefresher::on_demand(client)?))
            }
        };
        let headers = (headers.iter())
            .map(|(name, live)| Ok((name.clone(), watch(&format!("header {name}"), live)?)))
            .collect::<Result<_, String>>()?;
        Ok(Self { address: url.address.clone(), route, login, headers })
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
        let query = |joint| {
            subject.map(|it| format!("{joint}subject={}", url_encoded(it))).unwrap_or_default()
        };
        let mut document: Document = match self.get(&format!("{path}{}", query('?'))) {
            Ok(document) => document,
            // Under a URL that names a context only the very subject is searched, and the producer
            // may name its subjects after records, or have written to another topic.
            Err(miss) if miss.is_not_found() && subject.is_some() => return self.by_id(id, None),
            Err(Miss { code: Some(NO_SUCH_SCHEMA), .. }) => {
                return Err(Missing::Unknown(format!(
                    "the schema registry has no {name}; check that the producer uses the registry \
                     at {}",
                    self.address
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
        let path = format!("/subjects/{}/versions/{version}?deleted=true", url_encoded(subject));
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
        let path = |subject: &str| format!("/subjects/{}/versions", url_encoded(subject));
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
        let (reply, secrets) = self.request(path)?;
        let answer = reply.answer();
        let mut miss = Miss::default();
        match answer.status {
            200 => match serde_json::from_slice(answer.body) {
                Ok(wanted) => return Ok(wanted),
                Err(error) => miss.is_overlong = error.is_eof() && is_overlong_schema(answer.body),
            },
            404 => {
                miss.code =
                    serde_json::from_slice(answer.body).ok().map(|it: ErrorBody| it.error_code)
            }
            _ => {}
        }
        miss.failure = Failure {
            status: Some(answer.status),
            cause: format!("HTTP {}{}", answer.status, self.what_came(&answer, &secrets)),
            remedy: Some(self.remedy(&answer, path)),
            retry_after: answer.asked_wait(SystemTime::now()),
            ..Failure::default()
        };
        Err(miss)
    }

    /// May wait for a token. Also returns the secrets that the answer might echo.
    fn request(&self, path: &str) -> Result<(Reply, Vec<Secret>), Failure> {
        let (mut headers, mut secrets, mut issued) = (HeaderMap::new(), Vec::new(), None);
        headers.insert(ALL_FIELDS, HeaderValue::from_static("true"));
        let mut add = |name: &HeaderName, scheme, value: Secret| {
            headers.extend(sensitive(scheme, &value).map(|value| (name.clone(), value)));
            secrets.push(value);
        };
        self.headers.iter().for_each(|(name, value)| add(name, "", value.get(true)));
        match &self.login {
            None => {}
            Some(Login::Bearer(token)) => add(&header::AUTHORIZATION, "Bearer ", token.get(true)),
            Some(Login::Basic(login)) => {
                let login = login.get(true);
                headers.insert(header::AUTHORIZATION, basic(&login));
                secrets.extend(login_secrets(&login));
            }
            Some(Login::OAuth(tokens)) => {
                let token = tokens.token(&AtomicBool::new(false))?;
                headers.insert(header::AUTHORIZATION, token.header);
                secrets.extend(tokens.secrets());
                issued = Some((tokens, token.number));
            }
        }
        let address = format!("{}{path}", self.address);
        let reply = self.route.get(&address, headers, MAX_ANSWER_BYTES as u64)?;
        if let (Some((tokens, number)), 401 | 403) = (issued, reply.head.status.as_u16()) {
            tokens.deny(number);
        }
        Ok((reply, secrets))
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
            401 | 403 if self.login.is_none() && self.headers.is_empty() => format!(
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

/// Collects a schema and all that it refers to, within the limits. Also returns the size of the text.
pub(super) fn with_references(
    api: &Api,
    document: Document,
    name: &str,
) -> Result<(Source, usize), Missing> {
    let kind = match document.schema_type.as_deref() {
        None | Some("" | "AVRO") => Kind::Avro,
        Some("PROTOBUF") => Kind::Protobuf,
        Some("JSON") => Kind::Json,
        Some(other) => {
            return Err(Missing::Unknown(format!(
                "{name} is of the type {}; only AVRO, PROTOBUF and JSON can be read",
                api.quote(other)
            )));
        }
    };
    let mut walk = Walk { api, name, seen: HashSet::new(), found: Vec::new(), bytes: 0 };
    let text = walk.visit(document)?;
    Ok((Source { kind, text, references: walk.found }, walk.bytes))
}

struct Walk<'a> {
    api: &'a Api,
    name: &'a str,
    /// A name can stand for only one schema, so its first use wins. That also ends a cycle.
    seen: HashSet<String>,
    /// Dependencies first.
    found: Vec<(String, String)>,
    bytes: usize,
}

impl Walk<'_> {
    /// Returns the document's own text.
    fn visit(&mut self, document: Document) -> Result<String, Missing> {
        let references = document.references.unwrap_or_default();
        let parent = document.subject.unwrap_or_default();
        let names = references.iter().map(|it| it.name.len() + it.subject.len());
        self.bytes += document.schema.len() + names.sum::<usize>();
        if self.bytes > MAX_SCHEMA_BYTES {
            return Err(too_large(self.name));
        }
        for reference in references {
            if !self.seen.insert(reference.name.clone()) {
                continue;
            }
            if self.seen.len() > MAX_REFERENCES {
                return Err(Missing::Unknown(format!(
                    "{} is over the limit of {MAX_REFERENCES} references",
                    self.name
                )));
            }
            // A subject that names no context is in that of the schema that refers to it.
            let subject = match reference.subject.starts_with(":.") {
                true => reference.subject,
                false => format!("{}{}", context(&parent), reference.subject),
            };
            let quoted = self.api.quote(&subject);
            let name = format!("version {} of the subject {quoted}", reference.version);
            let found = self.api.by_version(&subject, reference.version, &name, Some(self.name))?;
            let text = self.visit(found)?;
            self.found.push((reference.name, text));
        }
        Ok(document.schema)
    }
}

/// The `:.NAME:` that a subject starts with. It is empty in the default context.
fn context(subject: &str) -> &str {
    let name = subject.strip_prefix(":.").and_then(|rest| rest.find(':'));
    name.filter(|bytes| *bytes > 0).map_or("", |bytes| &subject[..bytes + 3])
}

/// Some other server's endless answer says nothing about the record.
fn is_overlong_schema(body: &[u8]) -> bool {
    const FIELD: &[u8] = b"\"schema\"";
    body.len() == MAX_ANSWER_BYTES && body.windows(FIELD.len()).any(|window| window == FIELD)
}

fn too_large(name: &str) -> Missing {
    let limit = MAX_SCHEMA_BYTES >> 20;
    Missing::Unknown(format!("{name} with its references is over the limit of {limit} MiB"))
}
