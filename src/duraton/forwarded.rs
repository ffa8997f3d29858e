//! Picks the headers of one record that go on its request.

use ureq::http::{HeaderName, HeaderValue};

use crate::config::Forwarding;
use crate::engine::ports::Headers;
use crate::trace::{TRACEPARENT, TRACESTATE, TraceId, is_tracestate};

/// For names and values together. Many servers take 8 KiB for a whole head, the login included.
const MOST_BYTES: usize = 4096;

#[derive(Default)]
pub struct Forwarded {
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// What the record has and the request can't, and why.
    pub left_out: Vec<(HeaderName, &'static str)>,
    bytes: usize,
}

impl Forwarded {
    /// The trace comes first, and then the others in the settings' order, while there is room.
    pub fn pick(settings: &Forwarding, record: &dyn Headers) -> Self {
        let mut all = Self::default();
        if let Some(parent) = settings.trace_context.then(|| record.last(TRACEPARENT)).flatten() {
            let name = const { HeaderName::from_static(TRACEPARENT) };
            let is_sent = all.add(name, parent, TraceId::of_parent(parent).is_some());
            if let Some(state) = record.last(TRACESTATE).filter(|it| is_sent && !it.is_empty()) {
                all.add(const { HeaderName::from_static(TRACESTATE) }, state, is_tracestate(state));
            }
        }
        for (from, to) in &settings.headers {
            if let Some(value) = record.last(from) {
                all.add(to.clone(), value, true);
            }
        }
        all
    }

    fn add(&mut self, name: HeaderName, value: &[u8], is_valid: bool) -> bool {
        let bytes = self.bytes + name.as_str().len() + value.len() + ": \r\n".len();
        let why = if !is_valid {
            "it is not valid trace context"
        } else if bytes > MOST_BYTES {
            "it is too long"
        } else if let Some(value) = printable(value) {
            self.headers.push((name, value));
            self.bytes = bytes;
            return true;
        } else {
            "it is not printable ASCII"
        };
        self.left_out.push((name, why));
        false
    }

    pub fn leave_all_out(&mut self, why: &'static str) {
        self.left_out.extend(self.headers.drain(..).map(|(name, _)| (name, why)));
    }

    /// Each name and value.
    pub fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()))
    }
}

/// Servers differ on other bytes, and one that refused them would make the record poison.
fn printable(value: &[u8]) -> Option<HeaderValue> {
    HeaderValue::from_bytes(value).ok().filter(|_| value.is_ascii())
}
