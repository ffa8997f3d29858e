//! Finds out whether a null went into a dedupe id, which all records that lack the field would share.
//!
//! jq turns a null into text, or into nothing, without a word. So each place that makes text notes
//! the nulls that it meets. If there were any, the expression runs again with a stand-in for them,
//! and another result proves that the id holds one. A null in text that is thrown away does no harm.

use std::cell::Cell;
use std::mem::take;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::ops::Math;
use jaq_json::Val;

use super::rewrite::pipe;
use super::syntax::{Tree, children};

/// No expression can spell this name.
pub const PART: &str = "!part";

pub const IN_THE_ID: &str = "a null went into its text, so records could share the dedupe id; \
    give that part a fallback with //";

const STAND_IN: &str = "(missing)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nulls {
    Allowed,
    Traced,
}

/// Has the result, and all that is made into text on the way, pass through [`Trace::part`].
pub fn insert(tree: &mut Tree) {
    insert_within(tree);
    pipe(tree, PART);
}

fn insert_within(tree: &mut Tree) {
    children(tree).into_iter().for_each(insert_within);
    match tree {
        Term::Str(_, parts) => {
            for part in parts {
                if let StrPart::Term(term) = part {
                    pipe(term, PART);
                }
            }
        }
        // `.` is left out, since it is how `reduce` adds to the null that it starts from.
        Term::BinOp(left, BinaryOp::Math(Math::Add), right) => {
            for operand in [left, right] {
                if !matches!(**operand, Term::Id | Term::Num(_)) {
                    pipe(operand, PART);
                }
            }
        }
        Term::Call(name, _)
            if name.starts_with('@') || ["join", "add", "tostring", "tojson"].contains(name) =>
        {
            let part = Term::Call(PART, Vec::new());
            *tree = Term::BinOp(part.into(), BinaryOp::Pipe(None), take(tree).into());
        }
        _ => {}
    }
}

/// The nulls of one run.
#[derive(Default)]
pub struct Trace {
    replaces: bool,
    seen: Cell<bool>,
}

impl Trace {
    pub fn replacing() -> Self {
        Self { replaces: true, ..Self::default() }
    }

    pub fn saw_null(&self) -> bool {
        self.seen.get()
    }

    /// An object may well have a null field, as a whole key or value does, so it counts only if it
    /// has no other.
    pub fn part(&self, value: Val) -> Val {
        let is_null = |value: &Val| matches!(value, Val::Null);
        let lacks = match &value {
            Val::Arr(items) => items.iter().any(is_null),
            Val::Obj(map) => !map.is_empty() && map.values().all(is_null),
            other => is_null(other),
        };
        self.seen.set(self.seen.get() || lacks);
        let filled = |it: &Val| if is_null(it) { Val::utf8_str(STAND_IN) } else { it.clone() };
        match &value {
            _ if !(lacks && self.replaces) => value,
            Val::Arr(items) => items.iter().map(filled).collect(),
            Val::Obj(map) => {
                Val::obj(map.iter().map(|(key, it)| (key.clone(), filled(it))).collect())
            }
            null => filled(null),
        }
    }
}
