//! Lays out a status: a summary, then a row a partition, with what holds it up beneath.

use std::cmp::Reverse;

use clap::builder::styling::Style;
use jiff::Timestamp;

use super::line::wrapped;
use super::trend::Trends;
use crate::commands::output::{BAD, FAINT, GOOD, Line, PLAIN, STRONG, WAITING, counted};
use crate::telemetry::{PartitionStatus, State, Status, whole_span};

const MOST_HEALTHY: usize = 20;
const GAP: usize = 2;
const NARROWEST_NAME: usize = 16;

/// With `trends` it has two more columns. It keeps to `height` lines, where there are at least four.
pub(super) fn table(
    status: &Status,
    trends: Option<&Trends>,
    width: usize,
    height: Option<usize>,
) -> Vec<Line> {
    let mut all: Vec<_> = status.partitions.iter().collect();
    let mut lines = Vec::from_iter(cluster_trouble(status).map(|text| Line::of(BAD, &text)));
    if all.is_empty() {
        lines.push(Line::of(PLAIN, "The connector holds no partitions at the moment."));
        return lines;
    }
    all.sort_by_key(|one| (one.state, !one.retention_risk, &one.topic, one.partition));
    let troubled = all.iter().filter(|one| !is_healthy(one)).count();
    lines.push(Line::of(STRONG, &format!("{}: {}", counted(all.len(), "partition"), sum(&all))));
    if all.len() - troubled > MOST_HEALTHY {
        all[troubled..].sort_by_key(|one| Reverse(one.lag));
    }
    let listed = &all[..all.len().min(troubled + MOST_HEALTHY)];
    let rows: Vec<_> = listed.iter().map(|one| cells(one, trends)).collect();
    let layout = Layout::new(listed, &rows, width);
    lines.push(layout.heading());
    let mut shown = 0;
    for (one, cells) in listed.iter().zip(&rows) {
        let mut block = vec![layout.row(&name(one, layout.name), cells, PLAIN, style(one.state))];
        block.extend(details(one, width));
        let for_rest = usize::from(shown + 1 < all.len());
        let room = height.map_or(usize::MAX, |all| all.saturating_sub(lines.len() + for_rest));
        if room == 0 || block.len() > room && shown > 0 {
            break;
        }
        lines.extend(block.into_iter().take(room));
        shown += 1;
    }
    if let rest @ [_, ..] = &all[shown..] {
        lines.push(Line::of(FAINT, &format!("and {} more: {}", rest.len(), sum(rest))));
    }
    lines
}

fn cluster_trouble(status: &Status) -> Option<String> {
    let silent = (status.connected == Some(false)).then(|| "no Kafka broker answers".to_owned());
    let missing = status.missing_topics.iter().filter(|names| !names.is_empty()).map(|names| {
        format!("{} missing or unreadable: {}", counted(names.len(), "topic"), names.join(", "))
    });
    silent.into_iter().chain(missing).reduce(|first, second| format!("{first}; {second}"))
}

fn is_healthy(one: &PartitionStatus) -> bool {
    matches!(one.state, State::Idle | State::Flowing)
}

fn style(state: State) -> Style {
    match state {
        State::Stalled => BAD,
        State::Retrying | State::Paused => WAITING,
        State::Flowing => GOOD,
        State::Idle => PLAIN,
    }
}

/// `1 stalled, 3 flowing; lag 1,200; 85/s`
fn sum(partitions: &[&PartitionStatus]) -> String {
    let mut states: Vec<_> = partitions.iter().map(|one| one.state).collect();
    states.sort();
    let states = states.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0]));
    let lag = partitions.iter().filter_map(|one| one.lag).reduce(i64::saturating_add);
    let total = partitions.iter().map(|one| one.rate).sum();
    format!("{}; lag {}; {}", Vec::from_iter(states).join(", "), grouped(lag), rate(total))
}

/// The columns after the name, and whether each is set to the right.
const COLUMNS: [(&str, bool); 6] = [
    ("STATE", false),
    ("LAG", true),
    ("RATE", true),
    ("OFFSET", true),
    ("TREND", false),
    ("CATCH-UP", false),
];

fn cells(one: &PartitionStatus, trends: Option<&Trends>) -> Vec<String> {
    // An offset is for pasting into another command, so it gets no commas.
    let offset = one.offset.map_or("-".into(), |offset| offset.to_string());
    let mut cells = vec![one.state.to_string(), grouped(one.lag), rate(one.rate), offset];
    cells.extend(trends.into_iter().flat_map(|trends| [trends.bars(one), trends.catch_up(one)]));
    cells
}

