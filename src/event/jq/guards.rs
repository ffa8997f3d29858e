//! Puts checks into a syntax tree wherever a value can grow deeper, or huge in one step.
//!
//! jaq compares, prints and drops values by recursion, and a stack overflow or a failed allocation
//! can't be caught. So a loop over a record's items must not be able to build what causes one.

use std::mem::take;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::ops::Math;
use jaq_json::{Error, Val, ValR};
use jaq_std::ValT;

use super::syntax::{Tree, children};
use crate::event::MAX_DEPTH;

/// No expression can spell these names, and so none can define them anew.
pub const BOUNDED: &str = "!bounded";
pub const TIMES: &str = "!times";
pub const SIZED: &str = "!sized";
pub const ASSIGN: &str = "!assign";
pub const UPDATE: &str = "!update";
const OPERAND: &str = "$!operand";

pub const TOO_DEEP: &str = "a value nests deeper than 128 levels";
pub const TOO_LARGE: &str = "a value grows far past duraton.maxRecordBytes (--max-record-bytes)";

/// A value on the way may be deeper than a result: the record wraps it, and so does `to_entries`.
pub const WORKING_DEPTH: usize = MAX_DEPTH + 16;

/// The library's updates are left to jaq: `walk` needs its order, and their paths all end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Library,
    User,
}

/// An assignment's path and its new value are each bounded in depth, and so the whole is.
pub fn insert(tree: &mut Tree, author: Author) {
    if let Term::BinOp(_, BinaryOp::Update, change) = tree {
        bound_additions(change);
    }
    children(tree).into_iter().for_each(|child| insert(child, author));
    let update = |place, change| match author {
        Author::Library => Term::BinOp(Box::new(place), BinaryOp::Update, Box::new(change)),
        Author::User => Term::Call(UPDATE, vec![place, change]),
    };
    match tree {
        Term::Arr(Some(_)) | Term::Call("group_by" | "key_values" | "path_value", _) => bound(tree),
        Term::Obj(entries) if !entries.is_empty() => bound(tree),
        Term::Str(_, parts) if holes(parts) > 1 => pipe(tree, SIZED),
        Term::BinOp(left, BinaryOp::Math(math), right) => {
            *tree = calculation(take(left), *math, take(right));
        }
        Term::BinOp(place, BinaryOp::Assign, new) => {
            bound(new);
            *tree = Term::Call(ASSIGN, vec![take(place), take(new)]);
        }
        Term::BinOp(place, BinaryOp::Update, change) => *tree = update(take(place), take(change)),
        Term::BinOp(place, how @ (BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt), operand) => {
            let change = match how {
                BinaryOp::UpdateMath(math) => calculation(Term::Id, *math, Term::Var(OPERAND)),
                _ => Term::BinOp(Term::Id.into(), BinaryOp::Alt, Term::Var(OPERAND).into()),
            };
            bound(operand);
            let named = BinaryOp::Pipe(Some(Pattern::Var(OPERAND)));
            *tree = Term::BinOp(take(operand), named, update(take(place), change).into());
        }
        _ => {}
    }
}

fn holes(parts: &[StrPart<&str, Tree>]) -> usize {
    parts.iter().filter(|part| matches!(part, StrPart::Term(_))).count()
}

fn calculation<'a>(left: Tree<'a>, math: Math, right: Tree<'a>) -> Tree<'a> {
    if matches!(math, Math::Mul) {
        return Term::Call(TIMES, vec![left, right]);
    }
    let is_numeric = matches!((&left, &right), (Term::Num(_), _) | (_, Term::Num(_)));
    let mut result = Term::BinOp(left.into(), BinaryOp::Math(math), right.into());
    // A sum is only as large as its parts together, so it is soon enough to check it afterwards.
    if matches!(math, Math::Add) && !is_numeric {
        pipe(&mut result, SIZED);
    }
    result
}

/// What an update keeps of the old value is no deeper than it was, and to check it each time that
/// it grows would be quadratic.
fn bound_additions(change: &mut Tree) {
    match change {
        Term::Id => {}
        Term::BinOp(left, BinaryOp::Math(Math::Add), right) => {
            bound_additions(left);
            bound_additions(right);
        }
        _ => bound(change),
    }
}

fn bound(tree: &mut Tree) {
    if !matches!(tree, Term::Num(_) | Term::Str(None, _)) {
        pipe(tree, BOUNDED);
    }
}

pub fn pipe(tree: &mut Tree, check: &'static str) {
    let check = Term::Call(check, Vec::new());
    *tree = Term::BinOp(take(tree).into(), BinaryOp::Pipe(None), check.into());
}

/// How many items or bytes a value on the way may have.
pub fn room(max_bytes: usize) -> usize {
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

pub fn sized(value: Val, max_bytes: usize) -> ValR {
    let length = match &value {
        Val::Arr(items) => items.len(),
        other => other.as_bytes().map_or(0, <[u8]>::len),
    };
    if length > room(max_bytes) { Err(Error::str(TOO_LARGE)) } else { Ok(value) }
}

/// Multiplying a string repeats it.
pub fn times(left: Val, right: Val, max_bytes: usize) -> ValR {
    let length = |text: &Val, count: &Val| Some(text.as_bytes()?.len() as f64 * count.as_f64()?);
    match length(&left, &right).or_else(|| length(&right, &left)) {
        Some(length) if length > room(max_bytes) as f64 => Err(Error::str(TOO_LARGE)),
        _ => left * right,
    }
}
