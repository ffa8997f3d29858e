//! What the jq functions that are written in Rust are given, and how they are declared.

use std::cell::Cell;
use std::mem::take;

use jaq_core::compile::TermId;
use jaq_core::data::HasLut;
use jaq_core::native::Filter;
use jaq_core::{Bind, Cv, DataT, Lut, RunPtr, ValXs};
use jaq_json::{Error, Num, Val};
use jaq_std::ValT as _;
use ring::hmac;

use super::budget::{Budget, check_depth};
use super::regex::RunPatterns;

pub struct Jq;

impl DataT for Jq {
    type V<'a> = Val;
    type Data<'a> = Run<'a>;
}

/// What a function can see besides its input and arguments.
#[derive(Clone)]
pub struct Run<'a> {
    pub lut: &'a Lut<Jq>,
    pub nulls: &'a NullTrace,
    pub budget: &'a Budget<'a>,
    pub state: &'a Cell<LoopState>,
    pub patterns: &'a RunPatterns<'a>,
    pub hash_keys: &'a HashKeys,
}

impl<'a> HasLut<'a, Jq> for Run<'a> {
    fn lut(&self) -> &'a Lut<Jq> {
        self.lut
    }
}

/// The secrets of `hmac_sha256`, by name. `Debug` shows only the names.
#[derive(Clone, Debug, Default)]
pub struct HashKeys(Vec<(String, hmac::Key)>);

impl HashKeys {
    pub fn add(&mut self, name: String, secret: &[u8]) {
        self.0.push((name, hmac::Key::new(hmac::HMAC_SHA256, secret)));
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name.as_bytes()).is_some()
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<&hmac::Key> {
        self.0.iter().find(|key| key.0.as_bytes() == name).map(|key| &key.1)
    }
}

/// Finds out whether a null went into a dedupe id, which all records that lack the field would
/// share.
///
/// jq turns a null into text, or into nothing, without a word. So each place that makes text notes
/// the nulls that it meets. If there were any, the expression runs again with a substitute for
/// them, and another result proves that the id holds one. A null in text that is thrown away does
/// no harm.
#[derive(Default)]
pub struct NullTrace {
    pub replaces: bool,
    pub seen: Cell<bool>,
}

impl NullTrace {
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
        let filled = |it: &Val| if is_null(it) { Val::utf8_str("(missing)") } else { it.clone() };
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

/// What a `reduce` or a `foreach` has built so far.
///
/// Only jaq can bind a pattern, so a loop is run as `SOURCE as PATTERN | keep(UPDATE)`, and `keep`
/// finds the state of the innermost running loop in the run's [`Cell`].
#[derive(Default)]
pub struct LoopState {
    pub value: Val,
    steps: Vec<Val>,
    /// The memory that the updates took, and how much of it was in use when last weighed.
    pub held: usize,
    pub in_use: usize,
}

impl LoopState {
    pub fn store<T>(&mut self, mut item: T, mode: &Mode<T>) {
        (self.steps, self.value) = (mode.bounded_steps(&item), take((mode.value)(&mut item)));
    }

    /// Leaves null, which is what jq goes on with after an update that has no output.
    pub fn take<T>(&mut self, mode: &Mode<T>) -> T {
        let mut item = (mode.root)(take(&mut self.value));
        self.steps.iter().rev().for_each(|step| (mode.descend)(&mut item, &|| step.clone()));
        item
    }

    pub fn during<R>(&mut self, current: &Cell<Self>, work: impl FnOnce() -> R) -> R {
        let outer = current.replace(take(self));
        let result = work();
        *self = current.replace(outer);
        result
    }
}

pub type Outputs<'a, T> = ValXs<'a, T, Val>;
type Runner<'a, T> = fn(&TermId, Cv<'a, Jq, T>) -> Outputs<'a, T>;
type Descend<T> = fn(&mut T, &dyn Fn() -> Val);

