//! GSSAPI: whose tickets are used, and where they come from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::config::property::{Chosen, warn_unused};
use crate::config::reader::Reader;
use crate::config::secrets::{Live, Secret};

const KEYTAB: &str = "sasl.kerberos.keytab";
const PRINCIPAL: &str = "sasl.kerberos.principal";
pub const KINIT: &str = "sasl.kerberos.kinit.cmd";
/// With 0, librdkafka runs no command.
const KINIT_INTERVAL: &str = "sasl.kerberos.min.time.before.relogin";
const USUAL_INTERVAL_MS: u64 = 60_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kerberos {
    /// Without one, the tickets are those in the user's cache.
    pub keytab: Option<PathBuf>,
    /// Which of the keytab's, with or without its realm.
    pub principal: Option<String>,
    /// The user's command that fills their cache, and the time between its runs.
    pub kinit: Option<(Secret, Duration)>,
}

impl Kerberos {
    /// The properties that say who logs in with a keytab.
    pub const IDENTITY: [&str; 2] = [KEYTAB, PRINCIPAL];
    pub const OTHER_IDENTITY: &str = "the Kerberos keytab's path or principal has changed, which takes \
        a restart; restart the connector, or change it back";
}

pub(super) fn is_property(name: &str) -> bool {
    name.starts_with("sasl.kerberos.")
}

pub(super) fn resolve(
    reader: &mut Reader,
    chosen: &Chosen,
    accepted: &mut BTreeMap<String, Live>,
) -> Kerberos {
    let text = |name| chosen.get(name).map(|it| it.value.trim()).filter(|it| !it.is_empty());
    let keytab = text(KEYTAB).map(|name| {
        let path = ["FILE:", "file://", "file:"].iter().find_map(|it| name.strip_prefix(it));
        PathBuf::from(path.unwrap_or(name))
    });
    let interval = text(KINIT_INTERVAL).and_then(|it| it.parse().ok()).unwrap_or(USUAL_INTERVAL_MS);
    let kinit = text(KINIT).filter(|_| keytab.is_none() && interval > 0);
    let kinit = kinit.map(|command| (Secret::new(command), Duration::from_millis(interval)));
    if keytab.is_some() {
        let because = "the connector gets its own tickets from the keytab";
        warn_unused(reader, chosen, |name| name == KINIT, because, "remove it");
    } else if kinit.is_none() {
        let because = "with no keytab, whoever has run kinit logs in";
        warn_unused(reader, chosen, |name| name == PRINCIPAL, because, &format!("set {KEYTAB}"));
    }
    // librdkafka's own command pastes the values into a shell's line, and overwrites the user's cache.
    accepted.insert(KINIT_INTERVAL.into(), Live::fixed("0"));
    let principal = text(PRINCIPAL).filter(|_| keytab.is_some()).map(String::from);
    Kerberos { keytab, principal, kinit }
}
