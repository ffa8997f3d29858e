//! Resolves which of a record's headers go on its request.

use ureq::http::{HeaderName, header};

use super::credentials::{frames_request, http_name};
use super::reader::Reader;
use super::secrets::Live;
use super::settings::{FORWARD_HEADER, HTTP_HEADER, TRACE_CONTEXT};
use super::values::Parsed;
use crate::trace::{TRACEPARENT, TRACESTATE};

#[derive(Clone, Debug)]
pub struct Forwarding {
    pub trace_context: bool,
    /// Each one's name in the record, and in the request.
    pub headers: Vec<(String, HeaderName)>,
}

/// `fixed` are the headers that every request has.
pub(super) fn forwarding(reader: &mut Reader, fixed: &[(HeaderName, Live)]) -> Option<Forwarding> {
    let is_trace = |name: &HeaderName| [TRACEPARENT, TRACESTATE].contains(&name.as_str());
    let trace_context = reader.choice(&TRACE_CONTEXT, &[true, false]);
    let headers = reader.many(&FORWARD_HEADER, forwarded);
    for (at, (_, name)) in headers.iter().enumerate() {
        let clash = if fixed.iter().any(|(other, _)| other == name) {
            format!("{HTTP_HEADER} sets {name} too; keep one of the two")
        } else if headers[..at].iter().any(|(_, other)| other == name) {
            format!("two headers would be sent as {name}; give one another name, as NAME=HTTP-NAME")
        } else if is_trace(name) && trace_context == Some(true) {
            format!("{name} is passed on by {TRACE_CONTEXT}; leave it out, or set that to off")
        } else {
            continue;
        };
        reader.refuse_value(&FORWARD_HEADER, &clash);
    }
    // A request has one trace, and a record does not replace what the settings give.
    let trace_context = trace_context? && !fixed.iter().any(|(name, _)| is_trace(name));
    Some(Forwarding { trace_context, headers })
}

fn forwarded(text: &str) -> Parsed<(String, HeaderName)> {
    let (from, to) = text.rsplit_once('=').unwrap_or((text, text));
    let name = http_name(to).filter(|_| !from.trim().is_empty()).ok_or(
        "write NAME, or NAME=HTTP-NAME to send it under another name, which takes letters, digits \
         and dashes",
    )?;
    let ours = [
        header::AUTHORIZATION,
        header::PROXY_AUTHORIZATION,
        header::COOKIE,
        header::HOST,
        header::ACCEPT,
        header::USER_AGENT,
    ];
    if ours.contains(&name) || frames_request(&name) || name == "proxy-connection" {
        return Err(format!(
            "a record may not set {name}; send it under another name, as in {}=X-Record-{name}",
            from.trim()
        ));
    }
    Ok((from.trim().into(), name))
}
