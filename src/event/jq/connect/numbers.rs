//! Connect's casts and decimals, with Java's rules for cutting, wrapping and writing a number.

use std::fmt::LowerExp;

use base64::prelude::{BASE64_STANDARD, Engine};
use jaq_json::{Error, Num, Val, ValR};
use num_bigint::{BigInt, Sign};

use crate::event::jq::context::{array, float, integer, string};
use crate::event::jq::json;

pub const UNCASTABLE: &str = "a value can't be cast to that type";
pub const BAD_DECIMAL: &str = "a decimal does not fit its schema";

/// Of a decimal's text, and of its scale.
const MOST_DIGITS: usize = 1_000;

/// An integer as a Java `long`, which keeps the low 64 bits.
pub fn whole(value: &Val) -> Option<i64> {
    match value {
        Val::Num(Num::Int(number)) => Some(*number as i64),
        Val::Num(Num::BigInt(number)) => Some(low_bits(number)),
        _ => None,
    }
}

fn low_bits(number: &BigInt) -> i64 {
    let low = number.iter_u64_digits().next().unwrap_or(0) as i64;
    if number.sign() == Sign::Minus { low.wrapping_neg() } else { low }
}

/// `types` holds Connect's type of the value, and the type to cast it to.
pub fn cast(value: &Val, types: &Val) -> ValR {
    let result = match array(types)? {
        [from, to] => cast_to(value, string(from)?, string(to)?),
        _ => None,
    };
    result.ok_or_else(|| Error::str(UNCASTABLE))
}

fn cast_to(value: &Val, from: &str, to: &str) -> Option<Val> {
    let text = string(value).ok();
    let real = || match (value, text) {
        (Val::Bool(truth), _) => Some(f64::from(*truth)),
        (_, Some(text)) => {
            let text = text.trim_matches(|c| c <= ' ');
            let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
            let is_word = digits.contains(|c: char| c.is_alphabetic() && !"eE".contains(c));
            let is_javas = matches!(text, "NaN" | "Infinity" | "+Infinity" | "-Infinity");
            digits.parse().ok().filter(|_| !is_word || is_javas)
        }
        _ if from == "float" => float(value).ok().map(|number| f64::from(number as f32)),
        _ => float(value).ok(),
    };
    // A double that is too large stops at the limit, and an integer or a decimal wraps round.
    let long = |is_narrow: bool| match whole(value) {
        None if from == "Decimal" => Decimal::of(value).map(|it| low_bits(&it.truncated())),
        None if is_narrow => real().map(|number| i64::from(number as i32)),
        None => real().map(|number| number as i64),
        exact => exact,
    };
    Some(match (to, text) {
        ("string", Some(_)) => value.clone(),
        ("string", None) => Val::from(match (value, from) {
            (Val::Bool(truth), _) => truth.to_string(),
            (_, "Decimal") => Decimal::of(value)?.text(),
            (_, "float") => java_text(real()? as f32),
            _ => whole(value).map(|it| it.to_string()).or_else(|| real().map(java_text))?,
        }),
        ("boolean", Some(text)) => Val::Bool(text.eq_ignore_ascii_case("true")),
        ("boolean", None) => Val::Bool(long(false)? != 0),
        ("float32", _) => written(java_text(real()? as f32)),
        ("float64", _) => written(java_text(real()?)),
        _ => {
            let bits = [8, 16, 32, 64].into_iter().find(|bits| to == format!("int{bits}"))?;
            let cut = |number: i64| number << (64 - bits) >> (64 - bits);
            integer(match text {
                Some(text) => text.parse().ok().filter(|number| cut(*number) == *number)?,
                None => cut(long(bits < 64)?),
            })
        }
    })
}

/// A number that keeps these digits. NaN and the infinities become text, as Jackson writes them.
fn written(text: String) -> Val {
    let is_number = text.ends_with(|c: char| c.is_ascii_digit());
    is_number.then(|| json::read(&text)).flatten().unwrap_or_else(|| text.into())
}

/// As `Double.toString` and `Float.toString` give it.
fn java_text<T: Copy + Into<f64> + LowerExp + ToString>(number: T) -> String {
    let size = number.into().abs();
    let with_point = |digits: &str| match digits.contains('.') {
        true => digits.to_owned(),
        false => format!("{digits}.0"),
    };
    match format!("{number:e}").split_once('e') {
        None => number.to_string().replace("inf", "Infinity"),
        Some(_) if size == 0.0 || (1e-3..1e7).contains(&size) => with_point(&number.to_string()),
        Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
    }
}

/// Java's `BigDecimal`.
struct Decimal {
    unscaled: BigInt,
    scale: i32,
}

impl Decimal {
    fn new(unscaled: BigInt, scale: i64) -> Option<Self> {
        (scale.unsigned_abs() <= MOST_DIGITS as u64)
            .then_some(Self { unscaled, scale: scale as i32 })
    }

    fn of(number: &Val) -> Option<Self> {
        let text = String::from_utf8(json::to_text(number, MOST_DIGITS).ok()?).ok()?;
        let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
        let places = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        Self::new(digits.replace('.', "").parse().ok()?, places - exponent)
    }

    fn truncated(&self) -> BigInt {
        let power = BigInt::from(10).pow(self.scale.unsigned_abs());
        if self.scale < 0 { &self.unscaled * power } else { &self.unscaled / power }
    }

    fn text(&self) -> String {
        let sign = if self.unscaled.sign() == Sign::Minus { "-" } else { "" };
        let digits = self.unscaled.magnitude().to_string();
        let exponent = digits.len() as i32 - 1 - self.scale;
        let pointed = |digits: &str, at: usize| match digits.split_at(at) {
            (whole, "") => format!("{sign}{whole}"),
            (whole, fraction) => format!("{sign}{whole}.{fraction}"),
        };
        match usize::try_from(self.scale) {
            Ok(places) if exponent >= -6 => {
                let digits = format!("{digits:0>0$}", places + 1);
                pointed(&digits, digits.len() - places)
            }
            _ => format!("{}E{exponent:+}", pointed(&digits, 1)),
        }
    }
}

/// From the unscaled value's bytes in base64.
pub fn decimal_of_bytes(text: &Val, scale: &Val) -> ValR {
    let read = || {
        let text = string(text).ok().filter(|text| (1..MOST_DIGITS / 2).contains(&text.len()))?;
        let unscaled = BigInt::from_signed_bytes_be(&BASE64_STANDARD.decode(text).ok()?);
        json::read(&Decimal::new(unscaled, whole(scale)?)?.text())
    };
    read().ok_or_else(|| Error::str(BAD_DECIMAL))
}

pub fn bytes_of_decimal(number: &Val, scale: &Val) -> ValR {
    let decimal = Decimal::of(number).filter(|it| Some(it.scale.into()) == whole(scale));
    let unscaled = decimal.ok_or_else(|| Error::str(BAD_DECIMAL))?.unscaled;
    Ok(BASE64_STANDARD.encode(unscaled.to_signed_bytes_be()).into())
}
