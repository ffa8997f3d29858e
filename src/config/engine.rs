//! Resolves the engine's settings: which partitions are read and from where, what becomes of
//! poison, and how requests are paced.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex::Regex;

use super::reader::Reader;
use super::settings::*;
use super::typed::Needs;
use super::values::{self, Parsed};
use crate::backoff::Backoff;
use crate::engine::{
    MAX_PARTITIONS, NO_GROUP, OnPoison, Pattern, Source, Speed, Start, Subscription,
};

type Assignment = BTreeMap<String, BTreeSet<i32>>;

/// `topics` are those of all routes.
pub(super) fn source(reader: &mut Reader, topics: Subscription) -> Option<Source> {
    let group = reader.one(&GROUP, values::name);
    if group.as_deref() == Some(NO_GROUP) {
        reader.refuse_value(&GROUP, "that name is kept for clients with no group; choose another");
    }
    let (assigned, has_routes) = (assignment(reader), !reader.typed.routes.is_empty());
    if let Some(topic) = assigned.keys().find(|topic| has_routes && !topics.takes(topic)) {
        reader
            .refuse_value(&ASSIGN, &format!("no route takes {topic}; add it to a route's topics"));
    }

    if reader.is_given(&ASSIGN) {
        let why = "assigned partitions are read alone and with no group; drop one of the two";
        for other in [&GROUP, &TOPICS, &TOPIC_PATTERN] {
            if reader.is_given(other) {
                reader.refuse_both(&ASSIGN, other, why);
            }
        }
        return Some(Source::Assign(assigned));
    }
    let needs = reader.typed.needs;
    if !matches!(needs, Needs::Nothing | Needs::Group)
        && !has_routes
        && reader.first_given(&[&TOPICS, &TOPIC_PATTERN]).is_none()
    {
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

pub(super) fn subscription(reader: &mut Reader) -> Subscription {
    let listed = BTreeSet::from_iter(reader.many(&TOPICS, values::topic));
    let pattern = reader.one(&TOPIC_PATTERN, pattern);
    let mut excluded = BTreeSet::from_iter(reader.many(&EXCLUDE_TOPICS, values::topic));
    if let Some(topic) =
        listed.intersection(&excluded).next().filter(|_| reader.is_own(&EXCLUDE_TOPICS))
    {
        reader.warn(format!(
            "{topic} is in both {TOPICS} and {EXCLUDE_TOPICS}, and is read: an exclusion narrows \
             only the pattern"
        ));
    } else if reader.is_own(&EXCLUDE_TOPICS) && !reader.is_given(&TOPIC_PATTERN) {
        reader.warn(format!("{EXCLUDE_TOPICS} has no effect without {TOPIC_PATTERN}"));
    }
    if let Some(topic) = reader.one(&CONTROL_TOPIC, values::topic) {
        let copies = reader.one(&POISON_TOPIC, values::topic).is_some_and(|it| it == topic);
        for (other, _) in
            [(&TOPICS, listed.contains(&topic)), (&POISON_TOPIC, copies)].iter().filter(|it| it.1)
        {
            reader.refuse_both(&CONTROL_TOPIC, other, "the orders need a topic of their own");
        }
        excluded.insert(topic);
    }
    Subscription { listed, patterns: Vec::from_iter(pattern.map(|it| Pattern { excluded, ..it })) }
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
    let whole_name = compile(&format!("^(?:{text})$"))?;
    Ok(Pattern {
        text: text.to_owned(),
        whole_name,
        excluded: BTreeSet::new(),
        earlier: Vec::new(),
    })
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

pub(super) fn refuse_poison_loop(reader: &mut Reader, topic: &str, topics: &Subscription) {
    let assigned = assignment(reader);
    let elsewhere = "choose a poison topic that is not read";
    let ways = [
        (topics.listed.contains(topic), &TOPICS, elsewhere.to_owned()),
        (assigned.contains_key(topic), &ASSIGN, elsewhere.to_owned()),
        (topics.matches(topic), &TOPIC_PATTERN, format!("list it in {EXCLUDE_TOPICS}")),
    ];
    for (_, setting, remedy) in ways.into_iter().filter(|(is_read, ..)| *is_read) {
        let why = "the poison topic would be consumed, and each copy refused and copied again";
        reader.refuse_both(&POISON_TOPIC, setting, &format!("{why}; {remedy}"));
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
        (text, _) => match values::time(text) {
            Some(..0) => Err("Kafka has no times before 1970; use earliest".into()),
            Some(millis) => Ok(Start::Time(millis)),
            None => Err(format!(
                "use earliest, latest, committed, {}, or with --assign an offset",
                values::TIME_FORMS
            )),
        },
    }
}

pub(super) fn on_poison(reader: &mut Reader, topic: Option<String>) -> Option<OnPoison> {
    let policies = [Some(&OnPoison::Log), None, Some(&OnPoison::Halt)];
    let without_topic = reader.choice(&ON_POISON, &policies)?;
    if reader.typed.needs == Needs::Copies {
        return Some(topic.map_or(OnPoison::Log, |topic| OnPoison::Produce { topic }));
    }
    let both = format!("{}, but {}", reader.describe(&ON_POISON), reader.describe(&POISON_TOPIC));
    match (without_topic, reader.is_given(&POISON_TOPIC)) {
        (None, false) => reader.refuse(format!("{both}: name the topic that takes the copies")),
        (Some(_), true) if reader.is_own(&POISON_TOPIC) || !reader.is_own(&ON_POISON) => {
            reader.warn(format!("{both}: nothing is copied there without commit-and-produce"));
        }
        _ => {}
    }
    without_topic.cloned().or(topic.map(|topic| OnPoison::Produce { topic }))
}

pub(super) fn exactly_once(reader: &mut Reader, policy: Option<&OnPoison>) -> bool {
    // The commands that only look, or send copies again, write none.
    if !reader.switch(&POISON_EXACTLY_ONCE) || reader.typed.needs != Needs::TopicsAndGroup {
        return false;
    }
    let asked = reader.describe(&POISON_EXACTLY_ONCE);
    if matches!(policy, Some(OnPoison::Log | OnPoison::Halt)) {
        // As a default, it is for the routes that write copies.
        if !reader.is_own(&POISON_EXACTLY_ONCE) {
            return false;
        }
        reader.refuse(format!(
            "{asked}, but {}: only commit-and-produce writes copies; choose it, or leave \
             --poison-exactly-once out",
            reader.describe(&ON_POISON)
        ));
    }
    if reader.is_given(&ASSIGN) {
        reader.refuse(format!(
            "{asked}, but {}: a copy is written together with a group's commit, and --assign \
             commits nothing; use --topics and --group",
            reader.describe(&ASSIGN)
        ));
    }
    true
}

pub(super) fn backoff(reader: &mut Reader) -> Option<Backoff> {
    let min = reader.one(&RETRY_MIN, values::duration_if_positive);
    let max = reader.one(&RETRY_MAX, values::duration_if_positive);
    let backoff = match (min, max) {
        (Some(None), _) | (_, Some(None)) => None,
        _ => Backoff::new(min??, max??),
    };
    if backoff.is_none() {
        let why = "both must be above zero, and the minimum must not be above the maximum";
        reader.refuse_both(&RETRY_MIN, &RETRY_MAX, why);
    }
    backoff
}

/// Each request in flight takes a thread and a connection.
const MOST_CONCURRENT: usize = 1_024;
/// Keeps the gap far from overflowing an `Instant`.
const SLOWEST_RATE: f64 = 0.001;
/// A gap of a nanosecond, the shortest that a `Duration` holds.
const FASTEST_RATE: f64 = 1e9;

pub(super) fn speed(reader: &mut Reader) -> Option<Speed> {
    let concurrency = reader.one(&CONCURRENCY, concurrency);
    let by_key = reader.choice(&ORDERING, &[true, false]);
    let max_in_flight = reader.one(&MAX_IN_FLIGHT, values::count);
    let request_gap = reader.one(&RATE_LIMIT, gap);
    Some(Speed {
        concurrency: concurrency?,
        by_key: by_key?,
        max_in_flight: usize::try_from(max_in_flight?).unwrap_or(usize::MAX),
        request_gap,
    })
}

fn concurrency(text: &str) -> Parsed<usize> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST_CONCURRENT).contains(count));
    count.ok_or_else(|| format!("use a whole number from 1 to {MOST_CONCURRENT}"))
}

fn gap(text: &str) -> Parsed<Duration> {
    match text.trim().parse::<f64>() {
        Ok(rate) if (SLOWEST_RATE..=FASTEST_RATE).contains(&rate) => {
            Ok(Duration::from_secs_f64(rate.recip()))
        }
        _ => Err(format!(
            "use a number of requests a second from {SLOWEST_RATE} to {FASTEST_RATE}, such as \
             200 or 0.5, or leave it unset for no limit"
        )),
    }
}
