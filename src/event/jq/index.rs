//! Reading parts of a value: `.[i]`, `.[i:j]`, `.[]`, `..` and `getpath`.

use std::iter::{empty, from_fn, once};
use std::mem::take;
use std::ops::Range;

use jaq_core::box_iter::{BoxIter, box_once, flat_map_then};
use jaq_core::native::Fun;
use jaq_core::{Cv, Exn, ValT as _};
use jaq_json::{Error, Map, Val, ValR};
use jaq_std::ValT as _;

use super::budget::{Budget, TOO_DEEP, WORKING_DEPTH, item_bytes, stop};
use super::library::Jq;
use super::mode::{Mode, Outputs, in_both_modes};

// Each name is followed by that of the form with `?`.
pub const INDEX: [&str; 2] = ["!index", "!index?"];
pub const SLICE: [&str; 2] = ["!slice", "!slice?"];
pub const MEMBERS: [&str; 2] = ["!members", "!members?"];
pub const DESCENDANTS: &str = "!descendants";

pub fn natives() -> Vec<Fun<Jq>> {
    vec![
        in_both_modes!(INDEX[0], "f$", |call, mode| part(call, mode, false, false)),
        in_both_modes!(INDEX[1], "f$", |call, mode| part(call, mode, false, true)),
        in_both_modes!(SLICE[0], "f$$", |call, mode| part(call, mode, true, false)),
        in_both_modes!(SLICE[1], "f$$", |call, mode| part(call, mode, true, true)),
        in_both_modes!(MEMBERS[0], "", |call, mode| each(call, mode, false)),
        in_both_modes!(MEMBERS[1], "", |call, mode| each(call, mode, true)),
        in_both_modes!(DESCENDANTS, "", descendants),
        in_both_modes!("recurse", "", descendants),
        in_both_modes!("getpath", "$", at_path),
    ]
}

fn part<'a, T: 'a>(
    (mut context, item): Cv<'a, Jq, T>,
    mode: Mode<'a, T>,
    is_slice: bool,
    is_optional: bool,
) -> Outputs<'a, T> {
    let mut step = context.pop_var();
    if is_slice {
        let edges = [("start", context.pop_var()), ("end", step)];
        step = Val::obj(Map::from_iter(edges.map(|(name, edge)| (Val::utf8_str(name), edge))));
    }
    let ((whole, outer), budget) = (context.pop_fun(), context.data().budget);
    flat_map_then((mode.run)(&whole, (outer, item)), move |mut item| {
        let value = (mode.value)(&mut item);
        let found = match take(value) {
            object @ Val::Obj(_) if is_slice => Err(Error::typ(object, "array")),
            whole => index(whole, &step, budget),
        };
        match found {
            Ok(found) => *value = found,
            Err(_) if is_optional => return Box::new(empty()),
            Err(error) => return box_once(Err(error.into())),
        }
        (mode.descend)(&mut item, &|| step.clone());
        box_once(Ok(item))
    })
}

fn at_path<'a, T: 'a>((mut context, mut item): Cv<'a, Jq, T>, mode: Mode<'a, T>) -> Outputs<'a, T> {
    let (path, budget) = (context.pop_var(), context.data().budget);
    let follow = || {
        let Val::Arr(steps) = &path else { return Err(Error::typ(path.clone(), "array")) };
        if steps.len() > WORKING_DEPTH {
            stop(TOO_DEEP);
        }
        for step in steps.iter() {
            let value = (mode.value)(&mut item);
            *value = index(take(value), step, budget)?;
            (mode.descend)(&mut item, &|| step.clone());
        }
        Ok(item)
    };
    box_once(follow().map_err(Exn::from))
}

