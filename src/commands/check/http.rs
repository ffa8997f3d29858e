//! Probes Duraton and the schema registry, with requests that change nothing.

use std::collections::BTreeSet;
use std::time::SystemTime;

use crossbeam_channel::Receiver;

use super::results::{Outcome, Results, Status};
use crate::commands::output::counted;
use crate::commands::setup::named_topics;
use crate::config::{Config, Destination, Route, SchemaRegistry};
use crate::duraton::{Client, Probe};
use crate::event::schema::Side;
use crate::event::{Shape, ValueFormat};
use crate::registry::{Registry, Remark};
use crate::verdict::{Answer, StatusRules, Verdict};

const EVENTS: &str = "/events?limit=1";
const PATHS: [&str; 3] = ["/healthz", "/readyz", EVENTS];

const REGISTRY: &str = "schema registry";
const SCHEMAS: &str = "schemas";
const REMARKS_SHOWN: usize = 5;

const CHECK_URL: &str = "check that duraton.url (--url) is the address of Duraton's API";

pub(super) fn duraton_plan() -> Vec<String> {
    PATHS.iter().map(|path| format!("GET {path}")).collect()
}

/// Its health, and whether it takes the key.
pub(super) fn duraton(route: &Route, http: &Client, results: &Results) {
    for (path, name) in PATHS.into_iter().zip(duraton_plan()) {
        results
            .begin(&name, "check duraton.url (--url), the network, and any proxy or token server");
        match http.get(path) {
            Ok(answer) if path == EVENTS => results.put(&name, events(&route.destination, &answer)),
            Ok(answer) => results.put(&name, health(&answer)),
            Err(failure) => {
                let outcome = Outcome { remedy: failure.remedy, ..Outcome::fail(failure.cause) };
                results.put(&name, outcome);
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

pub(super) fn registry_plan() -> Vec<String> {
    vec![REGISTRY.into(), SCHEMAS.into()]
}

/// Makes the request that a record would cause, and then compiles the schemas of the topics'
/// subjects. `found` brings the topics that Kafka has, for a pattern. `routes` have one registry.
pub(super) fn registry(
    config: &Config,
    routes: &[Route],
    found: &Receiver<BTreeSet<String>>,
    results: &Results,
) {
    let Some(settings) = &routes[0].schema_registry else { return };
    results.begin(REGISTRY, "check duraton.schemaRegistry.url (--schema-registry) and the network");
    let registry = match Registry::new(settings, routes[0].engine.backoff) {
        Ok(registry) => registry,
        Err(mistake) => {
            results.put(REGISTRY, Outcome::fail(mistake).remedy("fix the registry's settings"));
            return;
        }
    };
    if !results.put(REGISTRY, access(&registry, settings)) {
        return;
    }
    let mut topics = BTreeSet::from_iter(named_topics(config).into_iter().map(String::from));
    if routes.iter().any(|route| !route.engine.topics.patterns.is_empty()) {
        let Ok(matched) = found.recv() else { return };
        topics.extend(matched);
    }
    let with_shape = |topic| Some((topic, &routes.iter().find(|it| it.engine.takes(topic))?.shape));
    let topics = Vec::from_iter(topics.iter().map(String::as_str).filter_map(with_shape));
    schemas(&registry, &topics, results);
}

fn access(registry: &Registry, settings: &SchemaRegistry) -> Outcome {
    let has_login = settings.login.is_some() || !settings.headers.is_empty();
    match registry.probe() {
        Ok(()) if has_login => Outcome::ok("it answers, and the credentials are accepted"),
        Ok(()) => Outcome::ok("it answers, with no login"),
        Err(failure) => {
            // The schema that is asked for may be another team's.
            let known = failure.status == Some(403) && has_login;
            let status = if known { Status::Warn } else { Status::Fail };
            Outcome { status, detail: failure.cause, remedy: failure.remedy }
        }
    }
}

/// What has been found so far is in the results, since many subjects can outlast the time.
fn schemas(registry: &Registry, topics: &[(&str, &Shape)], results: &Results) {
    let (mut remarks, mut versions) = (Vec::new(), 0);
    for (done, (topic, shape)) in topics.iter().enumerate() {
        let formats = [(Side::Value, shape.value_format), (Side::Key, shape.key_format)];
        let sides =
            formats.iter().filter(|it| matches!(it.1, ValueFormat::Registry | ValueFormat::Auto));
        let text = format!("the time ran out after {done} of {}", counted(topics.len(), "topic"));
        let unfinished = Remark { is_grave: false, text };
        let put =
            |remarks: &[Remark]| results.put(SCHEMAS, summary(remarks.iter().chain([&unfinished])));
        put(&remarks);
        for (side, _) in sides {
            let reviewed = registry.review(topic, *side, &mut |remark| {
                remarks.push(remark);
                put(&remarks);
            });
            match reviewed {
                Ok(count) => versions += count,
                Err(failure) => remarks.push(Remark { is_grave: false, text: failure.cause }),
            }
        }
    }
    let outcome = match versions {
        _ if !remarks.is_empty() => summary(remarks.iter()),
        0 => Outcome::ok("none to try: no subject is named after the topics"),
        _ => Outcome::ok(format!(
            "{} in the topics' subjects; all can be used",
            counted(versions, "version")
        )),
    };
    results.put(SCHEMAS, outcome);
}

fn summary<'a>(remarks: impl Iterator<Item = &'a Remark>) -> Outcome {
    let mut remarks = Vec::from_iter(remarks);
    remarks.sort_by_key(|remark| !remark.is_grave);
    let mut texts = Vec::from_iter(remarks.iter().take(REMARKS_SHOWN).map(|it| it.text.clone()));
    let more = remarks.len() - texts.len();
    texts.extend((more > 0).then(|| format!("And {more} more")));
    if remarks.iter().any(|remark| remark.is_grave) {
        Outcome::fail(texts.join(". ")).remedy(
            "records with such a schema stall; have the producer use another, or change the format",
        )
    } else {
        Outcome::warn(texts.join(". ")).remedy("see what preview makes of the topics' records")
    }
}
