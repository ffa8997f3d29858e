//! Probes Kafka: the brokers, the topics and the group, the poison topic, and where a start would begin.

mod brokers;
mod poison;

use std::collections::BTreeSet;

use crossbeam_channel::Sender;

use self::brokers::{aws, brokers};
use self::poison::{as_producer, poison, poison_probes};
use crate::commands::check::results::{Outcome, Probe, Results, Status};
use crate::commands::output::{counted, some_of};
use crate::commands::setup::named_topics;
use crate::config::{Config, MAX_PARTITIONS, Pattern, Source};
use crate::engine::{StartPlan, Survey};
use crate::kafka::{Consumer, KafkaError, Metadata, Rights, TopicFacts};

const AWS: &str = "AWS credentials";
const BROKERS: &str = "brokers";
const ADVERTISED: &str = "advertised addresses";
const LOGIN: &str = "producer's login";
const CLEANUP: &str = "poison cleanup";
const SIZE: &str = "poison size";
const TRANSACTIONS: &str = "transactions";
const START: &str = "start";

/// The name of a probe, as in `topic orders`.
fn label(kind: &str, name: &str) -> String {
    format!("{kind} {name}")
}

/// The names of the probes, in their order.
pub(super) fn plan(config: &Config) -> Vec<String> {
    let mut plan = Vec::from_iter(config.cluster.iam.as_ref().map(|_| AWS.into()));
    plan.extend([BROKERS.into(), ADVERTISED.into()]);
    plan.extend(named_topics(config).iter().map(|name| label("topic", name)));
    if let Source::Group { group, topics } = &config.engine.source {
        plan.extend(topics.patterns.iter().map(|pattern| label("pattern", &pattern.text)));
        plan.push(label("group", group));
    }
    let poison_topics = config.engine.poison_topics();
    plan.extend(poison_topics.first().and_then(|_| as_producer(config)).map(|_| LOGIN.into()));
    plan.extend(poison_topics.iter().flat_map(|topic| poison_probes(config, topic)));
    plan.extend(config.engine.uses_transactions().then(|| TRANSACTIONS.into()));
    plan.push(START.into());
    plan
}

/// `found` gets the topics that would be read.
pub(super) fn probe(config: &Config, found: Vec<Sender<BTreeSet<String>>>, results: &Results) {
    if config.cluster.iam.as_ref().is_some_and(|iam| !results.put(AWS, aws(iam, results))) {
        return;
    }
    let Some(client) = brokers(config, results) else { return };
    let topics = sources(config, &client, results);
    found.iter().for_each(|found| _ = found.send(topics.clone()));
    let is_readable = !results.probes().iter().any(Probe::failed);
    poison(config, &client, &topics, results);
    if is_readable {
        let outcome = results.ask(START, || start(config, &client));
        results.put(START, outcome.unwrap_or_else(|error| (&error).into()));
    }
}

/// Each named topic, the pattern and the group. Returns the topics that were found.
fn sources(config: &Config, client: &Consumer, results: &Results) -> BTreeSet<String> {
    let mut found = topics_by_name(config, client, results);
    if let Source::Group { group, topics } = &config.engine.source {
        for pattern in &topics.patterns {
            let name = label("pattern", &pattern.text);
            let outcome = results.ask(&name, || matching(config, pattern, client));
            let (outcome, matched) = outcome.unwrap_or_else(|error| ((&error).into(), Vec::new()));
            results.put(&name, outcome);
            found.extend(matched);
        }
        let name = label("group", group);
        results.put(&name, group_access(config, results.ask(&name, || client.group_rights(group))));
    }
    found
}

fn topics_by_name(config: &Config, client: &Consumer, results: &Results) -> BTreeSet<String> {
    let (source, names, mut found) = (&config.engine.source, named_topics(config), BTreeSet::new());
    let Some(first) = names.first().map(|name| label("topic", name)) else { return found };
    let described =
        results.ask(&first, || client.describe_topics(&Vec::from_iter(names.iter().copied())));
    let described = described.inspect_err(|error| _ = results.put(&first, error.into()));
    let mut assigned = 0;
    for (name, facts) in described.unwrap_or_default() {
        let chosen = match source {
            Source::Assign(topics) => topics.get(&name).filter(|chosen| !chosen.is_empty()),
            Source::Group { .. } => None,
        };
        results.put(&label("topic", &name), topic_access(config, &facts, Operation::Read, chosen));
        if let Ok(facts) = facts {
            assigned += chosen.map_or(facts.partitions as usize, BTreeSet::len);
            found.insert(name);
        }
    }
    if matches!(source, Source::Assign(_)) && assigned > MAX_PARTITIONS {
        let excess = format!("{assigned} are assigned, and a process takes {MAX_PARTITIONS}");
        results.put("partitions", Outcome::fail(excess).remedy("split them between processes"));
    }
    found
}

fn rights_unknown(detail: &str, operation: Operation) -> Outcome {
    Outcome::warn(format!("{detail}; the broker doesn't say what this user may do"))
        .remedy(format!("make sure that this user has {operation:?} on it"))
}

fn allow(actions: &str) -> String {
    format!("in the IAM policy, allow kafka-cluster's {actions}")
}

/// The operation that a topic's ACLs must allow.
#[derive(Clone, Copy, Debug)]
enum Operation {
    Read,
    Write,
}

