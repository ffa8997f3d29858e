//! GSSAPI: whose tickets are used, and where they come from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::config::property::{Chosen, warn_unused};
use crate::config::reader::Reader;
use crate::config::secrets::Live;

const KEYTAB: &str = "sasl.kerberos.keytab";
const PRINCIPAL: &str = "sasl.kerberos.principal";
const KINIT: &str = "sasl.kerberos.kinit.cmd";
/// With 0, librdkafka runs no command.
pub const KINIT_INTERVAL: &str = "sasl.kerberos.min.time.before.relogin";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kerberos {
    /// Without one, the tickets are those in the user's cache.
    pub keytab: Option<PathBuf>,
    /// Which of the keytab's, with or without its realm.
    pub principal: Option<String>,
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
    let runs_kinit = keytab.is_none() && text(KINIT).is_some();
    if keytab.is_some() {
        let because = "the connector gets its own tickets from the keytab";
        warn_unused(reader, chosen, |name| name == KINIT, because, "remove it");
    } else if !runs_kinit {
        let because = "with no keytab, whoever has run kinit logs in";
        warn_unused(reader, chosen, |name| name == PRINCIPAL, because, &format!("set {KEYTAB}"));
    }
    // librdkafka's own command pastes the values into a shell's line, and overwrites the user's cache.
    if !runs_kinit {
        accepted.insert(KINIT_INTERVAL.into(), Live::fixed("0"));
    }
    Kerberos { principal: text(PRINCIPAL).filter(|_| keytab.is_some()).map(String::from), keytab }
}
