//! Resolves the three HTTP endpoints: Duraton, the schema registry, and the connector's listener.

use std::collections::BTreeSet;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use ureq::http::{HeaderName, header};

use super::credentials::{
    Identity, OAuth, OAuthSettings, ONLY_ONE, PemFile, TlsFiles, header_text, headers, identity,
    not_blank, oauth, pem_file, secret, tls,
};
use super::file;
use super::reader::{Findings, Reader};
use super::secrets::{Live, Secret};
use super::setting::{Setting, Subject};
use super::settings::*;
use super::typed::{Given, Typed};
use super::values::{self, Address, Parsed, Url};
use crate::verdict::StatusRules;

/// How to reach Duraton, and how to read its answers.
#[derive(Clone, Debug)]
pub struct Destination {
    /// Its path ends in `/events`.
    pub url: Url,
    /// Every reading of this, and of a header's value, is fit for a header.
    pub api_key: Option<Live>,
    pub oauth: Option<OAuth>,
    pub headers: Vec<(HeaderName, Live)>,
    pub tls: TlsFiles,
    pub request_timeout: Duration,
    pub statuses: StatusRules,
}

static DURATON_OAUTH: OAuthSettings = OAuthSettings {
    token_url: &OAUTH_TOKEN_URL,
    client_id: &OAUTH_CLIENT_ID,
    secrets: [&OAUTH_CLIENT_SECRET, &OAUTH_CLIENT_SECRET_FILE],
    scope: &OAUTH_SCOPE,
    audience: &OAUTH_AUDIENCE,
    params: &OAUTH_PARAM,
};

pub(super) fn destination(reader: &mut Reader) -> Option<Destination> {
    let url = reader.one(&URL, events_url);
    let api_key = secret(reader, [&API_KEY, &API_KEY_FILE], header_text);
    let oauth = oauth(reader, &DURATON_OAUTH);
    let headers = headers(reader, &HTTP_HEADER);
    let authorizer = authorizer(reader, &headers);
    let tls = tls(reader, [&CA_FILE, &CERT_FILE, &KEY_FILE]);
    let request_timeout = reader.one(&REQUEST_TIMEOUT, values::duration);
    let statuses = statuses(reader);
    let (url, request_timeout) = (url?, request_timeout?);
    if let Some(other) = authorizer.filter(|_| url.login.is_some()) {
        reader.warn(format!(
            "the login in {URL} is not sent: {other} takes the Authorization header"
        ));
    }
    let carried = [
        api_key.as_ref().map(|_| "the API key"),
        oauth.as_ref().map(|_| "the OAuth token"),
        headers.first().map(|_| "the extra headers"),
        url.login.as_ref().map(|_| "the URL's login"),
    ];
    let carried = Vec::from_iter(carried.into_iter().flatten());
    if !carried.is_empty() {
        warn_of_clear_text(reader, &carried.join(" and "), &url, &URL);
    }
    let token_url = oauth.as_ref().map(|oauth| &oauth.token_url);
    if let Some(url) = token_url {
        warn_of_clear_text(reader, "the OAuth client secret", url, &OAUTH_TOKEN_URL);
    }
    let is_http = |url: &Url| url.address.starts_with("http:");
    if tls.identity.is_some() && is_http(&url) && token_url.is_none_or(is_http) {
        reader
            .warn(format!("the client certificate is not shown to Duraton: {URL} is not https://"));
    }
    Some(Destination { url, api_key, oauth, headers, tls, request_timeout, statuses })
}

/// Refuses two users of the `Authorization` header, and returns the one that has it.
fn authorizer(reader: &mut Reader, headers: &[(HeaderName, Live)]) -> Option<String> {
    let by_header = headers.iter().any(|(name, _)| name == header::AUTHORIZATION);
    let users =
        [reader.first_given(&[&API_KEY_FILE, &API_KEY]), reader.first_given(&[&OAUTH_TOKEN_URL])];
    let mut users: Vec<_> = users.into_iter().flatten().map(ToString::to_string).collect();
    users.extend(by_header.then(|| HTTP_HEADER.to_string()));
    if users.len() > 1 {
        let all = users.join(" and ");
        reader.refuse(format!(
            "{all} each set the Authorization header, and a request has only one; unset the others"
        ));
    }
    users.pop()
}

fn warn_of_clear_text(reader: &mut Reader, what: &str, url: &Url, setting: &Setting) {
    if url.crosses_network_in_clear() {
        reader.warn(format!(
            "{what} would cross the network in clear text to {}; start {setting} with https://",
            url.address
        ));
    }
}

fn events_url(text: &str) -> Parsed<Url> {
    let url = values::url(text)?;
    let address = url.address.trim_end_matches('/');
    // In `http://events` the word is the host.
    let base = address.strip_suffix("/events").filter(|base| !base.ends_with(":/"));
    Ok(Url { address: format!("{}/events", base.unwrap_or(address)), ..url })
}

