//! What `replay` shows: the progress bar, and the summary as text or JSON.

use jiff::Timestamp;
use serde_json::json;

use super::Ending;
use super::choice::Skip;
use super::pass::State;
use super::tally::Tally;
use crate::commands::output::{BAD, FAINT, GOOD, STRONG, WAITING, paint, print};
use crate::telemetry::escaped;

const BAR_WIDTH: u64 = 24;

/// Each with its name in JSON and its words. Other times go uncounted, as most are never read.
const SKIPS: [(Skip, &str, &str); 3] = [
    (Skip::OtherSource, "otherSource", "from other topics or partitions"),
    (Skip::OtherStatus, "otherStatus", "with another status"),
    (Skip::NotACopy, "notACopy", "without readable duraton.* headers"),
];

pub(super) fn bar(state: &State) -> String {
    if !state.counted {
        return format!("counting the copies: {} read", state.read);
    }
    let (done, total) = (state.done(), state.chosen.total());
    let filled = (done * BAR_WIDTH).checked_div(total).unwrap_or(BAR_WIDTH);
    let bar = String::from_iter((0..BAR_WIDTH).map(|at| if at < filled { '#' } else { '-' }));
    let retrying = state.in_hand.as_ref().filter(|(.., trouble)| trouble.has_failed());
    let retrying =
        retrying.map(|(partition, offset, _)| format!(", retrying {partition}:{offset}"));
    let refused = state.refused.total();
    format!("[{bar}] {done}/{total}, {refused} refused{}", retrying.unwrap_or_default())
}

pub(super) struct Summary<'a> {
    pub topic: &'a str,
    pub state: &'a State,
    pub ending: Ending,
    pub dry_run: bool,
    /// Where to go on, in epoch milliseconds. `None` is the beginning.
    pub since: Option<i64>,
}

impl Summary<'_> {
    /// Returns the exit status of the write.
    pub(super) fn print(&self, as_json: bool) -> u8 {
        let text = if as_json { escaped(&self.json()) } else { self.text().join("\n") };
        print(&(text + "\n"))
    }

    fn since(&self) -> Option<String> {
        Some(format!("{:.3}", Timestamp::from_millisecond(self.since?).ok()?))
    }

    fn json(&self) -> String {
        let state = self.state;
        let mut object = json!({
            "poisonTopic": self.topic,
            "dryRun": self.dry_run,
            "complete": self.ending == Ending::Finished,
            "selected": state.chosen.total(),
            "reasons": if self.dry_run { &state.chosen } else { &state.refused }.groups(),
        });
        for (skip, name, _) in SKIPS {
            object["skipped"][name] = state.skipped[skip as usize].into();
        }
        if !self.dry_run {
            object["accepted"] = state.accepted.into();
            object["filtered"] = state.filtered.into();
            object["refused"] = state.refused.total().into();
            object["since"] = self.since().into();
        }
        object.to_string()
    }

    fn text(&self) -> Vec<String> {
        let (state, topic) = (self.state, self.topic);
        let (done, total) = (state.done(), state.chosen.total());
        let copies = format!("{total} {} in {topic}", if total == 1 { "copy" } else { "copies" });
        let count = |style, count: u64, what: &str| match count {
            0 => format!("0 {what}"),
            _ => paint(style, format!("{count} {what}")),
        };
        let outcomes = [
            count(GOOD, state.accepted, "accepted"),
            count(WAITING, state.filtered, "filtered"),
            count(BAD, state.refused.total(), "refused again"),
        ]
        .join(", ");
        let mut lines = vec![match self.ending {
            _ if !state.counted => {
                format!("Stopped while counting, at {copies}. Nothing was sent.")
            }
            _ if self.dry_run => format!("Would replay {copies}. Nothing was sent."),
            Ending::Finished => format!("Replayed {copies}: {outcomes}."),
            _ => format!("Stopped after {done} of {copies}: {outcomes}."),
        }];
        let skipped = SKIPS.map(|(skip, _, words)| (state.skipped[skip as usize], words));
        let skipped = skipped.iter().filter(|(count, _)| *count > 0);
        let skipped = Vec::from_iter(skipped.map(|(count, words)| format!("{count} {words}")));
        if !skipped.is_empty() {
            lines.push(format!("Skipped {}.", skipped.join(", ")));
        }
        lines.extend(table(if self.dry_run { &state.chosen } else { &state.refused }));
        if !self.dry_run {
            lines.push(match self.since() {
                Some(time) => {
                    let flag = paint(STRONG, format!("--since {time}"));
                    format!("\nTo go on from here, run it again with {flag}")
                }
                None => "\nTo go on from here, run it again as it is.".into(),
            });
        }
        lines
    }
}

fn table(tally: &Tally) -> Vec<String> {
    if tally.total() == 0 {
        return Vec::new();
    }
    let rows = tally.groups().into_iter().map(|group| {
        let status = group.status.map_or("none".into(), |status| status.to_string());
        let reason = group.reason.map_or_else(|| paint(FAINT, "(other reasons)"), escaped);
        format!("{:>8}  {status:<6}  {reason}", group.count)
    });
    [String::new(), paint(FAINT, "  COPIES  STATUS  REASON")].into_iter().chain(rows).collect()
}
