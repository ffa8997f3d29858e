//! W3C Trace Context: which `traceparent` and `tracestate` values are valid, and the trace id.

use std::fmt;

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";

/// Prints as 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceId([u8; 32]);

impl TraceId {
    /// `None` unless all of `traceparent` is valid. A later version may add fields to the first four.
    pub fn of_parent(traceparent: &[u8]) -> Option<Self> {
        let mut fields = traceparent.split(|byte| *byte == b'-');
        let mut hex = |digits| {
            let is_hex = |it: &&[u8]| it.iter().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
            fields.next().filter(|field| field.len() == digits).filter(is_hex)
        };
        let (version, trace, parent, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        let is_set = |id: &[u8]| id.iter().any(|digit| *digit != b'0');
        let is_known = version != b"ff" && (version != b"00" || fields.next().is_none());
        (is_known && is_set(trace) && is_set(parent)).then_some(Self(trace.try_into().ok()?))
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

/// Whether it is a list of up to 32 `key=value`, in which items may be blank.
pub fn is_tracestate(value: &[u8]) -> bool {
    let is_member = |member: &[u8]| {
        let mut sides = member.split(|byte| *byte == b'=');
        let (Some(key), Some(value), None) = (sides.next(), sides.next(), sides.next()) else {
            return false;
        };
        let is_word = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        [key, value].iter().all(|side| (1..=256).contains(&side.len()))
            && is_word(&key[0])
            && key.iter().all(|byte| is_word(byte) || b"_-*/@".contains(byte))
            && value.iter().all(|byte| matches!(byte, b' '..=b'~'))
    };
    let members = || value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
    members().count() <= 32 && members().all(|member| member.is_empty() || is_member(member))
}
