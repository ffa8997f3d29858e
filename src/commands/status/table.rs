//! The status as lines of text.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::commands::group::owner_json;
use crate::commands::output::{
    BAD, FAINT, GOOD, Line, PLAIN, STRONG, Style, Table, WAITING, clipped, counted, json_line,
};
use crate::engine::DEFAULT_ROUTE;
use crate::kafka::Member;
use crate::telemetry::{PartitionStatus, State, Status, escaped, whole_span};

const MOST_HEALTHY: usize = 20;
const NARROWEST_NAME: usize = 16;

/// Of one process, or of a whole group.
pub(super) struct Overview {
    pub status: Status,
    pub group: Option<OfGroup>,
}

pub(super) struct OfGroup {
    pub name: String,
    pub members: usize,
    pub is_rebalancing: bool,
    /// Whether the partitions' rates are known, which takes two looks.
    pub has_rates: bool,
    pub rows: BTreeMap<(String, i32), Ownership>,
}

#[derive(Default)]
pub(super) struct Ownership {
    pub owner: Option<Member>,
    /// When an owner last wrote its status.
    pub reported_at: Option<Timestamp>,
    pub is_stale: bool,
    /// A sentence on what the row can't show.
    pub note: Option<String>,
}

impl Overview {
    fn ownership(&self, one: &PartitionStatus) -> Option<&Ownership> {
        self.group.as_ref()?.rows.get(&key(one))
    }

    pub fn json(&self) -> String {
        let Some(group) = &self.group else { return json_line(&self.status) };
        let row = |one: &PartitionStatus| {
            let (mut row, of) = (json!(one), self.ownership(one));
            let unknown = ["inFlight", "behindTransaction", "retentionRisk"];
            unknown
                .into_iter()
                .chain((!group.has_rates).then_some("rate"))
                .for_each(|it| row[it] = Value::Null);
            row["route"] = json!(Some(&one.route).filter(|it| !it.is_empty()));
            let owner = of.and_then(|it| it.owner.as_ref());
            row["owner"] = json!(owner.map(owner_json));
            row["reportedAt"] = json!(of.and_then(|it| it.reported_at).map(|at| at.to_string()));
            row["stale"] = json!(of.is_none_or(|it| it.is_stale));
            row
        };
        let mut whole = json!(self.status);
        whole["partitions"] = self.sorted().into_iter().map(row).collect();
        (whole["group"], whole["members"]) = (json!(group.name), json!(group.members));
        whole["rebalancing"] = json!(group.is_rebalancing);
        json_line(&whole)
    }

    /// Trouble first.
    fn sorted(&self) -> Vec<&PartitionStatus> {
        let mut all = Vec::from_iter(&self.status.partitions);
        all.sort_by_key(|one| (one.state, !one.retention_risk, &one.topic, one.partition));
        all
    }

    fn rate(&self, rate: f64) -> Option<String> {
        self.group.as_ref().is_none_or(|group| group.has_rates).then(|| match rate {
            0.05..9.95 => format!("{rate:.1}/s"),
            _ => format!("{}/s", grouped(Some(rate.round() as i64))),
        })
    }
}

