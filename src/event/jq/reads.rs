//! Works out which fields of a record an expression can read, so that no other is decoded.
//! In doubt, it is all of them.

use std::ops::BitOr;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Term};
use jaq_core::path::Part;

use super::syntax::{Tree, children};

/// What an expression sees, in order.
pub const FIELDS: [&str; 7] =
    ["topic", "partition", "offset", "timestamp", "key", "headers", "value"];

/// What it also sees if it spells out the name, so that `.` and `keys` don't have the key twice.
pub const RAW_FIELDS: [&str; 2] = ["rawKey", "rawHeaders"];

/// Functions that look at their input only through their arguments, and at most pass it on.
pub const TRANSPARENT: [(&str, usize); 11] = [
    ("true", 0),
    ("false", 0),
    ("null", 0),
    ("empty", 0),
    ("select", 1),
    ("del", 1),
    ("error", 1),
    ("first", 1),
    ("isempty", 1),
    ("IN", 2),
    ("limit", 2),
];

/// A bit for each of [`FIELDS`], one for `$original`, and one for each of [`RAW_FIELDS`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Reads(u16);

impl Reads {
    const NONE: Self = Self(0);
    const ORIGINAL: Self = Self(1 << FIELDS.len());
    const ALL: Self = Self(!Self::ORIGINAL.0);

    pub(super) fn of(tree: &mut Tree, text: &str, uses_original: bool) -> Self {
        let unnamed = RAW_FIELDS.into_iter().filter(|name| !text.contains(name));
        let unnamed = unnamed.map(Self::named).fold(Self::NONE, Self::bitor);
        let original = if uses_original { Self::ORIGINAL } else { Self::NONE };
        Self(reads(tree, Self::ALL).0 & !unnamed.0) | original
    }

    fn named(name: &str) -> Self {
        let bit = |fields: &[&str]| fields.iter().position(|field| *field == name);
        let bit = bit(&FIELDS).or_else(|| Some(FIELDS.len() + 1 + bit(&RAW_FIELDS)?));
        bit.map_or(Self::NONE, |bit| Self(1 << bit))
    }

    pub fn raw_field(self, name: &str) -> bool {
        self.0 > Self::ORIGINAL.0 && self.0 & Self::named(name).0 != 0
    }

    pub fn field(self, index: usize) -> bool {
        self.0 & (1 << index) != 0
    }

    pub fn original(self) -> bool {
        self.0 & Self::ORIGINAL.0 != 0
    }
}

impl BitOr for Reads {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What `tree` reads of its input. `later` is what is read of its output, and counts only where
/// that is the input passed on.
fn reads(tree: &mut Tree, later: Reads) -> Reads {
    let own = match tree {
        Term::Id => return later,
        Term::Recurse => return Reads::ALL,
        Term::BinOp(left, BinaryOp::Pipe(None), right) => return reads(left, reads(right, later)),
        Term::BinOp(left, BinaryOp::Update, _) => return reads(left, Reads::ALL) | later,
        Term::BinOp(_, BinaryOp::Assign | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt, _) => {
            later
        }
        Term::Path(start, path) if matches!(**start, Term::Id) => {
            let first = match path.0.first() {
                Some((Part::Index(name), _)) => named(name),
                _ => Reads::ALL,
            };
            return children(tree).into_iter().skip(1).map(whole).fold(first, Reads::bitor);
        }
        Term::Obj(entries) => {
            let short = entries
                .iter()
                .filter(|(key, value)| value.is_none() && !matches!(key, Term::Var(_)));
            short.map(|(key, _)| named(key)).fold(Reads::NONE, Reads::bitor)
        }
        // The steps see what is being built up, and the handler sees the error.
        Term::Fold(.., steps) => {
            let inner = steps.len().saturating_sub(1);
            let outer = children(tree).into_iter().rev().skip(inner);
            return outer.map(whole).fold(Reads::NONE, Reads::bitor);
        }
        Term::TryCatch(body, _) => return reads(body, later),
        Term::IfThenElse(_, None) => later,
        Term::Def(definitions, rest) => {
            return if hides_transparent(definitions) { Reads::ALL } else { reads(rest, later) };
        }
        Term::Call(name, arguments) => match (*name, arguments.len()) {
            ("select" | "del", 1) => later,
            call if TRANSPARENT.contains(&call) => Reads::NONE,
            _ => return Reads::ALL,
        },
        _ => Reads::NONE,
    };
    children(tree).into_iter().map(whole).fold(own, Reads::bitor)
}

pub fn hides_transparent(definitions: &[Def<&str>]) -> bool {
    definitions.iter().any(|definition| TRANSPARENT.iter().any(|known| known.0 == definition.name))
}

fn whole(tree: &mut Tree) -> Reads {
    reads(tree, Reads::ALL)
}

/// What is read by indexing the record with `name`.
fn named(name: &Tree) -> Reads {
    let Term::Str(None, parts) = name else { return Reads::ALL };
    let [StrPart::Str(name)] = parts[..] else { return Reads::ALL };
    Reads::named(name)
}
