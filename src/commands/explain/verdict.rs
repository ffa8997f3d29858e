//! Draws from the evidence what it shows, and says what it leaves open.

use serde::Serialize;

use super::copies::Search;
use super::evidence::{Evidence, Slot};
use crate::commands::group_offsets::{Standing, leaves_out};
use crate::commands::output::counted;
use crate::config::{Config, OnPoison};
use crate::event::Outcome;

/// The names are what `--json` prints.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verdict {
    NotWritten,
    OpenTransaction,
    RemovedByRetention,
    RemovedByCompaction,
    Aborted,
    TransactionMarker,
    NoRecord,
    NotSelected,
    BeforeStart,
    NotReached,
    NextInLine,
    Filtered,
    WouldBePoison,
    InPoisonTopic,
    Committed,
    InLog,
}

pub(super) struct Finding {
    pub verdict: Verdict,
    pub notes: Vec<String>,
    /// What the connector's log says of the record, if it was logged as poison.
    pub log_search: Option<String>,
}

pub(super) fn judge(config: &Config, evidence: &Evidence) -> Finding {
    let mut case = Case { config, evidence, notes: Vec::new(), may_be_logged: false };
    let verdict = case.verdict();
    let partition = &evidence.standing.partition;
    let log_search = case.may_be_logged.then(|| {
        let (topic, index, offset) = (&partition.topic, partition.index, evidence.offset);
        format!("poison record.* topic={topic} partition={index} offset={offset}\\b")
    });
    Finding { verdict, notes: case.notes, log_search }
}

struct Case<'a> {
    config: &'a Config,
    evidence: &'a Evidence,
    notes: Vec<String>,
    may_be_logged: bool,
}