/// jaq runs a term either for its values or, as in `path(f)` and `f = 1`, for values with their
/// paths. This lets one function serve both. `T` is a value, or a value with its path, whose type
/// jaq does not export.
#[derive(Clone)]
pub struct Mode<'a, T> {
    pub run: Runner<'a, T>,
    pub value: fn(&mut T) -> &mut Val,
    /// Adds a step to the path.
    pub descend: Descend<T>,
    /// The last step comes first.
    pub steps: fn(&T) -> Vec<Val>,
    /// Gives a value the empty path.
    pub root: fn(Val) -> T,
    /// Takes a value that is no part of the input.
    pub computed: fn(Val) -> Result<T, Error>,
}

impl<'a, P: Default> Mode<'a, (Val, P)> {
    /// The first argument only names the type.
    pub fn with_paths(
        _: &P,
        run: Runner<'a, (Val, P)>,
        descend: Descend<(Val, P)>,
        steps: fn(&(Val, P)) -> Vec<Val>,
    ) -> Self {
        Self {
            run,
            value: |item| &mut item.0,
            descend,
            steps,
            root: |value| (value, P::default()),
            computed: |value| Err(Error::path_expr(value)),
        }
    }
}

impl<T> Mode<'_, T> {
    pub fn bounded_steps(&self, item: &T) -> Vec<Val> {
        let steps = (self.steps)(item);
        check_depth(steps.len());
        steps
    }
}

/// Makes a native of a function that takes a call and a [`Mode`].
macro_rules! in_both_modes {
    ($name:expr, $kinds:literal, $function:expr) => {{
        use $crate::event::jq::context::{Mode, arguments};
        let native = jaq_core::Native::<$crate::event::jq::context::Jq>::new(|call| {
            let mode = Mode::<jaq_json::Val> {
                run: |term, call| term.run(call),
                value: |value| value,
                descend: |_, _| {},
                steps: |_| Vec::new(),
                root: |value| value,
                computed: Ok,
            };
            $function(call, mode)
        });
        let native = native.with_paths(|call| {
            let mode = Mode::with_paths(
                &call.1.1,
                |term, call| term.paths(call),
                |item, step| item.1 = item.1.clone().cons(step()),
                |item| item.1.iter().cloned().collect(),
            );
            $function(call, mode)
        });
        ($name, arguments($kinds), native)
    }};
}

pub(super) use in_both_modes;

/// A function that gives values, and no paths.
pub type Native = Filter<RunPtr<Jq>>;

/// A function with one result, from the budget, its input and its argument if it has one.
macro_rules! native {
    ($name:expr, |$budget:pat_param, $input:pat_param| $result:expr) => {
        ($name, jaq_core::native::v(0), |(context, $input)| {
            let $budget = context.data().budget;
            jaq_core::native::bome($result)
        })
    };
    ($name:expr, |$budget:pat_param, $input:pat_param, $argument:pat_param| $result:expr) => {
        ($name, jaq_core::native::v(1), |(mut context, $input)| {
            let $argument = context.pop_var();
            let $budget = context.data().budget;
            jaq_core::native::bome($result)
        })
    };
}
pub(super) use native;

/// `f` stands for an argument that is a filter, and `$` for one that is a value.
pub fn arguments(kinds: &str) -> Box<[Bind]> {
    kinds.chars().map(|kind| if kind == 'f' { Bind::Fun(()) } else { Bind::Var(()) }).collect()
}

pub fn array(value: &Val) -> Result<&[Val], Error> {
    match value {
        Val::Arr(items) => Ok(items),
        other => Err(Error::typ(other.clone(), "array")),
    }
}

pub fn float(value: &Val) -> Result<f64, Error> {
    value.as_f64().ok_or_else(|| Error::typ(value.clone(), "number"))
}

pub fn string(value: &Val) -> Result<&str, Error> {
    str::from_utf8(value.try_as_bytes()?).map_err(|_| Error::typ(value.clone(), "string"))
}

pub fn integer(number: i64) -> Val {
    Val::Num(Num::from_integral(number))
}

pub fn object<const N: usize>(fields: [(&'static str, Val); N]) -> Val {
    Val::obj(fields.into_iter().map(|(name, value)| (Val::utf8_str(name), value)).collect())
}

/// How many characters start in this UTF-8.
pub fn characters(text: &[u8]) -> usize {
    text.iter().filter(|byte| **byte & 0xC0 != 0x80).count()
}
