//! Parsers for single values. An error says what is wrong and what to write, and never repeats the
//! value, which only the caller knows whether it may show.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use jiff::fmt::friendly::SpanParser;
use jiff::{SignedDuration, SpanRelativeTo, Timestamp};
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

use super::secrets::Secret;
use crate::record::is_plain;

pub(super) type Parsed<T> = Result<T, String>;

/// A year. Far below the point where adding a few of them to an `Instant` could overflow.
const LONGEST_HOURS: i64 = 8_760;
const LARGEST_SIZE: u64 = 1 << 30;
const LONGEST_TOPIC: usize = 249;

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("use true or false".into()),
    }
}

pub(super) fn name(text: &str) -> Parsed<String> {
    if text.trim().is_empty() {
        Err("that is empty; give a name".into())
    } else if text.contains(char::is_control) {
        Err("that holds a line break or another control character; remove it".into())
    } else {
        Ok(text.to_owned())
    }
}

/// `None` for zero or less, which is wrong in any unit and so needs none.
pub(super) fn duration_if_positive(text: &str) -> Parsed<Option<Duration>> {
    let text = text.trim();
    let limit = SignedDuration::from_hours(LONGEST_HOURS);
    match (SpanParser::new().parse_duration(text), text.parse::<f64>()) {
        (Ok(span), _) if span > limit => Err(format!("use at most {LONGEST_HOURS}h")),
        (Ok(span), _) => Ok(span.is_positive().then(|| span.unsigned_abs())),
        (_, Ok(number)) if number <= 0.0 => Ok(None),
        (_, Ok(number)) if number < 1e9 => {
            Err(format!("a duration needs a unit, as in {number}s or {number}ms"))
        }
        _ => Err(format!(
            "use a number and a unit (ms, s, m or h), such as 250ms, 1.5s or 2m, \
             and at most {LONGEST_HOURS}h"
        )),
    }
}

pub(super) fn duration(text: &str) -> Parsed<Duration> {
    duration_if_positive(text)?.ok_or_else(|| "use a duration above zero, such as 5s".into())
}

/// How a message describes what [`time`] takes.
pub const TIME_FORMS: &str =
    "an RFC 3339 time with its zone such as 2026-01-31T09:00:00Z, or a span before now such as 2h";

/// Epoch milliseconds, which may be negative. A day is 24 hours.
pub fn time(text: &str) -> Option<i64> {
    let (text, days) = (text.trim(), SpanRelativeTo::days_are_24_hours());
    let ago = || {
        // The parser would take 09:00:00 for nine hours.
        let span =
            SpanParser::new().parse_span(text).ok().filter(|_| !text.contains([':', '+']))?;
        let span = span.to_duration(days).ok()?;
        Timestamp::now().checked_sub(span.abs()).ok()
    };
    text.parse().ok().or_else(ago).map(Timestamp::as_millisecond)
}

pub(super) fn count(text: &str) -> Parsed<u64> {
    match text.trim().parse::<u32>() {
        Ok(count) if count > 0 => Ok(count.into()),
        _ => Err(format!("use a whole number from 1 to {}", u32::MAX)),
    }
}

pub(super) fn count_or_never(text: &str) -> Parsed<Option<u64>> {
    match text.trim() {
        "never" => Ok(None),
        text => count(text).map(Some).map_err(|why| format!("{why}, or never")),
    }
}

pub(super) fn size(text: &str) -> Parsed<usize> {
    let text = text.trim();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale: Option<u64> = match unit.trim().to_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        "gib" => Some(1 << 30),
        _ => None,
    };
    scale
        .and_then(|scale| scale.checked_mul(digits.parse().ok()?))
        .filter(|bytes| (1..=LARGEST_SIZE).contains(bytes))
        .and_then(|bytes| usize::try_from(bytes).ok())
        .ok_or_else(|| "use a size from 1 to 1GiB in whole units, such as 65536 or 16MiB".into())
}

