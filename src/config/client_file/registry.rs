//! The schema registry's properties, which become settings of ours when a format needs a registry.

use super::translate::{IGNORED, Line, Outcome, set};
use crate::config::Setting;
use crate::config::settings::{REGISTRY_CA_FILE, REGISTRY_LOGIN, REGISTRY_TOKEN, REGISTRY_URL};

const PREFIX: &str = "schema.registry.";
const SOURCE: &str = "basic.auth.credentials.source";

/// Each name as it stands without [`PREFIX`].
static SETTINGS: [(&str, &Setting); 4] = [
    ("url", &REGISTRY_URL),
    ("basic.auth.user.info", &REGISTRY_LOGIN),
    ("bearer.auth.token", &REGISTRY_TOKEN),
    ("ssl.ca.location", &REGISTRY_CA_FILE),
];

/// Only the login's properties may go without the prefix: a bare `ssl.ca.location` is Kafka's.
fn bare(name: &str) -> Option<&str> {
    name.strip_prefix(PREFIX).or(name.contains(".auth.").then_some(name))
}

pub(super) fn setting(name: &str) -> Option<&'static Setting> {
    let bare = bare(name)?;
    SETTINGS.iter().find(|(known, _)| *known == bare).map(|(_, setting)| *setting)
}

impl Line<'_> {
    /// For a property that is otherwise ignored.
    pub(super) fn registry(&self) -> Result<Outcome, String> {
        let nothing = Outcome::Set(Vec::new());
        if !self.files.reads_registry || self.entry.key.starts_with("producer.") {
            return Ok(IGNORED);
        }
        let source = self.other(SOURCE).or_else(|| self.other(&format!("{PREFIX}{SOURCE}")));
        Ok(match (bare(self.name), source.as_deref()) {
            (Some(SOURCE), Some("USER_INFO" | "URL")) => nothing,
            (Some(SOURCE), Some(_)) => {
                Outcome::Ignored(Some("give the registry's login in basic.auth.user.info"))
            }
            (Some("basic.auth.user.info"), Some("URL")) => IGNORED,
            _ if setting(self.name).is_none() => IGNORED,
            (name, _) => match self.value()? {
                value if value.is_empty() => nothing,
                // Java's clients take a list, of servers that hold the same schemas.
                list if name == Some("url") => {
                    let next = list.match_indices(',').map(|(at, _)| at).find(|at| {
                        let rest = list[at + 1..].trim_start();
                        rest.starts_with("http://") || rest.starts_with("https://")
                    });
                    set(self.name, &list[..next.unwrap_or(list.len())])
                }
                value => set(self.name, value),
            },
        })
    }
}
