//! An expression's syntax tree: how it is parsed, what is refused in it, and what it reads.

use std::mem::take;
use std::ops::BitOr;

use jaq_core::load::lex::{StrPart, Tok, Token};
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::load::{Lexer, Parser};
use jaq_core::ops::Math;
use jaq_core::path::Part;

/// The value as it was before any transform.
pub const ORIGINAL: &str = "$original";

/// A part's place among the outputs of the split, or null with no split.
pub const INDEX: &str = "$index";

pub const HMAC: &str = "hmac_sha256";

pub type Tree<'a> = Term<&'a str>;

/// The place, if there is one, and what is wrong there.
pub type CompileError<'a> = (Option<&'a str>, String);

/// The terms directly inside `tree`.
pub fn children<'t, 'a>(tree: &'t mut Tree<'a>) -> Vec<&'t mut Tree<'a>> {
    match tree {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) => Vec::new(),
        Term::Str(_, parts) => placeholders(parts).collect(),
        Term::Arr(items) => items.as_deref_mut().into_iter().collect(),
        Term::Obj(entries) => {
            entries.iter_mut().flat_map(|(key, value)| [key].into_iter().chain(value)).collect()
        }
        Term::Neg(inner) | Term::Label(_, inner) => vec![inner],
        Term::BinOp(left, BinaryOp::Pipe(Some(pattern)), right) => {
            [&mut **left, right].into_iter().chain(keys(pattern)).collect()
        }
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, items, pattern, steps) => {
            [&mut **items].into_iter().chain(keys(pattern)).chain(steps).collect()
        }
        Term::TryCatch(body, handler) => {
            [&mut **body].into_iter().chain(handler.as_deref_mut()).collect()
        }
        Term::IfThenElse(branches, otherwise) => {
            let branches = branches.iter_mut().flat_map(|(test, then)| [test, then]);
            branches.chain(otherwise.as_deref_mut()).collect()
        }
        Term::Def(definitions, rest) => {
            definitions.iter_mut().map(|it| &mut it.body).chain([&mut **rest]).collect()
        }
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Path(start, path) => {
            let indexes = path.0.iter_mut().flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(from, to) => [from.as_mut(), to.as_mut()],
            });
            [&mut **start].into_iter().chain(indexes.flatten()).collect()
        }
    }
}

fn keys<'t, 'a>(pattern: &'t mut Pattern<&'a str>) -> Vec<&'t mut Tree<'a>> {
    match pattern {
        Pattern::Var(_) => Vec::new(),
        Pattern::Arr(items) => items.iter_mut().flat_map(keys).collect(),
        Pattern::Obj(entries) => entries
            .iter_mut()
            .flat_map(|(key, inner)| [key].into_iter().chain(keys(inner)))
            .collect(),
    }
}

pub fn placeholders<'t, 'a>(
    parts: &'t mut [StrPart<&'a str, Tree<'a>>],
) -> impl Iterator<Item = &'t mut Tree<'a>> {
    parts.iter_mut().filter_map(|part| if let StrPart::Term(it) = part { Some(it) } else { None })
}

/// The text of a string with no escapes and no placeholders.
fn plain_text<'a>(tree: &Tree<'a>) -> Option<&'a str> {
    match tree {
        Term::Str(None, parts) if let [StrPart::Str(text)] = parts[..] => Some(text),
        _ => None,
    }
}

/// jaq's parser binds `%` tighter than `*` and `/`, and jq's does not. A tree shows no brackets, so
/// `a % b` is parsed as `a * MARK * b` and then put back.
const MARK: &str = "$%";

/// `tokens` are known to be a term.
pub fn parse_term(mut tokens: Vec<Token<&str>>) -> Option<Tree<'_>> {
    mark(&mut tokens);
    let mut tree = Parser::new(&tokens).parse(Parser::term).ok()?;
    restore(&mut tree);
    Some(tree)
}

pub fn parse_definitions(text: &str) -> Option<Vec<Def<&str>>> {
    let mut tokens = Lexer::new(text).lex().ok()?;
    mark(&mut tokens);
    let mut definitions = Parser::new(&tokens).parse(Parser::defs).ok()?;
    definitions.iter_mut().for_each(|definition| restore(&mut definition.body));
    Some(definitions)
}