pub fn index(whole: Val, step: &Val, budget: &Budget) -> ValR {
    budget.step();
    budget.scan(step.as_bytes().map_or(0, <[u8]>::len));
    match (&whole, step) {
        (Val::Arr(items), Val::Num(_)) => {
            Ok(position(step, items.len()).map_or(Val::Null, |at| items[at].clone()))
        }
        (Val::Arr(items), Val::Obj(edges)) => {
            let items = &items[window(edges, items.len())?];
            budget.hold(items.iter().map(item_bytes).sum());
            Ok(items.iter().cloned().collect())
        }
        (Val::TStr(text), Val::Obj(edges)) => {
            budget.scan(text.len());
            let is_first_byte = |byte: &&u8| **byte & 0xC0 != 0x80;
            let window = window(edges, text.iter().filter(is_first_byte).count())?;
            whole.range(Some(&window.start.into())..Some(&window.end.into()))
        }
        (Val::Arr(items), Val::Arr(_)) => {
            let size = budget.weigh(step);
            budget.ticks(items.len().saturating_mul(size.items + size.text / 64));
            whole.index(step).inspect(|positions| budget.made(positions))
        }
        (Val::Obj(_), Val::Arr(_) | Val::Obj(_)) => Ok(Val::Null),
        _ => whole.index(step),
    }
}

/// jq drops the fraction of an index.
pub fn integer(step: &Val) -> Option<isize> {
    step.as_isize().or_else(|| step.as_f64().filter(|it| !it.is_nan()).map(|it| it as isize))
}

pub fn from_start(index: isize, length: usize) -> Option<usize> {
    usize::try_from(index).ok().or_else(|| length.checked_add_signed(index))
}

pub fn position(step: &Val, length: usize) -> Option<usize> {
    from_start(integer(step)?, length).filter(|index| *index < length)
}

/// The items that a slice covers. A fraction at either edge widens it.
pub fn window(edges: &Map, length: usize) -> Result<Range<usize>, Error> {
    let length = length as f64;
    let edge = |name: &'static str, open: f64| match edges.get(&Val::utf8_str(name)) {
        None => Err(Error::str("a slice needs a start and an end")),
        Some(Val::Null) => Ok(open),
        Some(edge) => match edge.as_f64() {
            None => Err(Error::typ(edge.clone(), "number")),
            Some(edge) if edge.is_nan() => Ok(open),
            Some(edge) => Ok(if edge < 0.0 { edge + length } else { edge }.clamp(0.0, length)),
        },
    };
    let (start, end) = (edge("start", 0.0)? as usize, edge("end", length)?.ceil() as usize);
    Ok(start..end.max(start))
}

fn each<'a, T: Clone + 'a>(
    (context, item): Cv<'a, Jq, T>,
    mode: Mode<'a, T>,
    is_optional: bool,
) -> Outputs<'a, T> {
    match members(item, mode, context.data().budget) {
        Ok(members) => Box::new(members.map(Ok)),
        Err(_) if is_optional => Box::new(empty()),
        Err(other) => box_once(Err(Error::typ(other, "iterable (array or object)").into())),
    }
}

fn descendants<'a, T: Clone + 'a>(call: Cv<'a, Jq, T>, mode: Mode<'a, T>) -> Outputs<'a, T> {
    let budget = call.0.data().budget;
    let mut open: Vec<BoxIter<T>> = vec![Box::new(once(call.1))];
    Box::new(from_fn(move || {
        loop {
            if let Some(item) = open.last_mut()?.next() {
                open.extend(members(item.clone(), mode.clone(), budget).ok());
                return Some(Ok(item));
            }
            open.pop();
        }
    }))
}

/// Unlike jaq's, it does not start with a copy of them all. The error is the value that has none.
fn members<'a, T: Clone + 'a>(
    mut item: T,
    mode: Mode<'a, T>,
    budget: &'a Budget<'a>,
) -> Result<BoxIter<'a, T>, Val> {
    let whole = take((mode.value)(&mut item));
    let count = match &whole {
        Val::Arr(items) => items.len(),
        Val::Obj(map) => map.len(),
        _ => return Err(whole),
    };
    Ok(Box::new((0..count).filter_map(move |at| {
        budget.step();
        let (key, value) = match &whole {
            Val::Obj(map) => map.get_index(at).map(|(key, value)| (Some(key), value))?,
            Val::Arr(items) => (None, items.get(at)?),
            _ => return None,
        };
        let mut member = item.clone();
        *(mode.value)(&mut member) = value.clone();
        (mode.descend)(&mut member, &|| key.map_or_else(|| at.into(), Val::clone));
        Some(member)
    })))
}
