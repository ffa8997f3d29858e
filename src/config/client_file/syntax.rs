//! Splits a file into entries. Java reads a backslash as an escape and kcat as itself, so the names
//! in the file decide which reading holds.

use std::path::Path;

use super::{Entry, names, split_prefix};
use crate::config::java_properties;

type Lines = Vec<(usize, String, String)>;

/// Names that no Java client knows.
const LIBRDKAFKA_ONLY: &str = "\
    sasl.username sasl.password sasl.mechanisms sasl.oauthbearer.method sasl.oauthbearer.client.id
    sasl.oauthbearer.client.secret sasl.oauthbearer.config metadata.broker.list ssl.ca.location
    ssl.ca.pem ssl.certificate.location ssl.certificate.pem ssl.key.location ssl.key.pem
    enable.ssl.certificate.verification";

pub(super) fn entries(path: &Path, text: &str) -> Result<Vec<Entry>, String> {
    let lines = lines(text).map_err(|why| format!("{} {why}", path.display()))?;
    // Both kinds of client trim a value, a password too.
    let entry = |(line, key, value): (usize, String, String)| Entry {
        path: path.to_owned(),
        line,
        key,
        value: value.trim().to_owned(),
    };
    Ok(lines.into_iter().map(entry).collect())
}

fn lines(text: &str) -> Result<Lines, String> {
    let literal = literal(text);
    let has = |test: fn(&str) -> bool| literal.iter().any(|(_, key, _)| test(split_prefix(key).1));
    let for_kcat = has(|name| names::is_in(LIBRDKAFKA_ONLY, name));
    match (has(names::is_java_only), for_kcat) {
        (false, true) => return Ok(literal),
        (true, false) => return java_properties(text),
        _ => {}
    }
    let is_at_risk = |(_, key, value): &&(usize, String, String)| {
        let name = split_prefix(key).1;
        let is_credential = ["password", "secret", "username"].iter().any(|s| name.ends_with(s));
        is_credential && value.contains('\\')
    };
    match literal.iter().find(is_at_risk) {
        None => java_properties(text),
        Some((line, ..)) => Err(format!(
            "has a backslash in the credential at line {line}, which Java reads as an escape and \
             kcat as itself, and the file's names don't tell whose it is; put the value in a file \
             of its own, and write ${{file:PATH}}"
        )),
    }
}

/// No escapes and no continued lines. The separators are Java's, of which kcat's `=` is one.
fn literal(text: &str) -> Lines {
    let numbered = (1..).zip(text.lines().map(str::trim));
    let entry = |(number, line): (usize, &str)| {
        let (key, rest) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
        let rest = rest.trim_start();
        (number, key.to_owned(), rest.strip_prefix(['=', ':']).unwrap_or(rest).to_owned())
    };
    numbered.filter(|(_, l)| !l.is_empty() && !l.starts_with(['#', '!'])).map(entry).collect()
}
