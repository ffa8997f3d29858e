//! Reads a sink's or a worker's settings, and keeps track of those that nothing has translated.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::value::RawValue;

use crate::commands::output::clipped;
use crate::config::{decode_text, java_properties};

const MOST_BYTES: usize = 1 << 20;

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// No `Debug`: any value may be a secret.
#[derive(Default)]
pub struct Properties {
    /// How messages name the file.
    pub source: String,
    values: BTreeMap<String, String>,
    /// Of a properties file.
    lines: BTreeMap<String, usize>,
    taken: BTreeSet<String>,
}

impl Properties {
    /// JSON or Java properties, from standard input if the path is `-`.
    pub fn read(path: &Path) -> Result<Self, String> {
        let is_stdin = path == Path::new("-");
        let source = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let mut read = Self { source, ..Self::default() };
        let filled = text(path, is_stdin).and_then(|text| match text.trim_start().chars().next() {
            None => Err("is empty".into()),
            Some('{' | '[') => read.add_json(&text),
            Some(_) if text.contains(r#""connector.class""#) => {
                Err("has text before its JSON, such as a comment, a Markdown fence or a \
                     command; remove all but the object"
                    .into())
            }
            Some(_) if text.contains("kind: KafkaConnector") => Err(
                "is a Kubernetes resource; give what Connect's GET /connectors/NAME returns for it"
                    .into(),
            ),
            Some(_) => read.add_properties(&text),
        });
        filled.map_err(|why| format!("{} {why}", read.source))?;
        Ok(read)
    }

    fn add_properties(&mut self, text: &str) -> Result<(), String> {
        for (line, key, value) in java_properties(text)? {
            self.lines.insert(key.clone(), line);
            self.add(key, &value);
        }
        Ok(())
    }

    fn add_json(&mut self, text: &str) -> Result<(), String> {
        // A syntax error gives a fixed phrase and a position, and quotes none of the input.
        let whole: &RawValue = serde_json::from_str(text).map_err(|error| {
            format!("is not valid JSON ({error}); JSON has no comments and no comma before a }}")
        })?;
        let mut object = object(whole).ok_or("is a list; give it one connector's object")?;
        if let Some(config) = object.get("config").and_then(|config| self::object(config)) {
            object.retain(|key, _| key == "name");
            object.extend(config);
        }
        for (key, value) in object {
            match value.get() {
                "null" => {}
                nested if nested.starts_with(['{', '[']) => {
                    return Err(format!(
                        "has an object or a list in {}, where Connect takes text; give what \
                         GET /connectors/NAME returns, with commas between a list's items",
                        self.shown(&key)
                    ));
                }
                quoted if quoted.starts_with('"') => {
                    let text: String = serde_json::from_str(quoted).map_err(|_| {
                        format!("has a \\u escape in {} that is no character", self.shown(&key))
                    })?;
                    self.add(key, &text);
                }
                bare => self.add(key, bare),
            }
        }
        Ok(())
    }

    /// Connect trims every value.
    fn add(&mut self, key: String, value: &str) {
        self.values.insert(key, value.trim_matches(|c| c <= ' ').to_owned());
    }

    /// The value, even an empty one.
    pub fn take_exact(&mut self, key: &str) -> Option<String> {
        self.taken.insert(key.to_owned());
        self.values.get(key).cloned()
    }

    /// An empty value counts as none.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.take_exact(key).filter(|value| !value.is_empty())
    }

    pub fn take_list(&mut self, key: &str) -> Vec<String> {
        let list = self.take(key).unwrap_or_default();
        list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect()
    }

    /// All that start with `prefix` and are not taken yet, with the rest of each key.
    pub fn take_under(&mut self, prefix: &str) -> Vec<(String, String)> {
        let left = self.values.iter().filter(|(key, _)| !self.taken.contains(*key));
        let under = |(key, value): (&String, &String)| {
            Some((key.strip_prefix(prefix)?.to_owned(), value.clone()))
        };
        let found = Vec::from_iter(left.filter_map(under));
        self.taken.extend(found.iter().map(|(rest, _)| format!("{prefix}{rest}")));
        found
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.get(key).is_some_and(|value| !value.is_empty())
    }

    /// A line that is no setting may be the end of a password that an editor has wrapped.
    pub fn shown(&self, key: &str) -> String {
        let is_in_name =
            |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || b"._-".contains(&c);
        let is_dotted = key.bytes().all(is_in_name) && key.contains('.');
        match self.lines.get(key) {
            Some(line) if !(is_dotted && self.has(key)) => format!("line {line}"),
            _ => clipped(key, 120).to_owned(),
        }
    }

    /// Whether the key is a stray line of a properties file, or has a value.
    pub fn says_something(&self, key: &str) -> bool {
        self.has(key) || self.lines.contains_key(key) && !key.contains('.')
    }
}

fn object(json: &RawValue) -> Option<Object<'_>> {
    serde_json::from_str(json.get()).ok()
}

/// The error reads on from the file's name.
fn text(path: &Path, is_stdin: bool) -> Result<String, String> {
    let mut bytes = Vec::new();
    let mut fill = |from: &mut dyn Read| from.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes);
    match is_stdin {
        true => fill(&mut io::stdin()),
        false => File::open(path).and_then(|mut file| fill(&mut file)),
    }
    .map_err(|error| format!("can't be read: {error}; check the path and its permissions"))?;
    if bytes.len() > MOST_BYTES {
        return Err("is over 1 MiB; check that it is the right file".into());
    }
    decode_text(&bytes)
}