/// `chosen` are the partitions that matter, if not all do.
fn topic_access(
    config: &Config,
    facts: &Result<TopicFacts, KafkaError>,
    operation: Operation,
    chosen: Option<&BTreeSet<i32>>,
) -> Outcome {
    let grant = match (&config.cluster.iam, operation) {
        (None, _) => format!("grant this user {operation:?} on the topic"),
        (Some(_), _) => allow(&format!("DescribeTopic and {operation:?}Data on the topic")),
    };
    let facts = match facts {
        Ok(facts) => facts,
        Err(error) if error.is_denied() => {
            return Outcome::fail("this user is not authorized to see it")
                .remedy(format!("check the name, and {grant}"));
        }
        Err(error) if error.is_missing() => {
            return Outcome::fail("it does not exist")
                .remedy("check the name, or create the topic");
        }
        Err(error) => return error.into(),
    };
    let (allowed, act, done) = match operation {
        Operation::Read => (facts.rights.as_ref().map(|it| it.read), "read", "read"),
        Operation::Write => (facts.rights.as_ref().map(|it| it.write), "write to", "written"),
    };
    let size = counted(facts.partitions as usize, "partition");
    let absent: Vec<_> = chosen.iter().flat_map(|all| all.range(facts.partitions..)).collect();
    let mut leaderless = facts.leaderless.clone();
    leaderless.retain(|index| chosen.is_none_or(|chosen| chosen.contains(index)));
    match allowed {
        Some(false) => {
            Outcome::fail(format!("{size}; this user may describe it, but not {act} it"))
                .remedy(grant)
        }
        _ if !absent.is_empty() => {
            Outcome::fail(format!("has no partition {}: it has {size}", some_of(absent)))
                .remedy("correct duraton.assign (--assign); partitions are counted from 0")
        }
        _ if !leaderless.is_empty() => {
            Outcome::fail(format!("no broker leads partition {}", some_of(leaderless)))
                .remedy("start the brokers that hold its replicas")
        }
        Some(true) => Outcome::ok(format!("{size}; may be {done}")),
        None => rights_unknown(&size, operation),
    }
}

fn matching(
    config: &Config,
    pattern: &Pattern,
    client: &Consumer,
) -> Result<(Outcome, Vec<String>), KafkaError> {
    let names: Vec<_> = client.topics(None)?.into_keys().filter(|n| pattern.matches(n)).collect();
    if names.is_empty() {
        let outcome = Outcome::warn("matches no topic that this user may see, so far").remedy(
            "a pattern must match the whole name; check it, --exclude-topics and the topics' ACLs",
        );
        return Ok((outcome, names));
    }
    let matches = format!("matches {}: {}", counted(names.len(), "topic"), some_of(&names));
    let described = client.describe_topics(&Vec::from_iter(names.iter().map(String::as_str)))?;
    let judged =
        described.iter().map(|(name, it)| (name, topic_access(config, it, Operation::Read, None)));
    let judged = Vec::from_iter(judged);
    let worst = [Status::Fail, Status::Warn].into_iter().find_map(|status| {
        let (_, first) = judged.iter().find(|(_, outcome)| outcome.status == status)?;
        let alike = judged.iter().filter(|(_, outcome)| outcome.remedy == first.remedy);
        let alike = some_of(alike.map(|(name, _)| name));
        Some(Outcome {
            detail: format!("{matches}; but {alike}: {}", first.detail),
            ..first.clone()
        })
    });
    let overlap = || names.iter().find_map(|name| config.engine.overlap(name));
    let overlap = || overlap().map(|why| Outcome::warn(format!("{matches}; but {why}")));
    Ok((worst.or_else(overlap).unwrap_or_else(|| Outcome::ok(matches)), names))
}

fn group_access(config: &Config, rights: Result<Option<Rights>, KafkaError>) -> Outcome {
    let grant = match config.cluster.iam {
        None => "grant this user Read on the group".into(),
        Some(_) => allow("DescribeGroup and AlterGroup on the group"),
    };
    let denied = Outcome::fail("this user is not authorized to join it")
        .remedy(format!("{grant}, or change duraton.group (--group)"));
    match rights {
        Ok(Some(Rights { read: true, .. })) => Outcome::ok("may be joined and committed to"),
        Ok(Some(_)) => denied,
        Ok(None) => rights_unknown("may be described", Operation::Read),
        Err(error) if error.is_denied() => denied,
        Err(error) => (&error).into(),
    }
}

/// Where a start would begin, and who is in the group already.
fn start(config: &Config, client: &Consumer) -> Result<Outcome, KafkaError> {
    let survey = Survey::take(&config.engine, client)?;
    let plan = StartPlan::find(&config.engine, client, &survey)?;
    let members = config.engine.source.group().map(|group| client.members(group)).transpose()?;
    let is_shared = members.iter().flatten().any(|member| member.is_connect_task());
    let members = match members.as_deref() {
        None => String::new(),
        Some([]) => "; the group has no members".into(),
        Some(all) => format!("; the group has {}: {}", counted(all.len(), "member"), some_of(all)),
    };
    if let Some(problem) = plan.lacks_commits(&config.engine, &survey) {
        return Ok(Outcome::fail(format!("{problem}{members}")).remedy(StartPlan::REMEDY));
    }
    let start =
        plan.describe(&config.engine, client).unwrap_or_else(|| match survey.partitions.len() {
            0 => "there is no partition to read yet".into(),
            count => format!("goes on from the commits of {}", counted(count, "partition")),
        });
    let detail = format!("{start}{members}");
    Ok(match is_shared {
        true => Outcome::warn(detail).remedy(StartPlan::BESIDE_CONNECT),
        false => Outcome::ok(detail),
    })
}