fn mark(tokens: &mut Vec<Token<&str>>) {
    for mut token in take(tokens) {
        mark_within(&mut token);
        match token {
            Token("%", Tok::Sym) => {
                tokens.extend([Token("*", Tok::Sym), Token(MARK, Tok::Var), Token("*", Tok::Sym)]);
            }
            other => tokens.push(other),
        }
    }
}

fn mark_within(token: &mut Token<&str>) {
    match &mut token.1 {
        Tok::Block(tokens) => mark(tokens),
        Tok::Str(parts) => {
            for part in parts {
                if let StrPart::Term(placeholder) = part {
                    mark_within(placeholder);
                }
            }
        }
        _ => {}
    }
}

fn restore(tree: &mut Tree) {
    if let Term::BinOp(left, operator, _) = tree
        && let Term::BinOp(dividend, _, mark) = &mut **left
        && matches!(**mark, Term::Var(MARK))
    {
        (**left, *operator) = (take(&mut **dividend), BinaryOp::Math(Math::Rem));
    }
    children(tree).into_iter().for_each(restore);
}

/// jaq takes stack for each level of an expression, and for each item of a list in it.
const MAX_LEVELS: usize = 256;

/// Refuses what is impure or too deep to run. Returns whether the expression uses `$original`.
pub fn check_calls<'a>(tree: &mut Tree<'a>) -> Result<bool, CompileError<'a>> {
    let mut check = CallCheck { scope: Vec::new(), uses_original: false };
    check.levels(tree)?;
    Ok(check.uses_original)
}

struct CallCheck<'a> {
    /// Each function's name, its number of arguments, and its levels. The budget counts recursion.
    scope: Vec<(&'a str, usize, usize)>,
    uses_original: bool,
}

impl<'a> CallCheck<'a> {
    /// How deep `tree` is, with the bodies of the functions that it calls.
    fn levels(&mut self, tree: &mut Tree<'a>) -> Result<usize, CompileError<'a>> {
        let outer = self.scope.len();
        let own = match tree {
            Term::Def(definitions, rest) => {
                for definition in definitions {
                    let at = self.scope.len();
                    self.scope.push((definition.name, definition.args.len(), HEAVY));
                    self.scope.extend(definition.args.iter().map(|name| (*name, 0, 1)));
                    self.scope[at].2 = self.levels(&mut definition.body)?;
                    self.scope.truncate(at + 1);
                }
                let levels = self.levels(rest);
                self.scope.truncate(outer);
                return levels;
            }
            Term::Call(name, arguments) => self.call(name, arguments.len())?,
            Term::Str(Some(format), parts) => self.call(format, 0)? + parts.len(),
            Term::Str(None, parts) => parts.len() + HEAVY,
            Term::Obj(entries) => entries.len() + HEAVY,
            Term::BinOp(
                _,
                BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateAlt | BinaryOp::UpdateMath(_),
                _,
            ) => 2 * HEAVY,
            Term::BinOp(_, BinaryOp::Math(Math::Add), _) => 2,
            Term::Path(_, path) => path.0.len(),
            Term::IfThenElse(branches, _) => branches.len(),
            Term::BinOp(_, BinaryOp::Pipe(Some(pattern)), _) | Term::Fold(_, _, pattern, _) => {
                size(pattern)
            }
            Term::Var(name) if *name == "$ENV" => return Err(refusal(name, ENVIRONMENT)),
            Term::Var(name) => {
                self.uses_original |= *name == ORIGINAL;
                1
            }
            _ => 1,
        };
        let mut deepest = 0;
        for child in children(tree) {
            deepest = deepest.max(self.levels(child)?);
        }
        let levels = own.max(1) + deepest;
        if levels > MAX_LEVELS {
            let why = format!(
                "it nests or chains more than {MAX_LEVELS} levels; divide it into several \
                 expressions, or give a long table as a string to fromjson"
            );
            return Err((None, why));
        }
        Ok(levels)
    }

    fn call(&self, name: &'a str, arguments: usize) -> Result<usize, CompileError<'a>> {
        match self.scope.iter().rfind(|known| (known.0, known.1) == (name, arguments)) {
            Some((.., levels)) => Ok(levels + 1),
            None => forbidden(name).map_or(Ok(HEAVY), |why| Err(refusal(name, why))),
        }
    }
}

/// What a term counts for if jaq makes several of it, as it does of a function of the library.
const HEAVY: usize = 4;

const ENVIRONMENT: &str = "it reads the environment, and a record must always make the same \
    event; write ${env:NAME} to put a variable into the text at start-up";

pub fn forbidden(name: &str) -> Option<&'static str> {
    Some(match name {
        "now" => "it reads the clock, and a record must always make the same event; use .timestamp",
        "localtime" | "strflocaltime" => {
            "it reads the local time zone, and a record must always make the same event; use \
             gmtime or strftime"
        }
        "env" => ENVIRONMENT,
        "input" | "inputs" | "input_filename" | "input_line_number" | "modulemeta" => {
            "an expression has no input but its one record, which is ."
        }
        "debug" | "debug_empty" | "stderr" | "stderr_empty" => {
            "it would write records to the log; try the expression with duraton-kafka preview"
        }
        "halt" | "halt_error" => "it would end the process; use error, with --on-poison halt",
        "builtins" | "get_jq_origin" | "get_prog_origin" | "get_search_list" => {
            "it describes the program that runs it, and a record must always make the same event"
        }
        _ => return None,
    })
}

fn refusal<'a>(name: &'a str, why: &str) -> CompileError<'a> {
    (Some(name), format!("{name} is refused: {why}"))
}

