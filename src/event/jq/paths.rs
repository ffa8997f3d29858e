//! Reading, assigning and deleting parts of a value: `.[i]`, `.[i:j]`, `.[]`, `..`, `=` and `del`.
//!
//! As in jq, first every path is found, then each is changed. jaq changes a value while it walks
//! the path. That creates no parents, loses the order of keys, and takes stack without end for a
//! path that has none.

use std::collections::BTreeMap;
use std::iter::{empty, from_fn, once};
use std::mem::take;
use std::ops::Range;

use jaq_core::box_iter::{BoxIter, box_once, flat_map_then};
use jaq_core::native::{Fun, run};
use jaq_core::{Cv, Exn, ValT as _, ValX};
use jaq_json::{Error, Map, Rc, Val, ValR};
use jaq_std::ValT as _;

use super::budget::{Budget, check_depth, entry_bytes, item_bytes};
use super::context::{
    Jq, Mode, Outputs, arguments, array, characters, in_both_modes, native, object,
};

// Each name is followed by that of the form with `?`.
pub const INDEX: [&str; 2] = ["!index", "!index?"];
pub const SLICE: [&str; 2] = ["!slice", "!slice?"];
pub const MEMBERS: [&str; 2] = ["!members", "!members?"];
pub const DESCENDANTS: &str = "!descendants";
pub const ASSIGN: &str = "!assign";
pub const UPDATE: &str = "!update";

