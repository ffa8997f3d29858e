//! The demo's output: plain lines, coloured only on a terminal.

use std::fmt;
use std::io::{self, Write};

use clap::builder::styling::Style;

use super::Cut;
use crate::commands::output::{FAINT, STRONG, paint};

#[derive(Clone, Copy)]
pub(super) struct Screen;

impl Screen {
    pub(super) fn new() -> Self {
        Self
    }

    pub(super) fn paint(self, style: Style, text: impl fmt::Display) -> String {
        paint(style, text)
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
