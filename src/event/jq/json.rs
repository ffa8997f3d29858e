//! JSON text to jaq's values and back.
//!
//! jaq's own reader and writer won't do. They have no limit on depth or size, lose the sign of
//! `-0`, and take and give a superset of JSON.

use std::fmt;
use std::io::Write;

use bytes::Bytes;
use jaq_json::{Map, Num, Val};
use memchr::memchr2;
use serde::de::{Deserializer, Visitor};

use crate::event::schema::{MAX_DEPTH, needs_escapes};

/// Converting an integer takes quadratic time, so a longer one stays text, as a fraction does.
const MOST_EXACT_DIGITS: usize = 1000;

/// Most objects have no more, and are gathered in one allocation.
const USUAL_ENTRIES: usize = 16;

/// Builds the value of text that is known to be JSON. `None` if it nests too deep.
pub fn read(text: &str) -> Option<Val> {
    Reader { text, shared: Bytes::copy_from_slice(text.as_bytes()), at: 0 }.value(MAX_DEPTH)
}

struct Reader<'a> {
    text: &'a str,
    /// One copy of the text, of which the strings are slices.
    shared: Bytes,
    at: usize,
}

impl Reader<'_> {
    /// The syntax has been checked, so commas and colons say no more than spaces do.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' | b',' | b':' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn past(&mut self, length: usize, value: Val) -> Option<Val> {
        self.at += length;
        Some(value)
    }

    fn value(&mut self, levels: usize) -> Option<Val> {
        match self.peek()? {
            b'n' => self.past(4, Val::Null),
            b't' => self.past(4, Val::Bool(true)),
            b'f' => self.past(5, Val::Bool(false)),
            b'"' => self.string(),
            b'[' => {
                let (levels, mut items) = (levels.checked_sub(1)?, Vec::new());
                self.at += 1;
                while self.peek()? != b']' {
                    items.push(self.value(levels)?);
                }
                self.past(1, Val::Arr(items.into()))
            }
            b'{' => {
                let (levels, mut entries) =
                    (levels.checked_sub(1)?, Vec::with_capacity(USUAL_ENTRIES));
                self.at += 1;
                while self.peek()? != b'}' {
                    entries.push((self.string()?, self.value(levels)?));
                }
                // Gathered first, so that the table is sized once.
                self.past(1, Val::obj(Map::from_iter(entries)))
            }
            _ => self.number(),
        }
    }

    fn number(&mut self) -> Option<Val> {
        let rest = self.text.get(self.at..)?;
        let end =
            rest.bytes().position(|b| !matches!(b, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'));
        let digits =
            Some(&rest[..end.unwrap_or(rest.len())]).filter(|digits| !digits.is_empty())?;
        let is_integer = digits != "-0"
            && digits.len() <= MOST_EXACT_DIGITS
            && !digits.bytes().any(|b| matches!(b, b'.' | b'e' | b'E'));
        let number = if is_integer {
            Num::from_str_radix(digits, 10)?
        } else {
            Num::Dec(digits.to_owned().into())
        };
        self.past(digits.len(), Val::Num(number))
    }

    fn string(&mut self) -> Option<Val> {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let (mut end, mut has_escapes) = (start + 1, false);
        loop {
            end += memchr2(b'"', b'\\', bytes.get(end..)?)?;
            if bytes[end] == b'"' {
                break;
            }
            (end, has_escapes) = (end + 2, true);
        }
        self.at = end + 1;
        Some(if has_escapes {
            let mut quoted = serde_json::Deserializer::from_slice(&bytes[start..=end]);
            Val::utf8_str(quoted.deserialize_bytes(Unescaped).ok()?)
        } else {
            Val::utf8_str(self.shared.slice(start + 1..end))
        })
    }
}

/// Reads a string in which half a surrogate pair becomes U+FFFD, as in jq.
struct Unescaped;

impl Visitor<'_> for Unescaped {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        const SURROGATE_LEAD: u8 = 0xED;
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text += chunk.valid();
            if chunk.invalid().first() == Some(&SURROGATE_LEAD) {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(text)
    }
}

/// Why a value has no JSON text. It reads on from "its result".
pub type Unwritable = &'static str;

pub const TOO_DEEP: Unwritable = "nests deeper than 128 levels";
pub const TOO_LARGE: Unwritable = "is over what duraton.maxRecordBytes (--max-record-bytes) allows";

