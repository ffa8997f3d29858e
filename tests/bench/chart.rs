//! Draws the works that have a peer as bars, in SVG.

use crate::results::{Measured, Metric, Results, spread};
use crate::works::{Load, Program, Work};

const WIDTH: usize = 860;
const ROW: usize = 22;
const PANELS: [usize; 2] = [150, 510];
const LONGEST_BAR: f64 = 250.0;

/// It paints its own background, since a page's theme need not be the one that the browser reports.
const STYLE: &str = "text{font:13px sans-serif;fill:#1f2328}.title{font-weight:bold}\
    .note{fill:#59636e}.page{fill:#fff}.ours{fill:#2f81f7}.other{fill:#9198a1}\
    @media(prefers-color-scheme:dark){text{fill:#e6edf3}.note{fill:#9198a1}.page{fill:#0d1117}}";

fn text(x: usize, y: usize, class: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x}\" y=\"{y}\" class=\"{class}\">{words}</text>\n")
}

fn panel(work: &Work, measured: &Measured, metric: Metric, x: usize, top: usize) -> String {
    let better = if metric == Metric::Rate { "higher" } else { "lower" };
    let mut svg = text(x, top, "note", &format!("{}, {better} is better", metric.words().0));
    let median = |label| spread(measured, label, metric).map(|spread| spread.median);
    let most = work.runs.iter().filter_map(|run| median(run.label)).fold(0.0, f64::max);
    for (index, run) in work.runs.iter().enumerate() {
        let Some(value) = median(run.label) else { continue };
        let (y, length) = (top + ROW * (index + 1), (value / most * LONGEST_BAR).ceil() as usize);
        let class = if run.program == Program::Connector { "ours" } else { "other" };
        svg += &format!(
            "<rect x=\"{x}\" y=\"{}\" width=\"{length}\" height=\"16\" class=\"{class}\"/>\n",
            y - 13
        );
        svg += &text(x + length + 6, y, "value", &metric.show(value));
    }
    svg
}

pub fn draw(works: &[Work], results: &Results) -> String {
    let (mut body, mut top) = (String::new(), 28);
    for work in works {
        let Some(measured) = results.works.get(work.name) else { continue };
        if work.runs.iter().all(|run| run.program == Program::Connector) {
            continue;
        }
        body += &text(16, top, "title", work.title);
        top += ROW;
        let metrics = match work.load {
            Load::Paced => [Metric::P50, Metric::P99],
            _ => [Metric::Rate, Metric::Memory],
        };
        for (metric, x) in metrics.into_iter().zip(PANELS) {
            body += &panel(work, measured, metric, x, top);
        }
        for run in &work.runs {
            top += ROW;
            body += &text(16, top, "label", run.label);
        }
        top += 2 * ROW;
    }
    let size = format!("width=\"{WIDTH}\" height=\"{}\"", top - ROW);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} viewBox=\"0 0 {WIDTH} {}\">\n\
         <style>{STYLE}</style>\n<rect {size} rx=\"6\" class=\"page\"/>\n{body}</svg>\n",
        top - ROW
    )
}