/// A summary, then a row a partition, with what holds it up beneath. With `trends` there are two
/// more columns. It keeps to `height` lines, where there are at least four.
pub(super) fn table(
    overview: &Overview,
    trends: Option<&Trends>,
    width: usize,
    height: Option<usize>,
) -> Vec<Line> {
    let (status, mut all) = (&overview.status, overview.sorted());
    let sum = |partitions: &[&PartitionStatus]| sum(overview, partitions);
    let mut lines = Vec::from_iter(cluster_problems(status).map(|text| Line::of(BAD, &text)));
    if let Some(why) = &status.reload_error {
        lines.push(Line::of(BAD, "the last reload was refused, so older settings are in force"));
        lines.extend(wrapped(PLAIN, why, width, 3));
    }
    if let Some(why) = &status.orders_error {
        lines.push(Line::of(BAD, "the group's orders can't be read from its control topic"));
        lines.extend(wrapped(PLAIN, why, width, 3));
    }
    if let Some(OfGroup { name, members, is_rebalancing, .. }) = &overview.group {
        let busy = if *is_rebalancing { ", and is rebalancing" } else { "" };
        let text = format!("The group {name} has {}{busy}.", counted(members, "live member"));
        lines.push(Line::of(if *members == 0 { BAD } else { PLAIN }, &text));
    }
    if all.is_empty() {
        lines.push(Line::of(PLAIN, "The connector holds no partitions at the moment."));
        return lines;
    }
    let unhealthy = all.iter().filter(|one| !is_healthy(one)).count();
    lines.push(Line::of(STRONG, &format!("{}: {}", counted(all.len(), "partition"), sum(&all))));
    if all.len() - unhealthy > MOST_HEALTHY {
        all[unhealthy..].sort_by_key(|one| Reverse(one.lag));
    }
    let listed = &all[..all.len().min(unhealthy + MOST_HEALTHY)];
    let mut rows = rows(overview, listed, trends, width).into_iter();
    lines.extend(rows.next());
    let (mut shown, mut last_pause) = (0, None);
    for (one, row) in listed.iter().zip(rows) {
        let mut block = vec![row];
        block.extend(details(one, width));
        let note = overview.ownership(one).and_then(|it| it.note.as_ref());
        block.extend(note.into_iter().flat_map(|note| wrapped(PLAIN, note, width, 3)));
        // One order may have paused thousands.
        if let Some(pause) = one.pause.as_ref().filter(|it| last_pause.replace(*it) != Some(*it)) {
            block.extend(wrapped(PLAIN, &format!("paused for the group {pause}"), width, 3));
        }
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

fn cluster_problems(status: &Status) -> Option<String> {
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
        State::Stalled | State::Unowned => BAD,
        State::Unknown | State::Retrying | State::Paused => WAITING,
        State::Flowing => GOOD,
        State::Idle => PLAIN,
    }
}

/// `1 stalled, 3 flowing; lag 1,200; 85/s`
fn sum(overview: &Overview, partitions: &[&PartitionStatus]) -> String {
    let mut states: Vec<_> = partitions.iter().map(|one| one.state).collect();
    states.sort();
    let states = states.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0]));
    let lag = partitions.iter().filter_map(|one| one.lag).reduce(i64::saturating_add);
    let rate =
        overview.rate(partitions.iter().map(|one| one.rate).sum()).map(|it| format!("; {it}"));
    format!(
        "{}; lag {}{}",
        Vec::from_iter(states).join(", "),
        grouped(lag),
        rate.unwrap_or_default()
    )
}

