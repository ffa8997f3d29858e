//! Writes the body of `POST /events`, with its fields in the order of Duraton's SDK.

use std::borrow::Cow;
use std::io::Write;

use jaq_json::Val;

use super::jq::{Expression, json};
use super::scope::{Blanks, Filled, Scope, failed, unfit};
use super::value::Data;
use super::{Outcome, Shape, Template};
use crate::record::{Record, default_id};

/// Covers the fields around `data`, so that a usual body is allocated once.
const ENVELOPE_BYTES: usize = 256;

/// `transformed` is the last transform, with its result.
pub(super) fn write(
    shape: &Shape,
    record: &Record,
    scope: &mut Scope,
    transformed: Option<(&Expression, Val)>,
) -> Result<Vec<u8>, Outcome> {
    let value = scope.value;
    let data_bytes = match transformed {
        Some(_) => value.map_or(0, |value| value.bytes.len()).min(shape.max_record_bytes),
        None => scope.data()?.map_or(0, Data::len),
    };
    let mut body = Vec::with_capacity(data_bytes + ENVELOPE_BYTES);
    let name = match &shape.event_name {
        Some(template) => required(scope, template, "name", Blanks::Allowed)?,
        None => Cow::Borrowed(&*record.partition.topic),
    };
    field(&mut body, b"{\"name\":", &name);
    if let Some(app) = &shape.app {
        field(&mut body, b",\"app\":", app);
    }
    match transformed {
        // A tombstone that no transform gave a value is still one.
        Some((_, Val::Null)) if value.is_none() => {}
        Some((transform, result)) => {
            body.extend_from_slice(b",\"data\":");
            json::write(&result, &mut body, shape.max_record_bytes)
                .map_err(|why| unfit(transform, why))?;
        }
        None => {
            if let Some(data) = scope.data()? {
                body.extend_from_slice(b",\"data\":");
                data.write(&mut body);
            }
        }
    }
    body.extend_from_slice(b",\"dedupeId\":");
    let prefix = &shape.dedupe_prefix;
    _ = match &shape.dedupe_id {
        Some(template) => {
            let id = required(scope, template, "dedupe id", Blanks::Poison)?;
            serde_json::to_writer(&mut body, &format_args!("{prefix}{id}"))
        }
        None => {
            let id = default_id(&record.partition, record.mark, record.offset);
            serde_json::to_writer(&mut body, &format_args!("{prefix}{id}"))
        }
    };
    let optional =
        [("runner", &shape.runner), ("targetApp", &shape.target_app), ("session", &shape.session)];
    for (name, template) in optional {
        if let Some(template) = template
            && let Filled::Text(text) = scope.fill(template, Blanks::Allowed)?
        {
            _ = write!(body, ",\"{name}\"");
            field(&mut body, b":", &text);
        }
    }
    let mut tagged = false;
    for (name, template) in &shape.tags {
        if let Filled::Text(text) = scope.fill(template, Blanks::Allowed)? {
            field(&mut body, if tagged { b"," } else { b",\"tags\":{" }, name);
            field(&mut body, b":", &text);
            tagged = true;
        }
    }
    body.extend_from_slice(if tagged { b"}}" } else { b"}" });
    Ok(body)
}

fn field(body: &mut Vec<u8>, before: &[u8], text: &str) {
    body.extend_from_slice(before);
    json::write_string(text, body);
}

/// An id that is null or empty would be shared by many records, and Duraton would keep only one.
fn required<'t>(
    scope: &mut Scope,
    template: &'t Template,
    what: &str,
    blanks: Blanks,
) -> Result<Cow<'t, str>, Outcome> {
    match scope.fill(template, blanks)? {
        Filled::Text(text) if text.is_empty() => Err(Outcome::poison(format!(
            "the event's {what} is empty once its placeholders are filled"
        ))),
        Filled::Text(text) => Ok(text),
        Filled::Null(placeholder) => Err(failed(
            placeholder,
            &format!(
                "it gave null or nothing, and an event needs its {what}; add a fallback with //"
            ),
        )),
    }
}
