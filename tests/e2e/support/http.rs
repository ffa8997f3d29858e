//! What the stand-in for Duraton hears and says.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::time::Instant;

use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Clone, Debug)]
pub struct Request {
    /// When its head had arrived.
    pub time: Instant,
    /// Counts from 0, in the order that connections were accepted.
    pub connection: usize,
    /// What the client showed in the TLS handshake, in DER.
    pub certificate: Option<Vec<u8>>,
    pub method: String,
    /// With the query.
    pub path: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
    /// What the stand-in answered, once it has.
    pub status: Option<u16>,
}

impl Request {
    pub fn read_head(stream: &mut impl BufRead, connection: usize) -> io::Result<Self> {
        let mut head = vec![];
        while !head.ends_with(b"\r\n\r\n") {
            if stream.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let pair =
            |h: &httparse::Header| (h.name.to_lowercase(), String::from_utf8_lossy(h.value).into());
        Ok(Self {
            time: Instant::now(),
            connection,
            certificate: None,
            method: parsed.method.unwrap_or_default().into(),
            path: parsed.path.unwrap_or_default().into(),
            headers: parsed.headers.iter().map(pair).collect(),
            body: String::new(),
            status: None,
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub fn content_length(&self) -> usize {
        self.header("content-length").map_or(0, |length| length.parse().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect("a body in JSON")
    }

    /// The characters of one field, as they were sent.
    pub fn raw(&self, field: &str) -> Option<&str> {
        let fields: BTreeMap<String, &RawValue> =
            serde_json::from_str(&self.body).expect("a JSON object");
        fields.get(field).map(|value| value.get())
    }

    pub fn dedupe_id(&self) -> String {
        serde_json::from_str(self.raw("dedupeId").expect("a dedupe id")).unwrap()
    }

    pub fn topic(&self) -> String {
        self.id_part(2)
    }

    pub fn partition(&self) -> i32 {
        self.id_part(1).parse().unwrap()
    }

    pub fn offset(&self) -> i64 {
        self.id_part(0).split('#').next().unwrap().parse().unwrap()
    }

    /// As `OFFSET#INDEX`.
    pub fn part(&self) -> String {
        self.id_part(0)
    }

    pub fn accepted(&self) -> bool {
        self.status.is_some_and(|status| status / 100 == 2)
    }

    fn id_part(&self, from_end: usize) -> String {
        self.dedupe_id().rsplit(':').nth(from_end).expect("topic:partition:offset").into()
    }
}

#[derive(Clone, Debug)]
pub enum Answer {
    Reply {
        status: u16,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
    },
    /// These bytes, well formed or not, and then the connection closes.
    Raw(Vec<u8>),
    /// Silence, until the client gives up.
    Hang,
    /// The connection closes with no answer.
    Close,
}

impl Answer {
    pub fn accept() -> Self {
        Self::status(202).header("Content-Type", "application/json").body(r#"{"woke":0}"#)
    }

    pub fn status(status: u16) -> Self {
        Self::Reply { status, headers: vec![], body: vec![] }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        let Self::Reply { headers, .. } = &mut self else { panic!("only a reply has headers") };
        headers.push((name.into(), value.into()));
        self
    }

    pub fn body(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let Self::Reply { body, .. } = &mut self else { panic!("only a reply has a body") };
        *body = bytes.as_ref().into();
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Reply { status, headers, body } => {
                let headers: String =
                    headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
                let head = format!(
                    "HTTP/1.1 {status} Scripted\r\n{headers}Content-Length: {}\r\n\r\n",
                    body.len()
                );
                [head.as_bytes(), body].concat()
            }
            Self::Raw(bytes) => bytes.clone(),
            Self::Hang | Self::Close => vec![],
        }
    }
}
