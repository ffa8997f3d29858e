//! Kerberos logins. With a keytab there is no kinit and no cache on disk: GSSAPI gets a ticket when a
//! connection needs one, and another once half of that one's life has passed.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::sync::OnceLock;

use super::kinit;
use crate::config::Kerberos;
use crate::ffi::kerberos::{Library, use_keytab};
use crate::kafka::KafkaError;

/// The settings that the process started with, if they name a keytab. It has only one ticket cache.
static AT_START: OnceLock<Kerberos> = OnceLock::new();
/// Whose that cache is.
static PRINCIPAL: OnceLock<String> = OnceLock::new();

const EXPIRED: &str = "Ticket expired";
const NO_TICKET: [&str; 3] = ["No Kerberos credentials", "No credentials cache", EXPIRED];
/// All that a broker says, whatever its reason.
const BY_THE_BROKER: &str = "with SASL mechanism GSSAPI";

const FIX_RENEWAL: &str = "the keytab got no new ticket: check that the KDC answers, and that the \
    keytab has the principal's current key";

/// Phrases of Cyrus SASL's, MIT Kerberos's and the broker's, with the remedy for each.
const REMEDIES: [(&[&str], &str); 9] = [
    (
        &["No worthy mechs"],
        "Cyrus SASL lacks its GSSAPI plugin: install libsasl2-modules-gssapi-mit (Debian, Ubuntu) or \
         cyrus-sasl-gssapi (Red Hat), and restart",
    ),
    (
        &["Cannot contact any KDC", "Cannot find KDC", "Cannot resolve network address"],
        "check the realm's kdc in /etc/krb5.conf or KRB5_CONFIG, that the KDC runs, and any firewall",
    ),
    (
        &["Clock skew", "not yet valid"],
        "set the clocks of this machine, the KDC and the brokers to within five minutes of each other",
    ),
    (
        &["(Server "],
        "the KDC knows no such broker: check sasl.kerberos.service.name, that --brokers and the \
         advertised listeners use the host names in the brokers' principals, and rdns and \
         [domain_realm] in krb5.conf",
    ),
    (
        &["(Client ", "credentials have been revoked", "Password has expired"],
        "the KDC does not let this principal in: check sasl.kerberos.principal, and that its account \
         is neither locked nor expired",
    ),
    (
        &[
            "Preauthentication failed",
            "Password incorrect",
            "integrity check",
            "Keytab",
            "Key table",
        ],
        "the keytab lacks the principal's current key: export it again to sasl.kerberos.keytab",
    ),
    (&NO_TICKET, "set sasl.kerberos.keytab, or run kinit as this user"),
    (
        &[BY_THE_BROKER],
        "the broker refuses the ticket, and its log says why: check that sasl.kerberos.service.name is \
         the broker's, its clock, its keytab, and its sasl.kerberos.principal.to.local.rules",
    ),
    (
        &["GSSAPI"],
        "check that the listener has GSSAPI, and krb5.conf; KRB5_TRACE=/dev/stderr shows each step",
    ),
];

pub(super) fn prepare_process(settings: Option<&Kerberos>) {
    // No file has such a name, and no variable can hold it.
    let is_name = |path: &&Path| !path.as_os_str().as_encoded_bytes().contains(&0);
    if let Some(settings) = settings
        && let Some(keytab) = settings.keytab.as_deref().filter(is_name)
        && AT_START.set(settings.clone()).is_ok()
    {
        use_keytab(keytab);
    }
}

/// Asks no KDC. An error is a mistake in the settings.
pub(super) fn open(settings: &Kerberos) -> Result<(), String> {
    let library = Library::open().map_err(|why| {
        format!("Kerberos can't start: {why}; check /etc/krb5.conf or KRB5_CONFIG")
    })?;
    let principal = settings.keytab.as_ref().map(|keytab| {
        choose(&principals(&library, keytab)?, settings.principal.as_deref(), keytab)
    });
    let principal = principal.transpose()?;
    if AT_START.get() != principal.as_ref().map(|_| settings) {
        return Err(Kerberos::OTHER_IDENTITY.into());
    }
    match principal {
        Some(name) if PRINCIPAL.set(name.clone()).is_ok() => library.reset_cache(&name),
        _ => Ok(()),
    }
}

fn principals(library: &Library, keytab: &Path) -> Result<BTreeSet<String>, String> {
    let refusal = |why: &str| format!("kafka.sasl.kerberos.keytab: {} {why}", keytab.display());
    if keytab.exists() && !keytab.is_file() {
        return Err(refusal(
            "is not a regular file, and each renewal must read it; save it to one",
        ));
    } else if let Err(error) = File::open(keytab) {
        return Err(refusal(&format!(
            "can't be read: {error}; check the path and its permissions"
        )));
    }
    let why = match library.principals(keytab) {
        Ok(names) if !names.is_empty() => return Ok(names.into_iter().collect()),
        Ok(_) => "it holds no key".into(),
        Err(why) => why,
    };
    Err(refusal(&format!("is no keytab ({why}); export it again, and copy it as a binary file")))
}

fn choose(held: &BTreeSet<String>, wanted: Option<&str>, keytab: &Path) -> Result<String, String> {
    let fits = |name: &&String| {
        let bare = name.rsplit_once('@').map(|(bare, _)| bare);
        wanted.is_none_or(|wanted| wanted == *name || Some(wanted) == bare)
    };
    let problem = match (&Vec::from_iter(held.iter().filter(fits))[..], wanted) {
        ([one], _) => return Ok((*one).clone()),
        ([], Some(wanted)) => format!("has no key for {wanted}"),
        _ => "has several principals".into(),
    };
    let some = Vec::from_iter(held.iter().take(8).map(String::as_str)).join(", ");
    Err(format!(
        "the keytab {} {problem}; set sasl.kerberos.principal to one that it holds: {some}",
        keytab.display()
    ))
}

pub(super) fn on_refusal(error: KafkaError) -> KafkaError {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| error.cause.contains(phrase));
    // GSSAPI keeps to a ticket that is of no use, and does not tell why it got no other.
    if let Some(principal) = PRINCIPAL.get().filter(|_| says(&[EXPIRED, BY_THE_BROKER])) {
        _ = Library::open().and_then(|library| library.reset_cache(principal));
    }
    if let Some(why) = kinit::last_failure().filter(|_| says(&NO_TICKET)) {
        let cause = format!("{}, since {why}", brief(&error.cause));
        return KafkaError { cause, remedy: Some(kinit::REMEDY), ..error };
    }
    let remedy = match PRINCIPAL.get() {
        Some(_) if says(&[EXPIRED]) => Some(FIX_RENEWAL),
        _ => REMEDIES.iter().find(|(phrases, _)| says(phrases)).map(|(_, remedy)| *remedy),
    };
    KafkaError { cause: brief(&error.cause), remedy: remedy.or(error.remedy), ..error }
}

/// Three libraries each say that they have failed before the last says why.
fn brief(cause: &str) -> String {
    let shorter = || {
        let (broker, rest) = cause.split_once(": ")?;
        let (reason, _) =
            rest.split_once("GSSAPI Error: ")?.1.split_once('(')?.1.rsplit_once(") (")?;
        Some(format!("{broker}: Kerberos: {reason}"))
    };
    shorter().unwrap_or_else(|| cause.into())
}
