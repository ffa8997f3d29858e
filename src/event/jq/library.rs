//! The functions that an expression may call: jaq's, less the impure ones, and a few of our own.

use jaq_core::box_iter::box_once;
use jaq_core::data::HasLut;
use jaq_core::load::parse::Def;
use jaq_core::native::{self, Fun, bome, unary, v};
use jaq_core::{Bind, DataT, Lut, RunPtr};
use jaq_json::Val;

use super::budget::Budget;
use super::guards::Author;
use super::{HashKeys, builtins, guards, hashes, nulls, paths, regex};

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
    pub budget: &'a Budget,
    pub patterns: &'a regex::Patterns,
    pub hash_keys: &'a HashKeys,
}

impl<'a> HasLut<'a, Jq> for Run<'a> {
    fn lut(&self) -> &'a Lut<Jq> {
        self.lut
    }
}

/// A later definition hides an earlier one.
pub fn definitions() -> Vec<Def> {
    let ours = [builtins::DEFINITIONS, regex::DEFINITIONS]
        .map(|text| jaq_core::load::parse(text, |parser| parser.defs()).unwrap_or_default());
    let all = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let natives = builtins::natives();
    let is_replaced =
        |it: &Def| natives.iter().any(|own| own.0 == it.name && own.1.len() == it.args.len());
    let all = all.filter(|definition| !is_replaced(definition));
    let mut all: Vec<_> = all.chain(ours.into_iter().flatten()).collect();
    all.retain(|definition| !IMPURE.contains(&definition.name));
    all.iter_mut().for_each(|definition| guards::insert(&mut definition.body, Author::Library));
    all
}

/// An earlier function hides a later one.
pub fn natives() -> impl Iterator<Item = Fun<Jq>> {
    let ours: [native::Filter<RunPtr<Jq>>; 7] = [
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
        ("without_paths", v(1), |call| unary(call, paths::without_paths)),
    ];
    let theirs = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    let ours = ours.into_iter().chain(builtins::natives()).chain(regex::natives());
    ours.chain(hashes::natives())
        .map(native::run::<Jq>)
        .chain(theirs.filter(|fun| !IMPURE.contains(&fun.0)))
}
