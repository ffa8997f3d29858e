//! Arithmetic, comparison and the making of values: as in jq, and at a cost to the budget.

use jaq_core::box_iter::box_once;
use jaq_core::native::{Filter, bome, v};
use jaq_core::ops::{Cmp, Math};
use jaq_core::{Cv, RunPtr, ValX};
use jaq_json::{Error, Map, Num, Rc, Val, ValR};
use jaq_std::ValT as _;
use memchr::memmem;
use num_bigint::BigInt;

use super::budget::{Budget, TOO_DEEP, TOO_LARGE, entry_bytes, item_bytes, room, stop};
use super::json;
use super::library::{Jq, Run};
use super::mode::arguments;

pub const ARRAY: &str = "!array";
pub const OBJECT: &str = "!object";
pub const KEY: &str = "!key";
pub const TEXT: &str = "!text";
pub const KEPT: &str = "!kept";
pub const READ: &str = "!read";
pub const MADE: &str = "!made";
pub const NULL: &str = "!null";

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

macro_rules! check {
    ($name:expr, |$budget:ident, $value:ident| $check:expr) => {
        ($name, v(0), |(context, input)| {
            let ($budget, $value) = (context.data().budget, &input);
            $budget.step();
            $check;
            bome(Ok(input))
        })
    };
}

pub fn natives() -> Vec<Filter<RunPtr<Jq>>> {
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
        (ARRAY, arguments("f"), |call| box_once(array(call))),
        (KEY, v(0), |(context, key)| bome(checked_key(key, context.data().budget))),
        (TEXT, v(0), |(context, value)| bome(text(value, context.data()))),
        check!(OBJECT, |budget, object| {
            budget.weigh(object);
            if let Val::Obj(map) = object {
                budget.hold(map.values().map(entry_bytes).sum());
            }
        }),
        check!(KEPT, |budget, value| {
            budget.scan(budget.weigh(value).text / 16);
            budget.hold(item_bytes(value));
        }),
        check!(READ, |budget, value| budget.read(value)),
        check!(MADE, |budget, value| {
            budget.weigh(value);
            budget.made(value);
        }),
        (NULL, v(0), |_| bome(Ok(Val::Null))),
    ]
}

fn array((mut context, input): Cv<'_, Jq>) -> ValX<'_, Val> {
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
fn text(value: Val, run: &Run) -> ValR {
    let text = match value {
        Val::TStr(bytes) | Val::BStr(bytes) => Val::TStr(bytes),
        value => match json::to_text(&value, room(run.max_bytes)) {
            Ok(text) => Val::utf8_str(text),
            Err(json::TOO_LARGE) => stop(TOO_LARGE),
            Err(json::TOO_DEEP) => stop(TOO_DEEP),
            Err(unfit) => {
                run.budget.read(&value);
                return Err(Error::str(unfit));
            }
        },
    };
    run.budget.scan(text.as_bytes().map_or(0, <[u8]>::len));
    run.budget.made(&text);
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
            let more = members(&right);
            budget.hold(more.iter().map(item_bytes).sum());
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
            budget.steps(members(&left).len() + members(&right).len());
            budget.hold(members(&left).iter().map(item_bytes).sum());
            // Gathered anew, so that it keeps no room for the items that went.
            Ok(members(&(left - right)?).iter().cloned().collect())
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

fn members(array: &Val) -> &[Val] {
    if let Val::Arr(items) = array { items } else { &[] }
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
