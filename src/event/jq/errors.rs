//! Describes an error that an expression raised. jaq's own messages quote the data.

use std::fmt::{self, Write};

use jaq_json::{Error, Val};
use jaq_std::ValT;

use super::budget::{Budget, TOO_DEEP, TOO_LARGE};
use super::collections::NEGATIVE_DEPTH;
use super::connect;
use super::dates::{MISMATCH, NO_TIME};
use super::operators::BY_ZERO;
use super::paths::STRING_SLICE;
use super::text::{NOT_BASE64, NOT_URI};

const MOST_BYTES: usize = 600;

/// The fixed pieces that jaq writes between the values of a message.
const OPENINGS: [&str; 4] =
    ["cannot index ", "cannot use ", "cannot calculate ", "invalid path expression with input "];
const JOINTS: [&str; 8] = [" with ", " as ", " ", "+", "-", "*", "/", "%"];
const TYPES: [&str; 6] = [
    "integer",
    "number",
    "string",
    "array",
    "iterable (array or object)",
    "rangeable (array or string)",
];

/// What can be said of a message that comes as one string, by a phrase in it.
const PHRASES: &[&str] = &[
    BY_ZERO,
    STRING_SLICE,
    TOO_DEEP,
    TOO_LARGE,
    "cannot parse a string as JSON",
    "cannot parse as number",
    "cannot parse as boolean",
    "split input and separator must be strings",
    "invalid regex flag",
    "invalid regex",
    "out of bounds",
    "has no length",
    "failed to parse",
    "cannot convert",
    NO_TIME,
    MISMATCH,
    NOT_BASE64,
    NOT_URI,
    NEGATIVE_DEPTH,
    "a count cannot be negative",
    "there is no such format",
];

/// `code` is the expression. A message that stands in it holds nothing of the record.
pub fn describe(error: Error, code: &str, may_quote: bool) -> String {
    let mut message = Message { text: String::new(), may_quote, place: Place::Start };
    _ = write!(message, "{error}");
    if may_quote || message.place != Place::Whole {
        return message.text;
    }
    let raised = error.into_val();
    let text = raised.as_bytes().and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default();
    let quoted = format!("\"{text}\"");
    if !text.is_empty()
        && (code.contains(&quoted) || connect::LIBRARY.contains(&format!("error({quoted})")))
    {
        return text.to_owned();
    }
    match PHRASES.iter().chain(&connect::PHRASES).copied().find(|phrase| text.contains(phrase)) {
        Some(phrase) => phrase.to_owned(),
        None if matches!(raised, Val::Null) => "it raised the error null".into(),
        None => "it raised an error that may quote the record; --log-payloads shows it".into(),
    }
}

/// What `catch` is given: the value that was raised, or the start of a message about values.
pub fn caught(error: Error, budget: &Budget) -> Val {
    let mut opening = Opening(false);
    _ = write!(opening, "{error}");
    if !opening.0 {
        return error.into_val();
    }
    let text = Val::from(describe(error, "", true));
    budget.ticks(MOST_BYTES);
    budget.made(&text);
    text
}

/// Whether a message starts with a fixed piece.
struct Opening(bool);

impl Write for Opening {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.0 = OPENINGS.contains(&piece);
        Err(fmt::Error)
    }
}

/// Takes a message piece by piece, and keeps only the type of each value unless it may quote them.
struct Message {
    text: String,
    may_quote: bool,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Start,
    /// The message is a single value, with no fixed pieces.
    Whole,
    BeforeValue,
    /// Within a value, with this many brackets open.
    InValue {
        open: usize,
        in_string: bool,
        escaped: bool,
    },
}

impl Write for Message {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let kept = if self.may_quote { piece } else { self.without_data(piece)? };
        let room = MOST_BYTES - self.text.len();
        self.text += &kept[..kept.floor_char_boundary(room)];
        if kept.len() > room { Err(fmt::Error) } else { Ok(()) }
    }
}

impl Message {
    fn after_operand(&self) -> bool {
        self.text.starts_with(OPENINGS[2])
            && self.text != OPENINGS[2]
            && !self.text.contains(['+', '-', '*', '/', '%'])
    }

    /// Returns nothing but constants, whatever the piece.
    fn without_data(&mut self, piece: &str) -> Result<&'static str, fmt::Error> {
        let among = |known: &[&'static str]| known.iter().copied().find(|known| *known == piece);
        let (mut open, mut in_string, mut escaped, kept) = match self.place {
            Place::Start | Place::Whole => {
                let opening = among(&OPENINGS);
                self.place = if opening.is_some() { Place::BeforeValue } else { Place::Whole };
                return opening.ok_or(fmt::Error);
            }
            Place::BeforeValue => match among(&JOINTS).or_else(|| among(&TYPES)) {
                // A sign comes as a piece of its own, and an operator never follows a word.
                Some("-") if !self.after_operand() => return Ok(""),
                Some(fixed) => return Ok(fixed),
                None if piece.is_empty() => return Ok(""),
                None => (0, false, false, type_of(piece)),
            },
            Place::InValue { open, in_string, escaped } => match among(&JOINTS[..3]) {
                Some(joint) if open == 0 && !in_string => {
                    self.place = Place::BeforeValue;
                    return Ok(joint);
                }
                _ => (open, in_string, escaped, ""),
            },
        };
        for byte in piece.bytes() {
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = true,
                b'"' => in_string = !in_string,
                b'[' | b'{' if !in_string => open += 1,
                b']' | b'}' if !in_string => open = open.saturating_sub(1),
                _ => {}
            }
        }
        self.place = Place::InValue { open, in_string, escaped };
        Ok(kept)
    }
}

fn type_of(start: &str) -> &'static str {
    match start.bytes().next() {
        Some(b'n') => "null",
        Some(b't' | b'f') => "a boolean",
        Some(b'"' | b'b') => "a string",
        Some(b'[') => "an array",
        Some(b'{') => "an object",
        _ => "a number",
    }
}
