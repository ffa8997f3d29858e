//! A jq expression: compiled once at start-up, then run on each record.
//!
//! It may call jaq's functions, less the impure ones, and ours, which are those that jaq lacks or
//! has with other results than jq. One of ours in Rust replaces jaq's, also within jaq's
//! definitions.

mod budget;
mod collections;
mod connect;
mod context;
mod dates;
mod errors;
mod flow;
pub(super) mod json;
mod operators;
mod paths;
mod regex;
mod rewrite;
mod syntax;
mod text;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{fmt, thread};

use jaq_core::compile::Undefined;
use jaq_core::load::lex::Token;
use jaq_core::load::parse::{Def, Term};
use jaq_core::load::{Arena, File, Lexer, Loader, Parser};
use jaq_core::native::{self, Fun};
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::Val;

use crate::threads::remedy;
pub use budget::most_bytes;
use budget::{Budget, Overspent};
pub use context::HashKeys;
use context::{Jq, NullTrace, Run};
pub(super) use context::{integer, object};
use syntax::{CompileError, INDEX, ORIGINAL, forbidden};
pub(super) use syntax::{FIELDS, RAW_FIELDS, Reads};

const MAX_TEXT_BYTES: usize = 32 << 10;

/// jaq's parser can go a level deeper with each character, before any limit of ours applies.
const STACK_PER_BYTE: usize = 16 << 10;
const STACK: usize = 8 << 20;

/// The name under which an expression joins the library. Only there does jaq take a syntax tree.
const MAIN: &str = "expression__";

const NULL_IN_THE_ID: &str = "a null went into its text, so records could share the dedupe id; \
    give that part a fallback with //";

#[derive(Clone)]
pub struct Expression {
    /// As messages name it: `filter 2 (.value.x > 1)`.
    pub(super) label: Arc<str>,
    text: Arc<str>,
    program: Arc<Filter<Jq>>,
    pub(super) reads: Reads,
    pub(super) reads_original: bool,
    /// Whether it fails where a null goes into its text.
    is_dedupe_id: bool,
    patterns: Arc<regex::Patterns>,
    /// The names that it passes to `hmac_sha256`.
    pub(super) hash_keys: Vec<String>,
}

pub(super) use budget::most_ticks;

/// The settings that a run depends on.
#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub max_bytes: usize,
    /// Whether an error may quote the record.
    pub may_quote: bool,
    pub hash_keys: &'a HashKeys,
    pub before_heavy_work: &'a dyn Fn(),
    pub index: Option<u32>,
    /// Each run adds its work to it.
    pub ticks_spent: &'a Cell<usize>,
}

type Outputs<'a> = &'a mut dyn Iterator<Item = Result<Val, String>>;

impl Expression {
    /// `role` says what it is for, as in `filter 2`. The error points at the mistake.
    pub fn compile(role: &str, text: &str) -> Result<Self, String> {
        with_source(text, |source| source.compile(role, text, false))
    }

    /// `None` if it has no output. It fails at the second, for which `remedy` says what to do.
    pub(super) fn run(
        &self,
        input: Val,
        original: Val,
        settings: Settings,
        remedy: &str,
    ) -> Result<Option<Val>, String> {
        let only = |outputs: Outputs| {
            let Some(first) = outputs.next().transpose()? else { return Ok(None) };
            match outputs.next().transpose()? {
                None => Ok(Some(first)),
                Some(_) => Err(format!("it gave more than one output; {remedy}")),
            }
        };
        let kept = self.is_dedupe_id.then(|| (input.clone(), original.clone()));
        let mut nulls = NullTrace::default();
        let output = self.evaluate(input, original, settings, &nulls, only)?;
        nulls.replaces = true;
        if let Some((input, original)) = kept.filter(|_| nulls.seen.get())
            && let Some(result) = &output
            && !matches!(result, Val::Null)
            && let Ok(Some(other)) = self.evaluate(input, original, settings, &nulls, only)
            && other != *result
        {
            return Err(NULL_IN_THE_ID.into());
        }
        Ok(output)
    }

    /// Its first outputs, up to `most`.
    pub(super) fn outputs(
        &self,
        input: Val,
        original: Val,
        settings: Settings,
        most: usize,
    ) -> Result<Vec<Val>, String> {
        let first = |outputs: Outputs| outputs.take(most).collect();
        self.evaluate(input, original, settings, &NullTrace::default(), first)
    }