pub const STRING_SLICE: &str = "cannot assign to a part of a string; join its parts with +";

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
        run::<Jq>((ASSIGN, arguments("f$"), |call| box_once(assign(call)))),
        run::<Jq>((UPDATE, arguments("ff"), |call| box_once(update(call)))),
        run::<Jq>(native!("without_paths", |budget, value, paths| delete(value, &paths, budget))),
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
        step = object([("start", context.pop_var()), ("end", step)]);
    }
    let ((whole, outer), budget) = (context.pop_fun(), context.data().budget);
    flat_map_then((mode.run)(&whole, (outer, item)), move |mut item| {
        let value = (mode.value)(&mut item);
        let found = match take(value) {
            map @ Val::Obj(_) if is_slice => Err(Error::typ(map, "array")),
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
        let steps = array(&path)?;
        check_depth(steps.len());
        for step in steps {
            let value = (mode.value)(&mut item);
            *value = index(take(value), step, budget)?;
            (mode.descend)(&mut item, &|| step.clone());
        }
        Ok::<_, Error>(item)
    };
    box_once(follow().map_err(Exn::from))
}

fn index(whole: Val, step: &Val, budget: &Budget) -> ValR {
    budget.step();
    budget.scan(step.as_bytes().map_or(0, <[u8]>::len));
    match (&whole, step) {
        (Val::Arr(items), Val::Num(_)) => {
            Ok(position(step, items.len()).map_or(Val::Null, |at| items[at].clone()))
        }
        (Val::Arr(items), Val::Obj(edges)) => {
            let items = &items[window(edges, items.len())?];
            budget.hold_items(items);
            Ok(items.iter().cloned().collect())
        }
        (Val::TStr(text), Val::Obj(edges)) => {
            budget.scan(text.len());
            let window = window(edges, characters(text))?;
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
fn whole_index(step: &Val) -> Option<isize> {
    step.as_isize().or_else(|| step.as_f64().filter(|it| !it.is_nan()).map(|it| it as isize))
}

fn from_start(index: isize, length: usize) -> Option<usize> {
    usize::try_from(index).ok().or_else(|| length.checked_add_signed(index))
}

fn position(step: &Val, length: usize) -> Option<usize> {
    from_start(whole_index(step)?, length).filter(|index| *index < length)
}

/// The items that a slice covers. A fraction at either edge widens it.
fn window(edges: &Map, length: usize) -> Result<Range<usize>, Error> {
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

/// `place = $new`, given those two.
fn assign((mut context, mut value): Cv<'_, Jq>) -> ValX<'_, Val> {
    let (new, budget) = (context.pop_var(), context.data().budget);
    let paths = find((context, value.clone()))?;
    for path in &paths {
        budget.weigh(&new);
        put(&mut value, path, new.clone(), budget)?;
    }
    budget.release(paths.iter().map(|path| path_bytes(path)).sum());
    Ok(value)
}

/// `place |= change`, given those two.
fn update((mut context, mut value): Cv<'_, Jq>) -> ValX<'_, Val> {
    let ((change, outer), budget) = (context.pop_fun(), context.data().budget);
    let (paths, mut emptied) = (find((context, value.clone()))?, Vec::new());
    for path in &paths {
        let old = take_out(&mut value, path, budget)?;
        match change.run::<Jq>((outer.clone(), old)).next().transpose()? {
            Some(new) => put(&mut value, path, new, budget)?,
            None => emptied.push(path.as_slice()),
        }
    }
    remove(&mut value, emptied, budget)?;
    budget.release(paths.iter().map(|path| path_bytes(path)).sum());
    Ok(value)
}

fn delete(mut value: Val, paths: &Val, budget: &Budget) -> ValR {
    budget.scan(budget.weigh(paths).text);
    let paths = array(paths)?.iter().map(array).collect::<Result<Vec<_>, _>>()?;
    remove(&mut value, paths, budget)?;
    Ok(value)
}

/// The paths of the last argument.
fn find((mut context, value): Cv<'_, Jq>) -> ValX<'_, Vec<Vec<Val>>, Val> {
    let ((place, outer), budget) = (context.pop_fun(), context.data().budget);
    let mut paths = Vec::new();
    for found in place.paths::<Jq>((outer, (value, Default::default()))) {
        let mut path: Vec<Val> = found?.1.iter().cloned().collect();
        budget.steps(1 + path.len());
        budget.hold(path_bytes(&path));
        path.reverse();
        paths.push(path);
    }
    Ok(paths)
}

fn path_bytes(path: &[Val]) -> usize {
    128 + size_of_val(path) * 4
}

/// Leaves null behind, so that what is taken has one owner and can grow in place.
fn take_out(mut value: &mut Val, path: &[Val], budget: &Budget) -> ValR {
    for (at, step) in path.iter().enumerate() {
        let inner = match (value, step) {
            (Val::Obj(map), Val::TStr(_)) => budget.own_entries(map).get_mut(step),
            (Val::Arr(items), Val::Num(_)) => {
                position(step, items.len()).map(|at| &mut budget.own_items(items)[at])
            }
            (other, _) => {
                let mut rest = path[at..].iter();
                return rest.try_fold(other.clone(), |whole, step| index(whole, step, budget));
            }
        };
        let Some(inner) = inner else { return Ok(Val::Null) };
        value = inner;
    }
    Ok(take(value))
}

/// `new` has been weighed.
pub fn put(value: &mut Val, path: &[Val], new: Val, budget: &Budget) -> Result<(), Error> {
    let Some((step, rest)) = path.split_first() else {
        budget.hold(item_bytes(&new).saturating_sub(item_bytes(value)));
        *value = new;
        return Ok(());
    };
    check_depth(path.len());
    if matches!(value, Val::Null) {
        let is_key = matches!(step, Val::TStr(_));
        *value = if is_key { Val::obj(Map::default()) } else { Val::Arr(Rc::default()) };
        budget.hold(item_bytes(value));
    }
    match (value, step) {
        (Val::Obj(map), Val::TStr(key)) => {
            budget.scan(key.len());
            let inner = budget.own_entries(map).entry(step.clone()).or_insert_with(|| {
                budget.hold(entry_bytes(&Val::Null));
                Val::Null
            });
            put(inner, rest, new, budget)
        }
        (Val::Arr(items), Val::Num(_)) => {
            let at = whole_index(step).and_then(|index| from_start(index, items.len()));
            let at = at.ok_or_else(|| Error::str("a negative index is out of bounds"))?;
            let added = (at + 1).saturating_sub(items.len());
            budget.hold(added.saturating_mul(item_bytes(&Val::Null)));
            let items = budget.own_items(items);
            items.resize(items.len() + added, Val::Null);
            put(&mut items[at], rest, new, budget)
        }
        (Val::Arr(items), Val::Obj(edges)) => {
            let window = window(edges, items.len())?;
            let mut part = index(Val::Arr(items.clone()), step, budget)?;
            put(&mut part, rest, new, budget)?;
            let part = array(&part)?;
            budget.hold_items(part);
            budget.ticks(items.len() - window.end);
            budget.own_items(items).splice(window, part.iter().cloned());
            Ok(())
        }
        (Val::TStr(_), Val::Obj(_)) => Err(Error::str(STRING_SLICE)),
        (other, _) => Err(Error::index(other.clone(), step.clone())),
    }
}

/// Every path counts in the value as it was before any removal.
fn remove(value: &mut Val, paths: Vec<&[Val]>, budget: &Budget) -> Result<(), Error> {
    if paths.iter().any(|path| path.is_empty()) {
        *value = Val::Null;
    }
    match value {
        _ if paths.is_empty() => Ok(()),
        Val::Null => Ok(()),
        Val::Obj(map) => remove_entries(budget.own_entries(map), paths, budget),
        Val::Arr(items) => remove_items(budget.own_items(items), paths, budget),
        other => Err(Error::typ(take(other), "iterable (array or object)")),
    }
}

fn remove_entries(map: &mut Map, paths: Vec<&[Val]>, budget: &Budget) -> Result<(), Error> {
    budget.ticks(4 * map.len());
    let mut removals = Removals::new(map.len());
    for (key, rest) in paths.into_iter().filter_map(<[Val]>::split_first) {
        key.try_as_bytes()?;
        if let Some(index) = map.get_index_of(key) {
            removals.add(index, rest);
        }
    }
    let mut kept = removals.descend(|index, paths| remove(&mut map[index], paths, budget))?;
    map.retain(|_, _| kept.next().unwrap_or(true));
    map.shrink_to(2 * map.len());
    Ok(())
}

fn remove_items(items: &mut Vec<Val>, paths: Vec<&[Val]>, budget: &Budget) -> Result<(), Error> {
    budget.ticks(items.len());
    let mut removals = Removals::new(items.len());
    for mut path in paths {
        let mut part = 0..items.len();
        while let [Val::Obj(edges), rest @ ..] = path {
            let inner = window(edges, part.len())?;
            (part, path) = (part.start + inner.start..part.start + inner.end, rest);
        }
        match path.split_first() {
            None => {
                budget.ticks(part.len() / 16);
                removals.kept[part].fill(false);
            }
            Some((step @ Val::Num(_), rest)) => {
                if let Some(index) = position(step, part.len()) {
                    removals.add(part.start + index, rest);
                }
            }
            Some((step, _)) => return Err(Error::typ(step.clone(), "integer")),
        }
    }
    let mut kept = removals.descend(|index, paths| remove(&mut items[index], paths, budget))?;
    items.retain(|_| kept.next().unwrap_or(true));
    items.shrink_to(2 * items.len());
    Ok(())
}

/// What is to be removed from one array or object, by position.
struct Removals<'p> {
    kept: Vec<bool>,
    inside: BTreeMap<usize, Vec<&'p [Val]>>,
}

impl<'p> Removals<'p> {
    fn new(length: usize) -> Self {
        Self { kept: vec![true; length], inside: BTreeMap::new() }
    }

    fn add(&mut self, index: usize, rest: &'p [Val]) {
        match rest {
            [] => self.kept[index] = false,
            rest => self.inside.entry(index).or_default().push(rest),
        }
    }

    /// Visits the members that stay but lose something. Returns whether each member stays.
    fn descend(
        self,
        mut visit: impl FnMut(usize, Vec<&'p [Val]>) -> Result<(), Error>,
    ) -> Result<std::vec::IntoIter<bool>, Error> {
        let mut inside = self.inside.into_iter().filter(|(index, _)| self.kept[*index]);
        inside.try_for_each(|(index, paths)| visit(index, paths))?;
        Ok(self.kept.into_iter())
    }
}
