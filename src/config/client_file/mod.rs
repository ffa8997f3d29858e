//! `-F`: brings the properties files of kcat and Java clients in as the weakest layer of settings.

pub mod java;
mod translate;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use self::translate::{Files, Translated, Translation, canonical, registry_setting};
use super::catalogue::{self, split_client};
use super::endpoints::uses_registry;
use super::reader::Findings;
use super::secrets::{Live, Secret, read_text};
use super::settings::*;
use super::typed::{Given, Origin, Typed};
use super::values;

pub(super) fn load(typed: &mut Typed, findings: &mut Findings) {
    let mut paths = Vec::new();
    for (path, origin) in named_paths(typed) {
        match (!path.is_file()).then(|| read_text(&path)).transpose() {
            Ok(_) => paths.push(path),
            Err(why) => findings.refusals.push(format!("{PROPERTIES_FILE} is set {origin}: {why}")),
        }
    }
    let name = |given: &Given| catalogue::canonical(given.property()?.0);
    let files = Arc::new(Files {
        paths,
        variables: typed.variables.clone(),
        overridden: typed.all(&PROPERTY).iter().filter_map(name).collect(),
        reads_registry: uses_registry(typed),
        has_registry_login: has_registry_login(typed),
        references: Mutex::default(),
    });
    let translation = files.translate();
    if !translation.ignored.is_empty() {
        findings.warnings.push(format!(
            "these properties from -F don't apply to the connector, and are ignored: {}",
            translation.ignored.join(", ")
        ));
    }
    findings.refusals.extend(translation.refusals);

    let mut own = BTreeMap::new();
    for Translated { key, value, origin, referenced } in translation.properties {
        let given = |text: String| Given { referenced, ..Given::new(text, origin.clone()) };
        if let Some((name, setting)) = registry_setting(split_client(&key).1) {
            let live = Some(follow(&files, key));
            own.insert(name, (setting, Given { live, ..given(value) }));
            continue;
        }
        match catalogue::canonical(key.strip_prefix("consumer.").unwrap_or(&key)) {
            Some("group.id") if !typed.all(&ASSIGN).is_empty() => {}
            Some("group.id") => _ = own.insert(GROUP.flag, (&GROUP, given(value))),
            Some("metadata.broker.list") => _ = own.insert(BROKERS.flag, (&BROKERS, given(value))),
            _ => {
                let pair = given(format!("{key}={value}"));
                let is_secret = canonical(&key).is_some_and(catalogue::is_secret);
                let live = (is_secret || referenced).then(|| follow(&files, key));
                typed.add(&PROPERTY, Given { live, ..pair });
            }
        }
    }
    own.into_values().for_each(|(setting, given)| typed.add(setting, given));
}

fn named_paths(typed: &Typed) -> Vec<(PathBuf, Origin)> {
    if typed.refused.contains(PROPERTIES_FILE.flag) {
        return Vec::new();
    }
    let with_origin =
        |given: Given| given.paths().into_iter().map(move |path| (path, given.origin.clone()));
    typed.effective(&PROPERTIES_FILE).into_iter().flat_map(with_origin).collect()
}

fn has_registry_login(typed: &Typed) -> bool {
    let urls = typed.effective(&REGISTRY_URL);
    let mut urls = urls.iter().filter_map(|it| values::url(it.text.to_str()?).ok());
    let apart = [&REGISTRY_LOGIN, &REGISTRY_LOGIN_FILE, &REGISTRY_TOKEN, &REGISTRY_TOKEN_FILE];
    urls.any(|url| url.login.is_some()) || apart.iter().any(|it| !typed.effective(it).is_empty())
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
            other == key || is_alias && split_client(other).0 == split_client(&key).0
        };
        match properties.into_iter().rfind(|property| is_same(&property.key)) {
            Some(property) if !property.value.is_empty() => Ok(Secret::new(property.value)),
            _ => {
                let names: Vec<_> = files.paths.iter().map(|it| it.to_string_lossy()).collect();
                Err(format!("{key} has no value in {}", names.join(" or ")))
            }
        }
    })
}
