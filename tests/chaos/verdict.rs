//! Puts a group's history together, has it checked, and prints what was counted.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::growth::{Growth, UNITS};
use crate::history::{self, Answer, Event, History, Plan, Poison};
use crate::lane::{COMMIT_RECORDS, Lane};
use crate::{clock, faults, stored, testimony};

/// From the end of the last fault until everything is settled and committed.
pub const DEADLINE: Duration = Duration::from_secs(180);

/// For each group. `--least-records` is for all of them together.
const LEAST_RECORDS: u64 = 1_000;

const PROBLEMS_SHOWN: usize = 10;

pub struct Verdict {
    name: String,
    figures: Vec<(&'static str, String)>,
    summary: Option<String>,
    pub records: u64,
    pub problems: Vec<String>,
}

impl Verdict {
    pub fn of(lane: &Lane, commits: History, growth: &Growth, keep: bool) -> Self {
        let plan = Plan {
            concurrency: lane.setup.concurrency,
            commit_records: COMMIT_RECORDS,
            poison: lane.setup.poison,
            deadline: DEADLINE,
            least_records: LEAST_RECORDS,
            faults: faults::names(lane.setup).map(|name| (name, 1)).collect(),
        };
        let mut history = stored::produced(lane);
        history.extend(testimony::exchanges(lane));
        history.extend(testimony::cut_offs(lane));
        history.extend(if lane.setup.holds() {
            testimony::discards(lane)
        } else {
            stored::copies(lane)
        });
        history.extend(commits);
        history.append(&mut lane.notes().events);

        let mut problems = std::mem::take(&mut lane.notes().problems);
        problems.extend(growth.excesses());
        let checked = history::check(&plan, &history);
        problems.extend(checked.as_ref().err().into_iter().flatten().map(ToString::to_string));
        let is_record = |(_, event): &&_| {
            matches!(event, Event::Produced { aborted: false, .. } | Event::Removed { .. })
        };
        let records = history.iter().filter(is_record).count() as u64;
        let figures = figures(lane, &history, growth);
        if keep || !problems.is_empty() {
            save(lane, history, &problems).unwrap();
        }
        // Its later lines list the faults, as the table does.
        let summary =
            checked.ok().and_then(|summary| Some(summary.to_string().lines().next()?.into()));
        Self { name: lane.name.clone(), figures, summary, records, problems }
    }
}

fn figures(lane: &Lane, history: &History, growth: &Growth) -> Vec<(&'static str, String)> {
    let count = |matches: &dyn Fn(&Event) -> bool| {
        history.iter().filter(|(_, event)| matches(event)).count().to_string()
    };
    let answers = |wanted| {
        count(&|event| matches!(event, Event::Answered { answer, .. } if *answer == wanted))
    };
    let slowest_stop = lane.notes().stops.iter().max().copied().unwrap_or_default();
    let poison = match lane.setup.poison {
        Poison::Logged | Poison::Held { .. } => "logged",
        Poison::Copied => "copied",
        Poison::CopiedExactlyOnce => "copied once",
    };
    let deduped = lane.endpoint.state().deduped;
    let leading_parts = lane.endpoint.state().leading_parts.len();
    let mut figures = vec![
        ("poison is", poison.into()),
        (
            "records at the end",
            count(&|event| matches!(event, Event::Produced { aborted: false, .. })),
        ),
        ("aborted records", count(&|event| matches!(event, Event::Produced { aborted: true, .. }))),
        ("removed records", count(&|event| matches!(event, Event::Removed { .. }))),
        ("requests accepted", answers(Answer::Accepted)),
        ("of those, deduped", deduped.to_string()),
        ("and earlier parts", leading_parts.to_string()),
        ("requests refused", answers(Answer::Refused)),
        ("good ones refused", answers(Answer::WronglyRefused)),
        ("requests unjudged", answers(Answer::Unjudged)),
        ("poison copies", count(&|event| matches!(event, Event::Copied { .. }))),
        ("poison lines", count(&|event| matches!(event, Event::Discarded { .. }))),
        ("commits", count(&|event| matches!(event, Event::Committed { .. }))),
        ("processes", lane.members.load(Ordering::Relaxed).to_string()),
        ("slowest stop", format!("{:.2}s", slowest_stop.as_secs_f64())),
    ];
    figures.extend(
        faults::all_names()
            .into_iter()
            .map(|name| (name, count(&|event| *event == Event::Fault(name)))),
    );
    figures.extend(UNITS.into_iter().enumerate().map(|(kind, unit)| {
        let stages = [growth.early, growth.late, growth.at_rest, growth.peers];
        (unit, stages.map(|usage| usage[kind].to_string()).join("/"))
    }));
    figures
}

fn save(lane: &Lane, mut history: History, problems: &[String]) -> io::Result<()> {
    let write = |name, lines: &mut dyn Iterator<Item = String>| {
        let mut file = BufWriter::new(File::create(lane.dir.join(name))?);
        for line in lines {
            writeln!(file, "{line}")?;
        }
        file.flush()
    };
    // With the time of day too, which is how the logs tell time.
    let stamp = |time: Duration| {
        format!("{} {:.6}", (clock::began() + time).strftime("%T%.3f"), time.as_secs_f64())
    };
    history.sort_by_key(|(time, _)| *time);
    write(
        "history",
        &mut history.iter().map(|(time, event)| format!("{} {event:?}", stamp(*time))),
    )?;
    write("problems", &mut problems.iter().cloned())?;
    let mut notes = lane.notes();
    write("usage", &mut notes.usage.iter().map(|usage| format!("{usage:?}")))?;
    notes.tried.sort_by_key(|(during, ..)| during.start);
    let mut tried = notes.tried.iter().map(|(during, name, fired)| {
        let effect = if *fired { "" } else { ", with no effect seen" };
        format!("{} {name} for {:.1?}{effect}", stamp(during.start), during.end - during.start)
    });
    write("faults", &mut tried)
}

pub fn print(verdicts: &[Verdict]) {
    let row = |label: &str, cell: &dyn Fn(&Verdict) -> &str| {
        let cells: String =
            verdicts.iter().map(|verdict| format!("{:>24}", cell(verdict))).collect();
        println!("{label:<21}{cells}");
    };
    row("protocol-concurrency", &|verdict| &verdict.name);
    for (index, (label, _)) in verdicts[0].figures.iter().enumerate() {
        row(label, &|verdict| &verdict.figures[index].1);
    }
    println!(
        "The last three: the connector that lived throughout early/late/at rest/its peers then.\n"
    );
    for Verdict { name, summary, problems, .. } in verdicts {
        for line in summary.iter().chain(problems.iter().take(PROBLEMS_SHOWN)) {
            println!("{name}: {line}");
        }
        if problems.len() > PROBLEMS_SHOWN {
            println!("{name}: and {} more", problems.len() - PROBLEMS_SHOWN);
        }
    }
}
