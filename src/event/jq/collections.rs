//! Functions on arrays and objects, and those that take one apart into paths or build one of them.

use std::cmp::Ordering;
use std::iter::{from_fn, once};
use std::mem::take;

use jaq_core::box_iter::box_once;
use jaq_core::native::v;
use jaq_core::{Cv, ValT as _, ValX, ValXs};
use jaq_json::{Error, Map, Val, ValR};
use jaq_std::ValT as _;
use memchr::memmem;

use super::budget::{Budget, entry_bytes, item_bytes};
use super::context::{Jq, Native, arguments, array, characters, float, native};
use super::paths;

pub const NEGATIVE_DEPTH: &str = "the depth to flatten cannot be negative";

pub fn natives() -> Vec<Native> {
    vec![
        native!("from_entries", |budget, entries| from_entries(entries, budget)),
        native!("flatten", |budget, items| flatten(items, &f64::INFINITY.into(), budget)),
        native!("flatten", |budget, items, depth| flatten(items, &depth, budget)),
        native!("reverse", |budget, items| reverse(items, budget)),
        native!("has", |budget, value, key| {
            budget.read(&key);
            has(&value, &key).map(Val::from)
        }),
        native!("bsearch", |budget, items, wanted| {
            array(&items).map(|items| bsearch(items, &wanted, budget))
        }),
        native!("indices", |budget, whole, part| indices(whole, &part, budget)),
        native!("contains", |budget, whole, part| {
            // To jq, true and false are of two types here.
            if (type_of(&whole), whole.as_bool()) != (type_of(&part), part.as_bool()) {
                Err(Error::typ(part, type_of(&whole)))
            } else {
                Ok(contains(&whole, &part, budget).into())
            }
        }),
        // jaq's own takes several times as long as all the rest of a `walk`.
        native!("type", |_, value| Ok(Val::utf8_str(type_of(&value)))),
        ("pick", arguments("f"), |call| box_once(pick(call))),
        ("setpath", arguments("ff"), set_path),
        ("fromstream", arguments("f"), from_stream),
        ("tostream", v(0), |(context, value)| {
            let budget = context.data().budget;
            Box::new(to_stream(value).map(move |(path, leaf)| {
                budget.steps(1 + path.len());
                Ok(once(Val::Arr(path.into())).chain(leaf).collect())
            }))
        }),
    ]
}

fn from_entries(entries: Val, budget: &Budget) -> ValR {
    let mut object = Map::default();
    for entry in entries.values() {
        budget.step();
        let entry = entry?;
        let Val::Obj(fields) = &entry else { return Err(Error::typ(entry, "object")) };
        let field = |name: &'static str| fields.get(&Val::utf8_str(name));
        let mut keys = ["key", "Key", "name", "Name"].into_iter().filter_map(field);
        let key = keys.find(|key| key.as_bool()).cloned().unwrap_or_default();
        let value = field("value").or_else(|| field("Value")).cloned().unwrap_or_default();
        budget.scan(key.try_as_bytes()?.len());
        budget.hold(entry_bytes(&value));
        object.insert(key, value);
    }
    Ok(Val::obj(object))
}

fn flatten(items: Val, depth: &Val, budget: &Budget) -> ValR {
    let depth = float(depth)?;
    if depth < 0.0 {
        return Err(Error::str(NEGATIVE_DEPTH));
    }
    let (mut flat, mut open) = (Vec::new(), vec![items.values()]);
    while let Some(innermost) = open.last_mut() {
        budget.step();
        match innermost.next().transpose()? {
            Some(inner @ Val::Arr(_)) if (open.len() - 1) as f64 != depth => {
                open.push(inner.values())
            }
            Some(item) => {
                budget.hold(item_bytes(&item));
                flat.push(item);
            }
            None => _ = open.pop(),
        }
    }
    Ok(Val::Arr(flat.into()))
}

/// Whatever has a length of 0 counts as an empty array.
fn reverse(items: Val, budget: &Budget) -> ValR {
    let items = match &items {
        Val::Null => &[],
        Val::TStr(text) if text.is_empty() => &[],
        Val::Obj(map) if map.is_empty() => &[],
        zero if zero.as_f64() == Some(0.0) => &[],
        other => array(other)?,
    };
    budget.hold_items(items);
    Ok(items.iter().rev().cloned().collect())
}

fn has(value: &Val, key: &Val) -> Result<bool, Error> {
    match (value, key, key.as_f64()) {
        (Val::Null, ..) => Ok(false),
        (Val::Obj(map), Val::TStr(_), _) => Ok(map.contains_key(key)),
        (Val::Arr(items), _, Some(index)) => Ok(index > -1.0 && index.trunc() < items.len() as f64),
        _ => Err(Error::index(value.clone(), key.clone())),
    }
}

/// Among equal items, it finds the one that jq finds.
fn bsearch(items: &[Val], wanted: &Val, budget: &Budget) -> Val {
    let (mut start, mut end) = (0, items.len());
    while start < end {
        budget.read(wanted);
        let middle = start.midpoint(end);
        match items[middle].cmp(wanted) {
            Ordering::Less => start = middle + 1,
            Ordering::Equal => return middle.into(),
            Ordering::Greater => end = middle,
        }
    }
    (-1 - start as isize).into()
}

