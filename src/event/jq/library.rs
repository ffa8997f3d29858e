//! The functions that an expression may call: jaq's, less the impure ones, and a few of our own.

use jaq_core::data::HasLut;
use jaq_core::load::parse::Def;
use jaq_core::native::{self, Fun, bome, unary, v};
use jaq_core::path::Opt;
use jaq_core::{DataT, Lut, RunPtr, ValT as _};
use jaq_json::{Error, Num, Rc, Val, ValR};
use jaq_std::ValT as _;
use serde_json::value::RawValue;

use super::{guards, json};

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
    all.iter_mut().for_each(|definition| guards::insert(&mut definition.body, false));
    all
}

/// An earlier function hides a later one.
pub fn natives() -> impl Iterator<Item = Fun<Jq>> {
    let ours: [native::Filter<RunPtr<Jq>>; 4] = [
        (guards::BOUNDED, v(0), |(context, value)| {
            bome(guards::bounded(value, context.data().max_bytes))
        }),
        (guards::TIMES, v(2), |(mut context, _)| {
            let (right, left) = (context.pop_var(), context.pop_var());
            bome(guards::times(left, right, context.data().max_bytes))
        }),
        ("fromjson", v(0), |(_, text)| bome(from_json(&text))),
        ("without_paths", v(1), |call| unary(call, without_paths)),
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

fn without_paths(mut value: Val, paths: Val) -> ValR {
    let list = |value: Val| value.into_seq::<Vec<_>>().map_err(|value| Error::typ(value, "array"));
    let mut paths = list(paths)?.into_iter().map(list).collect::<Result<Vec<_>, _>>()?;
    for path in &mut paths {
        count_from_start(&value, path);
    }
    paths.sort();
    paths.dedup();
    // From the back, so that no removal moves what a later one is aimed at.
    for path in paths.iter().rev() {
        value = without(value, path)?;
    }
    Ok(value)
}

fn count_from_start(mut value: &Val, path: &mut [Val]) {
    for step in path {
        let inner = match (value, step.as_isize()) {
            (Val::Obj(map), _) => map.get(&*step),
            (Val::Arr(items), Some(index)) => {
                let Some(index) = position(index, items.len()) else { return };
                *step = index.into();
                items.get(index)
            }
            _ => None,
        };
        let Some(inner) = inner else { return };
        value = inner;
    }
}

fn position(index: isize, length: usize) -> Option<usize> {
    let index = usize::try_from(index).ok().or_else(|| length.checked_add_signed(index))?;
    (index < length).then_some(index)
}

fn without(mut value: Val, path: &[Val]) -> ValR {
    let Some((step, rest)) = path.split_first() else { return Ok(Val::Null) };
    match (&mut value, step.as_isize()) {
        (Val::Null, _) => {}
        (Val::Obj(map), _) if rest.is_empty() => _ = Rc::make_mut(map).shift_remove(step),
        (Val::Obj(map), _) if !map.contains_key(step) => {}
        (Val::Arr(items), Some(index)) if position(index, items.len()).is_none() => {}
        _ if path.len() > guards::WORKING_DEPTH => return Err(Error::str(guards::TOO_DEEP)),
        _ => {
            let inner = |inner| (!rest.is_empty()).then(|| Ok(without(inner, rest)?)).into_iter();
            return value.map_index(step, Opt::Essential, inner).map_err(|exception| {
                exception.get_err().unwrap_or_else(|_| Error::str("cannot delete that path"))
            });
        }
    }
    Ok(value)
}
