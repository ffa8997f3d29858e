//! Operators, the making of values, and functions on numbers: as in jq, and at a cost to the
//! budget.

use jaq_core::box_iter::box_once;
use jaq_core::native::{bome, v};
use jaq_core::ops::{Cmp, Math};
use jaq_core::{Cv, ValX};
use jaq_json::{Error, Map, Num, Rc, Val, ValR};
use jaq_std::ValT as _;
use memchr::memmem;
use num_bigint::BigInt;

use super::budget::{Budget, TOO_DEEP, TOO_LARGE, entry_bytes, item_bytes, stop};
use super::context::{Jq, Native, arguments, array, float, integer, native, string};
use super::json;

pub const ARRAY: &str = "!array";
pub const OBJECT: &str = "!object";
pub const KEY: &str = "!key";
pub const TEXT: &str = "!text";
pub const KEPT: &str = "!kept";
pub const READ: &str = "!read";
pub const MADE: &str = "!made";
pub const NULL: &str = "!null";
pub const PART: &str = "!part";

pub const BY_ZERO: &str = "cannot divide by zero";

/// About 1,000 digits. A longer result is an infinity, as it is in jq.
const MOST_EXACT_BITS: u64 = 3400;

/// An operator's function has the operator for its name.
macro_rules! binary {
    ($function:ident, $operator:expr) => {
        ($operator.as_str(), v(2), |(mut context, input)| {
            // The left operand is often the input, and grows in place if nothing else holds it.
            drop(input);
            let (right, left) = (context.pop_var(), context.pop_var());
            bome($function(left, $operator, right, context.data().budget))
        })
    };
}

pub fn natives() -> Vec<Native> {
    vec![
        binary!(calculate, Math::Add),
        binary!(calculate, Math::Sub),
        binary!(calculate, Math::Mul),
        binary!(calculate, Math::Div),
        binary!(calculate, Math::Rem),
        binary!(compare, Cmp::Eq),
        binary!(compare, Cmp::Ne),
        binary!(compare, Cmp::Lt),
        binary!(compare, Cmp::Le),
        binary!(compare, Cmp::Gt),
        binary!(compare, Cmp::Ge),
        (ARRAY, arguments("f"), |call| box_once(collect(call))),
        native!(KEY, |budget, key| checked_key(key, budget)),
        native!(TEXT, |budget, value| text(value, budget)),
        native!(OBJECT, |budget, object| {
            budget.step();
            budget.weigh(&object);
            if let Val::Obj(map) = &object {
                budget.hold_entries(map);
            }
            Ok(object)
        }),
        native!(KEPT, |budget, value| {
            budget.step();
            budget.scan(budget.weigh(&value).text / 16);
            budget.hold(item_bytes(&value));
            Ok(value)
        }),
        native!(READ, |budget, value| {
            budget.step();
            budget.read(&value);
            Ok(value)
        }),
        native!(MADE, |budget, value| {
            budget.step();
            budget.weigh(&value);
            budget.made(&value);
            Ok(value)
        }),
        native!(NULL, |_, _| Ok(Val::Null)),
        (PART, v(0), |(context, value)| bome(Ok(context.data().nulls.part(value)))),
        native!("nan", |_, _| Ok(f64::NAN.into())),
        native!("infinite", |_, _| Ok(f64::INFINITY.into())),
        native!("isnan", |_, value| Ok(value.as_f64().is_some_and(f64::is_nan).into())),
        native!("isnormal", |_, value| Ok(value.as_f64().is_some_and(f64::is_normal).into())),
        native!("floor", |_, number| rounded(number, f64::floor)),
        native!("ceil", |_, number| rounded(number, f64::ceil)),
        native!("round", |_, number| rounded(number, f64::round)),
        native!("nearbyint", |_, number| rounded(number, f64::round_ties_even)),
        native!("length", |budget, value| length(value, budget)),
        native!("tonumber", |budget, value| to_number(value, budget)),
    ]
}

