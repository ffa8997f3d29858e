//! `explain`: says what became of one record, from what Kafka holds and nothing else.

pub(super) mod evidence;

use std::num::NonZeroU32;

use clap::{Arg, ArgMatches};
use serde_json::json;

use super::arguments::{Subcommand, json, option};
use super::deliveries::shapers;
use super::group_offsets::{Clients, PartitionOffsets, leaves_out};
use super::output::{
    BAD, BAD_USAGE, FAINT, GOOD, STRONG, Style, WAITING, bad_usage, counted, fatal, json_line,
    paint, paragraph, print, time,
};
use super::setup::{self, ClientWarnings};
use crate::config::{Config, Needs, OnPoison, Route, Typed};
use crate::engine::orders::SKIP_REASON;
use crate::event::Outcome;
use crate::kafka::provenance::{Provenance, sink_of};
use crate::record::{Offset, Partition, RefusedParts, Selector};
use crate::telemetry::escaped;
use evidence::{AtOffset, Evidence, Search};

/// How many records of the poison topic are searched, by default.
pub(super) const SEARCH_LIMIT: u32 = 200_000;

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "explain",
    define: |command| {
        let record = Arg::new("record")
            .value_name("TOPIC:PARTITION:OFFSET")
            .required(true)
            .help("The record, as in orders:0:42");
        let limit = option("search-limit", "COUNT", "Records of the poison topic to search");
        let limit = limit.default_value(SEARCH_LIMIT.to_string()).allow_negative_numbers(true);
        command.about("Say what became of one record").args([record, limit, json()])
    },
    takes_settings: true,
    run,
};

fn run(matches: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let text = |id| matches.get_one::<String>(id).map_or("", String::as_str);
    let place = coordinates(text("record"));
    let limit = (text("search-limit").parse::<NonZeroU32>())
        .map_err(|_| "--search-limit takes a whole number of records, from 1 up".to_owned());

    let mut tools = None;
    let resolution = setup::begin(typed, Needs::Nothing, ClientWarnings::OnlyIfVerbose, |config| {
        let unfit = shapers(config).map(|shapers| tools = Some(shapers)).err();
        [place.clone().err(), limit.clone().err(), unfit].into_iter().flatten().collect()
    });
    let (Some(config), Some(shapers), Ok((selector, offset)), Ok(limit)) =
        (resolution.config, tools, place, limit)
    else {
        return Err(BAD_USAGE);
    };
    let clients = Clients::new(&config).map_err(bad_usage)?;
    let evidence = evidence::gather(&config, &clients, &shapers, &selector, offset, limit.get());
    let evidence = &evidence.map_err(fatal)?;
    let (report, verdict) = Explanation::of(&config, evidence);
    Ok(print(&if matches.get_flag("json") { report.json(verdict) } else { report.text(verdict) }))
}

/// The explanation on one line.
pub(super) fn line(config: &Config, evidence: &Evidence, as_json: bool) -> String {
    let (report, verdict @ Verdict(name, style, _)) = Explanation::of(config, evidence);
    if as_json {
        return report.json(verdict);
    }
    let place = format!("{}:{}", evidence.offsets.partition, evidence.offset);
    let time = evidence.record().and_then(|record| time(record.timestamp)).unwrap_or("-".into());
    let id = evidence.dedupe_ids.first().map_or("-".into(), |id| escaped(id));
    let more = Some(evidence.dedupe_ids.len()).filter(|count| *count > 1);
    let mut more = more.map(|count| format!(" and {} more", count - 1)).unwrap_or_default();
    if let Some(Search::Uncertain { .. } | Search::CutShort { .. } | Search::Failed(_)) =
        evidence.search
    {
        more += "  (may be in the poison topic: explain says why that is unknown)";
    }
    format!(
        "{}  {time:24}  {}  {id}{more}\n",
        paint(STRONG, place),
        paint(style, format!("{name:15}"))
    )
}

fn coordinates(text: &str) -> Result<(Selector, Offset), String> {
    let read = || {
        let (partition, offset) = text.trim().rsplit_once(':')?;
        let selector = partition.parse::<Selector>().ok().filter(|it| it.partition.is_some())?;
        Some((selector, Offset(offset.parse().ok().filter(|offset| *offset >= 0)?)))
    };
    read().ok_or_else(|| {
        "name the record as TOPIC:PARTITION:OFFSET, with numbers from 0 up, as in orders:0:42"
            .into()
    })
}

/// Its name in JSON, and the style and words of its headline.
#[derive(Clone, Copy, PartialEq)]
struct Verdict(&'static str, Style, &'static str);

