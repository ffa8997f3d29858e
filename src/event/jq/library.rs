//! The functions that an expression may call: jaq's, less the impure ones, and a few of our own.

use jaq_core::box_iter::box_once;
use jaq_core::data::HasLut;
use jaq_core::load::parse::Def;
use jaq_core::native::{self, Fun, bome, unary, v};
use jaq_core::{Bind, DataT, Lut, RunPtr, ValT as _};
use jaq_json::{Error, Num, Val, ValR};
use jaq_std::ValT as _;
use serde_json::value::RawValue;

use super::guards::Author;
use super::{guards, json, nulls, paths};

/// Left out, so that purity does not rest on the check of the syntax alone.
const IMPURE: [&str; 10] = [
    "now",
    "localtime",
    "strflocaltime",
    "env",
    "debug",
    "debug_empty",
    "stderr",
    "stderr_empty",
    "halt",
    "halt_error",
];

pub struct Jq;

impl DataT for Jq {
    type V<'a> = Val;
    type Data<'a> = Run<'a>;
}

/// What a function can see besides its input and arguments.
#[derive(Clone)]
pub struct Run<'a> {
    pub lut: &'a Lut<Jq>,
    pub max_bytes: usize,
    pub nulls: &'a nulls::Trace,
}

impl<'a> HasLut<'a, Jq> for Run<'a> {
    fn lut(&self) -> &'a Lut<Jq> {
        self.lut
    }
}

/// A later definition hides an earlier one.
pub fn definitions() -> Vec<Def> {
    let ours = jaq_core::load::parse(include_str!("library.jq"), |parser| parser.defs());
    let all = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let mut all: Vec<_> = all.chain(ours.into_iter().flatten()).collect();
    all.retain(|definition| !IMPURE.contains(&definition.name));
    all.iter_mut().for_each(|definition| guards::insert(&mut definition.body, Author::Library));
    all
}

/// An earlier function hides a later one.
pub fn natives() -> impl Iterator<Item = Fun<Jq>> {
    let ours: [native::Filter<RunPtr<Jq>>; 9] = [
        (nulls::PART, v(0), |(context, value)| bome(Ok(context.data().nulls.part(value)))),
        (guards::BOUNDED, v(0), |(context, value)| {
            bome(guards::bounded(value, context.data().max_bytes))
        }),
        (guards::TIMES, v(2), |(mut context, _)| {
            let (right, left) = (context.pop_var(), context.pop_var());
            bome(guards::times(left, right, context.data().max_bytes))
        }),
        (guards::SIZED, v(0), |(context, value)| {
            bome(guards::sized(value, context.data().max_bytes))
        }),
        (guards::ASSIGN, [Bind::Fun(()), Bind::Var(())].into(), |call| {
            box_once(paths::assign(call))
        }),
        (guards::UPDATE, [Bind::Fun(()), Bind::Fun(())].into(), |call| {
            box_once(paths::update(call))
        }),
        ("joined_by", v(1), |(mut context, items)| {
            bome(join(items, &context.pop_var(), context.data().max_bytes))
        }),
        ("fromjson", v(0), |(_, text)| bome(from_json(&text))),
        ("without_paths", v(1), |call| unary(call, paths::without_paths)),
    ];
    let theirs = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    ours.into_iter().map(native::run::<Jq>).chain(theirs.filter(|fun| !IMPURE.contains(&fun.0)))
}

/// jaq's own has no limit on nesting.
fn from_json(text: &Val) -> ValR {
    let bytes = text.try_as_utf8_bytes()?;
    match serde_json::from_slice::<&RawValue>(bytes) {
        Ok(checked) => json::read(checked.get()).ok_or_else(|| Error::str(guards::TOO_DEEP)),
        Err(error) => loose_number(bytes)
            .map(Val::Num)
            .ok_or_else(|| Error::str(format_args!("cannot parse a string as JSON: {error}"))),
    }
}

/// `tonumber` comes through `fromjson`, and in jq it takes `007` and `+1.5`.
fn loose_number(bytes: &[u8]) -> Option<Num> {
    let text = str::from_utf8(bytes).ok()?;
    let float = || text.parse().ok().filter(|float: &f64| float.is_finite()).map(Num::Float);
    text.parse().map(Num::Int).ok().or_else(float)
}

/// jaq's own spells out null, and copies the separator for every item before any size is checked.
fn join(items: Val, separator: &Val, max_bytes: usize) -> ValR {
    let mut text = Vec::new();
    for (index, item) in items.values().enumerate() {
        if index > 0 && !matches!(separator, Val::Null) {
            text.extend_from_slice(separator.try_as_utf8_bytes()?);
        }
        match item? {
            Val::Null => {}
            item => text.extend_from_slice(item.into_string().try_as_utf8_bytes()?),
        }
        if text.len() > guards::room(max_bytes) {
            return Err(Error::str(guards::TOO_LARGE));
        }
    }
    Ok(Val::utf8_str(text))
}
