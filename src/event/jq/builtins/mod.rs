//! The functions of jq that jaq lacks, or has with other results.
//!
//! A function written in Rust here replaces jaq's of the same name, also within jaq's definitions.

mod collections;
mod dates;
mod numbers;
mod streams;
mod strptime;
mod text;

use jaq_core::RunPtr;
use jaq_core::native::Filter;
use jaq_json::{Error, Val};
use jaq_std::ValT as _;

use super::library::Jq;

pub const DEFINITIONS: &str = include_str!("builtins.jq");

/// Failures that say nothing of the record, and so may be logged.
pub const PHRASES: &[&str] = &[
    dates::NO_TIME,
    strptime::MISMATCH,
    text::NOT_BASE64,
    text::NOT_URI,
    collections::NEGATIVE_DEPTH,
    "a count cannot be negative",
    "there is no such format",
];

type Native = Filter<RunPtr<Jq>>;

/// A function with one result, from the run, its input and its argument if it has one.
macro_rules! native {
    ($name:literal, |$run:pat_param, $input:pat_param| $result:expr) => {
        ($name, jaq_core::native::v(0), |(context, $input)| {
            let $run = context.data();
            jaq_core::native::bome($result)
        })
    };
    ($name:literal, |$run:pat_param, $input:pat_param, $argument:pat_param| $result:expr) => {
        ($name, jaq_core::native::v(1), |(mut context, $input)| {
            let $argument = context.pop_var();
            let $run = context.data();
            jaq_core::native::bome($result)
        })
    };
}
use native;

pub fn natives() -> Vec<Native> {
    let all =
        [collections::natives, dates::natives, numbers::natives, streams::natives, text::natives];
    all.into_iter().flat_map(|natives| natives()).collect()
}

fn array(value: &Val) -> Result<&[Val], Error> {
    match value {
        Val::Arr(items) => Ok(items),
        other => Err(Error::typ(other.clone(), "array")),
    }
}

fn float(value: &Val) -> Result<f64, Error> {
    value.as_f64().ok_or_else(|| Error::typ(value.clone(), "number"))
}

fn string(value: &Val) -> Result<&str, Error> {
    str::from_utf8(value.try_as_bytes()?).map_err(|_| Error::typ(value.clone(), "string"))
}
