//! How commands answer: exit statuses, stdout, colour, tables and sentences.

use std::io::{self, IsTerminal, Write};
use std::ops::Range;
use std::sync::LazyLock;
use std::{env, fmt};

use clap::builder::styling::AnsiColor;
pub use clap::builder::styling::Style;
use jiff::Timestamp;
use log::{Level, error};
use serde::Serialize;

use crate::config::{Logging, Typed};
use crate::telemetry::{self, Format, escaped};

pub const FATAL: u8 = 1;
pub const BAD_USAGE: u8 = 2;

/// The most columns that a paragraph or the status takes.
pub const WIDTH: usize = 100;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WAITING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Logs the problem, and returns the exit status.
pub fn fatal(problem: String) -> u8 {
    error!(event = "failed"; "{problem}");
    FATAL
}

/// Logs the problem, and returns the exit status.
pub fn bad_usage(problem: String) -> u8 {
    error!(event = "settings_refused"; "{problem}");
    BAD_USAGE
}

/// Writes what is wrong with the settings where no logger runs. `refused` is the refusals' event.
pub fn report_findings(format: Format, warnings: &[String], refusals: &[String], refused: &str) {
    warnings.iter().for_each(|it| telemetry::report(format, Level::Warn, "settings_warning", it));
    refusals.iter().for_each(|it| telemetry::report(format, Level::Error, refused, it));
}

/// Writes an error where no logger runs, and hands `status` back.
pub fn report(typed: &Typed, problem: &str, status: u8) -> u8 {
    let event = if status == BAD_USAGE { "settings_refused" } else { "failed" };
    telemetry::report(log_format(&Logging::of(typed)), Level::Error, event, problem);
    status
}

pub fn log_format(logging: &Logging) -> Format {
    if logging.json { Format::Json } else { Format::Text }
}

/// Writes a result to stdout, and returns the exit status. A reader that has left is no failure.
pub fn print(text: &str) -> u8 {
    emit(text).err().unwrap_or(0)
}

/// Writes part of a result. The error is the exit status, when nothing more can be written.
pub fn emit(text: &str) -> Result<(), u8> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(|error| {
        if error.kind() == io::ErrorKind::BrokenPipe {
            return 0;
        }
        telemetry::report(
            Format::Text,
            Level::Error,
            "failed",
            &format!("can't write to stdout: {error}"),
        );
        FATAL
    })
}

/// For the words of a command whose stdout is data.
pub fn remark(text: &str) {
    _ = io::stderr().write_all(paragraph("", text).as_bytes());
}

/// serde leaves in some characters that a terminal acts on.
pub fn json_line(value: &impl Serialize) -> String {
    escaped(&serde_json::to_string(value).unwrap_or_default()) + "\n"
}

/// Whether stdout is a terminal that knows escape sequences.
pub fn is_terminal() -> bool {
    io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

/// Adds colour only for a terminal that has not declined it.
pub fn paint(style: Style, text: impl fmt::Display) -> String {
    static COLOURED: LazyLock<bool> = LazyLock::new(|| {
        is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
    });
    if *COLOURED { format!("{style}{text}{style:#}") } else { text.to_string() }
}

/// Pieces of text with their styles: a line of output, or the cells of a table's row.
#[derive(Default)]
pub struct Line(Vec<(Style, String)>);

impl Line {
    pub fn of(style: Style, text: &str) -> Self {
        Self::default().and(style, text)
    }

    pub fn cells(style: Style, cells: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        cells.into_iter().fold(Self::default(), |row, cell| row.and(style, cell.as_ref()))
    }

    /// All text comes in here, so none of a server's reaches a terminal as it is.
    pub fn and(mut self, style: Style, text: &str) -> Self {
        self.0.push((style, escaped(text)));
        self
    }

    /// Cut off at `room` columns, and with its line end.
    pub fn show(&self, mut room: usize) -> String {
        let mut shown = String::new();
        for (style, text) in &self.0 {
            let fitting = clipped(text, room);
            room -= fitting.chars().map(columns).sum::<usize>();
            shown += &paint(*style, fitting);
            if fitting.len() < text.len() {
                break;
            }
        }
        shown.trim_end().to_owned() + "\n"
    }
}

/// As much of the start of `text` as fits in `room` columns.
pub fn clipped(text: &str, room: usize) -> &str {
    let mut used = 0;
    let over = text.find(|c| {
        used += columns(c);
        used > room
    });
    &text[..over.unwrap_or(text.len())]
}

/// Errs towards too many: but for the bars of a trend, whatever is not ASCII counts as wide.
fn columns(c: char) -> usize {
    if c.is_ascii() || matches!(c, '▁'..='█') { 1 } else { 2 }
}

/// Rows of cells, set in columns.
#[derive(Default)]
pub struct Table {
    pub rows: Vec<Line>,
    pub indent: &'static str,
    /// The columns that are set to the right.
    pub numbers: Range<usize>,
    /// A cell that is wider than this sticks out, and does not widen its column.
    pub widest: Option<usize>,
}

impl Table {
    /// Between two columns.
    pub const GAP: &str = "  ";

    pub fn new(heading: &[&str], numbers: Range<usize>) -> Self {
        Self { rows: vec![Line::cells(STRONG, heading)], numbers, ..Self::default() }
    }

    pub fn width(&self, column: usize) -> usize {
        let cells = self.rows.iter().filter_map(|row| row.0.get(column));
        let widths = cells.map(|(_, text)| text.chars().count());
        widths.filter(|width| self.widest.is_none_or(|widest| *width <= widest)).max().unwrap_or(0)
    }

    /// One for each row.
    pub fn lines(&self) -> Vec<Line> {
        let count = self.rows.iter().map(|row| row.0.len()).max().unwrap_or(0);
        let widths = Vec::from_iter((0..count).map(|column| self.width(column)));
        let line = |Line(cells): &Line| {
            let mut pieces = Vec::new();
            for (column, ((style, text), width)) in cells.iter().zip(&widths).enumerate() {
                let cell = match self.numbers.contains(&column) {
                    true => format!("{text:>width$}"),
                    false if column + 1 == cells.len() => text.clone(),
                    false => format!("{text:width$}"),
                };
                let before = if column == 0 { self.indent } else { Self::GAP };
                pieces.extend([(PLAIN, before.into()), (*style, cell)]);
            }
            Line(pieces)
        };
        self.rows.iter().map(line).collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.lines().iter().try_for_each(|line| f.write_str(&line.show(usize::MAX)))
    }
}

/// Breaks the text between words, and begins each line with `indent`.
pub fn paragraph(indent: &str, text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in escaped(text).split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < WIDTH => {
                line.extend([" ", word]);
            }
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n") + "\n"
}

pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// A list that stays on one line.
pub fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let first: Vec<_> = items.by_ref().take(10).map(|item| item.to_string()).collect();
    match items.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// Epoch milliseconds in RFC 3339. `None` for a record with no timestamp, or an absurd one.
pub fn time(millis: i64) -> Option<String> {
    Timestamp::from_millisecond(millis).ok().filter(|_| millis >= 0).map(|time| time.to_string())
}
