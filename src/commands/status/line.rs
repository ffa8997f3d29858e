//! Wraps text for the status table.

use crate::commands::output::{Line, PLAIN, Style, clipped};
use crate::telemetry::escaped;

/// `text` as indented lines of at most `width` columns. What `most` lines can't hold is left out.
pub(super) fn wrapped(style: Style, text: &str, width: usize, most: usize) -> Vec<Line> {
    const INDENT: &str = "    ";
    let room = width.saturating_sub(INDENT.len()).max(8);
    let (text, mut lines) = (escaped(text), Vec::new());
    let mut rest = text.trim();
    while !rest.is_empty() {
        let mut piece = clipped(rest, room);
        if piece.len() < rest.len() && lines.len() + 1 == most {
            lines.push(
                Line::of(PLAIN, INDENT).and(style, &format!("{}...", clipped(rest, room - 3))),
            );
            break;
        } else if piece.len() < rest.len() {
            piece = &piece[..piece.rfind(' ').filter(|at| *at > room / 2).unwrap_or(piece.len())];
        }
        lines.push(Line::of(PLAIN, INDENT).and(style, piece));
        rest = rest[piece.len()..].trim_start();
    }
    lines
}