const NOT_WRITTEN: Verdict = Verdict("not-written", WAITING, "not written yet");
const OPEN_TRANSACTION: Verdict =
    Verdict("open-transaction", WAITING, "in or behind an open transaction");
const REMOVED_BY_RETENTION: Verdict = Verdict("removed-by-retention", BAD, "removed by retention");
const REMOVED_BY_COMPACTION: Verdict =
    Verdict("removed-by-compaction", WAITING, "removed by compaction, or a transaction marker");
const ABORTED: Verdict = Verdict("aborted", WAITING, "aborted");
const TRANSACTION_MARKER: Verdict = Verdict("transaction-marker", WAITING, "a transaction marker");
const NO_RECORD: Verdict = Verdict("no-record", WAITING, "no record at this offset");
const NOT_SELECTED: Verdict = Verdict("not-selected", BAD, "not read by these settings");
const BEFORE_START: Verdict = Verdict("before-start", BAD, "before the group's start");
const NOT_REACHED: Verdict = Verdict("not-reached", WAITING, "not reached yet");
const NEXT_IN_LINE: Verdict = Verdict("next-in-line", WAITING, "next in line");
const FILTERED: Verdict = Verdict("filtered", WAITING, "dropped by these settings");
const WOULD_BE_POISON: Verdict = Verdict("would-be-poison", BAD, "would be poison");
const IN_POISON_TOPIC: Verdict = Verdict("in-poison-topic", BAD, "in the poison topic");
const COMMITTED: Verdict = Verdict("committed", GOOD, "committed");
const IN_LOG: Verdict = Verdict("in-log", GOOD, "in the log");

/// Draws from the evidence what it shows, and says what it leaves open.
struct Explanation<'a> {
    config: &'a Config,
    route: Option<&'a Route>,
    evidence: &'a Evidence,
    notes: Vec<String>,
    may_be_logged: bool,
}

impl<'a> Explanation<'a> {
    fn of(config: &'a Config, evidence: &'a Evidence) -> (Self, Verdict) {
        let route = config.route(&evidence.offsets.partition.topic);
        let mut report = Self { config, route, evidence, notes: Vec::new(), may_be_logged: false };
        let verdict = report.verdict();
        (report, verdict)
    }

