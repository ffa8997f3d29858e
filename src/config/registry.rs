//! Resolves how the schema registry is reached, if a format can use one.

use ureq::http::{HeaderName, header};

use super::authentication::{OAuthSettings, header_text, headers, not_blank, oauth, secret, tls};
use super::reader::Reader;
use super::settings::*;
use super::values::{self, Parsed};
use super::{
    Live, RegistryLogin, SchemaRegistry, Secret, Setting, Subject, Typed, Url, destination,
};

/// In base64 it still fits the request's buffer.
const LONGEST_LOGIN: usize = 8 * 1024;

static OAUTH: OAuthSettings = OAuthSettings {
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

pub(super) fn is_of_use(typed: &Typed) -> bool {
    with_format(typed, "registry").or(with_format(typed, "auto")).is_some()
}

pub(super) fn registry(reader: &mut Reader) -> Option<SchemaRegistry> {
    let url = reader.one(&REGISTRY_URL, base_url);
    let mut headers = headers(reader, &REGISTRY_HEADER);
    let login = login(reader, url.as_ref(), &mut headers);
    let tls = tls(reader, [&REGISTRY_CA_FILE, &REGISTRY_CERT_FILE, &REGISTRY_KEY_FILE]);
    let timeout = reader.one(&REGISTRY_TIMEOUT, values::duration);
    let given = ALL.iter().find(|s| s.subject == Subject::Registry && reader.is_given(s));
    if !is_of_use(reader.typed) {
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
    let mut trips = Vec::new();
    trips.extend((login.is_some() || !headers.is_empty()).then_some((&url, &REGISTRY_URL)));
    if let Some(RegistryLogin::OAuth(oauth)) = &login {
        trips.push((&oauth.token_url, OAUTH.token_url));
    }
    for (url, setting) in trips.into_iter().filter(|(url, _)| url.crosses_network_in_clear()) {
        reader.warn(format!(
            "the schema registry's credentials would cross the network in clear text to {}; start \
             {setting} with https://",
            url.address
        ));
    }
    Some(SchemaRegistry { url, login, headers, tls, timeout: timeout? })
}

fn base_url(text: &str) -> Parsed<Url> {
    if text.split(',').skip(1).any(|item| item.contains("://")) {
        return Err("give one URL; put a load balancer before several registries".into());
    }
    let url = destination::url(text)?;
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
fn login(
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
        (OAUTH.token_url, oauth(reader, &OAUTH).map(RegistryLogin::OAuth)),
    ];
    if headers.iter().any(|(name, _)| name == header::AUTHORIZATION) {
        ways.push((&REGISTRY_HEADER, None));
    }
    ways.sort_by_key(|(setting, _)| reader.layer(setting));
    let (setting, mut login) = ways.pop()?;
    let (rival, _) = ways.pop()?;
    if reader.layer(rival) == reader.layer(setting) && reader.is_given(setting) {
        let both = format!("{} and {}", reader.describe(rival), reader.describe(setting));
        reader.refuse(format!("{both}: only one can be sent; unset the other"));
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