    fn evaluate<T>(
        &self,
        input: Val,
        original: Val,
        settings: Settings,
        nulls: &NullTrace,
        take: impl FnOnce(Outputs) -> Result<T, String>,
    ) -> Result<T, String> {
        let Settings { max_bytes, may_quote, hash_keys, before_heavy_work, index, ticks_spent } =
            settings;
        let budget = &Budget::new(max_bytes, before_heavy_work);
        let run = || {
            let patterns = &self.patterns.for_run();
            let (lut, state) = (&self.program.lut, &Cell::default());
            let run = Run { lut, nulls, budget, state, patterns, hash_keys };
            let index = index.map_or(Val::Null, |index| integer(index.into()));
            let context = Ctx::<Jq>::new(run, Vars::new([original, index]));
            take(&mut self.program.id.run((context, input)).map(|output| {
                output.map_err(|exception| match exception.get_err() {
                    Ok(error) => errors::describe(error, &self.text, may_quote),
                    Err(_) => "it ended without a result".to_owned(),
                })
            }))
        };
        RUNNING.set(true);
        let result = catch_unwind(AssertUnwindSafe(|| budget::with_stack(run)));
        RUNNING.set(false);
        ticks_spent.update(|spent| spent.saturating_add(budget.ticks_spent()));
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

/// A setting's text, on a thread with the stack to compile any part of it.
pub(super) struct Source<'a>(&'a str);

pub(super) fn with_source<T: Send>(
    text: &str,
    work: impl FnOnce(&Source) -> Result<T, String> + Send,
) -> Result<T, String> {
    if text.len() > MAX_TEXT_BYTES {
        return Err("that is over 32 KiB; divide it into several expressions".into());
    }
    thread::scope(|scope| {
        let stack = STACK + text.len() * STACK_PER_BYTE;
        let builder = thread::Builder::new().stack_size(stack);
        let compiler = builder.name("jq".into()).spawn_scoped(scope, || work(&Source(text)));
        let compiler = compiler
            .map_err(|error| format!("no thread can compile it: {error}; {}", remedy(stack)))?;
        compiler.join().unwrap_or_else(|_| Err("jaq cannot compile it".into()))
    })
}

impl<'a> Source<'a> {
    /// `code` is a slice of the source.
    pub fn compile(
        &self,
        role: &str,
        code: &'a str,
        is_dedupe_id: bool,
    ) -> Result<Expression, String> {
        let mut body = self.parse(code)?;
        let located = |(place, why): CompileError<'a>| self.point(place.unwrap_or(code), &why);
        let hash_keys = syntax::hash_key_names(&mut body).map_err(located)?;
        let reads_original = syntax::check_calls(&mut body).map_err(located)?;
        syntax::check_fields(&mut body).map_err(located)?;
        let reads = syntax::fields_read(&mut body, code);
        let patterns = regex::Patterns::of(&mut body).map_err(located)?.into();
        if is_dedupe_id {
            rewrite::trace_nulls(&mut body);
        }

        let definitions = definitions(Def { name: MAIN, args: Vec::new(), body }, code);
        let arena = Arena::default();
        let modules = Loader::new(definitions).load(&arena, File { code: MAIN, path: () });
        let program = Compiler::default()
            // An earlier function hides a later one.
            .with_funs(our_natives().chain(jaq_natives()))
            .with_global_vars([ORIGINAL, INDEX])
            .compile(modules.map_err(|_| "jaq cannot load its own library")?)
            .map_err(|files| {
                let unknown = files.iter().flat_map(|(_, errors)| errors);
                let each = unknown.map(|(name, kind)| self.point(name, &undefined(name, kind)));
                each.take(5).collect::<Vec<_>>().join("; and ")
            })?;
        let shown = if code.starts_with('(') && code.len() < self.0.len() {
            &code[1..code.len() - 1]
        } else {
            code
        };
        let label = format!("{role} ({})", excerpt(shown, 200)).into();
        let (text, program) = (code.into(), program.into());
        Ok(Expression {
            label,
            text,
            program,
            reads,
            reads_original,
            is_dedupe_id,
            patterns,
            hash_keys,
        })
    }