fn indices(whole: Val, part: &Val, budget: &Budget) -> ValR {
    let mut found = Vec::new();
    match (&whole, part) {
        (Val::Arr(items), _) => {
            let run = array(part).unwrap_or(std::slice::from_ref(part));
            for (at, window) in items.windows(run.len().max(1)).enumerate() {
                budget.read(part);
                found.extend((window == run).then_some(at));
            }
        }
        (Val::TStr(_), Val::TStr(part)) if part.is_empty() => {}
        (Val::TStr(text), Val::TStr(part)) => {
            budget.scan(text.len());
            // Matches may overlap, and their places count in characters.
            let (finder, mut from, mut passed) = (memmem::Finder::new(&**part), 0, 0);
            while let Some(gap) = finder.find(&text[from..]) {
                budget.step();
                budget.scan(part.len());
                passed += characters(&text[from..=from + gap]);
                found.push(passed.saturating_sub(1));
                from += gap + 1;
            }
        }
        _ => return whole.index(part),
    }
    budget.hold(found.len() * item_bytes(&Val::Null));
    Ok(found.into_iter().map(Val::from).collect())
}

fn type_of(value: &Val) -> &'static str {
    match value {
        Val::Null => "null",
        Val::Bool(_) => "boolean",
        Val::Num(_) => "number",
        Val::TStr(_) | Val::BStr(_) => "string",
        Val::Arr(_) => "array",
        Val::Obj(_) => "object",
    }
}

fn contains(whole: &Val, part: &Val, budget: &Budget) -> bool {
    budget.step();
    match (whole, part) {
        (Val::TStr(text) | Val::BStr(text), Val::TStr(part) | Val::BStr(part)) => {
            budget.scan(text.len() + part.len());
            memmem::find(text, part).is_some()
        }
        (Val::Arr(items), Val::Arr(parts)) => {
            parts.iter().all(|part| items.iter().any(|item| contains(item, part, budget)))
        }
        (Val::Obj(map), Val::Obj(parts)) => parts
            .iter()
            .all(|(key, part)| map.get(key).is_some_and(|it| contains(it, part, budget))),
        _ => whole == part,
    }
}

fn pick((mut context, value): Cv<'_, Jq>) -> ValX<'_, Val> {
    let ((places, outer), mut picked) = (context.pop_fun(), Val::Null);
    for found in places.paths::<Jq>((outer, (value, Default::default()))) {
        let (item, path) = found?;
        let mut path: Vec<Val> = path.iter().cloned().collect();
        path.reverse();
        put(&mut picked, &path, item, context.data().budget)?;
    }
    Ok(picked)
}

/// The arguments run to their end first. Until then they share the input, which would be copied
/// in each round of a `reduce`.
fn set_path((mut context, mut value): Cv<'_, Jq>) -> ValXs<'_, Val> {
    let mut outputs = || {
        let (argument, outer) = context.pop_fun();
        let budget = context.data().budget;
        let each = argument.run::<Jq>((outer, value.clone()));
        each.inspect(|_| budget.hold(item_bytes(&Val::Null))).collect::<Result<Vec<_>, _>>()
    };
    let (news, paths) = match (outputs(), outputs()) {
        (Ok(news), Ok(paths)) => (news, paths),
        (Err(exception), _) | (_, Err(exception)) => return box_once(Err(exception)),
    };
    let count = news.len().saturating_mul(paths.len());
    Box::new((0..count).map(move |at| {
        let mut changed = if at + 1 == count { take(&mut value) } else { value.clone() };
        let new = news[at / paths.len()].clone();
        put(&mut changed, array(&paths[at % paths.len()])?, new, context.data().budget)?;
        Ok(changed)
    }))
}

fn from_stream((mut context, value): Cv<'_, Jq>) -> ValXs<'_, Val> {
    let ((events, outer), mut building) = (context.pop_fun(), Val::Null);
    let mut finished = move |event: Val| {
        let event = array(&event)?;
        let path = array(event.first().unwrap_or(&Val::Null))?;
        let is_whole = match event {
            [_, leaf] => put(&mut building, path, leaf.clone(), context.data().budget)
                .map(|()| path.is_empty())?,
            _ => path.len() == 1,
        };
        Ok::<_, Error>(is_whole.then(|| take(&mut building)))
    };
    let values = events.run::<Jq>((outer, value)).map(move |event| Ok(finished(event?)?));
    Box::new(values.filter_map(Result::transpose))
}

fn put(value: &mut Val, path: &[Val], new: Val, budget: &Budget) -> Result<(), Error> {
    budget.weigh(&new);
    budget.steps(1 + path.len());
    paths::put(value, path, new, budget)
}

/// Gives each leaf with its path. After the members of an array or object, it gives the last path
/// alone.
fn to_stream(value: Val) -> impl Iterator<Item = (Vec<Val>, Option<Val>)> {
    let member = |of: &Val, at: usize| match of {
        Val::Arr(items) => items.get(at).map(|item| (at.into(), item.clone())),
        Val::Obj(map) => map.get_index(at).map(|(key, item)| (key.clone(), item.clone())),
        _ => None,
    };
    // Each open array or object, with the position in it of the step that `path` takes.
    let (mut open, mut path, mut start) = (Vec::<(Val, usize)>::new(), Vec::new(), Some(value));
    from_fn(move || {
        let mut value = match start.take() {
            Some(value) => value,
            None => {
                let (parent, at) = open.pop()?;
                let last = path.pop();
                let Some((key, item)) = member(&parent, at + 1) else {
                    return Some((path.iter().cloned().chain(last).collect(), None));
                };
                open.push((parent, at + 1));
                path.push(key);
                item
            }
        };
        while let Some((key, item)) = member(&value, 0) {
            open.push((value, 0));
            path.push(key);
            value = item;
        }
        Some((path.clone(), Some(value)))
    })
}
