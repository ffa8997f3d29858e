//! Puts checks into a syntax tree wherever a value can grow deeper, or huge in one step.
//!
//! jaq compares, prints and drops values by recursion, and a stack overflow or a failed allocation
//! can't be caught. So a loop over a record's items must not be able to build what causes one.

use std::mem::take;

use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::ops::Math;
use jaq_json::{Error, Val, ValR};
use jaq_std::ValT;

use super::syntax::{Tree, children};
use crate::event::MAX_DEPTH;

/// No expression can spell these names, and so none can define them anew.
pub const BOUNDED: &str = "!bounded";
pub const TIMES: &str = "!times";
const FACTOR: &str = "$!factor";

pub const TOO_DEEP: &str = "a value nests deeper than 128 levels";
pub const TOO_LARGE: &str = "a value grows far past duraton.maxRecordBytes (--max-record-bytes)";

/// A value on the way may be deeper than a result: the record wraps it, and so does `to_entries`.
pub const WORKING_DEPTH: usize = MAX_DEPTH + 16;

/// `any_path` is off for the library, whose assignments follow paths of a bounded length.
pub fn insert(tree: &mut Tree, any_path: bool) {
    children(tree).into_iter().for_each(|child| insert(child, any_path));
    match tree {
        Term::Arr(Some(_)) | Term::Call("group_by" | "key_values" | "path_value", _) => bound(tree),
        Term::Obj(entries) if !entries.is_empty() => bound(tree),
        Term::BinOp(left, BinaryOp::Math(Math::Mul), right) => {
            *tree = Term::Call(TIMES, vec![take(left), take(right)]);
        }
        Term::BinOp(place, BinaryOp::UpdateMath(Math::Mul), factor) => {
            let product = Term::Call(TIMES, vec![Term::Id, Term::Var(FACTOR)]);
            let update = Term::BinOp(take(place), BinaryOp::Update, product.into());
            let named = BinaryOp::Pipe(Some(Pattern::Var(FACTOR)));
            *tree = Term::BinOp(take(factor), named, update.into());
        }
        Term::BinOp(
            place,
            BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateAlt | BinaryOp::UpdateMath(_),
            new,
        ) => {
            // A sum is no deeper than its parts, and to check a growing one would be quadratic.
            if !matches!(**new, Term::BinOp(_, BinaryOp::Math(_), _)) {
                bound(new);
            }
            let spelled_out =
                matches!(&**place, Term::Path(start, _) if matches!(**start, Term::Id));
            if any_path && !spelled_out {
                bound(tree);
            }
        }
        _ => {}
    }
}

fn bound(tree: &mut Tree) {
    let check = Term::Call(BOUNDED, Vec::new());
    *tree = Term::BinOp(take(tree).into(), BinaryOp::Pipe(None), check.into());
}

/// How many items or bytes a value on the way may have.
fn room(max_bytes: usize) -> usize {
    max_bytes.saturating_mul(2).max(1 << 20)
}

pub fn bounded(value: Val, max_bytes: usize) -> ValR {
    measure(&value, WORKING_DEPTH, &mut room(max_bytes)).map_err(Error::str)?;
    Ok(value)
}

/// Items are counted because they can be shared: `[., .]` doubles them at no cost.
fn measure(value: &Val, levels: usize, room: &mut usize) -> Result<(), &'static str> {
    *room = room.checked_sub(1).ok_or(TOO_LARGE)?;
    let mut inner = |item| measure(item, levels.checked_sub(1).ok_or(TOO_DEEP)?, room);
    match value {
        Val::Arr(items) => items.iter().try_for_each(inner),
        Val::Obj(map) => {
            map.iter().try_for_each(|(key, item)| inner(key).and_then(|()| inner(item)))
        }
        _ => Ok(()),
    }
}

/// Multiplying a string repeats it.
pub fn times(left: Val, right: Val, max_bytes: usize) -> ValR {
    let length = |text: &Val, count: &Val| Some(text.as_bytes()?.len() as f64 * count.as_f64()?);
    match length(&left, &right).or_else(|| length(&right, &left)) {
        Some(length) if length > room(max_bytes) as f64 => Err(Error::str(TOO_LARGE)),
        _ => left * right,
    }
}