fn statuses(reader: &mut Reader) -> StatusRules {
    let retry = BTreeSet::from_iter(reader.many(&RETRY_STATUSES, values::status));
    let poison = BTreeSet::from_iter(reader.many(&POISON_STATUSES, values::status));
    for code in retry.intersection(&poison) {
        let why = format!("{code} can't be both retried and poison; take it out of one list");
        reader.refuse_both(&RETRY_STATUSES, &POISON_STATUSES, &why);
    }
    StatusRules { retry, poison }
}

/// How to reach the schema registry.
#[derive(Clone, Debug)]
pub struct SchemaRegistry {
    /// Its path does not end in a slash.
    pub url: Url,
    /// The URL's own, where that is the one to send.
    pub login: Option<RegistryLogin>,
    pub headers: Vec<(HeaderName, Live)>,
    pub tls: TlsFiles,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum RegistryLogin {
    /// `user:password`.
    Basic(Live),
    /// Every reading is fit for a header.
    Bearer(Live),
    OAuth(OAuth),
}

/// In base64 it still fits the request's buffer.
const LONGEST_LOGIN: usize = 8 * 1024;

static REGISTRY_OAUTH: OAuthSettings = OAuthSettings {
    token_url: &REGISTRY_OAUTH_TOKEN_URL,
    client_id: &REGISTRY_OAUTH_CLIENT_ID,
    secrets: [&REGISTRY_OAUTH_CLIENT_SECRET, &REGISTRY_OAUTH_CLIENT_SECRET_FILE],
    scope: &REGISTRY_OAUTH_SCOPE,
    audience: &REGISTRY_OAUTH_AUDIENCE,
    params: &REGISTRY_OAUTH_PARAM,
};

/// The first setting that has this format.
fn with_format(typed: &Typed, format: &str) -> Option<&'static Setting> {
    [&VALUE_FORMAT, &KEY_FORMAT].into_iter().find(|setting| {
        typed.effective(setting).iter().any(|given| given.text.to_string_lossy().trim() == format)
    })
}

pub(super) fn uses_registry(typed: &Typed) -> bool {
    let sections = typed.routes.iter().flat_map(|route| &route.sections);
    let formats =
        sections.flat_map(|it| [&VALUE_FORMAT, &KEY_FORMAT].map(|of| it.given.get(of.flag)));
    let is_plain = |it: &Given| ["json", "text", "base64"].iter().any(|format| it.text == **format);
    with_format(typed, "registry").or(with_format(typed, "auto")).is_some()
        || !formats.flatten().flatten().all(is_plain)
}

pub(super) fn registry(reader: &mut Reader) -> Option<SchemaRegistry> {
    let url = reader.one(&REGISTRY_URL, registry_url);
    let mut headers = headers(reader, &REGISTRY_HEADER);
    let login = registry_login(reader, url.as_ref(), &mut headers);
    let tls = tls(reader, [&REGISTRY_CA_FILE, &REGISTRY_CERT_FILE, &REGISTRY_KEY_FILE]);
    let timeout = reader.one(&REGISTRY_TIMEOUT, values::duration);
    let given = ALL.iter().find(|s| s.subject == Subject::Registry && reader.is_own(s));
    if !uses_registry(reader.typed) {
        let unless = "unless --value-format or --key-format is registry or auto";
        reader.warn(format!("{} has no effect {unless}", given?));
        return None;
    }
    if !reader.is_given(&REGISTRY_URL) {
        let remedy = format!("set {REGISTRY_URL} to the registry's URL");
        match with_format(reader.typed, "registry") {
            Some(format) => reader.refuse_value(format, &remedy),
            None => reader.warn(format!("{} has no effect; {remedy}", given?)),
        }
    }
    let url = url?;
    let what = "the schema registry's credentials";
    if login.is_some() || !headers.is_empty() {
        warn_of_clear_text(reader, what, &url, &REGISTRY_URL);
    }
    if let Some(RegistryLogin::OAuth(oauth)) = &login {
        warn_of_clear_text(reader, what, &oauth.token_url, &REGISTRY_OAUTH_TOKEN_URL);
    }
    Some(SchemaRegistry { url, login, headers, tls, timeout: timeout? })
}

fn registry_url(text: &str) -> Parsed<Url> {
    if text.split(',').skip(1).any(|item| item.contains("://")) {
        return Err("give one URL; put a load balancer before several registries".into());
    }
    let url = values::url(text)?;
    url.login.iter().try_for_each(|login| user_and_password(login.expose()).map(drop))?;
    Ok(Url { address: url.address.trim_end_matches('/').to_owned(), ..url })
}

fn user_and_password(text: &str) -> Parsed<Secret> {
    let login = not_blank(text)?;
    let text = login.expose();
    if !text.contains(':') || text.contains(char::is_control) || text.len() > LONGEST_LOGIN {
        return Err("write the login as USER:PASSWORD, alone and on one line".into());
    }
    Ok(login)
}

