//! Functions on arrays and objects.

use std::cmp::Ordering;

use jaq_core::ValT as _;
use jaq_json::{Error, Map, Val, ValR};
use jaq_std::ValT as _;
use memchr::memmem;

use super::super::budget::{Budget, entry_bytes, item_bytes};
use super::{Native, array, float, native};

pub const NEGATIVE_DEPTH: &str = "the depth to flatten cannot be negative";

pub fn natives() -> Vec<Native> {
    vec![
        native!("from_entries", |run, entries| from_entries(entries, run.budget)),
        native!("flatten", |run, items| flatten(items, &f64::INFINITY.into(), run.budget)),
        native!("flatten", |run, items, depth| flatten(items, &depth, run.budget)),
        native!("reverse", |run, items| reverse(items, run.budget)),
        native!("has", |run, value, key| {
            run.budget.read(&key);
            has(&value, &key).map(Val::from)
        }),
        native!("bsearch", |run, items, wanted| {
            array(&items).map(|items| bsearch(items, &wanted, run.budget))
        }),
        native!("indices", |run, whole, part| indices(whole, &part, run.budget)),
        native!("contains", |run, whole, part| {
            // To jq, true and false are of two types here.
            if (type_of(&whole), whole.as_bool()) != (type_of(&part), part.as_bool()) {
                Err(Error::typ(part, type_of(&whole)))
            } else {
                contains(&whole, &part, run.budget).map(Val::from)
            }
        }),
        // jaq's own takes several times as long as all the rest of a `walk`.
        native!("type", |_, value| Ok(Val::utf8_str(type_of(&value)))),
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
    budget.hold(items.iter().map(item_bytes).sum());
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
            let (finder, mut from, mut characters) = (memmem::Finder::new(&**part), 0, 0);
            while let Some(gap) = finder.find(&text[from..]) {
                budget.step();
                budget.scan(part.len());
                let passed = &text[from..=from + gap];
                characters += passed.iter().filter(|byte| !matches!(byte, 0x80..0xC0)).count();
                found.push(characters.saturating_sub(1));
                from += passed.len();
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

fn contains(whole: &Val, part: &Val, budget: &Budget) -> Result<bool, Error> {
    budget.step();
    // These stop at the first failure too.
    let is_not =
        |expected| move |result: &Result<bool, Error>| result.as_ref().ok() != Some(&expected);
    match (whole, part) {
        (Val::TStr(text) | Val::BStr(text), Val::TStr(part) | Val::BStr(part)) => {
            budget.scan(text.len() + part.len());
            Ok(memmem::find(text, part).is_some())
        }
        (Val::Arr(items), Val::Arr(parts)) => {
            let in_any = |part| {
                let mut each = items.iter().map(|item| contains(item, part, budget));
                each.find(is_not(false)).unwrap_or(Ok(false))
            };
            parts.iter().map(in_any).find(is_not(true)).unwrap_or(Ok(true))
        }
        (Val::Obj(map), Val::Obj(parts)) => {
            let in_its = |(key, part)| {
                map.get::<Val>(key).map_or(Ok(false), |it| contains(it, part, budget))
            };
            parts.iter().map(in_its).find(is_not(true)).unwrap_or(Ok(true))
        }
        _ => Ok(whole == part),
    }
}