fn collect((mut context, input): Cv<'_, Jq>) -> ValX<'_, Val> {
    let ((term, outer), budget) = (context.pop_fun(), context.data().budget);
    let (before, mut items) = (budget.held(), Vec::new());
    for item in term.run::<Jq>((outer, input)) {
        let item = item?;
        budget.hold(item_bytes(&item));
        items.push(item);
    }
    let array = Val::Arr(items.into());
    // Whatever else was made on the way is gone.
    budget.release((budget.held() - before).saturating_sub(budget.weigh(&array).memory));
    Ok(array)
}

fn checked_key(key: Val, budget: &Budget) -> ValR {
    budget.scan(key.try_as_bytes()?.len());
    Ok(key)
}

/// What a placeholder in a string makes of a value.
fn text(value: Val, budget: &Budget) -> ValR {
    let text = match value {
        Val::TStr(bytes) | Val::BStr(bytes) => Val::TStr(bytes),
        value => match json::to_text(&value, budget.room) {
            Ok(text) => Val::utf8_str(text),
            Err(json::TOO_LARGE) => stop(TOO_LARGE),
            Err(json::TOO_DEEP) => stop(TOO_DEEP),
            Err(why) => {
                budget.read(&value);
                return Err(Error::str(why));
            }
        },
    };
    budget.scan(text.as_bytes().map_or(0, <[u8]>::len));
    budget.made(&text);
    Ok(text)
}

/// A comparison reads no more than the smaller value holds, but sorts the keys of both.
fn compare(left: Val, comparison: Cmp, right: Val, budget: &Budget) -> ValR {
    let mut most = 16;
    let smaller = loop {
        match budget.weigh_up_to(&left, most).or_else(|| budget.weigh_up_to(&right, most)) {
            Some(size) => break size,
            None => most *= 4,
        }
    };
    budget.scan(smaller.text / 16);
    if let (Val::Obj(left), Val::Obj(right)) = (&left, &right)
        && !matches!(comparison, Cmp::Eq | Cmp::Ne)
    {
        budget.steps(left.len() + right.len());
    }
    Ok(comparison.run(&left, &right).into())
}

fn calculate(left: Val, math: Math, right: Val, budget: &Budget) -> ValR {
    budget.step();
    match (left, math, right) {
        (Val::Num(left), _, Val::Num(right)) => arithmetic(left, math, right, budget).map(Val::Num),
        (Val::TStr(left), Math::Add, Val::TStr(right)) => {
            let length = left.len() + right.len();
            budget.text(length, if left.is_unique() { 2 * right.len() } else { length });
            Val::TStr(left) + Val::TStr(right)
        }
        (Val::Arr(mut items), Math::Add, right @ Val::Arr(_)) => {
            budget.weigh(&right);
            let more = array(&right)?;
            budget.hold_items(more);
            budget.own_items(&mut items).extend_from_slice(more);
            Ok(Val::Arr(items))
        }
        (Val::Null, Math::Add, right) => {
            budget.weigh(&right);
            Ok(right)
        }
        (Val::Obj(mut map), Math::Add | Math::Mul, Val::Obj(more)) => {
            budget.scan(budget.weigh(&Val::Obj(more.clone())).text / 16);
            merge(&mut map, &more, matches!(math, Math::Mul), budget);
            Ok(Val::Obj(map))
        }
        (left @ Val::Arr(_), Math::Sub, right @ Val::Arr(_)) => {
            [&left, &right].into_iter().for_each(|side| budget.read(side));
            budget.steps(array(&left)?.len() + array(&right)?.len());
            budget.hold_items(array(&left)?);
            // Gathered anew, so that it keeps no room for the items that went.
            Ok(array(&(left - right)?)?.iter().cloned().collect())
        }
        (Val::TStr(text), Math::Mul, count @ Val::Num(_))
        | (count @ Val::Num(_), Math::Mul, Val::TStr(text)) => {
            let Some(count) = count.as_f64().filter(|it| *it >= 0.0) else { return Ok(Val::Null) };
            let length = text.len().saturating_mul(count as usize);
            budget.text(length, length);
            Ok(Val::utf8_str(text.repeat(length.min(count as usize))))
        }
        (Val::TStr(text), Math::Div, Val::TStr(separator)) => {
            budget.scan(text.len() + separator.len());
            let cuts = memmem::find_iter(&text, &**separator).count();
            let text = Val::TStr(text);
            budget.hold((cuts + 1) * item_bytes(&text));
            budget.ticks(16 * cuts);
            text / Val::TStr(separator)
        }
        (Val::BStr(left), _, right) => calculate(Val::TStr(left), math, right, budget),
        (left, _, Val::BStr(right)) => calculate(left, math, Val::TStr(right), budget),
        (left, Math::Add, Val::Null) => Ok(left),
        (left, _, right) => Err(Error::math(left, math, right)),
    }
}

fn merge(map: &mut Rc<Map>, more: &Map, is_deep: bool, budget: &Budget) {
    let map = budget.own_entries(map);
    for (key, new) in more {
        budget.step();
        match (map.get_mut(key), new) {
            (Some(Val::Obj(old)), Val::Obj(new)) if is_deep => merge(old, new, true, budget),
            _ => {
                budget.hold(entry_bytes(new));
                map.insert(key.clone(), new.clone());
            }
        }
    }
}

fn arithmetic(mut left: Num, math: Math, mut right: Num, budget: &Budget) -> Result<Num, Error> {
    for number in [&mut left, &mut right] {
        if let Num::Dec(digits) = number {
            budget.scan(digits.len());
            *number = Num::from_dec_str(digits);
        }
    }
    let zero = Num::Int(0);
    let result = match math {
        Math::Add => left + right,
        Math::Sub => left - right,
        Math::Mul => left * right,
        Math::Div if right == zero => return Err(Error::str(BY_ZERO)),
        Math::Div => left / right,
        Math::Rem => match (truncated(left), truncated(right)) {
            (Some(_), Some(right)) if right == zero => return Err(Error::str(BY_ZERO)),
            (Some(left), Some(right)) => left % right,
            _ => Num::Float(f64::NAN),
        },
    };
    let Num::BigInt(integer) = &result else { return Ok(result) };
    budget.ticks(integer.bits() as usize / 8);
    Ok(match integer.bits() > MOST_EXACT_BITS {
        true if **integer < BigInt::ZERO => Num::Float(f64::NEG_INFINITY),
        true => Num::Float(f64::INFINITY),
        false => result,
    })
}

/// `None` for NaN.
fn truncated(number: Num) -> Option<Num> {
    match number {
        Num::Float(float) => (!float.is_nan()).then(|| Num::from_integral(float as i64)),
        integer => Some(integer),
    }
}

/// jaq's own makes every digit of `1e300` exact, and loses the sign of a zero.
fn rounded(number: Val, round: fn(f64) -> f64) -> ValR {
    if number.is_int() {
        return Ok(number);
    }
    let whole = round(float(&number)?);
    let is_integer = whole.abs() < 1e17 && (whole != 0.0 || whole.is_sign_positive());
    Ok(if is_integer { integer(whole as i64) } else { whole.into() })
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
    parse_number(text).ok_or_else(|| Error::str("cannot parse as number"))
}

/// Keeps the digits. Beyond JSON, jq takes `007`, `+1`, `.5`, `5.`, `nan` and `infinity`.
pub fn parse_number(text: &str) -> Option<Val> {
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
