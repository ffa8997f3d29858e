//! JSON text under construction, which refuses to grow past the record limit.

use std::fmt::Display;
use std::io::{self, Write};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

pub(super) type Written = Result<(), String>;

pub(super) struct Output {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl Output {
    pub(super) fn new(payload: &[u8], max_bytes: usize) -> Self {
        // Leaves room for field names, so that a usual record is allocated once.
        let expected = payload.len() + payload.len() / 2 + 512;
        Self { bytes: Vec::with_capacity(expected.min(max_bytes)), max_bytes }
    }

    pub(super) fn raw(&mut self, json: &str) -> Written {
        self.write_all(json.as_bytes()).map_err(|_| too_large(self.max_bytes))
    }

    pub(super) fn display(&mut self, json: impl Display) -> Written {
        write!(self, "{json}").map_err(|_| too_large(self.max_bytes))
    }

    pub(super) fn value(&mut self, value: impl Serialize) -> Written {
        serde_json::to_writer(&mut *self, &value).map_err(|_| too_large(self.max_bytes))
    }

    pub(super) fn string(&mut self, text: &str) -> Written {
        // With no early exit this becomes vector code, where `serde_json` goes byte by byte.
        let special = |byte| (byte < b' ') | (byte == b'"') | (byte == b'\\');
        if text.bytes().fold(false, |found, byte| found | special(byte)) {
            return self.value(text);
        }
        ["\"", text, "\""].into_iter().try_for_each(|part| self.raw(part))
    }

    /// For text with nothing in it to escape.
    pub(super) fn quoted(&mut self, text: impl Display) -> Written {
        self.display(format_args!("\"{text}\""))
    }

    pub(super) fn base64(&mut self, bytes: &[u8]) -> Written {
        self.quoted(Base64Display::new(bytes, &BASE64_STANDARD))
    }

    /// Generic, since a `float` widened first would print 0.1 as 0.10000000149011612.
    pub(super) fn float(&mut self, value: impl Serialize + Into<f64> + Copy) -> Written {
        match value.into() {
            f64::INFINITY => self.quoted("Infinity"),
            f64::NEG_INFINITY => self.quoted("-Infinity"),
            wide if wide.is_nan() => self.quoted("NaN"),
            _ => self.value(value),
        }
    }

    /// Comes before each item of an array or object.
    pub(super) fn separate(&mut self) -> Written {
        match self.bytes.last() {
            Some(b'[' | b'{') => Ok(()),
            _ => self.raw(","),
        }
    }

    pub(super) fn finish(self) -> Result<String, String> {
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

pub(super) fn too_large(max_bytes: usize) -> String {
    format!(
        "as JSON it is over the {max_bytes} bytes that duraton.maxRecordBytes \
         (--max-record-bytes) allows"
    )
}

/// A name from a schema as a JSON string, escaped once and not for each record.
pub(super) fn literal(name: &str) -> String {
    serde_json::Value::from(name).to_string()
}
