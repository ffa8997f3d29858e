//! `status`: shows what each partition of a running connector is doing, once or each second.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};
use std::{mem, thread};

use clap::ArgMatches;
use crossbeam_channel::{bounded, select};
use jiff::Timestamp;
use log::Level;
use terminal_size::{Height, Width, terminal_size};

use super::arguments::{Subcommand, json, switch};
use super::output::{
    BAD, BAD_USAGE, FAINT, FATAL, GOOD, Line, PLAIN, STRONG, Style, Table, WAITING, WIDTH, clipped,
    counted, emit, is_terminal, json_line, print, report,
};
use super::run::signals;
use crate::admin::Client;
use crate::config::{Remote, Typed};
use crate::engine::DEFAULT_ROUTE;
use crate::telemetry::{self, Format, PartitionStatus, State, Status, escaped, whole_span};
use crate::threads::spawn;

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "status",
    define: |command| {
        command.about("Show the partitions of a running connector, stalled ones first").args([
            switch("watch", "Redraw each second, with the lag's trend"),
            switch("ready", "Only ask whether it is ready; exit 1 if not")
                .conflicts_with_all(["watch", "json"]),
            json(),
        ])
    },
    takes_settings: true,
    run,
};

const MOST_HEALTHY: usize = 20;
const NARROWEST_NAME: usize = 16;

fn run(own: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let (client, json) = (client(typed)?, own.get_flag("json"));
    let fail = |why: String| report(typed, &why, FATAL);
    if own.get_flag("ready") {
        let is_ready = client.is_ready().map_err(fail)?;
        return Ok(if is_ready { print("ready\n") } else { print("not ready\n").max(FATAL) });
    }
    let status = client.status().map_err(fail)?;
    if own.get_flag("watch") {
        return watch(client, status, json).map_err(fail);
    }
    let text = || table(&status, None, WIDTH, None).iter().map(|line| line.show(WIDTH)).collect();
    Ok(print(&if json { json_line(&status) } else { text() }))
}

/// For the listener of a running connector.
pub(super) fn client(typed: &Typed) -> Result<Client, u8> {
    let refuse = |status, why: &String| report(typed, why, status);
    Remote::resolve(typed).map(Client::new).map_err(|all| all.iter().fold(BAD_USAGE, refuse))
}

