//! Turns the text of an expression into a program, or into a message that points at the mistake.

use std::thread;

use jaq_core::Compiler;
use jaq_core::compile::Undefined;
use jaq_core::load::lex::Token;
use jaq_core::load::parse::{Def, Term};
use jaq_core::load::{Arena, File, Lexer, Loader, Parser};

use super::{Expression, Nulls, Reads, grammar, hashes, library, names, regex, syntax};
use crate::threads::remedy;

const MAX_TEXT_BYTES: usize = 32 << 10;

/// jaq's parser can go a level deeper with each character, before any limit of ours applies.
const STACK_PER_BYTE: usize = 16 << 10;
const STACK: usize = 8 << 20;

/// The value as it was before any transform.
pub(super) const ORIGINAL: &str = "$original";

/// The name under which an expression joins the library. Only there does jaq take a syntax tree.
pub(super) const MAIN: &str = "expression__";

/// A setting's text, on a thread with the stack to compile any part of it.
pub struct Source<'a>(&'a str);

pub fn with_source<T: Send>(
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
    pub fn compile(&self, role: &str, code: &'a str, nulls: Nulls) -> Result<Expression, String> {
        let mut body = self.parse(code)?;
        let mistake = |(place, why): syntax::Mistake<'a>| self.point(place.unwrap_or(code), &why);
        let hash_keys = hashes::key_names(&mut body).map_err(mistake)?;
        let uses_original = syntax::check(&mut body).map_err(mistake)?;
        names::check(&mut body).map_err(mistake)?;
        let reads = Reads::of(&mut body, code, uses_original);
        let patterns = regex::Patterns::of(&mut body).map_err(mistake)?.into();
        if nulls == Nulls::Traced {
            super::nulls::insert(&mut body);
        }

        let definitions = library::definitions(Def { name: MAIN, args: Vec::new(), body });
        let arena = Arena::default();
        let modules = Loader::new(definitions).load(&arena, File { code: MAIN, path: () });
        let program = Compiler::default()
            .with_funs(library::natives())
            .with_global_vars([ORIGINAL])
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
        Ok(Expression {
            label,
            text: code.into(),
            program: program.into(),
            reads,
            nulls,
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
        grammar::term(tokens).ok_or_else(|| self.point(code, "that is not jq"))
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
