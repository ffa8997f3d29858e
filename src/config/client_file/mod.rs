//! `-F`: brings the properties files of kcat and Java clients in as the weakest layer of settings.

mod jaas;
mod login;
mod names;
mod registry;
mod stores;
mod syntax;
mod tls;
mod translate;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use self::translate::{Translated, Translation, translate};
use super::reference::{self, Variables};
use super::settings::{ASSIGN, BROKERS, GROUP, PROPERTIES_FILE, PROPERTY};
use super::typed::{Given, Origin};
use super::{Findings, Live, Secret, Typed, catalogue, read_text};

/// One property as a file has it. No `Debug`: the value may be a secret, and so may a bad key.
struct Entry {
    path: PathBuf,
    line: usize,
    key: String,
    value: String,
}

impl Entry {
    fn origin(&self) -> Origin {
        Origin::PropertiesFile { path: self.path.clone(), line: self.line }
    }
}

/// All that it takes to translate the files again.
struct Files {
    /// With the text of a pipe, which can be read only once.
    paths: Vec<(PathBuf, Option<String>)>,
    variables: Variables,
    /// The canonical names that a stronger layer sets for both clients.
    overridden: BTreeSet<&'static str>,
    reads_registry: bool,
    /// A stronger layer gives the registry a login or a token.
    has_registry_login: bool,
    /// Kept so that a reference to a pipe is followed only once.
    references: Mutex<BTreeMap<(PathBuf, String), Live>>,
}

pub(super) fn load(typed: &mut Typed) -> Findings {
    let mut findings = Findings::default();
    let mut paths = Vec::new();
    for (path, origin) in named_paths(typed) {
        match (!path.is_file()).then(|| read_text(&path)).transpose() {
            Ok(text) => paths.push((path, text)),
            Err(why) => findings.refusals.push(format!("{PROPERTIES_FILE} is set {origin}: {why}")),
        }
    }
    let name = |given: &Given| catalogue::canonical(given.text.to_str()?.split_once('=')?.0.trim());
    let files = Arc::new(Files {
        paths,
        variables: typed.variables.clone(),
        overridden: typed.all(&PROPERTY).iter().filter_map(name).collect(),
        reads_registry: super::registry::is_of_use(typed),
        has_registry_login: registry::has_login(typed),
        references: Mutex::default(),
    });
    let translation = files.translate();
    findings.warnings.extend(translation.warning());
    findings.refusals.extend(translation.refusals);

    let mut own = BTreeMap::new();
    for Translated { key, value, origin, referenced } in translation.properties {
        let given = |text: String| Given { referenced, ..Given::new(text, origin.clone()) };
        if let Some((name, setting)) = registry::setting(split_prefix(&key).1) {
            let live = Some(follow(&files, key));
            own.insert(name, (setting, Given { live, ..given(value) }));
            continue;
        }
        match catalogue::canonical(key.strip_prefix("consumer.").unwrap_or(&key)) {
            Some("group.id") if !typed.all(&ASSIGN).is_empty() => {}
            Some("group.id") => drop(own.insert(GROUP.flag, (&GROUP, given(value)))),
            Some("metadata.broker.list") => {
                drop(own.insert(BROKERS.flag, (&BROKERS, given(value))))
            }
            _ => {
                let pair = given(format!("{key}={value}"));
                let is_secret = canonical(&key).is_some_and(catalogue::is_secret);
                let live = (is_secret || referenced).then(|| follow(&files, key));
                typed.add_given(&PROPERTY, Given { live, ..pair });
            }
        }
    }
    own.into_values().for_each(|(setting, given)| typed.add_given(setting, given));
    findings
}

fn named_paths(typed: &Typed) -> Vec<(PathBuf, Origin)> {
    if typed.refused.contains(PROPERTIES_FILE.flag) {
        return Vec::new();
    }
    let paths = |given: &Given| match (&given.origin, given.text.to_str()) {
        (Origin::Variable(_), Some(text)) => {
            text.lines().map(str::trim).filter(|line| !line.is_empty()).map(PathBuf::from).collect()
        }
        (origin, _) => vec![origin.directory().unwrap_or(Path::new("")).join(&given.text)],
    };
    let with_origin =
        |given: Given| paths(&given).into_iter().map(move |path| (path, given.origin.clone()));
    typed.effective(&PROPERTIES_FILE).into_iter().flat_map(with_origin).collect()
}

/// Parts a key into its client's prefix, which may be empty, and the rest.
fn split_prefix(key: &str) -> (&str, &str) {
    let prefix = ["consumer.", "producer."].into_iter().find(|prefix| key.starts_with(prefix));
    key.split_at(prefix.map_or(0, str::len))
}

fn canonical(key: &str) -> Option<&'static str> {
    catalogue::canonical(split_prefix(key).1)
}

fn follow(files: &Arc<Files>, key: String) -> Live {
    let files = Arc::clone(files);
    Live::new(move || {
        let Translation { properties, refusals, .. } = files.translate();
        if let Some(refusal) = refusals.into_iter().next() {
            return Err(refusal);
        }
        let is_same = |other: &str| {
            let is_alias = canonical(other).is_some() && canonical(other) == canonical(&key);
            other == key || is_alias && split_prefix(other).0 == split_prefix(&key).0
        };
        match properties.into_iter().rfind(|property| is_same(&property.key)) {
            Some(property) if !property.value.is_empty() => Ok(Secret::new(property.value)),
            _ => {
                let names: Vec<_> = files.paths.iter().map(|(p, _)| p.to_string_lossy()).collect();
                Err(format!("{key} has no value in {}", names.join(" or ")))
            }
        }
    })
}

impl Files {
    fn translate(&self) -> Translation {
        let mut entries = Vec::new();
        let mut unreadable = Vec::new();
        for (path, piped) in &self.paths {
            let text = piped.clone().map_or_else(|| read_text(path), Ok);
            match text.and_then(|text| syntax::entries(path, &text)) {
                Ok(found) => entries.extend(found),
                Err(why) => unreadable.push(format!("{PROPERTIES_FILE}: {why}")),
            }
        }
        let mut translation = translate(self, &entries);
        translation.refusals.splice(..0, unreadable);
        translation
    }

    /// `text` is the entry's value, or a part of it.
    fn expand(&self, entry: &Entry, text: &str) -> Result<String, String> {
        if !text.contains("${") {
            return Ok(text.to_owned());
        }
        let origin = entry.origin();
        let directory = origin.directory().unwrap_or(Path::new(""));
        let key = (directory.to_owned(), text.to_owned());
        let mut known = self.references.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(live) = known.get(&key) {
            return Ok(live.read()?.expose().to_owned());
        }
        let expanded = reference::expand(text, &self.variables, directory)?;
        known.insert(key, expanded.live.unwrap_or_else(|| Live::fixed(&expanded.text)));
        Ok(expanded.text)
    }
}
