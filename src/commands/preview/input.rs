//! Cuts standard input into records.

use std::io::{BufRead, Read};

use log::warn;
use serde::de::IgnoredAny;

use super::Specimen;
use super::kcat::{self, Reading};
use crate::config::{Config, Source};
use crate::event::ValueFormat;
use crate::record::{Offset, Partition, Record};

pub struct Input<R> {
    reader: R,
    /// A line that turned out to begin the next value.
    held: Option<Vec<u8>>,
    /// Whether JSON may span lines.
    joins_lines: bool,
    most_bytes: usize,
    /// Where a bare value is said to stand.
    partition: Partition,
    next: Offset,
}

impl<R: BufRead> Input<R> {
    pub fn new(reader: R, config: &Config) -> Self {
        let topic = match &config.engine.source {
            Source::Group { topics, .. } => topics.listed.first(),
            Source::Assign(topics) => topics.keys().next(),
        };
        Self {
            reader,
            held: None,
            joins_lines: matches!(config.shape.value_format, ValueFormat::Json | ValueFormat::Auto),
            // kcat writes a byte as up to six, and the key and the headers come on top.
            most_bytes: config.shape.max_record_bytes.saturating_mul(6).saturating_add(8 << 20),
            partition: Partition::new(topic.map_or("stdin", String::as_str), 0),
            next: Offset(0),
        }
    }

    fn specimen(&mut self) -> Result<Option<Specimen>, String> {
        let Some(value) = self.value()? else { return Ok(None) };
        let offset = self.next;
        self.next.0 += 1;
        let place = || format!("item {} of the input", offset.0 + 1);
        match kcat::read(&value) {
            Reading::Record(specimen) => return Ok(Some(specimen)),
            Reading::Undecoded => {
                return Err(format!("kcat could not decode {}: run it without -s", place()));
            }
            Reading::Lookalike(why) => {
                warn!("{} is taken as a value, and not as kcat's line: {why}", place());
            }
            Reading::Other => {}
        }
        let (partition, value) = (self.partition.clone(), Some(value));
        Ok(Some((
            Record { partition, offset, mark: None, timestamp: -1, key: None, value },
            Vec::new(),
        )))
    }

    /// The next line that is not blank, or the lines of one JSON object or array.
    fn value(&mut self) -> Result<Option<Vec<u8>>, String> {
        let mut value = loop {
            match self.line(0)? {
                Some(line) if line.trim_ascii().is_empty() => {}
                Some(line) => break line,
                None => return Ok(None),
            }
        };
        let mut unfinished = self.joins_lines
            && opens(value.trim_ascii_start())
            && parse(&value).is_err_and(|error| error.is_eof());
        while unfinished && let Some(line) = self.line(value.len())? {
            let before = value.len();
            value.extend(&line);
            // A broken value stays in one piece, and does not swallow the sound one after it.
            if opens(&line) && parse(&value).is_err_and(|error| !error.is_eof()) {
                value.truncate(before);
                self.held = Some(line);
                break;
            }
            let closes = matches!(line.trim_ascii_end(), [.., b'}' | b']']);
            unfinished = !(closes && parse(&value).is_ok());
        }
        value.pop_if(|byte| *byte == b'\n');
        value.pop_if(|byte| *byte == b'\r');
        Ok(Some(value))
    }

    /// With its line end. `taken` is how much of the same value came before it.
    fn line(&mut self, taken: usize) -> Result<Option<Vec<u8>>, String> {
        if let Some(line) = self.held.take() {
            return Ok(Some(line));
        }
        let (mut line, room) = (Vec::new(), self.most_bytes.saturating_sub(taken));
        let read = self.reader.by_ref().take(room as u64).read_until(b'\n', &mut line);
        if read.map_err(|error| format!("cannot read standard input: {error}"))? == room {
            return Err(format!(
                "item {} of the input is far larger than duraton.maxRecordBytes \
                 (--max-record-bytes): give one value a line",
                self.next.0 + 1
            ));
        }
        Ok((!line.is_empty()).then_some(line))
    }
}

impl<R: BufRead> Iterator for Input<R> {
    type Item = Result<Specimen, String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.specimen().transpose()
    }
}

fn opens(line: &[u8]) -> bool {
    matches!(line, [b'{' | b'[', ..])
}

fn parse(text: &[u8]) -> serde_json::Result<IgnoredAny> {
    serde_json::from_slice(text)
}
