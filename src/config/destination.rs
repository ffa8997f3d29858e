//! Resolves how Duraton is reached: the URL, the key, and the statuses that the user has moved.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use ureq::http::Uri;

use super::reader::Reader;
use super::settings::{
    API_KEY, API_KEY_FILE, POISON_STATUSES, REQUEST_TIMEOUT, RETRY_STATUSES, URL,
};
use super::typed::Layer;
use super::values::{self, Parsed};
use super::{ApiKey, Destination, Secret, Url};
use crate::rules::verdict::StatusRules;

const LONGEST_KEY: usize = 12 * 1024;

pub(super) fn destination(reader: &mut Reader) -> Option<Destination> {
    let url = reader.one(&URL, events_url);
    let api_key = api_key(reader);
    let request_timeout = reader.one(&REQUEST_TIMEOUT, values::duration);
    let statuses = statuses(reader);
    Some(Destination { url: url?, api_key, request_timeout: request_timeout?, statuses })
}

fn events_url(text: &str) -> Parsed<Url> {
    let url = url(text)?;
    let address = url.address.trim_end_matches('/');
    // In `http://events` the word is the host.
    let base = address.strip_suffix("/events").filter(|base| !base.ends_with(":/"));
    Ok(Url { address: format!("{}/events", base.unwrap_or(address)), ..url })
}

/// Any http or https URL, with its path as typed.
pub(super) fn url(text: &str) -> Parsed<Url> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    let scheme = scheme.to_lowercase();
    if scheme != "http" && scheme != "https" {
        return Err("the URL must start with http:// or https://".into());
    }
    let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    // A password with a bare `/` would be read as a port and a path, and those are logged.
    if tail.contains('@') || rest.contains('#') {
        return Err("percent-encode each '#', any '/' or '?' in the login, and any '@' after it \
                    (%23, %2F, %3F, %40)"
            .into());
    }
    let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    values::host_and_port(host)?;
    if !tail.is_ascii() || format!("{scheme}://{host}{tail}").parse::<Uri>().is_err() {
        return Err("percent-encode spaces and special characters in the path and the query".into());
    }
    let (path, query) = tail.split_once('?').unwrap_or((tail, ""));

    let colon = if login.is_empty() || login.contains(':') { "" } else { ":" };
    let login = percent_decode_str(login).decode_utf8().map_err(|_| "write the login in UTF-8")?;
    let secret = |text: String| (!text.is_empty()).then(|| Secret::new(text));
    Ok(Url {
        address: format!("{scheme}://{host}{path}"),
        query: secret(query.to_owned()),
        login: secret(format!("{login}{colon}")),
    })
}

fn api_key(reader: &mut Reader) -> Option<ApiKey> {
    if reader.layer(&API_KEY) == Layer::CommandLine {
        let remedy = format!(
            "other users can read a command line; put the key in {}, or use --{}",
            API_KEY.variable(),
            API_KEY_FILE.flag
        );
        reader.refuse_value(&API_KEY, &remedy);
        return None;
    }
    if reader.is_given(&API_KEY) && reader.is_given(&API_KEY_FILE) {
        let both = format!("{} and {}", reader.describe(&API_KEY), reader.describe(&API_KEY_FILE));
        reader.refuse(format!("{both}: only one key can be sent; unset the other"));
    }
    let given = reader.one(&API_KEY, header_text).map(ApiKey::Given);
    let Some(path) = reader.typed.effective(&API_KEY_FILE).pop() else { return given };
    key_file(path.text.into()).map_err(|why| reader.refuse_value(&API_KEY_FILE, &why)).ok()
}

/// A key, a token or a header's value, trimmed.
pub fn header_text(text: &str) -> Result<Secret, String> {
    let key = text.trim_start_matches('\u{feff}').trim();
    if key.is_empty() {
        Err("it is empty; put a value there, or leave the setting out".into())
    } else if text.len() > LONGEST_KEY {
        Err(format!("that is over {LONGEST_KEY} bytes; give the value alone"))
    } else if !key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        Err("it can't go in an HTTP header; give it alone, on one line of printable ASCII".into())
    } else {
        Ok(Secret::new(key))
    }
}

fn key_file(path: PathBuf) -> Parsed<ApiKey> {
    let mut bytes = Vec::new();
    File::open(&path)
        .and_then(|file| file.take(LONGEST_KEY as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            format!("it can't be read: {error}; check the path and its permissions")
        })?;
    let key = header_text(&String::from_utf8_lossy(&bytes))?;
    // A pipe, as from `<(command)`, can be read only once.
    Ok(if path.is_file() { ApiKey::File(path) } else { ApiKey::Given(key) })
}

fn statuses(reader: &mut Reader) -> StatusRules {
    let retry = BTreeSet::from_iter(reader.many(&RETRY_STATUSES, values::status));
    let poison = BTreeSet::from_iter(reader.many(&POISON_STATUSES, values::status));
    for code in retry.intersection(&poison) {
        reader.refuse(format!(
            "{} and {}: {code} can't be both retried and poison; take it out of one list",
            reader.describe(&RETRY_STATUSES),
            reader.describe(&POISON_STATUSES)
        ));
    }
    StatusRules { retry, poison }
}
