//! What `replay` shows: the progress bar, and the summary as text or JSON.

use jiff::Timestamp;
use serde_json::json;

use super::backlog::Tally;
use super::pass::State;
use crate::commands::output::{
    BAD, FAINT, GOOD, Line, PLAIN, STRONG, Table, WAITING, counted, paint, paragraph, print,
};
use crate::record::{Offset, Partition};
use crate::telemetry::escaped;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Finished,
    Interrupted,
    Failed,
}

const WITHOUT_HEADERS: &str = "A record with neither duraton.* nor __connect.errors.* headers does \
    not say where it came from, and stays in the topic. Kafka Connect writes such dead letters unless \
    errors.deadletterqueue.context.headers.enable is true. To send them, name their topic to backfill \
    with -t, and their event with --event-name. That sends every record of the topic under a new \
    dedupe id, also other sinks' and those that replay takes, so bound it with --from and --until.";

const STOP_THE_SINK: &str = "A dead letter has its original's time, so that --since can pass over \
    those that a sink writes from now on.";

/// Each count with its name in JSON and its words.
fn left_out(state: &State) -> [(u64, &'static str, String); 4] {
    [
        (state.other_source, "otherSource", "from other topics or partitions".into()),
        (state.other_sinks.letters, "otherSink", format!("of {} (see --sink)", state.other_sinks)),
        (state.other_status, "otherStatus", "with another status".into()),
        (state.not_a_copy, "notACopy", "without readable headers".into()),
    ]
}

pub(super) fn draw(state: &State, retrying: Option<(Partition, Offset)>) {
    let template = match state.counted {
        true => "[{bar:24}] {pos}/{len}, {wide_msg}",
        false => "counting the copies: {pos} read",
    };
    let bar = crate::telemetry::progress_as(template);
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
        for (count, name, _) in left_out(state) {
            object["skipped"][name] = count.into();
        }
        if state.sinks.letters + state.other_sinks.letters > 0 {
            object["connect"] = json!({
                "selected": state.sinks.letters,
                "sinks": state.sinks.names,
                "otherSinks": state.other_sinks.names,
            });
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
        let prose = |text: &str| paragraph("", text).trim_end().to_owned();
        if state.sinks.letters > 0 {
            let letters = counted(state.sinks.letters, "dead letter");
            lines.push(prose(&format!("That includes {letters} of {}.", state.sinks)));
        }
        let left_out = left_out(state).into_iter().filter(|(count, ..)| *count > 0);
        let left_out = Vec::from_iter(left_out.map(|(count, _, words)| format!("{count} {words}")));
        if !left_out.is_empty() {
            lines.push(prose(&format!("Left out {}.", left_out.join(", "))));
        }
        lines.extend((state.not_a_copy > 0).then(|| prose(WITHOUT_HEADERS)));
        lines.extend(table(if self.dry_run { &state.chosen } else { &state.refused }));
        if !self.dry_run {
            lines.push(match self.since() {
                Some(time) => {
                    let flag = paint(STRONG, format!("--since {time}"));
                    format!("\nTo go on from here, run it again with {flag}")
                }
                None => "\nTo go on from here, run it again as it is.".into(),
            });
            let may_pass = state.sinks.letters > 0 && self.since.is_some();
            lines.extend(may_pass.then(|| prose(STOP_THE_SINK)));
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
