//! The results in words, for the terminal and for the docs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::Result;
use crate::results::{Measured, Metric, Results, figure, spread};
use crate::works::{Bound, CONNECT, OURS, PARALLEL, Target, Work};

/// For each opening figure: its words, the work, the metric, our run and the peer's.
const SUMMARY: [(&str, &str, Metric, &str, Option<&str>); 5] = [
    ("Records delivered in order, from 8 partitions", "ordered", Metric::Rate, OURS, Some(CONNECT)),
    ("Peak memory at that rate", "ordered", Metric::Memory, OURS, Some(CONNECT)),
    (
        "Records from one partition in key order, with 10 ms answers and 64 in flight",
        "concurrency",
        Metric::Rate,
        OURS,
        Some(PARALLEL),
    ),
    (
        "p99 latency from produce to request, at 1,000 records a second",
        "latency",
        Metric::P99,
        OURS,
        Some(CONNECT),
    ),
    ("Peak memory while 200 partitions are stalled", "stalled", Metric::Memory, "zstd", None),
];

/// What is bounded, the bound, the figure and the verdict. Nothing, if a run was left out.
fn judge(target: &Target, measured: &Measured) -> Option<[String; 4]> {
    let median = |run| spread(measured, run, target.metric).map(|spread| spread.median);
    let (name, mut unit) = target.metric.words();
    let (mut value, mut subject) = (median(target.run)?, format!("{name}: {}", target.run));
    if let Some(other) = target.against {
        value /= median(other)?;
        subject += &format!(" ÷ {other}");
        unit = "×";
    }
    let (words, bound, met) = match target.bound {
        Bound::AtLeast(bound) => ("at least", bound, value >= bound),
        Bound::Above(bound) => ("above", bound, value > bound),
        Bound::AtMost(bound) => ("at most", bound, value <= bound),
        Bound::Below(bound) => ("below", bound, value < bound),
    };
    let verdict = if met { "met" } else { "MISSED" };
    Some([subject, format!("{words} {bound}{unit}"), figure(value) + unit, verdict.into()])
}

/// A row for each metric, and a column for each run.
fn figures(work: &Work, measured: &Measured) -> Vec<Vec<String>> {
    let labels = work.runs.iter().map(|run| run.label);
    let labels: Vec<_> = labels.filter(|label| measured.contains_key(*label)).collect();
    let cell = |label, metric: Metric| match spread(measured, label, metric) {
        None => String::new(),
        Some(spread) if spread.least == spread.most => metric.show(spread.median),
        Some(spread) => {
            let (least, most) = (figure(spread.least), figure(spread.most));
            format!("{} ({least} to {most})", metric.show(spread.median))
        }
    };
    let metrics: BTreeSet<_> = (measured.values().flatten().flatten())
        .filter(|(_, value)| **value != 0.0)
        .map(|(metric, _)| *metric)
        .collect();
    let mut rows = vec![[""].iter().chain(&labels).map(|label| label.to_string()).collect()];
    rows.extend(metrics.into_iter().map(|metric| {
        let cells = labels.iter().map(|label| cell(label, metric));
        [metric.words().0.to_owned()].into_iter().chain(cells).collect()
    }));
    rows
}

fn print_columns(rows: &[Vec<String>]) {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    for row in rows {
        let cells = row.iter().enumerate();
        let line: String = cells
            .map(|(column, cell)| format!("  {cell:0$} ", width(column).unwrap_or(0)))
            .collect();
        println!("{}", line.trim_end());
    }
}

pub fn print(work: &Work, measured: &Measured) {
    println!("\n{}: {}", work.name, work.title);
    print_columns(&figures(work, measured));
    println!();
    let verdicts = work.targets.iter().filter_map(|target| judge(target, measured));
    print_columns(&verdicts.map(Vec::from).collect::<Vec<_>>());
}

fn markdown(rows: &[Vec<String>]) -> String {
    let mut lines: Vec<_> = rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    lines.insert(1, "|---".repeat(rows[0].len()) + "|\n");
    lines.concat()
}

/// The figures that the page opens with, each beside a peer's where one was measured.
fn summary(results: &Results) -> Vec<Vec<String>> {
    let mut rows = vec![["Figure", OURS, "For comparison"].map(String::from).into()];
    for (words, work, metric, run, peer) in SUMMARY {
        let median = |run: &str| {
            let spread = spread(results.works.get(work)?, run, metric)?;
            Some(metric.show(spread.median))
        };
        let Some(ours) = median(run) else { continue };
        let theirs = peer.and_then(|peer| Some(format!("{peer}: {}", median(peer)?)));
        rows.push(vec![words.to_owned(), ours, theirs.unwrap_or_default()]);
    }
    rows
}

/// Replaces what lies between the page's two comments of this name.
fn fill(page: &str, name: &str, content: &str) -> Result<String> {
    let [begin, end] = ["begin", "end"].map(|edge| format!("<!-- {name}: {edge} -->"));
    let (Some((before, _)), Some((_, after))) = (page.split_once(&begin), page.split_once(&end))
    else {
        return Err(format!("the page lacks {begin} or {end}").into());
    };
    Ok(format!("{before}{begin}\n{content}{end}{after}"))
}

pub fn write_tables(page: &Path, works: &[Work], results: &Results) -> Result<()> {
    let section = |work: &Work| {
        let table = markdown(&figures(work, results.works.get(work.name)?));
        Some(format!("### {} (`{}`)\n\n{table}", work.title, work.name))
    };
    let sections: Vec<_> = works.iter().filter_map(section).collect();
    let text = fill(&fs::read_to_string(page)?, "summary", &markdown(&summary(results)))?;
    Ok(fs::write(page, fill(&text, "results", &sections.join("\n"))?)?)
}