    /// The start of `rest`, a slice of the source, up to the bracket that closes its first.
    pub fn bracketed(&self, rest: &'a str) -> Result<&'a str, String> {
        // Only the lexer knows which brackets are inside a string or a comment.
        let mut candidates = rest.match_indices(')').map(|(end, _)| &rest[..=end]);
        candidates.find(|code| Lexer::new(code).lex().is_ok()).ok_or_else(|| {
            self.lex(rest)
                .err()
                .unwrap_or_else(|| self.point(rest, "this placeholder is never closed"))
        })
    }

    fn lex(&self, code: &'a str) -> Result<Vec<Token<&'a str>>, String> {
        Lexer::new(code).lex().map_err(|errors| match errors.first() {
            Some((expected, place)) => self.expected(place, expected.as_str()),
            None => self.point(code, "that is not jq"),
        })
    }

    fn parse(&self, code: &'a str) -> Result<Term<&'a str>, String> {
        let tokens = self.lex(code)?;
        if let Some(Token(word @ ("import" | "include" | "module"), _)) = tokens.first() {
            let why = "an expression reads no files or modules; put the definitions before it";
            return Err(self.point(word, why));
        }
        Parser::new(&tokens).parse(Parser::term).map_err(|errors| match errors.first() {
            Some((expected, found)) => {
                self.expected(Token::opt_as_str(*found, code), expected.as_str())
            }
            None => self.point(code, "that is not jq"),
        })?;
        syntax::parse_term(tokens).ok_or_else(|| self.point(code, "that is not jq"))
    }

    fn expected(&self, place: &str, what: &str) -> String {
        let what = match what {
            "term" => "a value, a path or a function",
            "token" => "jq, which has no such character and puts strings in double quotes",
            "nothing" => "an operator or the end",
            what => what,
        };
        self.point(place, &format!("expected {what}"))
    }

    fn point(&self, place: &str, why: &str) -> String {
        let offset = place.as_ptr().addr().wrapping_sub(self.0.as_ptr().addr());
        let Some((before, rest)) = self.0.split_at_checked(offset) else { return why.to_owned() };
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        let there = match rest.lines().next() {
            Some(text) => format!("at '{}'", excerpt(text, 30)),
            None => "at the end".into(),
        };
        format!("line {line}, column {column}, {there}: {why}")
    }
}

fn undefined(name: &str, kind: &Undefined) -> String {
    match kind {
        Undefined::Filter(arguments) => {
            format!("there is no function {name}/{arguments}; a field is written .{name}")
        }
        kind => format!("the {} {name} is not defined", kind.as_str()),
    }
}

/// On one line, and at most `most` characters.
fn excerpt(text: &str, most: usize) -> String {
    let text = text.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// The definitions, in which a later one hides an earlier, with `main` at their end. `code` is
/// its text.
fn definitions<'a>(mut main: Def<&'a str>, code: &str) -> Vec<Def<&'a str>> {
    let name = |(name, arguments, _): Fun<Jq>| (name, arguments.len());
    let ours: Vec<_> = our_natives().map(name).collect();
    let theirs = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let theirs = theirs
        .filter(|it| forbidden(it.name).is_none() && !ours.contains(&(it.name, it.args.len())));
    let own =
        [Some(include_str!("builtins.jq")), connect::is_used_by(code).then_some(connect::LIBRARY)];
    let own = own.into_iter().flatten().filter_map(syntax::parse_definitions).flatten();
    let mut all: Vec<Def<&str>> = theirs.chain(own).collect();
    let unmetered: Vec<_> = jaq_natives().map(name).filter(|name| !ours.contains(name)).collect();
    rewrite::rewrite(&mut all, &mut main, &unmetered);
    all.push(main);
    all
}

fn our_natives() -> impl Iterator<Item = Fun<Jq>> {
    let plain = [
        operators::natives,
        collections::natives,
        dates::natives,
        text::natives,
        regex::natives,
        connect::natives,
    ];
    let plain = plain.into_iter().flat_map(|natives| natives()).map(native::run::<Jq>);
    plain.chain(flow::natives()).chain(paths::natives())
}

/// The impure ones are left out, so that purity does not rest on the check of the syntax alone.
fn jaq_natives() -> impl Iterator<Item = Fun<Jq>> {
    let all = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    all.filter(|fun| forbidden(fun.0).is_none())
}
