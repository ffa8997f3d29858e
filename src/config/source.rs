//! Resolves which partitions are read, and from where.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use regex::Regex;

use super::reader::Reader;
use super::settings::{ASSIGN, EXCLUDE_TOPICS, FROM, GROUP, POISON_TOPIC, TOPIC_PATTERN, TOPICS};
use super::values::{self, Parsed};
use super::{MAX_PARTITIONS, NO_GROUP, Needs, Pattern, Source, Start, Subscription};

type Assignment = BTreeMap<String, BTreeSet<i32>>;

pub(super) fn source(reader: &mut Reader, poison_topic: Option<&str>) -> Option<Source> {
    let group = reader.one(&GROUP, values::name);
    if group.as_deref() == Some(NO_GROUP) {
        reader.refuse_value(&GROUP, "that name is kept for clients with no group; choose another");
    }
    let topics = subscription(reader);
    let assigned = assignment(reader);
    if let Some(poison_topic) = poison_topic {
        refuse_poison_loop(reader, poison_topic, &topics, &assigned);
    }

    if reader.is_given(&ASSIGN) {
        for other in [&GROUP, &TOPICS, &TOPIC_PATTERN] {
            if reader.is_given(other) {
                reader.refuse(format!(
                    "{} and {}: assigned partitions are read alone and with no group; drop one of \
                     the two",
                    reader.describe(&ASSIGN),
                    reader.describe(other)
                ));
            }
        }
        return Some(Source::Assign(assigned));
    }
    let needs = reader.typed.needs;
    if needs != Needs::Nothing && !reader.is_given(&TOPICS) && !reader.is_given(&TOPIC_PATTERN) {
        reader
            .refuse(format!("there is nothing to read: set {TOPICS}, {TOPIC_PATTERN} or {ASSIGN}"));
    }
    if !reader.is_given(&GROUP) {
        if needs != Needs::TopicsAndGroup {
            return Some(Source::Group { group: NO_GROUP.into(), topics });
        }
        let remedy = "name the consumer group that keeps the offsets, or use --assign to keep none";
        reader.refuse_value(&GROUP, remedy);
    }
    Some(Source::Group { group: group?, topics })
}

fn subscription(reader: &mut Reader) -> Subscription {
    let listed = BTreeSet::from_iter(reader.many(&TOPICS, values::topic));
    let pattern = reader.one(&TOPIC_PATTERN, pattern);
    let excluded = BTreeSet::from_iter(reader.many(&EXCLUDE_TOPICS, values::topic));
    if let Some(topic) = listed.intersection(&excluded).next() {
        reader.warn(format!(
            "{topic} is in both {TOPICS} and {EXCLUDE_TOPICS}, and is read: an exclusion narrows \
             only the pattern"
        ));
    } else if !excluded.is_empty() && !reader.is_given(&TOPIC_PATTERN) {
        reader.warn(format!("{EXCLUDE_TOPICS} has no effect without {TOPIC_PATTERN}"));
    }
    Subscription { listed, pattern, excluded }
}

fn pattern(text: &str) -> Parsed<Pattern> {
    let compile = |text: &str| {
        Regex::new(text).map_err(|error| {
            // The lines before the last only draw the pattern again.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("{cause}; write a regular expression for the whole name, such as orders\\..*")
        })
    };
    values::name(text)?;
    // Alone first: `a)|(b` is valid only inside the brackets below, and would escape the anchors.
    compile(text)?;
    Ok(Pattern { text: text.to_owned(), whole_name: compile(&format!("^(?:{text})$"))? })
}

fn assignment(reader: &mut Reader) -> Assignment {
    let mut assigned = Assignment::new();
    for (topic, partitions) in reader.many(&ASSIGN, topic_and_partitions) {
        let whole = partitions.is_empty() || assigned.get(&topic).is_some_and(BTreeSet::is_empty);
        let entry = assigned.entry(topic).or_default();
        if whole { entry.clear() } else { entry.extend(partitions) }
    }
    let count: usize = assigned.values().map(|partitions| partitions.len().max(1)).sum();
    if count > MAX_PARTITIONS {
        let why = format!(
            "that is {count} partitions, and one process reads at most {MAX_PARTITIONS}; \
             divide them among several"
        );
        reader.refuse_value(&ASSIGN, &why);
    }
    assigned
}

fn topic_and_partitions(text: &str) -> Parsed<(String, BTreeSet<i32>)> {
    const FORM: &str = "write TOPIC or TOPIC:0,1,2 with partitions from 0 up, and repeat the flag \
                        for another topic";
    let (topic, list) = text.split_once(':').map_or((text, None), |(t, list)| (t, Some(list)));
    let partition = |item: &str| item.trim().parse::<i32>().ok().filter(|number| *number >= 0);
    match list.into_iter().flat_map(|list| list.split(',')).map(partition).collect() {
        Some(partitions) if !topic.contains(',') => Ok((values::topic(topic)?, partitions)),
        _ => Err(FORM.into()),
    }
}

fn refuse_poison_loop(
    reader: &mut Reader,
    topic: &str,
    topics: &Subscription,
    assigned: &Assignment,
) {
    let elsewhere = "choose a poison topic that is not read";
    let ways = [
        (topics.listed.contains(topic), &TOPICS, elsewhere.to_owned()),
        (assigned.contains_key(topic), &ASSIGN, elsewhere.to_owned()),
        (topics.matches(topic), &TOPIC_PATTERN, format!("list it in {EXCLUDE_TOPICS}")),
    ];
    for (_, setting, remedy) in ways.into_iter().filter(|(is_read, ..)| *is_read) {
        reader.refuse(format!(
            "{} and {}: the poison topic would be consumed, and each copy refused and copied \
             again; {remedy}",
            reader.describe(&POISON_TOPIC),
            reader.describe(setting)
        ));
    }
}

/// The inner `None` is `committed`, which names no place.
pub(super) fn start(reader: &mut Reader) -> Option<Option<Start>> {
    let assigned = reader.is_given(&ASSIGN);
    reader.one(&FROM, |text| match text.trim() {
        "committed" if assigned => {
            Err(format!("{ASSIGN} has no commits; use --group and --topics, or another start"))
        }
        "committed" => Ok(None),
        text => place(text, assigned).map(Some),
    })
}

fn place(text: &str, assigned: bool) -> Parsed<Start> {
    match (text, text.parse::<i64>()) {
        ("earliest", _) => Ok(Start::Earliest),
        ("latest", _) => Ok(Start::Latest),
        (_, Ok(..0)) => Err("an offset is 0 or more; for the end, use latest".into()),
        (_, Ok(offset)) if assigned => Ok(Start::Offset(offset)),
        (_, Ok(_)) => {
            Err(format!("an offset needs {ASSIGN}; a group starts at earliest, latest or a time"))
        }
        (text, _) => match text.parse::<Timestamp>().map(Timestamp::as_millisecond) {
            Ok(..0) => Err("Kafka has no times before 1970; use earliest".into()),
            Ok(millis) => Ok(Start::Time(millis)),
            Err(_) => {
                Err("use earliest, latest, committed, an RFC 3339 time with its zone such as \
                           2026-01-31T09:00:00Z, or with --assign an offset"
                    .into())
            }
        },
    }
}
