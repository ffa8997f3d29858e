//! jaq runs a term either for its values or, as in `path(f)` and `f = 1`, for values with their
//! paths. This lets one function in Rust serve both.

use jaq_core::compile::TermId;
use jaq_core::{Bind, Cv, ValXs};
use jaq_json::{Error, Val};

use super::budget::{TOO_DEEP, WORKING_DEPTH, stop};
use super::library::Jq;

pub type Outputs<'a, T> = ValXs<'a, T, Val>;
type Runner<'a, T> = fn(&TermId, Cv<'a, Jq, T>) -> Outputs<'a, T>;
type Descend<T> = fn(&mut T, &dyn Fn() -> Val);

/// `T` is a value, or a value with its path, whose type jaq does not export.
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
    /// A path can go on through null without end, and dropping it recurses.
    pub fn bounded_steps(&self, item: &T) -> Vec<Val> {
        let steps = (self.steps)(item);
        if steps.len() > WORKING_DEPTH {
            stop(TOO_DEEP);
        }
        steps
    }
}

/// `f` stands for an argument that is a filter, and `$` for one that is a value.
pub fn arguments(kinds: &str) -> Box<[Bind]> {
    kinds.chars().map(|kind| if kind == 'f' { Bind::Fun(()) } else { Bind::Var(()) }).collect()
}

/// Makes a native of a function that takes a call and a [`Mode`].
macro_rules! in_both_modes {
    ($name:expr, $kinds:literal, $function:expr) => {{
        use $crate::event::jq::mode::{Mode, arguments};
        let native = jaq_core::Native::<$crate::event::jq::library::Jq>::new(|call| {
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