struct Layout {
    name: usize,
    widths: Vec<usize>,
}

impl Layout {
    const NAME: &str = "PARTITION";

    fn new(partitions: &[&PartitionStatus], rows: &[Vec<String>], width: usize) -> Self {
        let widest = |at: usize| {
            rows.iter().map(|row| row[at].chars().count()).fold(COLUMNS[at].0.len(), usize::max)
        };
        let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(widest).collect();
        let left = width.saturating_sub(widths.iter().map(|width| width + GAP).sum());
        let names = partitions.iter().map(|one| name(one, usize::MAX).len());
        Self {
            name: names.fold(Self::NAME.len(), usize::max).min(left.max(NARROWEST_NAME)),
            widths,
        }
    }

    fn heading(&self) -> Line {
        self.row(Self::NAME, &COLUMNS.map(|(title, _)| title.to_owned()), FAINT, FAINT)
    }

    fn row(&self, name: &str, cells: &[String], usual: Style, of_state: Style) -> Line {
        let mut line = Line::of(usual, &format!("{name:0$}", self.name));
        for (at, (cell, width)) in cells.iter().zip(&self.widths).enumerate() {
            let cell =
                if COLUMNS[at].1 { format!("{cell:>width$}") } else { format!("{cell:width$}") };
            line = line
                .and(PLAIN, &" ".repeat(GAP))
                .and(if at == 0 { of_state } else { usual }, &cell);
        }
        line
    }
}

/// ASCII. A long name loses its middle, since topics tend to differ at one end or the other.
fn name(one: &PartitionStatus, room: usize) -> String {
    let name = format!("{}:{}", one.topic.escape_default(), one.partition);
    if name.len() <= room {
        return name;
    }
    let head = (room - 3) / 2;
    format!("{}...{}", &name[..head], &name[name.len() - (room - 3 - head)..])
}

fn details(one: &PartitionStatus, width: usize) -> Vec<Line> {
    if is_healthy(one) {
        return Vec::new();
    }
    let mut facts = Vec::new();
    if one.state != State::Paused {
        let at = one.offset.map(|offset| format!(" at offset {offset}")).unwrap_or_default();
        facts.push(format!("stuck{at} for {}", whole_span(one.stall_seconds as u64)));
        let unusual = one.waiting_for.iter().filter(|what| *what != "delivery");
        facts.extend(unusual.map(|what| format!("waiting for a {what}")));
    }
    if one.held > 0 {
        facts.push(format!("{} held for a second try", counted(one.held, "refused record")));
    }
    if one.attempts > 0 {
        facts.push(counted(one.attempts, "attempt"));
    }
    if one.in_flight > 0 {
        facts.push(format!("{} in flight", counted(one.in_flight, "request")));
    }
    let next = one.next_retry.as_ref().and_then(|time| time.parse::<Timestamp>().ok());
    facts.extend(next.map(|time| match time.duration_since(Timestamp::now()).as_secs_f64() {
        ..1.0 => "next try within a second".into(),
        seconds => format!("next try in {}", whole_span(seconds as u64)),
    }));
    let mut lines = wrapped(PLAIN, &facts.join(", "), width, 2);
    let answer = match (one.last_status.map(|code| code.to_string()), &one.last_error) {
        (Some(code), Some(error)) if !error.contains(&code) => {
            format!("last answer: {code}, {error}")
        }
        (Some(_), Some(error)) => format!("last answer: {error}"),
        (Some(code), None) => format!("last answer: {code}"),
        (None, Some(error)) => format!("last error: {error}"),
        (None, None) => String::new(),
    };
    lines.extend(wrapped(PLAIN, &answer, width, 3));
    if one.retention_risk {
        let left = one.retention_seconds.filter(|seconds| *seconds >= 1.0);
        let when = left
            .map_or("at any moment".into(), |seconds| format!("in {}", whole_span(seconds as u64)));
        let warning = format!("retention may delete unsent records {when}; raise it for the topic");
        lines.extend(wrapped(BAD, &warning, width, 2));
    }
    lines
}

fn grouped(number: Option<i64>) -> String {
    let Some(number) = number else { return "-".into() };
    let mut text = number.max(0).to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

fn rate(rate: f64) -> String {
    match rate {
        0.05..9.95 => format!("{rate:.1}/s"),
        _ => format!("{}/s", grouped(Some(rate.round() as i64))),
    }
}
