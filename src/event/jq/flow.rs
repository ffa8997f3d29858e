//! Loops, recursion and `try`: as jq runs them, and at a cost to the budget.

use std::iter::{empty, from_fn};
use std::mem::replace;

use jaq_core::box_iter::{box_once, flat_map_then};
use jaq_core::native::{Fun, bome, run, v};
use jaq_core::{Cv, Exn, ValT as _};
use jaq_json::{Error, Val};
use jaq_std::ValT as _;

use super::budget::{Budget, with_stack};
use super::context::{Jq, LoopState, Mode, Outputs, arguments, in_both_modes};
use super::errors;

// No expression can spell these names, and so none can define them anew.
pub const STEP: &str = "!step";
pub const AGAIN: &str = "!again";
pub const NESTED: &str = "!nested";
pub const AHEAD: &str = "!ahead";
pub const TRUTHY: &str = "!truthy";
pub const TRY: &str = "!try";
pub const REDUCE: &str = "!reduce";
pub const KEEP_LAST: &str = "!keep_last";
pub const FOREACH: &str = "!foreach";
pub const KEEP_EACH: &str = "!keep_each";

/// jaq may keep some memory for each call that has more to do afterwards, so calls are dear.
const STEPS_PER_RECURSION: usize = 40;

/// `reduce` looks for memory to give back each time that it has taken twice as much, and this.
const LEAST_GARBAGE: usize = 256 << 10;

pub fn natives() -> Vec<Fun<Jq>> {
    vec![
        in_both_modes!(STEP, "", |call, mode| charge(call, mode, 1)),
        in_both_modes!(AGAIN, "", |call, mode| charge(call, mode, STEPS_PER_RECURSION)),
        in_both_modes!(NESTED, "f$", nested),
        in_both_modes!(TRUTHY, "", truthy),
        in_both_modes!(TRY, "f", |call, mode| attempt(call, mode, false)),
        in_both_modes!(TRY, "ff", |call, mode| attempt(call, mode, true)),
        in_both_modes!(REDUCE, "ff", reduce),
        in_both_modes!(KEEP_LAST, "f", keep_last),
        in_both_modes!(FOREACH, "ff", foreach),
        in_both_modes!(KEEP_EACH, "f", keep_each),
        in_both_modes!("empty", "", |_, _| Box::new(empty())),
        in_both_modes!("null", "", |call, mode| constant(call, mode, Val::Null)),
        in_both_modes!("true", "", |call, mode| constant(call, mode, true.into())),
        in_both_modes!("false", "", |call, mode| constant(call, mode, false.into())),
        run::<Jq>((AHEAD, arguments("f"), ahead)),
        run::<Jq>(("range", v(3), range)),
    ]
}

fn charge<'a, T: 'a>(call: Cv<'a, Jq, T>, mode: Mode<'a, T>, steps: usize) -> Outputs<'a, T> {
    let (context, item) = call;
    mode.bounded_steps(&item);
    context.data().budget.steps(steps);
    box_once(Ok(item))
}

/// In jq it keeps the path of an input that equals it.
fn constant<'a, T: 'a>((_, mut item): Cv<'a, Jq, T>, mode: Mode<'a, T>, is: Val) -> Outputs<'a, T> {
    let is_same = *(mode.value)(&mut item) == is;
    box_once(if is_same { Ok(item) } else { (mode.computed)(is).map_err(Exn::from) })
}

fn truthy<'a, T: 'a>((_, mut item): Cv<'a, Jq, T>, mode: Mode<'a, T>) -> Outputs<'a, T> {
    Box::new((mode.value)(&mut item).as_bool().then_some(Ok(item)).into_iter())
}

/// A recursive call that takes stack, given the call and how many levels it counts for.
fn nested<'a, T: 'a>((mut context, item): Cv<'a, Jq, T>, mode: Mode<'a, T>) -> Outputs<'a, T> {
    let levels = context.pop_var().as_isize().unwrap_or(1).unsigned_abs();
    let ((call, outer), budget) = (context.pop_fun(), context.data().budget);
    budget.deeper(levels, || {
        let mut outputs = (mode.run)(&call, (outer, item));
        match outputs.size_hint() {
            (_, Some(1)) => Box::new(outputs.next().into_iter()) as Outputs<T>,
            _ => Box::new(Nested { outputs, budget, levels }),
        }
    })
}

struct Nested<'a, T: 'a> {
    outputs: Outputs<'a, T>,
    budget: &'a Budget<'a>,
    levels: usize,
}

impl<'a, T> Iterator for Nested<'a, T> {
    type Item = Result<T, Exn<'a, Val>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.budget.deeper(self.levels, || self.outputs.next())
    }
}

impl<T> Drop for Nested<'_, T> {
    fn drop(&mut self) {
        with_stack(|| self.outputs = Box::new(empty()));
    }
}

