//! Assignment and deletion as jq does them: first every path is found, then each is changed.
//!
//! jaq changes a value while it walks the path. That creates no parents, loses the order of keys,
//! and takes stack without end for a path that has none.

use std::collections::BTreeMap;
use std::mem::take;

use jaq_core::box_iter::box_once;
use jaq_core::native::{Filter, bome, v};
use jaq_core::{Cv, RunPtr, ValX};
use jaq_json::{Error, Map, Rc, Val, ValR};
use jaq_std::ValT as _;

use super::budget::{Budget, TOO_DEEP, WORKING_DEPTH, entry_bytes, item_bytes, stop};
use super::index::{from_start, index, integer, position, window};
use super::library::Jq;
use super::mode::arguments;

pub const ASSIGN: &str = "!assign";
pub const UPDATE: &str = "!update";

pub const STRING_SLICE: &str = "cannot assign to a part of a string; join its parts with +";

pub fn natives() -> Vec<Filter<RunPtr<Jq>>> {
    vec![
        (ASSIGN, arguments("f$"), |call| box_once(assign(call))),
        (UPDATE, arguments("ff"), |call| box_once(update(call))),
        ("without_paths", v(1), |(mut context, value)| {
            bome(without_paths(value, &context.pop_var(), context.data().budget))
        }),
    ]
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
    if !emptied.is_empty() {
        remove(&mut value, emptied, budget)?;
    }
    budget.release(paths.iter().map(|path| path_bytes(path)).sum());
    Ok(value)
}

fn without_paths(mut value: Val, paths: &Val, budget: &Budget) -> ValR {
    fn list(value: &Val) -> Result<&[Val], Error> {
        if let Val::Arr(items) = value {
            Ok(items)
        } else {
            Err(Error::typ(value.clone(), "array"))
        }
    }
    budget.scan(budget.weigh(paths).text);
    let paths = list(paths)?.iter().map(list).collect::<Result<Vec<_>, _>>()?;
    if !paths.is_empty() {
        remove(&mut value, paths, budget)?;
    }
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
    if rest.len() >= WORKING_DEPTH {
        stop(TOO_DEEP);
    }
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
            let at = integer(step).and_then(|index| from_start(index, items.len()));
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
            let Val::Arr(part) = part else { return Err(Error::typ(part, "array")) };
            budget.hold(part.iter().map(item_bytes).sum());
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
        return Ok(());
    }
    match value {
        Val::Null => Ok(()),
        Val::Obj(map) => remove_entries(budget.own_entries(map), paths, budget),
        Val::Arr(items) => remove_items(budget.own_items(items), paths, budget),
        other => Err(Error::typ(take(other), "iterable (array or object)")),
    }
}

fn remove_entries(map: &mut Map, paths: Vec<&[Val]>, budget: &Budget) -> Result<(), Error> {
    budget.ticks(4 * map.len());
    let mut aims = Aims::new(map.len());
    for (key, rest) in paths.into_iter().filter_map(<[Val]>::split_first) {
        key.try_as_bytes()?;
        if let Some(index) = map.get_index_of(key) {
            aims.add(index, rest);
        }
    }
    let mut kept = aims.descend(|index, paths| remove(&mut map[index], paths, budget))?;
    map.retain(|_, _| kept.next().unwrap_or(true));
    map.shrink_to(2 * map.len());
    Ok(())
}

fn remove_items(items: &mut Vec<Val>, paths: Vec<&[Val]>, budget: &Budget) -> Result<(), Error> {
    budget.ticks(items.len());
    let mut aims = Aims::new(items.len());
    for mut path in paths {
        let mut part = 0..items.len();
        while let [Val::Obj(edges), rest @ ..] = path {
            let inner = window(edges, part.len())?;
            (part, path) = (part.start + inner.start..part.start + inner.end, rest);
        }
        match path.split_first() {
            None => {
                budget.ticks(part.len() / 16);
                aims.kept[part].fill(false);
            }
            Some((step @ Val::Num(_), rest)) => {
                if let Some(index) = position(step, part.len()) {
                    aims.add(part.start + index, rest);
                }
            }
            Some((step, _)) => return Err(Error::typ(step.clone(), "integer")),
        }
    }
    let mut kept = aims.descend(|index, paths| remove(&mut items[index], paths, budget))?;
    items.retain(|_| kept.next().unwrap_or(true));
    items.shrink_to(2 * items.len());
    Ok(())
}

/// What is to be removed from one array or object, by position.
struct Aims<'p> {
    kept: Vec<bool>,
    inside: BTreeMap<usize, Vec<&'p [Val]>>,
}

impl<'p> Aims<'p> {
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
