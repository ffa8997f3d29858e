//! The results in words, for the terminal and for the docs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::Result;
use crate::results::{Measured, Metric, Results, figure, spread};
use crate::works::{Bound, Target, Work};

const BEGIN: &str = "<!-- results: begin -->";
const END: &str = "<!-- results: end -->";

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

pub fn write_table(page: &Path, works: &[Work], results: &Results) -> Result<()> {
    let mut targets = vec![["Work", "Figure", "Target", "Measured", ""].map(String::from).into()];
    let mut details = String::new();
    for work in works {
        let Some(measured) = results.works.get(work.name) else { continue };
        let mut title = work.title.to_owned();
        for verdict in work.targets.iter().filter_map(|target| judge(target, measured)) {
            targets.push([std::mem::take(&mut title)].into_iter().chain(verdict).collect());
        }
        let table = markdown(&figures(work, measured));
        details += &format!("\n### {} (`{}`)\n\n{table}", work.title, work.name);
    }
    let text = fs::read_to_string(page)?;
    let (Some((before, _)), Some((_, after))) = (text.split_once(BEGIN), text.split_once(END))
    else {
        return Err(format!("{} lacks {BEGIN} or {END}", page.display()).into());
    };
    let chart = "![Bars that compare the programs' medians in the tables below](performance.svg)";
    let targets = markdown(&targets);
    Ok(fs::write(page, format!("{before}{BEGIN}\n{chart}\n\n{targets}{details}{END}{after}"))?)
}
