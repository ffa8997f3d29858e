//! A Kafka record with nothing lost: null differs from empty, and header names are bytes.

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_add, rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::{BorrowedMessage, Message, OwnedHeaders};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// When writing, `None` is the present time. When reading, it is a record that has none.
    pub timestamp: Option<i64>,
}

impl Record {
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(value.as_ref().into()), ..Self::default() }
    }

    pub fn tombstone() -> Self {
        Self::default()
    }

    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().into()), ..self }
    }

    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.as_ref().into(), Some(value.as_ref().into())));
        self
    }

    pub fn null_header(mut self, name: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.as_ref().into(), None));
        self
    }

    pub fn timestamp(self, milliseconds: i64) -> Self {
        Self { timestamp: Some(milliseconds), ..self }
    }

    /// The last value under `name`.
    pub fn header_text(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().rfind(|(found, _)| found == name.as_bytes())?;
        Some(str::from_utf8(value.as_ref()?).expect("a header in UTF-8"))
    }

    /// rdkafka's own methods, here and in `read`, allow only names in UTF-8.
    pub fn native_headers(&self) -> OwnedHeaders {
        let headers = OwnedHeaders::new();
        for (name, value) in &self.headers {
            let (value, size) = value.as_ref().map_or((ptr::null(), 0), |v| (v.as_ptr(), v.len()));
            let list = ptr::from_ref(headers.as_borrowed()).cast_mut().cast();
            // SAFETY: borrowed headers sit at the native list's address, and the call copies both buffers.
            unsafe {
                rd_kafka_header_add(
                    list,
                    name.as_ptr().cast(),
                    name.len() as _,
                    value.cast(),
                    size as _,
                )
            };
        }
        headers
    }

    pub fn read(message: &BorrowedMessage) -> Self {
        let mut headers = vec![];
        let (mut list, mut name, mut value, mut size) =
            (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        // SAFETY: each pointer is read only after the call that set it succeeded, and while the message lives.
        unsafe {
            if rd_kafka_message_headers(message.ptr(), &mut list) as i32 == 0 {
                while rd_kafka_header_get_all(list, headers.len(), &mut name, &mut value, &mut size)
                    as i32
                    == 0
                {
                    let value = (!value.is_null())
                        .then(|| slice::from_raw_parts(value.cast(), size).to_vec());
                    headers.push((CStr::from_ptr(name).to_bytes().to_vec(), value));
                }
            }
        }
        Self {
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers,
            timestamp: message.timestamp().to_millis(),
        }
    }
}

/// A record for each letter, with that letter as its key.
pub fn keyed(letters: &str) -> Vec<Record> {
    letters.bytes().map(|letter| Record::new("1").key([letter])).collect()
}

/// A record that was written so many minutes ago.
pub fn aged(minutes: i64) -> Record {
    Record::new("1").timestamp(jiff::Timestamp::now().as_millisecond() - minutes * 60_000)
}

impl From<&str> for Record {
    fn from(value: &str) -> Self {
        Self::new(value)
    }
}

impl From<String> for Record {
    fn from(value: String) -> Self {
        Self::new(value)
    }
}
