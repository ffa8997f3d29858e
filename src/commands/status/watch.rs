//! `status --watch`.

use std::time::{Duration, Instant};
use std::{mem, thread};

use crossbeam_channel::{bounded, select};
use jiff::Timestamp;
use log::Level;
use terminal_size::{Height, Width, terminal_size};

use super::table::{Overview, Trends, table, wrapped};
use crate::commands::output::{BAD, FAINT, Line, WIDTH, emit, is_terminal};
use crate::commands::run::signals;
use crate::telemetry::{self, Format};
use crate::threads::spawn;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Asks each second, and redraws. It changes no mode of the terminal, so however it ends there is
/// nothing to put back. Returns the exit status.
pub(super) fn watch(
    address: String,
    mut ask: impl FnMut() -> Result<Overview, String> + Send + 'static,
    first: Overview,
    json: bool,
) -> Result<u8, String> {
    let stop = signals();
    let mut screen = Screen { address, ..Screen::default() };
    let (tell, answers) = bounded(0);
    // On a thread, so that a connector that hangs does not hold up Ctrl-C.
    spawn("watch", move || {
        let mut answer = Ok(first);
        while tell.send(answer).is_ok() {
            thread::sleep(WATCH_INTERVAL);
            answer = ask();
        }
    })?;
    loop {
        let answer = select! {
            recv(stop) -> _ => break,
            recv(answers) -> answer => answer.map_err(|error| error.to_string())?,
        };
        let text = match answer {
            Ok(status) if json => status.json(),
            Err(why) if json => {
                telemetry::report(Format::Text, Level::Warn, "command_note", &why);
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
    fn frame(&mut self, answer: &Result<Overview, String>) -> String {
        let size = terminal_size().filter(|_| is_terminal());
        let width = size.map_or(WIDTH, |(Width(columns), _)| WIDTH.min(columns.into()));
        // The cursor rests on the last row.
        let height = size.map(|(_, Height(rows))| usize::from(rows).saturating_sub(1));
        let title = format!("{} at {:.0}", self.address, Timestamp::now());
        let mut lines = vec![Line::of(FAINT, &title)];
        match answer {
            Ok(status) => {
                self.trends.add(&status.status, Instant::now());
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
