//! The functions that an expression may call: jaq's, less the impure ones, and a few of our own.

use std::cell::Cell;

use jaq_core::data::HasLut;
use jaq_core::load::parse::Def;
use jaq_core::native::{self, Filter, Fun, bome, v};
use jaq_core::{DataT, Lut, RunPtr};
use jaq_json::Val;

use super::budget::Budget;
use super::rewrite::{Name, rewrite};
use super::{HashKeys, builtins, flow, grammar, hashes, index, nulls, operators, paths, regex};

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
    pub budget: &'a Budget<'a>,
    pub state: &'a Cell<flow::State>,
    pub patterns: &'a regex::RunPatterns<'a>,
    pub hash_keys: &'a HashKeys,
}

impl<'a> HasLut<'a, Jq> for Run<'a> {
    fn lut(&self) -> &'a Lut<Jq> {
        self.lut
    }
}

/// The definitions, in which a later one hides an earlier, with `main` at their end.
pub fn definitions(mut main: Def<&str>) -> Vec<Def<&str>> {
    let ours = names(ours());
    let theirs = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let theirs =
        theirs.filter(|it| !IMPURE.contains(&it.name) && !ours.contains(&(it.name, it.args.len())));
    let own =
        [builtins::DEFINITIONS, regex::DEFINITIONS].into_iter().flat_map(grammar::definitions);
    let mut all: Vec<Def<&str>> = theirs.chain(own.flatten()).collect();
    let mut unmetered = names(jaqs());
    unmetered.retain(|name| !ours.contains(name));
    rewrite(&mut all, &mut main, &unmetered);
    all.push(main);
    all
}

/// An earlier function hides a later one.
pub fn natives() -> impl Iterator<Item = Fun<Jq>> {
    ours().chain(jaqs())
}

fn ours() -> impl Iterator<Item = Fun<Jq>> {
    let part: Filter<RunPtr<Jq>> =
        (nulls::PART, v(0), |(context, value)| bome(Ok(context.data().nulls.part(value))));
    let plain = [part].into_iter().chain(operators::natives()).chain(paths::natives());
    let plain = plain.chain(builtins::natives()).chain(regex::natives()).chain(hashes::natives());
    plain.map(native::run::<Jq>).chain(flow::natives()).chain(index::natives())
}

fn jaqs() -> impl Iterator<Item = Fun<Jq>> {
    let all = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    all.filter(|fun| !IMPURE.contains(&fun.0))
}

fn names(functions: impl Iterator<Item = Fun<Jq>>) -> Vec<Name<'static>> {
    functions.map(|(name, arguments, _)| (name, arguments.len())).collect()
}
