//! Parsers for single values. An error says what is wrong and what to write, and never repeats the
//! value, which only the caller knows whether it may show.

use std::net::Ipv6Addr;
use std::time::Duration;

use jiff::SignedDuration;
use jiff::fmt::friendly::SpanParser;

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
    let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if matches!(text, "" | "." | "..") || text.len() > LONGEST_TOPIC || !text.chars().all(legal) {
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
pub(super) fn host_and_port(text: &str) -> Parsed<()> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    let named = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let valid = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(named),
    };
    if !valid {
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