pub(super) fn status(text: &str) -> Parsed<u16> {
    text.parse().ok().filter(|code| (400..500).contains(code)).ok_or_else(|| {
        "only single codes from 400 to 499 can be moved; list them one by one, as in 409,422".into()
    })
}

pub(super) fn topic(text: &str) -> Parsed<String> {
    let text = text.trim();
    if matches!(text, "." | "..") || text.len() > LONGEST_TOPIC || !is_plain(text) {
        let hint =
            if text.contains(['*', '^']) { "; only --topic-pattern takes a pattern" } else { "" };
        return Err(format!(
            "a topic's name is 1 to {LONGEST_TOPIC} letters, digits, dots, underscores and \
             hyphens, and not '.' or '..'{hint}"
        ));
    }
    Ok(text.to_owned())
}

pub(super) fn broker(text: &str) -> Parsed<String> {
    const PROTOCOLS: [&str; 4] = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"];
    if text.contains('@') {
        return Err(
            "a broker takes no login; set the properties sasl.username and sasl.password".into()
        );
    }
    let address = match text.split_once("://") {
        None => text,
        Some((protocol, rest)) if PROTOCOLS.contains(&protocol.to_lowercase().as_str()) => rest,
        Some(_) => return Err("a broker is not a URL; write HOST:PORT".into()),
    };
    host_and_port(address).map(|()| text.to_owned())
}

/// `HOST`, `HOST:PORT` or `[IPV6]:PORT`.
fn host_and_port(text: &str) -> Parsed<()> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    if !is_host(host) {
        return Err("the host must be an ASCII name, an IPv4 address, or an IPv6 address in \
                    brackets, as in example.com:9000 or [::1]:9000"
            .into());
    }
    let in_range = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok_and(|n| n > 0);
    if port.is_none_or(in_range) {
        Ok(())
    } else {
        Err("the port must be a number from 1 to 65535".into())
    }
}

fn is_host(host: &str) -> bool {
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => is_plain(host),
    }
}

/// A host in lower case, without an IPv6 address's brackets or a name's final dot.
pub fn bare_host(host: &str) -> String {
    host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

/// Whether a [`bare_host`] is this machine.
pub fn is_loopback(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A [`bare_host`].
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Where to connect: a wildcard stands for loopback.
    pub(super) fn to_call(&self) -> Self {
        let host = match self.host.parse::<IpAddr>() {
            Ok(IpAddr::V4(any)) if any.is_unspecified() => "127.0.0.1",
            Ok(IpAddr::V6(any)) if any.is_unspecified() => "::1",
            _ => &self.host,
        };
        Self { host: host.into(), port: self.port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

pub(super) fn address(text: &str) -> Parsed<Address> {
    const FORM: &str = "write HOST:PORT, such as 127.0.0.1:9464 or [::1]:9464, with a port up to \
                        65535";
    let (host, port) = match text.trim().rsplit_once(':') {
        None => ("127.0.0.1", text.trim()),
        Some(("", port)) => ("0.0.0.0", port),
        Some(both) => both,
    };
    match port.parse() {
        Ok(port) if is_host(host) && !bare_host(host).is_empty() => {
            Ok(Address { host: bare_host(host), port })
        }
        _ => Err(FORM.into()),
    }
}

/// A URL, taken apart so that its secrets stay out of messages.
#[derive(Clone, Debug)]
pub struct Url {
    /// Scheme, host, port and path. Safe to print.
    pub address: String,
    /// What followed `?`, as typed.
    pub query: Option<Secret>,
    /// `user:password`, percent-decoded, for Basic authentication.
    pub login: Option<Secret>,
}

impl Url {
    pub fn crosses_network_in_clear(&self) -> bool {
        self.address.parse::<Uri>().is_ok_and(|uri| {
            uri.scheme_str() == Some("http")
                && !is_loopback(&bare_host(uri.host().unwrap_or_default()))
        })
    }
}

/// Any http or https URL, with its path as typed.
pub fn url(text: &str) -> Parsed<Url> {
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
    host_and_port(host)?;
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
