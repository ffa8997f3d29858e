//! Takes a value apart into paths, and builds one from them.

use std::iter::{from_fn, once};
use std::mem::take;

use jaq_core::box_iter::box_once;
use jaq_core::native::v;
use jaq_core::{Bind, Cv, ValX, ValXs};
use jaq_json::{Error, Val};

use super::super::budget::item_bytes;
use super::super::library::{Jq, Run};
use super::super::paths;
use super::{Native, array};

pub fn natives() -> Vec<Native> {
    vec![
        ("pick", [Bind::Fun(())].into(), |call| box_once(pick(call))),
        ("setpath", [Bind::Fun(()), Bind::Fun(())].into(), set_path),
        ("fromstream", [Bind::Fun(())].into(), from_stream),
        ("tostream", v(0), |(context, value)| {
            let budget = context.data().budget;
            Box::new(to_stream(value).map(move |(path, leaf)| {
                budget.steps(1 + path.len());
                Ok(once(Val::Arr(path.into())).chain(leaf).collect())
            }))
        }),
    ]
}

fn pick((mut context, value): Cv<'_, Jq>) -> ValX<'_, Val> {
    let ((places, outer), mut picked) = (context.pop_fun(), Val::Null);
    for found in places.paths::<Jq>((outer, (value, Default::default()))) {
        let (item, path) = found?;
        let mut path: Vec<Val> = path.iter().cloned().collect();
        path.reverse();
        put(&mut picked, &path, item, context.data())?;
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
        put(&mut changed, array(&paths[at % paths.len()])?, new, context.data())?;
        Ok(changed)
    }))
}

fn from_stream((mut context, value): Cv<'_, Jq>) -> ValXs<'_, Val> {
    let ((events, outer), mut building) = (context.pop_fun(), Val::Null);
    let mut finished = move |event: Val| {
        let event = array(&event)?;
        let path = array(event.first().unwrap_or(&Val::Null))?;
        let is_whole = match event {
            [_, leaf] => {
                put(&mut building, path, leaf.clone(), context.data()).map(|()| path.is_empty())?
            }
            _ => path.len() == 1,
        };
        Ok::<_, Error>(is_whole.then(|| take(&mut building)))
    };
    let values = events.run::<Jq>((outer, value)).map(move |event| Ok(finished(event?)?));
    Box::new(values.filter_map(Result::transpose))
}

fn put(value: &mut Val, path: &[Val], new: Val, run: &Run) -> Result<(), Error> {
    run.budget.weigh(&new);
    run.budget.steps(1 + path.len());
    paths::put(value, path, new, run.budget)
}

/// Gives each leaf with its path. After the members of an array or object, it gives the last path alone.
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