/// Looks for a second output at once. Until jaq knows that there is none it keeps the input, which
/// a loop would then have to copy to change it.
fn ahead((mut context, input): Cv<'_, Jq>) -> Outputs<'_, Val> {
    let (term, outer) = context.pop_fun();
    let mut outputs = term.run::<Jq>((outer, input));
    match outputs.next() {
        Some(Ok(first)) => match outputs.next() {
            Some(second) => Box::new([Ok(first), second].into_iter().chain(outputs)),
            None => box_once(Ok(first)),
        },
        end => Box::new(end.into_iter()),
    }
}

/// jaq's own `try` puts whole values into the text of each error, even if nothing reads it.
fn attempt<'a, T: 'a>(call: Cv<'a, Jq, T>, mode: Mode<'a, T>, catches: bool) -> Outputs<'a, T> {
    let (mut context, item) = call;
    let mut handler = catches.then(|| context.pop_fun());
    let ((body, outer), budget) = (context.pop_fun(), context.data().budget);
    let (mut outputs, mut has_failed) = ((mode.run)(&body, (outer, item)), false);
    Box::new(from_fn(move || {
        let error = match outputs.next()? {
            Err(exception) if !has_failed => match exception.get_err() {
                Ok(error) => error,
                Err(other) => return Some(Err(other)),
            },
            output => return Some(output),
        };
        (outputs, has_failed) = (Box::new(empty()), true);
        let ((handler, outer), computed) = (handler.take()?, mode.computed);
        let handled = handler.run::<Jq>((outer, errors::caught(error, budget)));
        outputs = Box::new(handled.map(move |value| Ok(computed(value?)?)));
        outputs.next()
    }))
}

fn range((mut context, _): Cv<'_, Jq>) -> Outputs<'_, Val> {
    let (by, to, mut next) = (context.pop_var(), context.pop_var(), context.pop_var());
    if let Some(other) = [&next, &to, &by].into_iter().find(|it| !matches!(it, Val::Num(_))) {
        return bome(Err(Error::typ(other.clone(), "number")));
    }
    let (budget, direction) = (context.data().budget, Val::from(0_isize).cmp(&by));
    Box::new(from_fn(move || {
        budget.step();
        let following = (next.clone() + by.clone()).ok()?;
        (direction.is_ne() && next.cmp(&to) == direction).then(|| Ok(replace(&mut next, following)))
    }))
}

/// Given the start and the loop, runs the loop for each start.
fn fold<'a, T: Clone + 'a>(
    (mut context, item): Cv<'a, Jq, T>,
    mode: Mode<'a, T>,
    finish: impl Fn(LoopState, Outputs<'a, T>) -> Outputs<'a, T> + 'a,
) -> Outputs<'a, T> {
    let ((body, outer), (start, _)) = (context.pop_fun(), context.pop_fun());
    let current = context.data().state;
    flat_map_then((mode.run)(&start, (outer.clone(), item.clone())), move |start| {
        let mut state = LoopState::default();
        state.store(start, &mode);
        let outputs = state.during(current, || (mode.run)(&body, (outer.clone(), item.clone())));
        finish(state, outputs)
    })
}

fn reduce<'a, T: Clone + 'a>(call: Cv<'a, Jq, T>, mode: Mode<'a, T>) -> Outputs<'a, T> {
    let current = call.0.data().state;
    fold(call, mode.clone(), move |mut state, mut failures| {
        let failure = state.during(current, || failures.next());
        box_once(failure.unwrap_or_else(|| Ok(state.take(&mode))))
    })
}

fn foreach<'a, T: Clone + 'a>(call: Cv<'a, Jq, T>, mode: Mode<'a, T>) -> Outputs<'a, T> {
    let current = call.0.data().state;
    fold(call, mode, move |mut state, mut outputs| {
        Box::new(from_fn(move || state.during(current, || outputs.next())))
    })
}

/// Has no output but a failure.
fn keep_last<'a, T: 'a>((mut context, _): Cv<'a, Jq, T>, mode: Mode<'a, T>) -> Outputs<'a, T> {
    let (update, outer) = context.pop_fun();
    let (current, budget) = (context.data().state, context.data().budget);
    let (mut state, before) = (current.take(), budget.held());
    for output in (mode.run)(&update, (outer, state.take(&mode))) {
        match output {
            Ok(item) => state.store(item, &mode),
            failure => return box_once(failure),
        }
    }
    state.held += budget.held() - before;
    if state.held > 2 * state.in_use + LEAST_GARBAGE {
        state.in_use = budget.weigh(&state.value).memory.min(state.held);
        budget.release(replace(&mut state.held, state.in_use) - state.in_use);
    }
    current.set(state);
    Box::new(empty())
}

fn keep_each<'a, T: Clone + 'a>(call: Cv<'a, Jq, T>, mode: Mode<'a, T>) -> Outputs<'a, T> {
    let (mut context, _) = call;
    let ((update, outer), current) = (context.pop_fun(), context.data().state);
    let outputs = (mode.run)(&update, (outer, current.take().take(&mode)));
    Box::new(outputs.inspect(move |output| {
        if let Ok(item) = output {
            let mut state = LoopState::default();
            state.store(item.clone(), &mode);
            current.set(state);
        }
    }))
}
