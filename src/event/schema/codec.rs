//! What the Avro and Protobuf decoders share: limits, reading bytes and writing JSON.

use std::fmt::Display;
use std::io::{self, Write};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use serde::Serialize;

/// How many arrays and objects may lie inside each other.
pub const MAX_DEPTH: usize = 128;

/// A namespace is copied into every name below it, so a long one multiplies.
pub const MAX_NAME_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Avro,
    Protobuf,
    Json,
}

/// A schema as the registry holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub kind: Kind,
    pub text: String,
    /// The name and text of all that it refers to, directly or not, each after its own references.
    pub references: Vec<(String, String)>,
}

/// The depth inside one more array or object.
pub fn deeper(depth: usize) -> Result<usize, String> {
    if depth < MAX_DEPTH {
        Ok(depth + 1)
    } else {
        Err(format!("it is nested more than {MAX_DEPTH} levels deep"))
    }
}

pub fn check_name(bytes: usize) -> Result<(), String> {
    if bytes > MAX_NAME_BYTES {
        return Err(format!("it has a name of more than {MAX_NAME_BYTES} bytes"));
    }
    Ok(())
}

const TRUNCATED: &str = "it ends in the middle of a value";

/// The bytes that are still unread. It only borrows, so no length field can make it allocate.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: u64) -> Result<&'a [u8], String> {
        let taken = usize::try_from(length).ok().and_then(|length| self.0.split_off(..length));
        Ok(taken.ok_or(TRUNCATED)?)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], String> {
        let (array, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn varint(&mut self) -> Result<u64, String> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            if shift == 63 && byte > 1 {
                break;
            }
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err("an integer is longer than 64 bits".into())
    }

    pub fn zigzag(&mut self) -> Result<i64, String> {
        self.varint().map(unzigzag)
    }
}

pub fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

pub fn text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| "a string is not UTF-8".into())
}

pub type Written = Result<(), String>;

/// JSON text under construction, which refuses to grow past the record limit.
pub struct Output {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl Output {
    pub fn new(payload: &[u8], max_bytes: usize) -> Self {
        // Leaves room for field names, so that a usual record is allocated once.
        let expected = payload.len() + payload.len() / 2 + 512;
        Self { bytes: Vec::with_capacity(expected.min(max_bytes)), max_bytes }
    }

    pub fn raw(&mut self, json: &str) -> Written {
        self.write_all(json.as_bytes()).map_err(|_| too_large(self.max_bytes))
    }

    pub fn display(&mut self, json: impl Display) -> Written {
        write!(self, "{json}").map_err(|_| too_large(self.max_bytes))
    }

    pub fn value(&mut self, value: impl Serialize) -> Written {
        serde_json::to_writer(&mut *self, &value).map_err(|_| too_large(self.max_bytes))
    }

    pub fn string(&mut self, text: &str) -> Written {
        if needs_escapes(text) {
            return self.value(text);
        }
        ["\"", text, "\""].into_iter().try_for_each(|part| self.raw(part))
    }

    /// For text with nothing in it to escape.
    pub fn quoted(&mut self, text: impl Display) -> Written {
        self.display(format_args!("\"{text}\""))
    }

    pub fn base64(&mut self, bytes: &[u8]) -> Written {
        self.quoted(Base64Display::new(bytes, &BASE64_STANDARD))
    }

    /// Generic, since a `float` widened first would print 0.1 as 0.10000000149011612.
    pub fn float(&mut self, value: impl Serialize + Into<f64> + Copy) -> Written {
        match value.into() {
            f64::INFINITY => self.quoted("Infinity"),
            f64::NEG_INFINITY => self.quoted("-Infinity"),
            wide if wide.is_nan() => self.quoted("NaN"),
            _ => self.value(value),
        }
    }

    /// Comes before each item of an array or object.
    pub fn separate(&mut self) -> Written {
        match self.bytes.last() {
            Some(b'[' | b'{') => Ok(()),
            _ => self.raw(","),
        }
    }

    pub fn finish(self) -> Result<String, String> {
        String::from_utf8(self.bytes).map_err(|error| error.to_string())
    }

    /// Doubles as `Vec` does, but never past the limit.
    #[cold]
    fn grow(&mut self, more: usize) -> io::Result<()> {
        let length = self.bytes.len();
        if more > self.max_bytes - length {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.reserve_exact(more.max(length).min(self.max_bytes - length));
        Ok(())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.bytes.len() + bytes.len() > self.bytes.capacity().min(self.max_bytes) {
            self.grow(bytes.len())?;
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn too_large(max_bytes: usize) -> String {
    format!(
        "as JSON it is over the {max_bytes} bytes that duraton.maxRecordBytes \
         (--max-record-bytes) allows"
    )
}

/// A name from a schema as a JSON string, escaped once and not for each record.
pub fn literal(name: &str) -> String {
    serde_json::Value::from(name).to_string()
}

/// With no early exit this becomes vector code, where `serde_json` goes byte by byte.
#[inline]
pub fn needs_escapes(text: &str) -> bool {
    text.bytes().fold(false, |any, byte| any | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
}

pub fn uuid(bits: u128) -> String {
    let hex = format!("{bits:032x}");
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &hex[group]).join("-")
}

/// Seconds since 1970 as a date and a time, within the years that RFC 3339 can write.
/// Not through `jiff::Timestamp`, which stops short of 9999-12-31, many databases' "never".
pub fn civil(seconds: i64, nanos: i32) -> Option<DateTime> {
    const YEARS_1_TO_9999: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;
    if !YEARS_1_TO_9999.contains(&seconds) || !(0..1_000_000_000).contains(&nanos) {
        return None;
    }
    date(1970, 1, 1).at(0, 0, 0, 0).checked_add(SignedDuration::new(seconds, nanos)).ok()
}