    fn policy(&self) -> Option<&'a OnPoison> {
        self.route.map(|route| &route.engine.on_poison)
    }

    fn say(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    fn verdict(&mut self) -> Verdict {
        let PartitionOffsets { partition, oldest, end, written, .. } = &self.evidence.offsets;
        let (verdict, note) = match &self.evidence.found {
            AtOffset::Record { outcome, is_next, .. } => return self.in_log(outcome, *is_next),
            AtOffset::Unrouted(_) => (NOT_SELECTED, format!("No route takes the topic {}.", partition.topic)),
            AtOffset::Unwritten => (
                NOT_WRITTEN,
                format!("The next record written to {partition} will get the offset {written}."),
            ),
            AtOffset::Unstable => (
                OPEN_TRANSACTION,
                format!(
                    "A transaction that began at offset {end} is still open, and the connector \
                     reads nothing from there on until it ends. If this offset belongs to it, its \
                     record is sent only if the transaction commits."
                ),
            ),
            AtOffset::Aborted(_) => (
                ABORTED,
                "Its producer's transaction was aborted, and such records are never sent.".into(),
            ),
            AtOffset::Gap { compacted: Some(false) } => (
                TRANSACTION_MARKER,
                "No record is here, and the topic is not compacted. Unless it once was, this \
                 offset holds the marker that ends a transaction, which is never sent."
                    .into(),
            ),
            AtOffset::Gap { compacted: Some(true) } => (
                REMOVED_BY_COMPACTION,
                "No record is here, and the topic is compacted. If its producers use transactions, \
                 this may instead be a transaction marker: Kafka shows a reader the same gap for both."
                    .into(),
            ),
            AtOffset::Gap { compacted: None } => (
                NO_RECORD,
                "Either compaction removed the record, or this is a transaction marker. The \
                 topic's cleanup.policy can't be read (that needs DescribeConfigs), and Kafka \
                 shows a reader the same gap for both."
                    .into(),
            ),
            AtOffset::Expired => (
                REMOVED_BY_RETENTION,
                format!(
                    "The log of {partition} now starts at {oldest}. Retention removed what came \
                     before, or somebody deleted it."
                ),
            ),
        };
        self.say(note);
        if self.evidence.is_gone() { self.gone(verdict) } else { verdict }
    }

    /// The record is no longer in the log, and may have been read while it was.
    fn gone(&mut self, verdict: Verdict) -> Verdict {
        if self.copy() {
            return IN_POISON_TOPIC;
        }
        match (self.config.engine.source.group(), self.evidence.offsets.committed) {
            (None, _) => self.no_group(),
            (Some(group), Some(at)) if self.evidence.is_passed() => {
                self.may_be_logged = self.policy() == Some(&OnPoison::Log);
                self.say(format!(
                    "The group {group} has committed {at}, past it. Kafka can't tell whether the \
                     record was read before it went: look for it in Duraton."
                ));
            }
            (Some(group), _) => self.say(format!(
                "The group {group} has no commit past it, so it was not delivered, unless just \
                 before a stop or before a reset."
            )),
        }
        let shape = self.route.map(|route| &route.shape);
        if shape.is_some_and(|shape| shape.dedupe_id.is_some()) {
            self.say("Its dedupe id comes from a template, and can't be made without the record.");
        } else if shape.is_some_and(|shape| shape.split.is_some()) {
            self.say("It would be split, and its parts' ids can't be made without the record.");
        }
        verdict
    }

    fn in_log(&mut self, outcome: &Outcome, is_next: bool) -> Verdict {
        let offsets = &self.evidence.offsets;
        let left_out = leaves_out(&self.config.engine.source, &offsets.partition);
        if left_out {
            self.say(format!("These settings do not read {}.", offsets.partition));
        }
        let verdict = match self.config.engine.source.group() {
            _ if left_out && !self.evidence.is_passed() => return NOT_SELECTED,
            Some(group) if !self.evidence.is_passed() => {
                return self.ahead(group, outcome, is_next);
            }
            _ if self.copy() => return IN_POISON_TOPIC,
            Some(group) => self.passed(group, outcome),
            None => {
                self.no_group();
                IN_LOG
            }
        };
        self.shaping(outcome);
        if verdict == COMMITTED {
            self.say(
                "A commit also passes the records that --from or a reset skipped, and the \
                 connector may have had other settings then.",
            );
        }
        match outcome {
            Outcome::Filtered(_) => FILTERED,
            Outcome::Poison(_) => WOULD_BE_POISON,
            Outcome::Split(made) if made.first_failure().is_some() => WOULD_BE_POISON,
            Outcome::Deliver(_) | Outcome::Split(_) | Outcome::Unavailable(_) => verdict,
        }
    }

    fn ahead(&mut self, group: &str, outcome: &Outcome, is_next: bool) -> Verdict {
        let offsets = &self.evidence.offsets;
        let (next, before) = (offsets.next, self.evidence.offset.0 - offsets.next.0);
        self.notes.extend(offsets.notes());
        self.say(match offsets.committed {
            Some(at) => format!("The group {group} has committed {at}."),
            None => format!("The group {group} has no commit here, and would start at {next}."),
        });
        let verdict = if before < 0 {
            self.say("--from skips it. To have it sent, reset the partition to its offset.");
            BEFORE_START
        } else if is_next {
            self.say(
                "It is the first record that is not committed, and may be in flight now. If it \
                 stays so, the connector is stopped, paused, halted or stalled: status says which.",
            );
            NEXT_IN_LINE
        } else {
            self.say(format!(
                "It waits behind up to {}. A running connector may be ahead of its commit.",
                counted(before, "record")
            ));
            NOT_REACHED
        };
        self.shaping(outcome);
        if let Some(Search::Found { .. }) = self.evidence.search {
            self.copy();
        }
        verdict
    }

    fn passed(&mut self, group: &str, outcome: &Outcome) -> Verdict {
        let offsets = &self.evidence.offsets;
        let at = offsets.committed.unwrap_or(offsets.next);
        self.notes.extend(offsets.notes());
        self.say(match self.evidence.is_in_offset_map() {
            true => format!("The group {group} has committed {at}, and lists this record as done."),
            false => format!("The group {group} has committed {at}, past it."),
        });
        let logs = self.policy() == Some(&OnPoison::Log);
        let has_orders = offsets.resume.status.is_some_and(|status| status.orders.is_some());
        self.may_be_logged = (logs || has_orders) && !matches!(outcome, Outcome::Filtered(_));
        if let Outcome::Deliver(_) | Outcome::Split(_) = outcome {
            self.say(match (self.policy(), &self.evidence.search) {
                (Some(OnPoison::Log), _) => {
                    "Under commit-and-log that means accepted by Duraton, or refused and logged. \
                     Look up the dedupe id in Duraton, or search the connector's log."
                }
                (Some(OnPoison::Halt), _) | (_, Some(Search::Absent { trimmed: false })) if has_orders => {
                    "That means accepted by Duraton, or set aside with skip and logged. Look up the \
                     dedupe id in Duraton, or search the connector's log."
                }
                (Some(OnPoison::Halt), _) => {
                    "Under halt that means accepted by Duraton: look up the dedupe id there."
                }
                (_, Some(Search::Absent { trimmed: false })) => {
                    "With no copy, that means accepted by Duraton: look up the dedupe id there."
                }
                _ => {
                    "That means accepted by Duraton, or refused and copied to the poison topic. \
                     Look up the dedupe id in Duraton."
                }
            });
            if sink_of(group).is_some() {
                self.say(
                    "If Kafka Connect read it, it had the sink's dedupe id or none, and the sink's \
                     errors.tolerance decided what became of a failure.",
                );
            }
        }
        COMMITTED
    }

    fn no_group(&mut self) {
        self.say("With no group (-G) there is no commit to tell whether it has been read.");
    }

    fn shaping(&mut self, outcome: &Outcome) {
        let then = match self.policy() {
            Some(OnPoison::Log) | None => "logs it and goes on",
            Some(OnPoison::Produce { .. }) => "copies it to the poison topic",
            Some(OnPoison::Halt) => "halts at it",
        };
        match outcome {
            Outcome::Deliver(_) => {}
            Outcome::Split(made) => {
                self.say(format!("With these settings it is split into {}.", counted(made.parts.len(), "part")));
                if let Some((index, why)) = made.first_failure() {
                    self.say(format!(
                        "Part {index} can't be made into an event, so the connector sends the others, \
                         and {then}: {why}."
                    ));
                }
            }
            Outcome::Filtered(why) => self.say(format!("With these settings it is dropped: {why}.")),
            Outcome::Poison(why) => self.say(format!(
                "With these settings it would be poison, so the connector {then}: {why}."
            )),
            Outcome::Unavailable(failure) => self.say(format!(
                "What these settings make of it is unknown, since it can't be decoded now: {failure}."
            )),
        }
    }

    /// Tells of the search, and returns whether it found a copy.
    fn copy(&mut self) -> bool {
        let Some(search) = &self.evidence.search else { return false };
        self.say(match search {
            Search::Found { partition, offset, provenance } => format!(
                "The poison topic has a copy at {partition}:{offset}. {} Kafka does not record whether replay has \
                 sent it since.",
                match (provenance.status, provenance.reason.trim_end_matches('.')) {
                    (_, why) if let Some(sink) = &provenance.sink => {
                        format!("It is a dead letter of the Kafka Connect sink {sink}: {why}.")
                    }
                    // The reason begins with the status.
                    (Some(_), why) => format!("Duraton refused it with {why}."),
                    (None, why) if why.starts_with(SKIP_REASON) => format!("It was {why}."),
                    (None, why) => format!("It could not be made into an event: {why}."),
                }
            ),
            Search::Uncertain { partition, offset, sink: Some(sink) } => format!(
                "The Kafka Connect sink {sink} has a dead letter of it at {partition}:{offset}. That \
                 counts only if this group was that sink's, and then replay --sink sends it."
            ),
            Search::Uncertain { partition, offset, sink: None } => format!(
                "The record at {partition}:{offset} has the same key, value and timestamp, but does not \
                 say where it came from. Kafka Connect writes such a dead letter with its context headers off."
            ),
            Search::Absent { trimmed: false } => "The poison topic holds no copy of it.".into(),
            Search::Absent { trimmed: true } => {
                "The poison topic holds no copy of it now, but has lost its oldest records, or is compacted.".into()
            }
            Search::CutShort { read } => format!(
                "The search of the poison topic was cut short after {}, so a copy may be there. \
                 Raise explain's --search-limit to search further.",
                counted(*read, "record")
            ),
            Search::Failed(why) => {
                format!("The poison topic can't be searched, so a copy may be there: {why}.")
            }
        });
        if let Search::Found { provenance: Provenance { parts: Some(parts), .. }, .. } = search {
            self.say(format!("The parts that were not accepted are {}.", parts.list()));
        }
        matches!(search, Search::Found { .. })
    }

    /// What the connector's log says of the record, if it was logged as poison.
    fn log_search(&self) -> Option<String> {
        let (Partition { topic, index }, offset) =
            (&self.evidence.offsets.partition, self.evidence.offset);
        let pattern = format!("poison record.* topic={topic} partition={index} offset={offset}\\b");
        self.may_be_logged.then_some(pattern)
    }

    /// The key and the value, where they may be shown.
    fn contents(&self) -> Option<(Option<String>, Option<String>)> {
        let record = self.evidence.record().filter(|_| self.config.engine.log_payloads)?;
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into();
        Some((record.key.as_ref().map(text), record.value.as_ref().map(text)))
    }

    fn text(&self, Verdict(_, style, words): Verdict) -> String {
        let evidence = self.evidence;
        let place = format!("{}:{}", evidence.offsets.partition, evidence.offset);
        let mut text = format!("{}  {}\n", paint(STRONG, place), paint(style, words));
        text.extend(self.notes.iter().map(|note| paragraph("  ", note)));
        let (key, payload) = self.contents().unzip();
        let facts = [
            ("timestamp ", evidence.record().and_then(|record| time(record.timestamp))),
            ("route     ", self.route.and_then(|route| route.engine.name.clone())),
            match &evidence.dedupe_ids[..] {
                [first, _, _, .., last] => ("dedupe ids", Some(format!("{first} to {last}"))),
                ids @ [_, _, ..] => ("dedupe ids", Some(ids.join(", "))),
                ids => ("dedupe id ", ids.first().cloned()),
            },
            ("log search", self.log_search().map(|pattern| format!("grep '{pattern}'"))),
            ("key       ", key.flatten()),
            ("payload   ", payload.map(|it| it.unwrap_or("(none: a tombstone)".into()))),
        ];
        let facts = String::from_iter(facts.into_iter().filter_map(|(name, value)| {
            Some(format!("  {}  {}\n", paint(FAINT, name), escaped(&value?)))
        }));
        if facts.is_empty() { text } else { format!("{text}\n{facts}") }
    }

    fn json(&self, Verdict(verdict, ..): Verdict) -> String {
        let (evidence, offsets) = (self.evidence, &self.evidence.offsets);
        let (outcome, reason) = match &evidence.found {
            AtOffset::Record { outcome, .. } => match outcome {
                Outcome::Split(made) if let Some((index, why)) = made.first_failure() => {
                    (Some("poison"), Some(format!("{why} (part {index})")))
                }
                Outcome::Deliver(_) | Outcome::Split(_) => (Some("deliver"), None),
                Outcome::Filtered(why) => (Some("filtered"), Some(why.to_string())),
                Outcome::Poison(why) => (Some("poison"), Some(why.clone())),
                Outcome::Unavailable(failure) => (None, Some(failure.to_string())),
            },
            _ => (None, None),
        };
        let (search, copy) = match &evidence.search {
            None => (None, None),
            Some(Search::Absent { .. }) => (Some("absent"), None),
            Some(Search::Uncertain { .. }) => (Some("uncertain"), None),
            Some(Search::CutShort { .. }) => (Some("cut-short"), None),
            Some(Search::Failed(_)) => (Some("failed"), None),
            Some(Search::Found { partition, offset, provenance }) => {
                let mut copy = json!({
                    "topic": *partition.topic,
                    "partition": partition.index,
                    "offset": offset.0,
                    "status": provenance.status,
                    "reason": provenance.reason,
                });
                if let Some(parts) = provenance.parts.as_ref().map(RefusedParts::list) {
                    copy["parts"] = parts.into();
                }
                if let Some(sink) = provenance.sink.as_deref() {
                    copy["sink"] = sink.into();
                }
                (Some("found"), Some(copy))
            }
        };
        let mut object = json!({
            "topic": *offsets.partition.topic,
            "partition": offsets.partition.index,
            "offset": evidence.offset.0,
            "verdict": verdict,
            "notes": self.notes,
            "group": self.config.engine.source.group(),
            "oldest": offsets.oldest.0,
            "committed": offsets.committed.map(|at| at.0),
            "end": offsets.end.0,
            "timestamp": evidence.record().and_then(|record| time(record.timestamp)),
            "outcome": outcome,
            "reason": reason,
            "dedupeId": evidence.dedupe_ids.first(),
            "logSearch": self.log_search(),
            "poisonSearch": search,
            "poisonCopy": copy,
        });
        if let Some(route) = self.route.and_then(|route| route.engine.name.as_deref()) {
            object["route"] = route.into();
        }
        if let AtOffset::Record { outcome: Outcome::Split(_), .. } = evidence.found {
            object["dedupeIds"] = evidence.dedupe_ids.clone().into();
        }
        if let Some((key, payload)) = self.contents() {
            object["key"] = key.into();
            object["payload"] = payload.into();
        }
        json_line(&object)
    }
}
