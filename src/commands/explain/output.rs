//! What `explain` prints: a verdict with its grounds, as text or as JSON.

use clap::builder::styling::Style;
use serde_json::{Value, json};

use super::copies::Search;
use super::evidence::{Evidence, Slot};
use super::verdict::{Finding, Verdict};
use crate::commands::output::{
    BAD, FAINT, GOOD, STRONG, WAITING, json_line, paint, paragraph, print, time,
};
use crate::config::Config;
use crate::event::Outcome;
use crate::telemetry::escaped;

/// Returns the exit status.
pub(super) fn show(config: &Config, evidence: &Evidence, finding: &Finding, as_json: bool) -> u8 {
    let shown = evidence.record().filter(|_| config.engine.log_payloads);
    let as_text = |bytes: &Option<Vec<u8>>| Some(String::from_utf8_lossy(bytes.as_ref()?).into());
    let contents = shown.map(|record| (as_text(&record.key), as_text(&record.value)));
    match as_json {
        true => print(&json_line(&object(config, evidence, finding, contents))),
        false => print(&text(evidence, finding, contents)),
    }
}

/// The key and the value, where they may be shown.
type Contents = Option<(Option<String>, Option<String>)>;

fn headline(verdict: Verdict) -> (Style, &'static str) {
    match verdict {
        Verdict::NotWritten => (WAITING, "not written yet"),
        Verdict::OpenTransaction => (WAITING, "in or behind an open transaction"),
        Verdict::RemovedByRetention => (BAD, "removed by retention"),
        Verdict::RemovedByCompaction => (WAITING, "removed by compaction, or a transaction marker"),
        Verdict::Aborted => (WAITING, "aborted"),
        Verdict::TransactionMarker => (WAITING, "a transaction marker"),
        Verdict::NoRecord => (WAITING, "no record at this offset"),
        Verdict::NotSelected => (BAD, "not read by these settings"),
        Verdict::BeforeStart => (BAD, "before the group's start"),
        Verdict::NotReached => (WAITING, "not reached yet"),
        Verdict::NextInLine => (WAITING, "next in line"),
        Verdict::Filtered => (WAITING, "dropped by these settings"),
        Verdict::WouldBePoison => (BAD, "would be poison"),
        Verdict::InPoisonTopic => (BAD, "in the poison topic"),
        Verdict::Committed => (GOOD, "committed"),
        Verdict::InLog => (GOOD, "in the log"),
    }
}

fn text(evidence: &Evidence, finding: &Finding, contents: Contents) -> String {
    let place = format!("{}:{}", evidence.standing.partition, evidence.offset);
    let (style, words) = headline(finding.verdict);
    let mut text = format!("{}  {}\n", paint(STRONG, place), paint(style, words));
    text.extend(finding.notes.iter().map(|note| paragraph("  ", note)));
    let (key, payload) =
        contents.map(|(key, value)| (key, value.unwrap_or("(none: a tombstone)".into()))).unzip();
    let facts = [
        ("timestamp ", evidence.record().and_then(|record| time(record.timestamp))),
        ("dedupe id ", evidence.dedupe_id.clone()),
        ("log search", finding.log_search.as_ref().map(|pattern| format!("grep '{pattern}'"))),
        ("key       ", key.flatten()),
        ("payload   ", payload),
    ];
    let facts = String::from_iter(facts.into_iter().filter_map(|(name, value)| {
        Some(format!("  {}  {}\n", paint(FAINT, name), escaped(&value?)))
    }));
    if facts.is_empty() { text } else { format!("{text}\n{facts}") }
}

fn object(config: &Config, evidence: &Evidence, finding: &Finding, contents: Contents) -> Value {
    let standing = &evidence.standing;
    let (outcome, reason) = match &evidence.slot {
        Slot::Held { outcome, .. } => match outcome {
            Outcome::Deliver(_) => (Some("deliver"), None),
            Outcome::Skip(why) => (Some("filtered"), Some(why.to_string())),
            Outcome::Poison(why) => (Some("poison"), Some(why.clone())),
            Outcome::Unavailable(failure) => (None, Some(failure.to_string())),
        },
        _ => (None, None),
    };
    let (search, copy) = match &evidence.search {
        None => (None, None),
        Some(Search::Absent { .. }) => (Some("absent"), None),
        Some(Search::CutShort { .. }) => (Some("cut-short"), None),
        Some(Search::Failed(_)) => (Some("failed"), None),
        Some(Search::Found { partition, offset, provenance }) => {
            let copy = json!({
                "topic": *partition.topic,
                "partition": partition.index,
                "offset": offset.0,
                "status": provenance.status,
                "reason": provenance.reason,
            });
            (Some("found"), Some(copy))
        }
    };
    let mut object = json!({
        "topic": *standing.partition.topic,
        "partition": standing.partition.index,
        "offset": evidence.offset.0,
        "verdict": finding.verdict,
        "notes": finding.notes,
        "group": config.engine.source.group(),
        "oldest": standing.oldest.0,
        "committed": standing.committed.map(|at| at.0),
        "end": standing.end.0,
        "timestamp": evidence.record().and_then(|record| time(record.timestamp)),
        "outcome": outcome,
        "reason": reason,
        "dedupeId": evidence.dedupe_id,
        "logSearch": finding.log_search,
        "poisonSearch": search,
        "poisonCopy": copy,
    });
    if let Some((key, payload)) = contents {
        object["key"] = key.into();
        object["payload"] = payload.into();
    }
    object
}
