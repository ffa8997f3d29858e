//! Tells secrets from other values, and Connect's `${provider:…}` references from text.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::document::Text;
use super::input::Properties;
use crate::record::is_plain;

/// Connect's own form: a provider, perhaps a path, and a key.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}").expect("it is valid"));

pub fn has_reference(value: &str) -> bool {
    REFERENCE.is_match(value)
}

/// With spaces in their place, so that all else stays where it is.
pub fn without_references(value: &str) -> String {
    REFERENCE.replace_all(value, |found: &Captures| " ".repeat(found[0].len())).into()
}

/// Whether it has a placeholder that Confluent's sinks fill from each record, such as `${key}`.
pub fn has_placeholder(value: &str) -> bool {
    without_references(value).contains("${")
}

pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_', '.'], "");
    let words = ["auth", "secret", "passw", "pwd", "token", "apikey", "accesskey", "credential"];
    let name = name.replace("authoriz", "auth").replace("author", "");
    words.iter().any(|word| name.contains(word))
}

/// Whether the name is as often that of a secret as not.
pub fn may_name_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["key", "pass", "cookie", "sig", "session", "jwt", "code"].iter().any(|it| name.contains(it))
}

/// Whether it has a word that no person would make up, as a key or a token does.
pub fn looks_random(value: &str) -> bool {
    without_references(value).split(|c: char| !c.is_ascii_alphanumeric()).any(|word| {
        let has_digit = word.contains(|c: char| c.is_ascii_digit());
        word.len() >= 24 || has_digit && word.len() >= 12
    })
}

/// The class of each of the worker's config providers, by its name.
pub struct Providers(BTreeMap<String, String>);

impl Providers {
    /// With no worker's file, the usual names are taken to mean the usual classes.
    pub fn of(worker: &mut Properties) -> Self {
        let usual =
            [("env", "EnvVar"), ("file", "File"), ("dir", "Directory"), ("directory", "Directory")];
        let mut classes = BTreeMap::from(usual.map(|(name, class)| (name.into(), class.into())));
        for name in worker.take_list("config.providers") {
            let class = worker.take(&format!("config.providers.{name}.class")).unwrap_or_default();
            let own = class.strip_prefix("org.apache.kafka.common.config.provider.");
            let own = own.and_then(|class| class.strip_suffix("ConfigProvider"));
            classes.insert(name, own.unwrap_or_default().to_owned());
        }
        Self(classes)
    }

    /// The value with our references in place of Connect's. `None` if one has no equivalent, or if
    /// `may_show` refuses the text around them.
    pub fn translate(&self, value: &str, may_show: impl Fn(&str) -> bool) -> Option<Text> {
        let (mut text, mut end) = (String::new(), 0);
        for found in REFERENCE.captures_iter(value) {
            let (whole, key) = (found.get(0)?, &found[3]);
            let path = found.get(2).map(|it| it.as_str()).filter(|it| !it.is_empty());
            let before = &value[end..whole.start()];
            if !may_show(before) || before.ends_with('$') || whole.as_str()[1..].contains("${") {
                return None;
            }
            let ours = match (self.0.get(&found[1])?.as_str(), path) {
                ("EnvVar", None) if is_plain(key) => format!("env:{key}"),
                ("File", Some(path)) if !key.is_empty() => format!("file:{path}:{key}"),
                ("Directory", Some(path)) if is_plain(key) => {
                    format!("file:{}/{key}", path.trim_end_matches('/'))
                }
                _ => return None,
            };
            text += &format!("{}${{{ours}}}", Text::literal(before).0);
            end = whole.end();
        }
        may_show(&value[end..]).then(|| Text(text + &Text::literal(&value[end..]).0))
    }
}
