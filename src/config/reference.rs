//! Expands `${env:…}` and `${file:…}` in a value. What they bring in is never expanded again.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::live::MAX_FILE_BYTES;
use super::text::{java_properties, read_text};
use super::{Live, Secret};

pub(super) type Variables = BTreeMap<OsString, OsString>;

/// Shows nothing of the value, which may be a password that happens to hold `${`.
pub(super) const MALFORMED: &str = "it has a ${ that starts no reference; write ${env:NAME}, \
    ${env:NAME:-default}, ${file:PATH} or ${file:PATH:KEY}, or $${ for a literal ${";

pub(super) struct Expanded {
    pub text: String,
    /// Present if some of the text came from a file that can be read again.
    pub live: Option<Live>,
    pub referenced: bool,
}

pub(super) fn has_reference(text: &str) -> bool {
    text.contains("${env:") || text.contains("${file:")
}

/// A relative path starts at `directory`.
pub(super) fn expand(
    text: &str,
    variables: &Variables,
    directory: &Path,
) -> Result<Expanded, String> {
    let mut parts = Vec::new();
    let (mut referenced, mut brought_in) = (false, 0);
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            parts.push(Live::fixed(format!("{before}${{")));
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or(MALFORMED)?;
        parts.push(Live::fixed(before));
        let part = match reference.split_once(':') {
            _ if reference.contains("${") => return Err("references can't be nested".into()),
            Some(("env", name)) => variable(name, variables)?,
            Some(("file", place)) => file(place, directory)?,
            _ => return Err(MALFORMED.into()),
        };
        brought_in += part.read()?.expose().len();
        if brought_in > MAX_FILE_BYTES {
            return Err("its references bring in over 1 MiB; check the files that it names".into());
        }
        parts.push(part);
        referenced = true;
        rest = after;
    }
    parts.push(Live::fixed(rest));
    let changes = !parts.iter().all(Live::is_fixed);
    let whole = Live::new(move || {
        let texts = parts.iter().map(|part| Ok(part.read()?.expose().to_owned()));
        texts.collect::<Result<String, String>>().map(Secret::new)
    });
    let text = whole.read()?.expose().to_owned();
    Ok(Expanded { text, live: changes.then_some(whole), referenced })
}

fn variable(reference: &str, variables: &Variables) -> Result<Live, String> {
    let (name, default) =
        reference.split_once(":-").map_or((reference, None), |(name, text)| (name, Some(text)));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
        return Err(MALFORMED.into());
    }
    let text = match variables.get(&OsString::from(name)).filter(|text| !text.is_empty()) {
        Some(text) => text.to_str().ok_or_else(|| format!("the variable {name} is not UTF-8"))?,
        None => default.ok_or_else(|| {
            format!(
                "the variable {name} is unset or empty; set it, or write ${{env:{name}:-default}}"
            )
        })?,
    };
    Ok(Live::fixed(text))
}

fn file(place: &str, directory: &Path) -> Result<Live, String> {
    match place.split_once(':') {
        _ if place.is_empty() => Err(MALFORMED.into()),
        None => Live::file(directory.join(place)),
        Some(("", _) | (_, "")) => Err(MALFORMED.into()),
        Some((path, key)) => entry(directory.join(path), key.to_owned()),
    }
}

fn entry(path: PathBuf, key: String) -> Result<Live, String> {
    let regular = path.is_file();
    let read = move || {
        let name = path.display();
        let entries = java_properties(&read_text(&path)?).map_err(|why| format!("{name} {why}"))?;
        match entries.into_iter().rfind(|(_, found, _)| *found == key) {
            Some((.., value)) if !value.is_empty() => Ok(Secret::new(value)),
            _ => Err(format!("{name} has no value for {key}; add a line {key}=VALUE")),
        }
    };
    // A pipe can be read only once.
    Ok(if regular { Live::new(read) } else { Live::fixed(read()?.expose()) })
}
