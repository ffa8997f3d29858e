//! Colour for results, used only on a terminal that has not declined it.

use std::io::{self, IsTerminal};
use std::{env, fmt};

use clap::builder::styling::{AnsiColor, Style};

pub(super) const STRONG: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dimmed();
pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const WAITING: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default();

#[derive(Clone, Copy)]
pub(super) struct Palette {
    coloured: bool,
}

impl Palette {
    pub(super) fn for_stdout() -> Self {
        let declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { coloured: io::stdout().is_terminal() && !declined }
    }

    pub(super) fn paint(self, style: Style, text: impl fmt::Display) -> String {
        if self.coloured { format!("{style}{text}{style:#}") } else { text.to_string() }
    }
}
