//! A jq expression: compiled once at start-up, then run on each record.

mod budget;
mod builtins;
mod cause;
mod compile;
mod flow;
mod grammar;
mod hashes;
mod index;
pub(super) mod json;
mod library;
mod mode;
mod names;
mod nulls;
mod operators;
mod paths;
mod reads;
mod regex;
mod rewrite;
mod syntax;

use std::cell::Cell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use jaq_core::{Ctx, Filter, Vars};
use jaq_json::Val;

pub use budget::most_bytes;
use budget::{Budget, Overspent};
pub(super) use compile::with_source;
pub use hashes::HashKeys;
use library::{Jq, Run};
pub(super) use nulls::Nulls;
use nulls::Trace;
pub(super) use reads::{FIELDS, RAW_FIELDS, Reads};

#[derive(Clone)]
pub struct Expression {
    /// As messages name it: `filter 2 (.value.x > 1)`.
    label: Arc<str>,
    text: Arc<str>,
    program: Arc<Filter<Jq>>,
    pub(super) reads: Reads,
    nulls: Nulls,
    patterns: Arc<regex::Patterns>,
    /// The names that it passes to `hmac_sha256`.
    pub(super) hash_keys: Vec<String>,
}

/// The settings that a run depends on.
#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub max_bytes: usize,
    /// Whether an error may quote the record.
    pub may_quote: bool,
    pub hash_keys: &'a HashKeys,
    pub before_heavy_work: &'a dyn Fn(),
}

/// What an expression gave for one record.
pub(super) enum Output {
    Nothing,
    One(Val),
    Several,
}

impl Expression {
    /// `role` says what it is for, as in `filter 2`. The error points at the mistake.
    pub fn compile(role: &str, text: &str) -> Result<Self, String> {
        with_source(text, |source| source.compile(role, text, Nulls::Allowed))
    }

    pub fn label(&self) -> &Arc<str> {
        &self.label
    }

    /// Stops at the second output.
    pub(super) fn run(
        &self,
        input: Val,
        original: Val,
        settings: Settings,
    ) -> Result<Output, String> {
        let kept = (self.nulls == Nulls::Traced).then(|| (input.clone(), original.clone()));
        let trace = Trace::default();
        let output = self.run_once(input, original, settings, &trace)?;
        if let Some((input, original)) = kept.filter(|_| trace.saw_null())
            && let Output::One(result) = &output
            && !matches!(result, Val::Null)
            && let Ok(Output::One(other)) =
                self.run_once(input, original, settings, &Trace::replacing())
            && other != *result
        {
            return Err(nulls::IN_THE_ID.into());
        }
        Ok(output)
    }

    fn run_once(
        &self,
        input: Val,
        original: Val,
        settings: Settings,
        nulls: &Trace,
    ) -> Result<Output, String> {
        let Settings { max_bytes, may_quote, hash_keys, before_heavy_work } = settings;
        let run = || {
            let (budget, patterns) =
                (&Budget::new(max_bytes, before_heavy_work), &self.patterns.for_run());
            let (lut, state) = (&self.program.lut, &Cell::default());
            let run = Run { lut, max_bytes, nulls, budget, state, patterns, hash_keys };
            let context = Ctx::<Jq>::new(run, Vars::new([original]));
            let mut outputs = self.program.id.run((context, input)).map(|output| {
                output.map_err(|exception| match exception.get_err() {
                    Ok(error) => cause::describe(error, &self.text, may_quote),
                    Err(_) => "it ended without a result".to_owned(),
                })
            });
            let Some(first) = outputs.next().transpose()? else { return Ok(Output::Nothing) };
            Ok(outputs.next().transpose()?.map_or(Output::One(first), |_| Output::Several))
        };
        RUNNING.set(true);
        let result = catch_unwind(AssertUnwindSafe(|| budget::with_stack(run)));
        RUNNING.set(false);
        result.unwrap_or_else(|why| match why.downcast_ref() {
            Some(&Overspent(why)) => Err(why.into()),
            None => Err("jaq, which runs the expression, broke down".into()),
        })
    }
}

thread_local! {
    static RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread comes from inside jaq, where it costs one record and no more.
pub fn catches_panics() -> bool {
    RUNNING.get()
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
