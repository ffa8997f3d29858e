//! A record's value as JSON: the check of it, and the reader and writer that expressions use.

use std::collections::BTreeMap;

use duraton_kafka::config::settings::TRANSFORM;
use duraton_kafka::event::Outcome;
use serde_json::Value;
use serde_json::value::RawValue;

use super::setup::{SECRET, config, event};
use crate::target::{Parsed, Target};

const CORPUS: [&str; 5] = [
    r#"{"id":"Zq8Xw3Vk7","n":[1,-0,1.10,1e-7,18446744073709551617],"t":true,"z":null}"#,
    "\u{feff} [ {} , [ ] , \"\" ]\r\n",
    r#""é \u00e9 \ud83d\ude00 \n\"\\\/ Zq8Xw3Vk7""#,
    r#"{"a":{"a":1,"a":[[[false]]]},"\u0061":-12.5E+3}"#,
    "7",
];
pub const WORDS: [&str; 14] =
    ["{", "}", "[", "]", ",", ":", "null", "-", ".5", "E", "\\u", "\\ud800", "\\\"", "\"a\":1,"];

/// The `data` of a request's body, if it has any. The body has no field but those it should.
pub fn data(body: &[u8]) -> Option<&str> {
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(body).expect("JSON");
    let data = fields.remove("data").map(RawValue::get);
    let rest = Vec::from_iter(fields.iter().map(|(name, value)| (*name, value.get())));
    assert_eq!(rest, [("dedupeId", r#""orders:3:41""#), ("name", r#""orders""#)]);
    data
}

#[test]
fn values() {
    let (plain, rebuilt) = (
        config(&[]).routes[0].clone().shape,
        config(&[(&TRANSFORM, ".value")]).routes[0].clone().shape,
    );
    Target::new(6000, CORPUS).words(WORDS).run(|input| {
        let unmarked = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
        let theirs = serde_json::from_slice::<Value>(unmarked);
        let body = match event(&plain, input) {
            Outcome::Deliver(body) => body,
            Outcome::Poison(why) => {
                assert!(theirs.is_err() && !why.contains(SECRET), "{why}");
                return Parsed::Refused;
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(data(&body).unwrap_or_default().as_bytes(), unmarked.trim_ascii());
        match (event(&rebuilt, input), theirs) {
            (Outcome::Deliver(body), Ok(theirs)) => {
                assert_eq!(serde_json::from_str::<Value>(data(&body).unwrap()).unwrap(), theirs);
            }
            // A huge number, or half of a surrogate pair: JSON, but not to be held in a `Value`.
            (Outcome::Deliver(body), Err(_)) => _ = data(&body),
            (Outcome::Poison(why), Err(_)) => assert!(why.contains("128 levels"), "{why}"),
            (other, _) => panic!("{other:?}"),
        }
        Parsed::Accepted
    });
}