fn size(pattern: &Pattern<&str>) -> usize {
    1 + match pattern {
        Pattern::Var(_) => 0,
        Pattern::Arr(items) => items.iter().map(size).sum(),
        Pattern::Obj(entries) => entries.iter().map(|(_, inner)| size(inner)).sum(),
    }
}

/// The keys that an expression names. Each must be written out, so that a missing one is found at
/// the start, and no record can choose one.
pub fn hash_key_names<'a>(tree: &mut Tree<'a>) -> Result<Vec<String>, CompileError<'a>> {
    let mut names = Vec::new();
    if let Term::Call(place @ HMAC, arguments) = tree
        && let [argument] = &mut arguments[..]
    {
        let name = match &*argument {
            text if let Some(name) = plain_text(text) => name,
            Term::Call(name, arguments) if arguments.is_empty() => name,
            _ => {
                let why = "write the name of a --hash-key, as in hmac_sha256(\"users\")";
                return Err((Some(place), why.into()));
            }
        };
        *argument = Term::Str(None, vec![StrPart::Str(name)]);
        names.push(name.to_owned());
    }
    for child in children(tree) {
        names.extend(hash_key_names(child)?);
    }
    Ok(names)
}

/// What an expression sees, in order.
pub const FIELDS: [&str; 7] =
    ["topic", "partition", "offset", "timestamp", "key", "headers", "value"];

/// What it also sees if it spells out the name, so that `.` and `keys` don't have the key twice.
pub const RAW_FIELDS: [&str; 2] = ["rawKey", "rawHeaders"];

/// Functions that look at their input only through their arguments, and at most pass it on.
const TRANSPARENT: [(&str, usize); 11] = [
    ("true", 0),
    ("false", 0),
    ("null", 0),
    ("empty", 0),
    ("select", 1),
    ("del", 1),
    ("error", 1),
    ("first", 1),
    ("isempty", 1),
    ("IN", 2),
    ("limit", 2),
];

/// The fields of a record that an expression can read, so that no other is decoded: a bit for each
/// of [`FIELDS`] and [`RAW_FIELDS`]. In doubt, it is all of them.
pub type Reads = u16;

const ALL: Reads = Reads::MAX;

pub fn fields_read(tree: &mut Tree, text: &str) -> Reads {
    let unnamed = RAW_FIELDS.into_iter().filter(|name| !text.contains(name));
    whole(tree) & !unnamed.map(bit).fold(0, Reads::bitor)
}

fn bit(name: &str) -> Reads {
    FIELDS.iter().chain(&RAW_FIELDS).position(|field| *field == name).map_or(0, |at| 1 << at)
}

