//! The demo's output: plain lines, coloured only on a terminal.

use std::io::{self, IsTerminal, Write};
use std::{env, fmt};

use clap::builder::styling::{AnsiColor, Style};

use super::Cut;

pub(super) const STRONG: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dimmed();
pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const WAITING: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default();

#[derive(Clone, Copy)]
pub(super) struct Screen {
    coloured: bool,
}

impl Screen {
    pub(super) fn new() -> Self {
        let declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { coloured: io::stdout().is_terminal() && !declined }
    }

    pub(super) fn paint(self, style: Style, text: impl fmt::Display) -> String {
        if self.coloured { format!("{style}{text}{style:#}") } else { text.to_string() }
    }

    pub(super) fn heading(self, text: &str) -> Result<(), Cut> {
        write(&format!("\n{}\n", self.paint(STRONG, text)))
    }

    pub(super) fn line(self, text: impl fmt::Display) -> Result<(), Cut> {
        write(&format!("   {text}\n"))
    }

    /// Commentary, as against something that happened.
    pub(super) fn aside(self, text: impl fmt::Display) -> Result<(), Cut> {
        self.line(self.paint(FAINT, text))
    }
}

fn write(text: &str) -> Result<(), Cut> {
    io::stdout().write_all(text.as_bytes()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Cut::Left,
        _ => Cut::Failed(format!("can't write to stdout: {error}")),
    })
}
