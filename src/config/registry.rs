//! Resolves how the schema registry is reached, if a format needs one.

use super::authentication::{header_text, not_blank, secret, tls};
use super::reader::Reader;
use super::settings::{
    ALL, REGISTRY_CA_FILE, REGISTRY_CERT_FILE, REGISTRY_KEY_FILE, REGISTRY_LOGIN,
    REGISTRY_LOGIN_FILE, REGISTRY_TIMEOUT, REGISTRY_TOKEN, REGISTRY_TOKEN_FILE, REGISTRY_URL,
};
use super::values::{self, Parsed};
use super::{
    Live, RegistryLogin, SchemaRegistry, Secret, Setting, Subject, Typed, Url, destination,
};

const FORMAT: &str = "registry";
/// In base64 it still fits the request's buffer.
const LONGEST_LOGIN: usize = 8 * 1024;

/// The first setting whose format is `registry`.
pub(super) fn needed_by(typed: &Typed) -> Option<&'static Setting> {
    ALL.iter().copied().filter(|setting| setting.choices.contains(&FORMAT)).find(|setting| {
        typed.effective(setting).iter().any(|given| given.text.to_string_lossy().trim() == FORMAT)
    })
}

pub(super) fn registry(reader: &mut Reader) -> Option<SchemaRegistry> {
    let needed_by = needed_by(reader.typed);
    let url = reader.one(&REGISTRY_URL, base_url);
    let login = login(reader, url.as_ref());
    let tls = tls(reader, [&REGISTRY_CA_FILE, &REGISTRY_CERT_FILE, &REGISTRY_KEY_FILE]);
    let timeout = reader.one(&REGISTRY_TIMEOUT, values::duration);
    let Some(format) = needed_by else {
        let unused = ALL.iter().find(|s| s.subject == Subject::Registry && reader.is_given(s))?;
        reader.warn(format!(
            "{unused} has no effect unless --value-format or --key-format is {FORMAT}"
        ));
        return None;
    };
    if !reader.is_given(&REGISTRY_URL) {
        reader.refuse_value(format, &format!("set {REGISTRY_URL} to the registry's URL"));
    }
    let url = url?;
    if login.is_some() && url.crosses_network_in_clear() {
        reader.warn(format!(
            "the schema registry's credentials would cross the network in clear text to {}; start \
             {REGISTRY_URL} with https://",
            url.address
        ));
    }
    Some(SchemaRegistry { url, login, tls, timeout: timeout? })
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
fn login(reader: &mut Reader, url: Option<&Url>) -> Option<RegistryLogin> {
    let (basic, bearer) =
        ([&REGISTRY_LOGIN, &REGISTRY_LOGIN_FILE], [&REGISTRY_TOKEN, &REGISTRY_TOKEN_FILE]);
    let [of_basic, of_bearer] =
        [basic, bearer].map(
            |[direct, file]| {
                if reader.layer(direct) > reader.layer(file) { direct } else { file }
            },
        );
    let (basic_layer, bearer_layer) = (reader.layer(of_basic), reader.layer(of_bearer));
    if basic_layer == bearer_layer && reader.is_given(of_basic) {
        let both = format!("{} and {}", reader.describe(of_basic), reader.describe(of_bearer));
        reader.refuse(format!("{both}: only one can be sent; unset the other"));
    }
    let basic = secret(reader, basic, user_and_password).map(RegistryLogin::Basic);
    let bearer = secret(reader, bearer, header_text).map(RegistryLogin::Bearer);
    let (setting, apart) =
        if basic_layer > bearer_layer { (of_basic, basic) } else { (of_bearer, bearer) };
    let Some(in_url) = url.and_then(|url| url.login.as_ref()) else { return apart };
    if reader.layer(&REGISTRY_URL) > reader.layer(setting) {
        return Some(RegistryLogin::Basic(Live::fixed(in_url.expose())));
    }
    reader.warn(format!("the login in {REGISTRY_URL} is not sent: {setting} takes its place"));
    apart
}