/// Appends `value`, and gives up as soon as it is longer than `max_bytes`.
pub fn write(value: &Val, out: &mut Vec<u8>, max_bytes: usize) -> Result<(), Unwritable> {
    let end = out.len().saturating_add(max_bytes);
    Writer { out, end, is_result: true }.value(value, MAX_DEPTH)
}

/// What `tojson` makes of `value`. Unlike a result, it may hold NaN or an infinity.
pub fn to_text(value: &Val, max_bytes: usize) -> Result<Vec<u8>, Unwritable> {
    let mut text = Vec::new();
    Writer { out: &mut text, end: max_bytes, is_result: false }.value(value, MAX_DEPTH)?;
    Ok(text)
}

/// As jq writes it: NaN is null, and an infinity is the largest number.
fn write_number(number: &Num, out: &mut Vec<u8>) {
    match number {
        // This skips the machinery of `write!`.
        Num::Int(integer) => _ = serde_json::to_writer(out, integer),
        Num::BigInt(integer) => _ = write!(out, "{integer}"),
        // jq lets a literal start with zeros, and JSON does not.
        Num::Dec(digits) => match digits.trim_start_matches('-').as_bytes() {
            [b'0', b'0'..=b'9', ..] => write_number(&Num::from_dec_str(digits), out),
            _ => out.extend_from_slice(digits.as_bytes()),
        },
        Num::Float(float) if float.is_nan() => out.extend_from_slice(b"null"),
        Num::Float(float) => write_float(float.clamp(f64::MIN, f64::MAX), out),
    }
}

/// The fewest digits that read back the same, with an exponent in place of many zeros.
fn write_float(float: f64, out: &mut Vec<u8>) {
    let scientific = format!("{float:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: isize = exponent.parse().unwrap_or_default();
    let count = digits.bytes().filter(u8::is_ascii_digit).count() as isize;
    _ = if (-4..count + 15).contains(&exponent) {
        write!(out, "{float}")
    } else {
        write!(out, "{digits}e{exponent:+03}")
    };
}

pub fn text(bytes: &[u8]) -> Result<&str, Unwritable> {
    str::from_utf8(bytes).map_err(|_| "holds a string that is not UTF-8; pass it through @base64")
}

pub fn write_string(text: &str, out: &mut Vec<u8>) {
    if needs_escapes(text) {
        _ = serde_json::to_writer(out, text);
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    end: usize,
    is_result: bool,
}

impl Writer<'_> {
    fn value(&mut self, value: &Val, levels: usize) -> Result<(), Unwritable> {
        let inner = || levels.checked_sub(1).ok_or(TOO_DEEP);
        match value {
            Val::Null => self.out.extend_from_slice(b"null"),
            Val::Bool(true) => self.out.extend_from_slice(b"true"),
            Val::Bool(false) => self.out.extend_from_slice(b"false"),
            Val::Num(Num::Float(float)) if self.is_result && !float.is_finite() => {
                return Err("holds NaN or an infinity, which JSON has no number for");
            }
            Val::Num(number) => write_number(number, self.out),
            Val::TStr(bytes) | Val::BStr(bytes) => self.string(bytes)?,
            Val::Arr(items) => {
                let levels = inner()?;
                self.out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    self.out.extend((index > 0).then_some(b','));
                    self.value(item, levels)?;
                }
                self.out.push(b']');
            }
            Val::Obj(map) => {
                let levels = inner()?;
                self.out.push(b'{');
                for (index, (key, item)) in map.iter().enumerate() {
                    let (Val::TStr(key) | Val::BStr(key)) = key else {
                        return Err("holds a key that is not a string; pass it through tostring");
                    };
                    self.out.extend((index > 0).then_some(b','));
                    self.string(key)?;
                    self.out.push(b':');
                    self.value(item, levels)?;
                }
                self.out.push(b'}');
            }
        }
        self.room_for(0)
    }

    fn room_for(&self, bytes: usize) -> Result<(), Unwritable> {
        if self.out.len() + bytes > self.end { Err(TOO_LARGE) } else { Ok(()) }
    }

    fn string(&mut self, bytes: &[u8]) -> Result<(), Unwritable> {
        self.room_for(bytes.len())?;
        write_string(text(bytes)?, self.out);
        Ok(())
    }
}
