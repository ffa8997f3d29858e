//! Functions that make text of a value, read one from text, or hash it.

use std::fmt::Write;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use jaq_core::ValT as _;
use jaq_core::native::{bome, v};
use jaq_json::{Error, Val, ValR};
use jaq_std::ValT as _;
use percent_encoding::percent_decode;
use ring::{digest, hmac};
use serde_json::value::RawValue;

use super::budget::{Budget, TOO_DEEP, TOO_LARGE, stop};
use super::context::{Native, array, float, native, string};
use super::json;
use super::operators::parse_number;
use super::syntax::HMAC;

pub const NOT_BASE64: &str = "a string is not valid base64";
pub const NOT_URI: &str = "a string is not valid percent-encoded UTF-8";

pub fn natives() -> Vec<Native> {
    vec![
        native!("tostring", |budget, value| to_string(value, budget)),
        native!("tojson", |budget, value| to_json(&value, budget)),
        native!("fromjson", |budget, text| from_json(&text, budget)),
        native!("join", |budget, items, separator| join(items, &separator, budget)),
        native!("implode", |budget, codes| implode(&codes, budget)),
        native!("@csv", |budget, row| array(&row).and_then(|row| CSV.row(row, budget))),
        native!("@tsv", |budget, row| array(&row).and_then(|row| TSV.row(row, budget))),
        native!("@sh", |budget, words| {
            SHELL.row(array(&words).unwrap_or(std::slice::from_ref(&words)), budget)
        }),
        native!("@html", |budget, value| {
            to_string(value, budget).and_then(|text| HTML.row(&[text], budget))
        }),
        native!("@base64d", |budget, value| decoded(value, from_base64, budget)),
        native!("@urid", |budget, value| decoded(value, from_uri, budget)),
        native!("sha256", |budget, value| {
            hashed(value, budget, |bytes| Ok(hex(digest::digest(&digest::SHA256, bytes).as_ref())))
        }),
        (HMAC, v(1), |(mut context, value)| {
            let (name, run) = (context.pop_var(), context.data());
            bome(hashed(value, run.budget, |bytes| {
                let key = run.hash_keys.get(name.try_as_utf8_bytes()?);
                let key = key.ok_or_else(|| Error::str("no --hash-key has that name"))?;
                Ok(hex(hmac::sign(key, bytes).as_ref()))
            }))
        }),
    ]
}

fn to_string(value: Val, budget: &Budget) -> ValR {
    match value {
        Val::TStr(text) | Val::BStr(text) => Ok(Val::TStr(text)),
        other => to_json(&other, budget),
    }
}

fn to_json(value: &Val, budget: &Budget) -> ValR {
    budget.read(value);
    let text = json::to_text(value, budget.room)
        .map_err(|why| if why == json::TOO_LARGE { stop(TOO_LARGE) } else { Error::str(why) })?;
    budget.bytes(text.len());
    Ok(Val::utf8_str(text))
}

/// jaq's own has no limit on nesting.
fn from_json(text: &Val, budget: &Budget) -> ValR {
    let text = string(text)?.trim_start_matches('\u{feff}');
    budget.text(text.len(), text.len());
    budget.scan(text.len());
    match serde_json::from_str::<&RawValue>(text) {
        Ok(checked) => json::read(checked.get())
            .inspect(|value| budget.made(value))
            .ok_or_else(|| Error::str(TOO_DEEP)),
        Err(error) => parse_number(text.trim_ascii())
            .ok_or_else(|| Error::str(format_args!("cannot parse a string as JSON: {error}"))),
    }
}

fn append(text: &mut Vec<u8>, more: &[u8], budget: &Budget) {
    budget.ticks(1);
    budget.text(text.len() + more.len(), more.len());
    text.extend_from_slice(more);
}

fn scalar_text(item: Val, budget: &Budget) -> ValR {
    match item {
        Val::Arr(_) | Val::Obj(_) => Err(Error::typ(item, "string")),
        scalar => to_string(scalar, budget),
    }
}

fn join(items: Val, separator: &Val, budget: &Budget) -> ValR {
    let mut text = Vec::new();
    for (index, item) in items.values().enumerate() {
        budget.step();
        if index > 0 && !matches!(separator, Val::Null) {
            append(&mut text, separator.try_as_bytes()?, budget);
        }
        match item? {
            Val::Null => {}
            item => append(&mut text, scalar_text(item, budget)?.try_as_bytes()?, budget),
        }
    }
    Ok(Val::utf8_str(text))
}

fn implode(codes: &Val, budget: &Budget) -> ValR {
    let codes = array(codes)?;
    budget.ticks(codes.len());
    budget.bytes(codes.len() * size_of::<char>());
    let character = |code: &Val| match float(code)? {
        nan if nan.is_nan() => Err(Error::typ(code.clone(), "integer")),
        code => Ok(char::from_u32(code as i32 as u32).unwrap_or(char::REPLACEMENT_CHARACTER)),
    };
    codes.iter().map(character).collect::<Result<String, _>>().map(Val::from)
}

