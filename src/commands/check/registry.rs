//! Probes the schema registry with the request that a record would cause, and then compiles the
//! schemas of the topics' subjects.

use std::collections::BTreeSet;

use crossbeam_channel::Receiver;

use super::sheet::{Outcome, Sheet, Status};
use super::{counted, sources};
use crate::config::{Config, SchemaRegistry, Source};
use crate::event::ValueFormat;
use crate::event::schema::Side;
use crate::registry::{Registry, Remark};

const NAME: &str = "schema registry";
const SCHEMAS: &str = "schemas";
const REMARKS_SHOWN: usize = 5;

pub(super) fn plan(config: &Config) -> Vec<String> {
    config.schema_registry.iter().flat_map(|_| [NAME.into(), SCHEMAS.into()]).collect()
}

/// `found` brings the topics that Kafka has, for a pattern.
pub(super) fn probe(config: &Config, found: &Receiver<BTreeSet<String>>, sheet: &Sheet) {
    let Some(settings) = &config.schema_registry else { return };
    sheet.begin(NAME, "check duraton.schemaRegistry.url (--schema-registry) and the network");
    let registry = match Registry::new(settings, config.engine.backoff) {
        Ok(registry) => registry,
        Err(mistake) => {
            sheet.put(NAME, Outcome::fail(mistake).remedy("fix the registry's settings"));
            return;
        }
    };
    if !sheet.put(NAME, access(&registry, settings)) {
        return;
    }
    let mut topics =
        BTreeSet::from_iter(sources::named(&config.engine.source).into_iter().map(String::from));
    if matches!(&config.engine.source, Source::Group { topics, .. } if topics.pattern.is_some()) {
        let Ok(matched) = found.recv() else { return };
        topics.extend(matched);
    }
    schemas(config, &registry, &topics, sheet);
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

/// What has been found so far is on the sheet, since many subjects can outlast the time.
fn schemas(config: &Config, registry: &Registry, topics: &BTreeSet<String>, sheet: &Sheet) {
    let formats = [(Side::Value, config.shape.value_format), (Side::Key, config.shape.key_format)];
    let sides =
        formats.iter().filter(|it| matches!(it.1, ValueFormat::Registry | ValueFormat::Auto));
    let (mut remarks, mut versions) = (Vec::new(), 0);
    for (done, topic) in topics.iter().enumerate() {
        let text = format!("the time ran out after {done} of {}", counted(topics.len(), "topic"));
        let unfinished = Remark { is_grave: false, text };
        let put =
            |remarks: &[Remark]| sheet.put(SCHEMAS, summary(remarks.iter().chain([&unfinished])));
        put(&remarks);
        for (side, _) in sides.clone() {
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
    sheet.put(SCHEMAS, outcome);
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
