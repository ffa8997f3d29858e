//! Functions that give or test numbers.

use jaq_json::{Error, Num, Val, ValR};
use jaq_std::ValT as _;

use super::super::budget::Budget;
use super::super::json;
use super::{Native, float, native, string};

pub fn natives() -> Vec<Native> {
    vec![
        native!("nan", |_, _| Ok(f64::NAN.into())),
        native!("infinite", |_, _| Ok(f64::INFINITY.into())),
        native!("isnan", |_, value| Ok(value.as_f64().is_some_and(f64::is_nan).into())),
        native!("isnormal", |_, value| Ok(value.as_f64().is_some_and(f64::is_normal).into())),
        native!("floor", |_, number| rounded(number, f64::floor)),
        native!("ceil", |_, number| rounded(number, f64::ceil)),
        native!("round", |_, number| rounded(number, f64::round)),
        native!("nearbyint", |_, number| rounded(number, f64::round_ties_even)),
        native!("length", |run, value| length(value, run.budget)),
        native!("tonumber", |run, value| to_number(value, run.budget)),
    ]
}

/// jaq's own makes every digit of `1e300` exact, and loses the sign of a zero.
fn rounded(number: Val, round: fn(f64) -> f64) -> ValR {
    if number.is_int() {
        return Ok(number);
    }
    let whole = round(float(&number)?);
    let is_integer = whole.abs() < 1e17 && (whole != 0.0 || whole.is_sign_positive());
    Ok(if is_integer { Val::Num(Num::from_integral(whole as i64)) } else { whole.into() })
}

/// jaq's own overflows on the least 64-bit integer, and drops the digits of `1.10`.
fn length(value: Val, budget: &Budget) -> ValR {
    Ok(match &value {
        Val::Null => 0_usize.into(),
        Val::Bool(_) => return Err(Error::str("a boolean has no length")),
        Val::Num(_) if float(&value)?.is_sign_negative() => return -value,
        Val::Num(_) => value,
        Val::TStr(text) => {
            budget.scan(text.len());
            String::from_utf8_lossy(text).chars().count().into()
        }
        Val::BStr(bytes) => bytes.len().into(),
        Val::Arr(items) => items.len().into(),
        Val::Obj(map) => map.len().into(),
    })
}

fn to_number(value: Val, budget: &Budget) -> ValR {
    if matches!(value, Val::Num(_)) {
        return Ok(value);
    }
    let text = string(&value).unwrap_or_default();
    budget.scan(text.len());
    parse(text).ok_or_else(|| Error::str("cannot parse as number"))
}

/// Keeps the digits. Beyond JSON, jq takes `007`, `+1`, `.5`, `5.`, `nan` and `infinity`.
pub fn parse(text: &str) -> Option<Val> {
    let float: f64 = text.parse().ok()?;
    let unsigned = text.trim_start_matches(['+', '-']);
    if unsigned.starts_with(char::is_alphabetic) {
        return Some(float.into());
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let digits = digits.trim_start_matches('0').trim_end_matches('.');
    let zero = if digits.is_empty() || digits.starts_with('.') { "0" } else { "" };
    json::read(&[sign, zero, digits, exponent].concat())
}