/// What `tree` reads of its input. `later` is what is read of its output, and counts only where
/// that is the input passed on.
fn reads(tree: &mut Tree, later: Reads) -> Reads {
    let own = match tree {
        Term::Id => return later,
        Term::Recurse => return ALL,
        Term::BinOp(left, BinaryOp::Pipe(None), right) => return reads(left, reads(right, later)),
        Term::BinOp(left, BinaryOp::Update, _) => return reads(left, ALL) | later,
        Term::BinOp(_, BinaryOp::Assign | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt, _) => {
            later
        }
        Term::Path(start, path) if matches!(**start, Term::Id) => {
            let first = match path.0.first() {
                Some((Part::Index(name), _)) => named(name),
                _ => ALL,
            };
            return children(tree).into_iter().skip(1).map(whole).fold(first, Reads::bitor);
        }
        Term::Obj(entries) => {
            let short = entries
                .iter()
                .filter(|(key, value)| value.is_none() && !matches!(key, Term::Var(_)));
            short.map(|(key, _)| named(key)).fold(0, Reads::bitor)
        }
        // The steps see what is being built up, and the handler sees the error.
        Term::Fold(.., steps) => {
            let inner = steps.len().saturating_sub(1);
            let outer = children(tree).into_iter().rev().skip(inner);
            return outer.map(whole).fold(0, Reads::bitor);
        }
        Term::TryCatch(body, _) => return reads(body, later),
        Term::IfThenElse(_, None) => later,
        Term::Def(definitions, rest) => {
            return if hides_transparent(definitions) { ALL } else { reads(rest, later) };
        }
        Term::Call(name, arguments) => match (*name, arguments.len()) {
            ("select" | "del", 1) => later,
            call if TRANSPARENT.contains(&call) => 0,
            _ => return ALL,
        },
        _ => 0,
    };
    children(tree).into_iter().map(whole).fold(own, Reads::bitor)
}

fn hides_transparent(definitions: &[Def<&str>]) -> bool {
    definitions.iter().any(|definition| TRANSPARENT.iter().any(|known| known.0 == definition.name))
}

fn whole(tree: &mut Tree) -> Reads {
    reads(tree, ALL)
}

/// What is read by indexing the record with `name`.
fn named(name: &Tree) -> Reads {
    plain_text(name).map_or(ALL, bit)
}

/// Refuses a name that the record can't have, where the input is certain to be the record. It would
/// read as null, and a filter on it would drop the whole topic without a word.
///
/// `tree` is given the record. Returns whether it gives nothing but the record.
pub fn check_fields<'a>(tree: &mut Tree<'a>) -> Result<bool, CompileError<'a>> {
    match tree {
        Term::Id => return Ok(true),
        Term::BinOp(left, BinaryOp::Pipe(None), right) => {
            return Ok(check_fields(left)? && check_fields(right)?);
        }
        Term::BinOp(left, BinaryOp::Pipe(Some(_)), right) => {
            return check_fields(left).and(check_fields(right));
        }
        Term::Def(definitions, rest) => {
            return Ok(!hides_transparent(definitions) && check_fields(rest)?);
        }
        // These may add a field on purpose.
        Term::BinOp(_, BinaryOp::Assign | BinaryOp::UpdateAlt, new) => _ = check_fields(new)?,
        Term::BinOp(first, BinaryOp::Update, _) | Term::TryCatch(first, _) => {
            _ = check_fields(first)?
        }
        Term::Fold(_, items, _, steps) => {
            check_fields(items)?;
            steps.first_mut().map(check_fields).transpose()?;
        }
        Term::Call(name, arguments) if !TRANSPARENT.contains(&(*name, arguments.len())) => {}
        _ => {
            match tree {
                Term::Path(start, path) => {
                    if let (true, Some((Part::Index(name), _))) =
                        (check_fields(start)?, path.0.first())
                    {
                        check_field(name)?;
                    }
                }
                Term::Obj(entries) => {
                    let mut short = entries.iter().filter(|(_, value)| value.is_none());
                    short.try_for_each(|(name, _)| check_field(name))?;
                }
                _ => {}
            }
            let checked = usize::from(matches!(tree, Term::Path(..)));
            for child in children(tree).into_iter().skip(checked) {
                check_fields(child)?;
            }
        }
    }
    Ok(matches!(tree, Term::Call("select" | "del", arguments) if arguments.len() == 1))
}

fn check_field<'a>(name: &Tree<'a>) -> Result<(), CompileError<'a>> {
    let Some(name) = plain_text(name).filter(|name| bit(name) == 0) else { return Ok(()) };
    let is_near =
        |field: &&str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), field) >= 0.7;
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let step = if is_word { name.to_owned() } else { format!("\"{name}\"") };
    let advice = match FIELDS.into_iter().chain(RAW_FIELDS).find(is_near) {
        Some(field) => format!("did you mean .{field}, or .value.{step}?"),
        None => {
            format!("it has {}. For a field of the value, write .value.{step}", FIELDS.join(", "))
        }
    };
    Err((Some(name), format!("the input here is the record, which has no .{step}; {advice}")))
}