/// A request has one `Authorization` header, which goes to the strongest layer.
fn registry_login(
    reader: &mut Reader,
    url: Option<&Url>,
    headers: &mut Vec<(HeaderName, Live)>,
) -> Option<RegistryLogin> {
    let (basic, bearer) =
        ([&REGISTRY_LOGIN, &REGISTRY_LOGIN_FILE], [&REGISTRY_TOKEN, &REGISTRY_TOKEN_FILE]);
    let [of_basic, of_bearer] = [basic, bearer]
        .map(|[direct, file]| std::cmp::max_by_key(direct, file, |it| reader.layer(it)));
    let mut ways = vec![
        (of_basic, secret(reader, basic, user_and_password).map(RegistryLogin::Basic)),
        (of_bearer, secret(reader, bearer, header_text).map(RegistryLogin::Bearer)),
        (&REGISTRY_OAUTH_TOKEN_URL, oauth(reader, &REGISTRY_OAUTH).map(RegistryLogin::OAuth)),
    ];
    if headers.iter().any(|(name, _)| name == header::AUTHORIZATION) {
        ways.push((&REGISTRY_HEADER, None));
    }
    ways.sort_by_key(|(setting, _)| reader.layer(setting));
    let (setting, mut login) = ways.pop()?;
    let (rival, _) = ways.pop()?;
    if reader.layer(rival) == reader.layer(setting) && reader.is_given(setting) {
        reader.refuse_both(rival, setting, ONLY_ONE);
    }
    match url.and_then(|url| url.login.as_ref()) {
        Some(in_url) if reader.layer(&REGISTRY_URL) > reader.layer(setting) => {
            login = Some(RegistryLogin::Basic(Live::fixed(in_url.expose())));
        }
        Some(_) => reader
            .warn(format!("the login in {REGISTRY_URL} is not sent: {setting} takes its place")),
        None => {}
    }
    headers.retain(|(name, _)| login.is_none() || name != header::AUTHORIZATION);
    login
}

/// The listener, for the connector that serves it.
#[derive(Clone, Debug)]
pub struct Admin {
    pub address: Address,
    pub token: Option<Live>,
    pub identity: Option<Identity>,
}

/// What a command needs in order to call a running connector.
pub struct Remote {
    pub address: Address,
    pub token: Option<Live>,
    /// Set when the listener speaks TLS.
    pub certificate: Option<PemFile>,
}

pub(super) fn admin(reader: &mut Reader) -> Option<Admin> {
    let address = reader.one(&LISTEN, values::address);
    let token = admin_token(reader);
    let identity = identity(reader, [&ADMIN_CERT_FILE, &ADMIN_KEY_FILE]);
    if !reader.is_given(&LISTEN) {
        let unused = reader.first_given(&[&ADMIN_TOKEN, &ADMIN_TOKEN_FILE, &ADMIN_CERT_FILE])?;
        reader.warn(format!("{unused} has no effect without {LISTEN}"));
    }
    Some(Admin { address: address?, token, identity })
}

impl Remote {
    /// Whether the settings name a listener. If they can't be read, resolving them will say so.
    pub fn is_named(typed: &Typed) -> bool {
        let mut typed = typed.clone();
        let is_unread = file::load(&mut typed).is_err();
        typed.keep_only(&[&LISTEN]);
        is_unread || !typed.expand().is_empty() || !typed.all(&LISTEN).is_empty()
    }

    /// Looks at no other setting: the caller may have no right to the connector's other secrets.
    /// The error has every refusal.
    pub fn resolve(typed: &Typed) -> Result<Self, Vec<String>> {
        let wanted = [&LISTEN, &ADMIN_TOKEN, &ADMIN_TOKEN_FILE, &ADMIN_CERT_FILE];
        let mut typed = typed.clone();
        let of_file = file::load(&mut typed).map_err(|refusal| vec![refusal])?;
        typed.keep_only(&wanted);
        let is_malformed = wanted.iter().any(|setting| typed.refused.contains(setting.flag));
        let mut refusals = typed.expand();
        // A misspelt key is the likely reason for a missing address.
        if is_malformed || typed.all(&LISTEN).is_empty() {
            refusals.extend(of_file.refusals);
        }
        let mut reader = Reader::new(&typed, Findings { refusals, warnings: Vec::new() });
        if !reader.is_given(&LISTEN) {
            let remedy = "give the address on which the connector listens, or its file with -c";
            reader.refuse_value(&LISTEN, remedy);
        }
        let address = reader.one(&LISTEN, |text| match values::address(text)? {
            Address { port: 0, .. } => Err("give the port that the connector logged".into()),
            address => Ok(address.to_call()),
        });
        let token = admin_token(&mut reader);
        let certificate = pem_file(&mut reader, &ADMIN_CERT_FILE, PemFile::certificates);
        let refusals = reader.findings.refusals;
        let address = address.filter(|_| refusals.is_empty()).ok_or(refusals)?;
        Ok(Self { address, token, certificate })
    }

    /// The certificates to trust, as their file is now.
    pub fn trusted(&self) -> Result<Option<Vec<CertificateDer<'static>>>, String> {
        self.certificate.as_ref().map(PemFile::certificates).transpose()
    }
}

fn admin_token(reader: &mut Reader) -> Option<Live> {
    secret(reader, [&ADMIN_TOKEN, &ADMIN_TOKEN_FILE], header_text)
}
