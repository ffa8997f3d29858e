//! Assignment and deletion as jq does them: first every path is found, then each is changed.
//!
//! jaq changes a value while it walks the path. That creates no parents, loses the order of keys,
//! and takes stack without end for a path that has none.

use std::collections::BTreeMap;
use std::iter::once;
use std::mem::take;
use std::ops::Range;

use jaq_core::path::Opt;
use jaq_core::{Cv, ValT as _, ValX};
use jaq_json::{Error, Map, Rc, Val, ValR};
use jaq_std::ValT as _;

use super::guards::{TOO_DEEP, TOO_LARGE, WORKING_DEPTH, room};
use super::library::Jq;

/// `place = $new`, given those two.
pub fn assign((mut context, mut value): Cv<'_, Jq>) -> ValX<'_, Val> {
    let (new, room) = (context.pop_var(), room(context.data().max_bytes));
    for path in find((context, value.clone()))? {
        put(&mut value, &path, new.clone(), room)?;
    }
    Ok(value)
}

/// `place |= change`, given those two.
pub fn update((mut context, mut value): Cv<'_, Jq>) -> ValX<'_, Val> {
    let ((change, outer), room) = (context.pop_fun(), room(context.data().max_bytes));
    let mut emptied = Vec::new();
    for path in find((context, value.clone()))? {
        let old = take_out(&mut value, &path)?;
        match change.run::<Jq>((outer.clone(), old)).next().transpose()? {
            Some(new) => put(&mut value, &path, new, room)?,
            None => emptied.push(path),
        }
    }
    if !emptied.is_empty() {
        remove(&mut value, emptied.iter().map(Vec::as_slice).collect())?;
    }
    Ok(value)
}

pub fn without_paths(mut value: Val, paths: Val) -> ValR {
    let list = |value: Val| value.into_seq::<Vec<_>>().map_err(|value| Error::typ(value, "array"));
    let paths = list(paths)?.into_iter().map(list).collect::<Result<Vec<_>, _>>()?;
    if !paths.is_empty() {
        remove(&mut value, paths.iter().map(Vec::as_slice).collect())?;
    }
    Ok(value)
}

/// The paths of the last argument.
fn find((mut context, value): Cv<'_, Jq>) -> ValX<'_, Vec<Vec<Val>>, Val> {
    let (place, outer) = context.pop_fun();
    // A record has fewer members than bytes.
    let most = context.data().max_bytes.max(1 << 16);
    let mut paths = Vec::new();
    for found in place.paths::<Jq>((outer, (value, Default::default()))) {
        let mut path: Vec<Val> = found?.1.iter().cloned().collect();
        if path.len() > WORKING_DEPTH {
            return Err(Error::str(TOO_DEEP).into());
        }
        if paths.len() == most {
            return Err(Error::str(TOO_LARGE).into());
        }
        path.reverse();
        paths.push(path);
    }
    Ok(paths)
}

/// Leaves null behind, so that what is taken has one owner and can grow in place.
fn take_out(mut value: &mut Val, path: &[Val]) -> ValR {
    for (at, step) in path.iter().enumerate() {
        let inner = match (value, step.as_isize()) {
            (Val::Obj(map), _) => Rc::make_mut(map).get_mut(step),
            (Val::Arr(items), Some(index)) => {
                position(index, items.len()).map(|index| &mut Rc::make_mut(items)[index])
            }
            (other, _) => return path[at..].iter().try_fold(other.clone(), Val::index),
        };
        let Some(inner) = inner else { return Ok(Val::Null) };
        value = inner;
    }
    Ok(take(value))
}

pub fn put(mut value: &mut Val, path: &[Val], new: Val, room: usize) -> Result<(), Error> {
    for (at, step) in path.iter().enumerate() {
        if matches!(value, Val::Null) {
            let is_key = matches!(step, Val::TStr(_));
            *value = if is_key { Val::obj(Map::default()) } else { Val::Arr(Rc::default()) };
        }
        value = match (value, step.as_isize()) {
            (Val::Obj(map), _) => Rc::make_mut(map).entry(step.clone()).or_default(),
            (Val::Arr(items), Some(index)) => {
                let items = Rc::make_mut(items);
                let index = from_start(index, items.len())
                    .ok_or_else(|| Error::str("a negative index is out of bounds"))?;
                if index >= room {
                    return Err(Error::str(TOO_LARGE));
                }
                items.resize(items.len().max(index + 1), Val::Null);
                &mut items[index]
            }
            // A slice, or a step that doesn't fit, for which jaq has the words.
            (other, _) => {
                let inner = |mut inner| {
                    let done = put(&mut inner, &path[at + 1..], new.clone(), room);
                    once(done.map(|()| inner).map_err(Into::into))
                };
                let changed = take(other).map_index(step, Opt::Essential, inner);
                *other = changed.map_err(|exception| {
                    exception.get_err().unwrap_or_else(|_| Error::str("cannot assign to that path"))
                })?;
                return Ok(());
            }
        };
    }
    *value = new;
    Ok(())
}

/// Every path counts in the value as it was before any removal.
fn remove(value: &mut Val, paths: Vec<&[Val]>) -> Result<(), Error> {
    if paths.iter().any(|path| path.is_empty()) {
        *value = Val::Null;
        return Ok(());
    }
    match value {
        Val::Null => Ok(()),
        Val::Obj(map) => remove_entries(Rc::make_mut(map), paths),
        Val::Arr(items) => remove_items(Rc::make_mut(items), paths),
        other => Err(Error::typ(take(other), "iterable (array or object)")),
    }
}

fn remove_entries(map: &mut Map, paths: Vec<&[Val]>) -> Result<(), Error> {
    let mut aims = Aims::new(map.len());
    for (key, rest) in paths.into_iter().filter_map(<[Val]>::split_first) {
        if let Some(index) = map.get_index_of(key) {
            aims.add(index, rest);
        }
    }
    let mut kept = aims.descend(|index, paths| remove(&mut map[index], paths))?;
    map.retain(|_, _| kept.next().unwrap_or(true));
    Ok(())
}

fn remove_items(items: &mut Vec<Val>, paths: Vec<&[Val]>) -> Result<(), Error> {
    let mut aims = Aims::new(items.len());
    for mut path in paths {
        let mut window = 0..items.len();
        while let [Val::Obj(slice), rest @ ..] = path {
            (window, path) = (narrow(window, slice)?, rest);
        }
        match path.split_first() {
            None => aims.kept[window].fill(false),
            Some((step, rest)) => {
                if let Some(index) = position(integer(step)?, window.len()) {
                    aims.add(window.start + index, rest);
                }
            }
        }
    }
    let mut kept = aims.descend(|index, paths| remove(&mut items[index], paths))?;
    items.retain(|_| kept.next().unwrap_or(true));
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

fn narrow(window: Range<usize>, slice: &Map) -> Result<Range<usize>, Error> {
    let length = window.len();
    let edge = |name: &'static str, open| match slice.get(&Val::utf8_str(name)) {
        None | Some(Val::Null) => Ok(open),
        Some(edge) => integer(edge).map(|edge| from_start(edge, length).unwrap_or(0).min(length)),
    };
    let (start, end) = (edge("start", 0)?, edge("end", length)?);
    Ok(window.start + start..window.start + end.max(start))
}

fn integer(step: &Val) -> Result<isize, Error> {
    step.as_isize().ok_or_else(|| Error::typ(step.clone(), "integer"))
}

fn from_start(index: isize, length: usize) -> Option<usize> {
    usize::try_from(index).ok().or_else(|| length.checked_add_signed(index))
}

fn position(index: isize, length: usize) -> Option<usize> {
    from_start(index, length).filter(|index| *index < length)
}
