//! The functions of jq that jaq lacks, or has with other results.

use jaq_core::native::{Filter, bome, v};
use jaq_core::{RunPtr, ValT as _};
use jaq_json::{Error, Num, Val, ValR};
use jaq_std::ValT as _;
use serde_json::value::RawValue;

use super::library::Jq;
use super::{guards, json};

pub const DEFINITIONS: &str = include_str!("builtins.jq");

pub fn natives() -> Vec<Filter<RunPtr<Jq>>> {
    vec![
        ("joined_by", v(1), |(mut context, items)| {
            bome(join(items, &context.pop_var(), context.data().max_bytes))
        }),
        ("fromjson", v(0), |(_, text)| bome(from_json(&text))),
    ]
}

/// jaq's own has no limit on nesting.
fn from_json(text: &Val) -> ValR {
    let bytes = text.try_as_utf8_bytes()?;
    match serde_json::from_slice::<&RawValue>(bytes) {
        Ok(checked) => json::read(checked.get()).ok_or_else(|| Error::str(guards::TOO_DEEP)),
        Err(error) => loose_number(bytes)
            .map(Val::Num)
            .ok_or_else(|| Error::str(format_args!("cannot parse a string as JSON: {error}"))),
    }
}

/// `tonumber` comes through `fromjson`, and in jq it takes `007` and `+1.5`.
fn loose_number(bytes: &[u8]) -> Option<Num> {
    let text = str::from_utf8(bytes).ok()?;
    let float = || text.parse().ok().filter(|float: &f64| float.is_finite()).map(Num::Float);
    text.parse().map(Num::Int).ok().or_else(float)
}

/// jaq's own spells out null, and copies the separator for every item before any size is checked.
fn join(items: Val, separator: &Val, max_bytes: usize) -> ValR {
    let mut text = Vec::new();
    for (index, item) in items.values().enumerate() {
        if index > 0 && !matches!(separator, Val::Null) {
            text.extend_from_slice(separator.try_as_utf8_bytes()?);
        }
        match item? {
            Val::Null => {}
            item => text.extend_from_slice(item.into_string().try_as_utf8_bytes()?),
        }
        if text.len() > guards::room(max_bytes) {
            return Err(Error::str(guards::TOO_LARGE));
        }
    }
    Ok(Val::utf8_str(text))
}
