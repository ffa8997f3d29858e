//! A line of the status table, which knows how wide it is.

use clap::builder::styling::Style;

use crate::commands::palette::Palette;
use crate::telemetry::escaped;

pub(super) const WIDTH: usize = 100;
pub(super) const PLAIN: Style = Style::new();

#[derive(Default)]
pub(super) struct Line(Vec<(Style, String)>);

impl Line {
    pub(super) fn of(style: Style, text: &str) -> Self {
        Self::default().and(style, text)
    }

    /// All text comes in here, so none of the server's reaches a terminal as it is.
    pub(super) fn and(mut self, style: Style, text: &str) -> Self {
        self.0.push((style, escaped(text)));
        self
    }

    /// Cut off at `room` columns.
    pub(super) fn show(&self, palette: Palette, mut room: usize) -> String {
        let mut shown = String::new();
        for (style, text) in &self.0 {
            let fitting = start(text, room);
            room -= columns(fitting);
            shown += &palette.paint(*style, fitting);
            if fitting.len() < text.len() {
                break;
            }
        }
        shown.trim_end().to_owned()
    }
}

/// `text` as indented lines of at most `width` columns. What `most` lines can't hold is left out.
pub(super) fn wrapped(style: Style, text: &str, width: usize, most: usize) -> Vec<Line> {
    const INDENT: &str = "    ";
    let room = width.saturating_sub(INDENT.len()).max(8);
    let (text, mut lines) = (escaped(text), Vec::new());
    let mut rest = text.trim();
    while !rest.is_empty() {
        let mut piece = start(rest, room);
        if piece.len() < rest.len() && lines.len() + 1 == most {
            lines
                .push(Line::of(PLAIN, INDENT).and(style, &format!("{}...", start(rest, room - 3))));
            break;
        } else if piece.len() < rest.len() {
            piece = &piece[..piece.rfind(' ').filter(|at| *at > room / 2).unwrap_or(piece.len())];
        }
        lines.push(Line::of(PLAIN, INDENT).and(style, piece));
        rest = rest[piece.len()..].trim_start();
    }
    lines
}

/// Errs towards too many: but for the trend's bars, whatever is not ASCII counts as wide.
fn columns(text: &str) -> usize {
    text.chars().map(columns_of).sum()
}

fn columns_of(c: char) -> usize {
    if c.is_ascii() || matches!(c, '▁'..='█') { 1 } else { 2 }
}

fn start(text: &str, room: usize) -> &str {
    let mut used = 0;
    let over = text.find(|c| {
        used += columns_of(c);
        used > room
    });
    &text[..over.unwrap_or(text.len())]
}
