//! Probes Duraton with requests that change nothing: its health, and whether it takes the key.

use std::time::SystemTime;

use super::sheet::{Outcome, Sheet, Status};
use crate::answer::Answer;
use crate::config::{Config, Destination};
use crate::duraton::{Client, Probe};
use crate::verdict::{StatusRules, Verdict};

const HEALTH: [&str; 2] = ["/healthz", "/readyz"];
const EVENTS: &str = "/events?limit=1";

const CHECK_URL: &str = "check that duraton.url (--url) is the address of Duraton's API";

fn label(path: &str) -> String {
    format!("GET {path}")
}

pub(super) fn plan() -> Vec<String> {
    HEALTH.into_iter().chain([EVENTS]).map(label).collect()
}

pub(super) fn probe(config: &Config, http: &Client, sheet: &Sheet) {
    for path in HEALTH.into_iter().chain([EVENTS]) {
        let name = label(path);
        sheet.begin(&name, "check duraton.url (--url), the network, and any proxy or token server");
        match http.get(path) {
            Ok(answer) if path == EVENTS => sheet.put(&name, events(&config.destination, &answer)),
            Ok(answer) => sheet.put(&name, health(&answer)),
            Err(failure) => {
                let outcome = Outcome { remedy: failure.remedy, ..Outcome::fail(failure.cause) };
                sheet.put(&name, outcome);
                return;
            }
        };
    }
}

fn health(answer: &Probe) -> Outcome {
    match answer.status {
        200..=299 if answer.is_json => Outcome::ok(format!("HTTP {}", answer.status)),
        500.. => refused(answer),
        // A gateway may pass on nothing but /events, which is all that the connector needs.
        _ => Outcome { status: Status::Warn, ..refused(answer) }
            .remedy(format!("harmless if a gateway hides this path; otherwise {CHECK_URL}")),
    }
}

fn events(destination: &Destination, answer: &Probe) -> Outcome {
    let status = answer.status;
    let Destination { api_key, oauth, url, headers, .. } = destination;
    let keyed = api_key.is_some()
        || oauth.is_some()
        || url.login.is_some()
        || headers.iter().any(|(name, _)| name == "authorization");
    match status {
        200..=299 if answer.is_json && keyed => {
            Outcome::ok(format!("HTTP {status}; the credentials are accepted"))
        }
        200..=299 if answer.is_json => Outcome::ok(format!("HTTP {status}, with no API key")),
        401 | 403 if oauth.is_some() => {
            Outcome::fail(format!("HTTP {status}; the token is refused"))
                .remedy("check duraton.oauth.scope (--oauth-scope), and what the client may do")
        }
        401 | 403 if keyed => Outcome {
            detail: format!("HTTP {status}; the credentials are refused"),
            ..refused(answer)
        },
        401 | 403 => Outcome::fail(format!("HTTP {status}, and no API key is set"))
            .remedy("set DURATON_API_KEY, or duraton.apiKeyFile (--api-key-file)"),
        _ => refused(answer),
    }
}

/// Gives the remedy that a delivery would log for the same answer. The body is never quoted, since
/// it may hold events.
fn refused(probe: &Probe) -> Outcome {
    let status = probe.status;
    let answer = Answer { status, body: probe.excerpt.as_bytes(), ..Answer::default() };
    let remedy = match StatusRules::default().judge(&answer, SystemTime::now(), |_| String::new()) {
        Verdict::Retry(failure) => failure.remedy,
        Verdict::Accepted | Verdict::Poison(_) => None,
    };
    let what = match status {
        200..=299 => " with a web page or other text, not Duraton's JSON",
        300..=399 => ", a redirect",
        _ => "",
    };
    Outcome::fail(format!("HTTP {status}{what}")).remedy(remedy.unwrap_or(CHECK_URL.into()))
}