/// How a format writes a row of values. Each writes NUL as `\0`.
struct Format {
    separator: &'static str,
    quote: &'static str,
    /// For null and NaN.
    null: &'static str,
    escapes: &'static [(u8, &'static str)],
}

const CSV: Format = Format { separator: ",", quote: "\"", null: "", escapes: &[(b'"', "\"\"")] };
const SHELL: Format =
    Format { separator: " ", quote: "'", null: "null", escapes: &[(b'\'', r"'\''")] };
const TSV: Format = Format {
    separator: "\t",
    quote: "",
    null: "",
    escapes: &[(b'\\', r"\\"), (b'\t', r"\t"), (b'\n', r"\n"), (b'\r', r"\r")],
};
const HTML: Format = Format {
    escapes: &[
        (b'<', "&lt;"),
        (b'>', "&gt;"),
        (b'&', "&amp;"),
        (b'\'', "&apos;"),
        (b'"', "&quot;"),
    ],
    ..TSV
};

impl Format {
    fn row(&self, items: &[Val], budget: &Budget) -> ValR {
        budget.steps(items.len());
        let mut text = Vec::new();
        let mut add = |more: &[u8]| append(&mut text, more, budget);
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                add(self.separator.as_bytes());
            }
            if let Some(bytes) = item.as_bytes() {
                add(self.quote.as_bytes());
                for byte in bytes {
                    let escape = self.escapes.iter().chain(&[(0, r"\0")]).find(|it| it.0 == *byte);
                    add(escape.map_or(std::slice::from_ref(byte), |it| it.1.as_bytes()));
                }
                add(self.quote.as_bytes());
            } else if matches!(item, Val::Null) || item.as_f64().is_some_and(f64::is_nan) {
                add(self.null.as_bytes());
            } else {
                add(scalar_text(item.clone(), budget)?.try_as_bytes()?);
            }
        }
        Ok(Val::utf8_str(text))
    }
}

fn decoded(value: Val, decode: fn(&[u8]) -> Result<String, &'static str>, budget: &Budget) -> ValR {
    let text = to_string(value, budget)?;
    let text = text.try_as_bytes()?;
    budget.bytes(text.len());
    budget.scan(text.len());
    decode(text).map(Val::from).map_err(Error::str)
}

/// Padding is optional, and whatever follows its start is ignored.
fn from_base64(text: &[u8]) -> Result<String, &'static str> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::RequireNone),
    );
    let unpadded = text.split(|byte| *byte == b'=').next().unwrap_or_default();
    let bytes = LENIENT.decode(unpadded).map_err(|_| NOT_BASE64)?;
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| repaired(error.as_bytes())))
}

/// jq puts one U+FFFD for as many bytes as a bad sequence claims, where Rust may put several.
fn repaired(mut bytes: &[u8]) -> String {
    let mut text = String::new();
    while let Some(chunk) = bytes.utf8_chunks().next() {
        text += chunk.valid();
        let Some((lead, rest)) = bytes[chunk.valid().len()..].split_first() else { break };
        text.push(char::REPLACEMENT_CHARACTER);
        let claimed =
            if matches!(lead, 0xC2..=0xF4) { lead.leading_ones() as usize - 1 } else { 0 };
        let Some(tail) = rest.get(..claimed) else { break };
        bytes = &rest[tail.iter().take_while(|byte| matches!(byte, 0x80..0xC0)).count()..];
    }
    text
}

fn from_uri(text: &[u8]) -> Result<String, &'static str> {
    let is_escape =
        |after: &[u8]| after.iter().take(2).filter(|it| it.is_ascii_hexdigit()).count() == 2;
    if !text.split(|byte| *byte == b'%').skip(1).all(is_escape) {
        return Err(NOT_URI);
    }
    String::from_utf8(percent_decode(text).collect()).map_err(|_| NOT_URI)
}

/// A missing field stays null: its hash would be one pseudonym shared by all who lack the field.
fn hashed(value: Val, budget: &Budget, hash: impl FnOnce(&[u8]) -> ValR) -> ValR {
    let hash = |bytes: &[u8]| {
        budget.steps(bytes.len() / 64);
        hash(bytes)
    };
    match value {
        Val::Null => Ok(Val::Null),
        Val::TStr(bytes) | Val::BStr(bytes) => hash(&bytes),
        Val::Num(_) | Val::Bool(_) => hash(value.to_string().as_bytes()),
        Val::Arr(_) | Val::Obj(_) => {
            Err(Error::str("an array or an object cannot be hashed; put tojson before the hash"))
        }
    }
}

fn hex(bytes: &[u8]) -> Val {
    let mut text = String::with_capacity(2 * bytes.len());
    bytes.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
    Val::utf8_str(text)
}