/// The heading comes first. Names get the width that the other columns leave.
fn rows(
    overview: &Overview,
    partitions: &[&PartitionStatus],
    trends: Option<&Trends>,
    width: usize,
) -> Vec<Line> {
    let has_routes = partitions.iter().any(|one| !matches!(&*one.route, "" | DEFAULT_ROUTE));
    let mut heading = vec!["PARTITION", "STATE", "LAG"];
    heading.extend(overview.rate(0.0).map(|_| "RATE").into_iter().chain(["OFFSET"]));
    let numbers = 2..heading.len();
    heading.extend(trends.iter().flat_map(|_| ["TREND", "CATCH-UP"]));
    heading.extend(has_routes.then_some("ROUTE"));
    heading.extend(overview.group.as_ref().map(|_| "OWNER"));
    let table = |name_room| {
        let row = |one: &&PartitionStatus| {
            // An offset is for pasting into another command, so it gets no commas.
            let offset = one.offset.map_or("-".into(), |offset| offset.to_string());
            let mut cells = vec![grouped(one.lag)];
            cells.extend(overview.rate(one.rate).into_iter().chain([offset]));
            cells.extend(trends.into_iter().flat_map(|trends| trends.cells(one)));
            cells.extend(has_routes.then(|| one.route.clone()));
            let owner = |it: &Ownership| it.owner.as_ref().map_or("-".into(), Member::to_string);
            cells.extend(overview.ownership(one).map(owner));
            let state = one.state.to_string();
            let row = Line::of(PLAIN, &name(one, name_room)).and(style(one.state), &state);
            cells.iter().fold(row, |row, cell| row.and(PLAIN, cell))
        };
        let rows = [Line::cells(FAINT, &heading)].into_iter().chain(partitions.iter().map(row));
        Table { rows: rows.collect(), numbers: numbers.clone(), ..Table::default() }
    };
    let whole = table(usize::MAX);
    let others = (1..heading.len()).map(|column| Table::GAP.len() + whole.width(column)).sum();
    table(width.saturating_sub(others).max(NARROWEST_NAME)).lines()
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
    if matches!(one.state, State::Stalled | State::Retrying) {
        let at = one.offset.map(|offset| format!(" at offset {offset}")).unwrap_or_default();
        facts.push(format!("stuck{at} for {}", whole_span(one.stall_seconds as u64)));
        let unusual = one.waiting_for.iter().filter(|what| *what != "delivery");
        let article = |what| if what == "orders" { "the group's" } else { "a" };
        facts.extend(unusual.map(|what| format!("waiting for {} {what}", article(what))));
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

/// `text` as indented lines of at most `width` columns. What `most` lines can't hold is left out.
pub(super) fn wrapped(style: Style, text: &str, width: usize, most: usize) -> Vec<Line> {
    const INDENT: &str = "    ";
    let room = width.saturating_sub(INDENT.len()).max(8);
    let (text, mut lines) = (escaped(text), Vec::new());
    let mut rest = text.trim();
    while !rest.is_empty() {
        let mut piece = clipped(rest, room);
        if piece.len() < rest.len() && lines.len() + 1 == most {
            let last = format!("{}...", clipped(rest, room - 3));
            lines.push(Line::of(PLAIN, INDENT).and(style, &last));
            break;
        } else if piece.len() < rest.len() {
            piece = &piece[..piece.rfind(' ').filter(|at| *at > room / 2).unwrap_or(piece.len())];
        }
        lines.push(Line::of(PLAIN, INDENT).and(style, piece));
        rest = rest[piece.len()..].trim_start();
    }
    lines
}

const SAMPLES: usize = 12;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Each partition's recent lag.
#[derive(Default)]
pub(super) struct Trends(HashMap<(String, i32), VecDeque<(Instant, i64)>>);

impl Trends {
    /// Forgets the partitions that have gone.
    pub fn add(&mut self, status: &Status, now: Instant) {
        let mut earlier = mem::take(&mut self.0);
        for one in &status.partitions {
            let mut samples = earlier.remove(&key(one)).unwrap_or_default();
            samples.extend(one.lag.map(|lag| (now, lag.max(0))));
            samples.drain(..samples.len().saturating_sub(SAMPLES));
            self.0.insert(key(one), samples);
        }
    }

    /// The bars of the trend, and the time to catch up.
    fn cells(&self, one: &PartitionStatus) -> [String; 2] {
        let samples = &self.0.get(&key(one)).cloned().unwrap_or_default();
        // Scaled from the least to the most, so that a slow change in a large lag shows.
        let lags = || samples.iter().map(|(_, lag)| *lag);
        let (least, most) = (lags().min().unwrap_or(0), lags().max().unwrap_or(0));
        let height = |lag: i64| (lag - least) as f64 / (most - least).max(1) as f64;
        let bars: String = lags().map(|lag| BARS[(height(lag) * 7.0).round() as usize]).collect();
        // By how fast the lag falls, not by the rate: records keep arriving.
        let catch_up = match samples.front().zip(samples.back()) {
            Some((_, (_, 0))) => "caught up".into(),
            Some(((then, before), (now, lag))) if lag < before && one.rate > 0.0 => {
                let fall = (before - lag) as f64 / (*now - *then).as_secs_f64();
                whole_span((*lag as f64 / fall).ceil() as u64)
            }
            Some(((_, before), (_, lag))) if lag > before => "growing".into(),
            _ => "-".into(),
        };
        // Always of one width, so that the table keeps still.
        [format!("{bars:SAMPLES$}"), catch_up]
    }
}

fn key(one: &PartitionStatus) -> (String, i32) {
    (one.topic.clone(), one.partition)
}