/// A summary, then a row a partition, with what holds it up beneath. With `trends` there are two
/// more columns. It keeps to `height` lines, where there are at least four.
fn table(
    status: &Status,
    trends: Option<&Trends>,
    width: usize,
    height: Option<usize>,
) -> Vec<Line> {
    let mut all: Vec<_> = status.partitions.iter().collect();
    let mut lines = Vec::from_iter(cluster_problems(status).map(|text| Line::of(BAD, &text)));
    if let Some(why) = &status.reload_error {
        lines.push(Line::of(BAD, "the last reload was refused, so older settings are in force"));
        lines.extend(wrapped(PLAIN, why, width, 3));
    }
    if all.is_empty() {
        lines.push(Line::of(PLAIN, "The connector holds no partitions at the moment."));
        return lines;
    }
    all.sort_by_key(|one| (one.state, !one.retention_risk, &one.topic, one.partition));
    let unhealthy = all.iter().filter(|one| !is_healthy(one)).count();
    lines.push(Line::of(STRONG, &format!("{}: {}", counted(all.len(), "partition"), sum(&all))));
    if all.len() - unhealthy > MOST_HEALTHY {
        all[unhealthy..].sort_by_key(|one| Reverse(one.lag));
    }
    let listed = &all[..all.len().min(unhealthy + MOST_HEALTHY)];
    let mut rows = rows(listed, trends, width).into_iter();
    lines.extend(rows.next());
    let mut shown = 0;
    for (one, row) in listed.iter().zip(rows) {
        let mut block = vec![row];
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

/// The heading comes first. Names get the width that the other columns leave.
fn rows(partitions: &[&PartitionStatus], trends: Option<&Trends>, width: usize) -> Vec<Line> {
    let has_routes = partitions.iter().any(|one| !matches!(&*one.route, "" | DEFAULT_ROUTE));
    let mut heading = vec!["PARTITION", "STATE", "LAG", "RATE", "OFFSET"];
    heading.extend(trends.iter().flat_map(|_| ["TREND", "CATCH-UP"]));
    heading.extend(has_routes.then_some("ROUTE"));
    let table = |name_room| {
        let row = |one: &&PartitionStatus| {
            // An offset is for pasting into another command, so it gets no commas.
            let offset = one.offset.map_or("-".into(), |offset| offset.to_string());
            let mut cells = vec![grouped(one.lag), rate(one.rate), offset];
            cells.extend(trends.into_iter().flat_map(|trends| trends.cells(one)));
            cells.extend(has_routes.then(|| one.route.clone()));
            let state = one.state.to_string();
            let row = Line::of(PLAIN, &name(one, name_room)).and(style(one.state), &state);
            cells.iter().fold(row, |row, cell| row.and(PLAIN, cell))
        };
        let rows = [Line::cells(FAINT, &heading)].into_iter().chain(partitions.iter().map(row));
        Table { rows: rows.collect(), numbers: 2..5, ..Table::default() }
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

/// `text` as indented lines of at most `width` columns. What `most` lines can't hold is left out.
fn wrapped(style: Style, text: &str, width: usize, most: usize) -> Vec<Line> {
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

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Asks each second, and redraws. It changes no mode of the terminal, so however it ends there is
/// nothing to put back. Returns the exit status.
fn watch(client: Client, first: Status, json: bool) -> Result<u8, String> {
    let stop = signals();
    let mut screen = Screen { address: client.address().to_string(), ..Screen::default() };
    let (tell, answers) = bounded(0);
    // On a thread, so that a connector that hangs does not hold up Ctrl-C.
    spawn("watch", move || {
        let mut answer = Ok(first);
        while tell.send(answer).is_ok() {
            thread::sleep(WATCH_INTERVAL);
            answer = client.status();
        }
    })?;
    loop {
        let answer = select! {
            recv(stop) -> _ => break,
            recv(answers) -> answer => answer.map_err(|error| error.to_string())?,
        };
        let text = match answer {
            Ok(status) if json => json_line(&status),
            Err(why) if json => {
                telemetry::report(Format::Text, Level::Warn, &why);
                continue;
            }
            answer => screen.frame(&answer),
        };
        if let Err(exit) = emit(&text) {
            return Ok(exit);
        }
    }
    if is_terminal() && !json {
        // Wipes the echo of Ctrl-C.
        _ = emit(&format!("\r{CLEAR_LINE}"));
    }
    Ok(0)
}

#[derive(Default)]
struct Screen {
    address: String,
    has_drawn: bool,
    trends: Trends,
}

impl Screen {
    fn frame(&mut self, answer: &Result<Status, String>) -> String {
        let size = terminal_size().filter(|_| is_terminal());
        let width = size.map_or(WIDTH, |(Width(columns), _)| WIDTH.min(columns.into()));
        // The cursor rests on the last row.
        let height = size.map(|(_, Height(rows))| usize::from(rows).saturating_sub(1));
        let title = format!("{} at {:.0}", self.address, Timestamp::now());
        let mut lines = vec![Line::of(FAINT, &title)];
        match answer {
            Ok(status) => {
                self.trends.add(status, Instant::now());
                let below_title = height.map(|height| height.saturating_sub(1));
                lines.extend(table(status, Some(&self.trends), width, below_title));
            }
            Err(why) => {
                self.trends = Trends::default();
                lines.push(Line::of(BAD, "No status; still trying."));
                lines.extend(wrapped(FAINT, why, width, 4));
            }
        }
        let lines = lines.iter().take(height.unwrap_or(usize::MAX)).map(|l| l.show(width));
        if !is_terminal() {
            // Each frame follows the last.
            return lines.collect::<String>() + "\n";
        }
        // What was on the screen scrolls into the history, and is not drawn over.
        let scroll = if mem::replace(&mut self.has_drawn, true) { 0 } else { height.unwrap_or(0) };
        let body: String = lines.map(|line| format!("{CLEAR_LINE}{line}")).collect();
        format!("{}{HOME}{body}{CLEAR_BELOW}", "\n".repeat(scroll))
    }
}

const SAMPLES: usize = 12;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Each partition's recent lag.
#[derive(Default)]
struct Trends(HashMap<(String, i32), VecDeque<(Instant, i64)>>);

impl Trends {
    /// Forgets the partitions that have gone.
    fn add(&mut self, status: &Status, now: Instant) {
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
