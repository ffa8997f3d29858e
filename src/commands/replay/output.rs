//! What `replay` shows: the progress bar, and the summary as text or JSON.

use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use serde_json::json;

use super::backlog::Tally;
use super::pass::{LeftOut, State};
use crate::commands::output::{
    BAD, FAINT, GOOD, Line, PLAIN, STRONG, Table, WAITING, paint, print,
};
use crate::record::{Offset, Partition};
use crate::telemetry::escaped;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Finished,
    Interrupted,
    Failed,
}

/// Each with its name in JSON and its words. Other times go uncounted, as most are never read.
const LEFT_OUT: [(LeftOut, &str, &str); 3] = [
    (LeftOut::OtherSource, "otherSource", "from other topics or partitions"),
    (LeftOut::OtherStatus, "otherStatus", "with another status"),
    (LeftOut::NotACopy, "notACopy", "without readable duraton.* headers"),
];

pub(super) fn draw(bar: &ProgressBar, state: &State, retrying: Option<(Partition, Offset)>) {
    let template = match state.counted {
        true => "[{bar:24}] {pos}/{len}, {wide_msg}",
        false => "counting the copies: {pos} read",
    };
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style.progress_chars("#-"));
    }
    bar.update(|bar| {
        bar.set_len(state.chosen.total());
        bar.set_pos(if state.counted { state.done() } else { state.read });
    });
    let retrying = retrying.map(|(partition, offset)| format!(", retrying {partition}:{offset}"));
    bar.set_message(format!("{} refused{}", state.refused.total(), retrying.unwrap_or_default()));
}

pub(super) struct Summary<'a> {
    pub topics: &'a [String],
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
            "poisonTopic": self.topics.first().filter(|_| self.topics.len() == 1),
            "poisonTopics": self.topics,
            "dryRun": self.dry_run,
            "complete": self.ending == Ending::Finished,
            "selected": state.chosen.total(),
            "reasons": if self.dry_run { &state.chosen } else { &state.refused }.groups(),
        });
        for (why, name, _) in LEFT_OUT {
            object["skipped"][name] = state.left_out[why as usize].into();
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
        let (state, topic) = (self.state, self.topics.join(", "));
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
        let left_out = LEFT_OUT.map(|(why, _, words)| (state.left_out[why as usize], words));
        let left_out = left_out.iter().filter(|(count, _)| *count > 0);
        let left_out = Vec::from_iter(left_out.map(|(count, words)| format!("{count} {words}")));
        if !left_out.is_empty() {
            lines.push(format!("Left out {}.", left_out.join(", ")));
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

fn table(tally: &Tally) -> Option<String> {
    if tally.total() == 0 {
        return None;
    }
    let rows = tally.groups().into_iter().map(|group| {
        let status = group.status.map_or("none".into(), |status| status.to_string());
        let (style, reason) = group.reason.map_or((FAINT, "(other reasons)"), |it| (PLAIN, it));
        Line::cells(PLAIN, [group.count.to_string(), status]).and(style, reason)
    });
    let mut table = Table { indent: "  ", ..Table::new(&["COPIES", "STATUS", "REASON"], 0..1) };
    table.rows.extend(rows);
    Some(format!("\n{}", table.to_string().trim_end()))
}
