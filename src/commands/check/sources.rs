//! Probes what would be read: each named topic, the pattern's topics, and the group.

use std::collections::BTreeSet;

use super::sheet::{Outcome, Sheet, Status};
use super::{counted, some_of};
use crate::config::{Config, MAX_PARTITIONS, Source, Subscription};
use crate::kafka::{Consumer, KafkaError, Rights, TopicFacts};

/// The label of a probe, as in `topic orders`.
fn label(kind: &str, name: &str) -> String {
    format!("{kind} {name}")
}

pub(super) fn named(source: &Source) -> Vec<&str> {
    match source {
        Source::Group { topics, .. } => topics.listed.iter().map(String::as_str).collect(),
        Source::Assign(topics) => topics.keys().map(String::as_str).collect(),
    }
}

pub(super) fn plan(config: &Config) -> Vec<String> {
    let mut plan: Vec<_> =
        named(&config.engine.source).iter().map(|name| label("topic", name)).collect();
    if let Source::Group { group, topics } = &config.engine.source {
        plan.extend(topics.pattern.iter().map(|pattern| label("pattern", &pattern.text)));
        plan.push(label("group", group));
    }
    plan
}

/// Returns the topics that were found.
pub(super) fn probe(config: &Config, client: &Consumer, sheet: &Sheet) -> BTreeSet<String> {
    let mut found = named_topics(&config.engine.source, client, sheet);
    if let Source::Group { group, topics } = &config.engine.source {
        if let Some(pattern) = &topics.pattern {
            let name = label("pattern", &pattern.text);
            let outcome =
                sheet.ask(&name, || matching(topics, client)).map(|(outcome, matched)| {
                    found.extend(matched);
                    outcome
                });
            sheet.put(&name, outcome.unwrap_or_else(|error| (&error).into()));
        }
        let name = label("group", group);
        sheet.put(&name, group_access(sheet.ask(&name, || client.group_rights(group))));
    }
    found
}

fn named_topics(source: &Source, client: &Consumer, sheet: &Sheet) -> BTreeSet<String> {
    let (names, mut found) = (named(source), BTreeSet::new());
    let Some(first) = names.first().map(|name| label("topic", name)) else { return found };
    let described = sheet.ask(&first, || client.describe_topics(names.iter().copied()));
    let described = described.inspect_err(|error| _ = sheet.put(&first, error.into()));
    let mut assigned = 0;
    for (name, facts) in described.unwrap_or_default() {
        let chosen = match source {
            Source::Assign(topics) => topics.get(&name).filter(|chosen| !chosen.is_empty()),
            Source::Group { .. } => None,
        };
        let outcome = match facts {
            Ok(facts) => {
                found.insert(name.clone());
                assigned += chosen.map_or(facts.partitions as usize, BTreeSet::len);
                readable(&facts, chosen)
            }
            Err(error) => unseen(&error, "Read"),
        };
        sheet.put(&label("topic", &name), outcome);
    }
    if matches!(source, Source::Assign(_)) && assigned > MAX_PARTITIONS {
        let excess = format!("{assigned} are assigned, and a process takes {MAX_PARTITIONS}");
        sheet.put("partitions", Outcome::fail(excess).remedy("split them between processes"));
    }
    found
}

/// For a topic that the cluster won't describe, and on which `operation` is needed.
pub(super) fn unseen(error: &KafkaError, operation: &str) -> Outcome {
    if error.is_denied() {
        return Outcome::fail("this user is not authorized to see it")
            .remedy(format!("check the name, and grant this user {operation} on the topic"));
    }
    if error.is_missing() {
        return Outcome::fail("it does not exist").remedy("check the name, or create the topic");
    }
    error.into()
}

pub(super) fn rights_unknown(detail: &str, operation: &str) -> Outcome {
    Outcome::warn(format!("{detail}; the broker doesn't say what this user may do"))
        .remedy(format!("make sure that this user has {operation} on it"))
}

pub(super) fn leaderless(partitions: &[i32]) -> Outcome {
    Outcome::fail(format!("no broker leads partition {}", some_of(partitions)))
        .remedy("start the brokers that hold its replicas")
}

fn readable(facts: &TopicFacts, chosen: Option<&BTreeSet<i32>>) -> Outcome {
    let size = counted(facts.partitions as usize, "partition");
    let absent: Vec<_> = chosen.iter().flat_map(|all| all.range(facts.partitions..)).collect();
    let mut stuck = facts.leaderless.clone();
    stuck.retain(|index| chosen.is_none_or(|chosen| chosen.contains(index)));
    match facts.rights {
        Some(Rights { read: false, .. }) => {
            Outcome::fail(format!("{size}; this user may describe it, but not read it"))
                .remedy("grant this user Read on the topic")
        }
        _ if !absent.is_empty() => {
            Outcome::fail(format!("has no partition {}: it has {size}", some_of(absent)))
                .remedy("correct duraton.assign (--assign); partitions are counted from 0")
        }
        _ if !stuck.is_empty() => leaderless(&stuck),
        Some(_) => Outcome::ok(format!("{size}; may be read")),
        None => rights_unknown(&size, "Read"),
    }
}

fn matching(
    topics: &Subscription,
    client: &Consumer,
) -> Result<(Outcome, Vec<String>), KafkaError> {
    let names: Vec<_> = client.topics(None)?.into_keys().filter(|n| topics.matches(n)).collect();
    if names.is_empty() {
        let outcome = Outcome::warn("matches no topic that this user may see, so far").remedy(
            "a pattern must match the whole name; check it, --exclude-topics and the topics' ACLs",
        );
        return Ok((outcome, names));
    }
    let matches = format!("matches {}: {}", counted(names.len(), "topic"), some_of(&names));
    let described = client.describe_topics(names.iter().map(String::as_str))?;
    let judged: Vec<_> = (described.iter())
        .map(|(name, facts)| match facts {
            Ok(facts) => (name, readable(facts, None)),
            Err(error) => (name, unseen(error, "Read")),
        })
        .collect();
    let worst = [Status::Fail, Status::Warn].into_iter().find_map(|status| {
        let (_, first) = judged.iter().find(|(_, outcome)| outcome.status == status)?;
        let alike = judged.iter().filter(|(_, outcome)| outcome.remedy == first.remedy);
        let alike = some_of(alike.map(|(name, _)| name));
        Some(Outcome {
            detail: format!("{matches}; but {alike}: {}", first.detail),
            ..first.clone()
        })
    });
    Ok((worst.unwrap_or_else(|| Outcome::ok(matches)), names))
}

fn group_access(rights: Result<Option<Rights>, KafkaError>) -> Outcome {
    let denied = Outcome::fail("this user is not authorized to join it")
        .remedy("grant this user Read on the group, or change duraton.group (--group)");
    match rights {
        Ok(Some(Rights { read: true, .. })) => Outcome::ok("may be joined and committed to"),
        Ok(Some(_)) => denied,
        Ok(None) => rights_unknown("may be described", "Read"),
        Err(error) if error.is_denied() => denied,
        Err(error) => (&error).into(),
    }
}