impl Case<'_> {
    fn say(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    fn verdict(&mut self) -> Verdict {
        let Standing { partition, oldest, end, written, .. } = &self.evidence.standing;
        let (verdict, note) = match &self.evidence.slot {
            Slot::Held { outcome, is_next, .. } => return self.held(outcome, *is_next),
            Slot::Unwritten => (
                Verdict::NotWritten,
                format!("The next record written to {partition} will get the offset {written}."),
            ),
            Slot::Unstable => (
                Verdict::OpenTransaction,
                format!(
                    "A transaction that began at offset {end} is still open, and the connector \
                     reads nothing from there on until it ends. If this offset belongs to it, its \
                     record is sent only if the transaction commits."
                ),
            ),
            Slot::Aborted(_) => (
                Verdict::Aborted,
                "Its producer's transaction was aborted, and such records are never sent.".into(),
            ),
            Slot::Gap { compacted: Some(false) } => (
                Verdict::TransactionMarker,
                "No record is here, and the topic is not compacted. Unless it once was, this \
                 offset holds the marker that ends a transaction, which is never sent."
                    .into(),
            ),
            Slot::Gap { compacted: Some(true) } => (
                Verdict::RemovedByCompaction,
                "No record is here, and the topic is compacted. If its producers use transactions, \
                 this may instead be a transaction marker: Kafka shows a reader the same gap for both."
                    .into(),
            ),
            Slot::Gap { compacted: None } => (
                Verdict::NoRecord,
                "Either compaction removed the record, or this is a transaction marker. The \
                 topic's cleanup.policy can't be read (that needs DescribeConfigs), and Kafka \
                 shows a reader the same gap for both."
                    .into(),
            ),
            Slot::Expired => (
                Verdict::RemovedByRetention,
                format!(
                    "The log of {partition} now starts at {oldest}. Retention removed what came \
                     before, or somebody deleted it."
                ),
            ),
        };
        self.say(note);
        match verdict {
            Verdict::RemovedByRetention | Verdict::RemovedByCompaction | Verdict::NoRecord => {
                self.gone(verdict)
            }
            _ => verdict,
        }
    }

    /// The record is no longer in the log, and may have been read while it was.
    fn gone(&mut self, verdict: Verdict) -> Verdict {
        if self.copy() {
            return Verdict::InPoisonTopic;
        }
        match (self.config.engine.source.group(), self.evidence.standing.committed) {
            (None, _) => self.no_group(),
            (Some(group), Some(at)) if self.evidence.is_passed() => {
                self.may_be_logged = self.config.engine.on_poison == OnPoison::Log;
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
        if self.config.shape.dedupe_id.is_some() {
            self.say("Its dedupe id comes from a template, and can't be made without the record.");
        }
        verdict
    }

    fn held(&mut self, outcome: &Outcome, is_next: bool) -> Verdict {
        let standing = &self.evidence.standing;
        let left_out = leaves_out(&self.config.engine.source, &standing.partition);
        if left_out {
            self.say(format!("These settings do not read {}.", standing.partition));
        }
        let verdict = match self.config.engine.source.group() {
            _ if left_out && !self.evidence.is_passed() => return Verdict::NotSelected,
            Some(group) if !self.evidence.is_passed() => {
                return self.ahead(group, outcome, is_next);
            }
            _ if self.copy() => return Verdict::InPoisonTopic,
            Some(group) => self.passed(group, outcome),
            None => {
                self.no_group();
                Verdict::InLog
            }
        };
        self.shaping(outcome);
        if verdict == Verdict::Committed {
            self.say(
                "A commit also passes the records that --from or a reset skipped, and the \
                 connector may have had other settings then.",
            );
        }
        match outcome {
            Outcome::Skip(_) => Verdict::Filtered,
            Outcome::Poison(_) => Verdict::WouldBePoison,
            Outcome::Deliver(_) | Outcome::Unavailable(_) => verdict,
        }
    }

    fn ahead(&mut self, group: &str, outcome: &Outcome, is_next: bool) -> Verdict {
        let standing = &self.evidence.standing;
        let (next, before) = (standing.next, self.evidence.offset.0 - standing.next.0);
        self.notes.extend(standing.surprises());
        self.say(match standing.committed {
            Some(at) => format!("The group {group} has committed {at}."),
            None => format!("The group {group} has no commit here, and would start at {next}."),
        });
        let verdict = if before < 0 {
            self.say("--from skips it. To have it sent, reset the partition to its offset.");
            Verdict::BeforeStart
        } else if is_next {
            self.say(
                "It is the first record that is not committed, and may be in flight now. If it \
                 stays so, the connector is stopped, paused, halted or stalled: status says which.",
            );
            Verdict::NextInLine
        } else {
            self.say(format!(
                "It waits behind up to {}. A running connector may be ahead of its commit.",
                counted(before, "record")
            ));
            Verdict::NotReached
        };
        self.shaping(outcome);
        if let Some(Search::Found { .. }) = self.evidence.search {
            self.copy();
        }
        verdict
    }

    fn passed(&mut self, group: &str, outcome: &Outcome) -> Verdict {
        let standing = &self.evidence.standing;
        let at = standing.committed.unwrap_or(standing.next);
        self.notes.extend(standing.surprises());
        self.say(format!("The group {group} has committed {at}, past it."));
        let logs = self.config.engine.on_poison == OnPoison::Log;
        self.may_be_logged = logs && !matches!(outcome, Outcome::Skip(_));
        if let Outcome::Deliver(_) = outcome {
            self.say(match (&self.config.engine.on_poison, &self.evidence.search) {
                (OnPoison::Log, _) => {
                    "Under commit-and-log that means accepted by Duraton, or refused and logged. \
                     Look up the dedupe id in Duraton, or search the connector's log."
                }
                (OnPoison::Halt, _) => {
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
        }
        Verdict::Committed
    }

    fn no_group(&mut self) {
        self.say("With no group (-G) there is no commit to tell whether it has been read.");
    }

    fn shaping(&mut self, outcome: &Outcome) {
        let then = match &self.config.engine.on_poison {
            OnPoison::Log => "logs it and goes on",
            OnPoison::Produce { .. } => "copies it to the poison topic",
            OnPoison::Halt => "halts at it",
        };
        match outcome {
            Outcome::Deliver(_) => {}
            Outcome::Skip(why) => self.say(format!("With these settings it is dropped: {why}.")),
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
                    // The reason begins with the status.
                    (Some(_), why) => format!("Duraton refused it with {why}."),
                    (None, why) => format!("It could not be made into an event: {why}."),
                }
            ),
            Search::Absent { trimmed: false } => "The poison topic holds no copy of it.".into(),
            Search::Absent { trimmed: true } => {
                "The poison topic holds no copy of it now, but has lost its oldest records, or is compacted.".into()
            }
            Search::CutShort { read } => format!(
                "The search of the poison topic was cut short after {}, so a copy may be there. \
                 Raise --search-limit to search further.",
                counted(*read, "record")
            ),
            Search::Failed(why) => {
                format!("The poison topic can't be searched, so a copy may be there: {why}.")
            }
        });
        matches!(search, Search::Found { .. })
    }
}
