//! Walks an expression's syntax tree, and refuses what is impure or too deep to run.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::Part;

use super::compile::ORIGINAL;

/// jaq takes stack for each level of an expression, and for each item of a list in it.
const MAX_LEVELS: usize = 256;

pub type Tree<'a> = Term<&'a str>;

/// The place, if there is one, and what is wrong there.
pub type Mistake<'a> = (Option<&'a str>, String);

/// Returns whether the expression uses `$original`.
pub fn check<'a>(tree: &mut Tree<'a>) -> Result<bool, Mistake<'a>> {
    let mut walk = Walk { scope: Vec::new(), uses_original: false };
    walk.levels(tree)?;
    Ok(walk.uses_original)
}

struct Walk<'a> {
    /// Each function's name, its number of arguments, and its levels. The budget counts recursion.
    scope: Vec<(&'a str, usize, usize)>,
    uses_original: bool,
}

impl<'a> Walk<'a> {
    /// How deep `tree` is, with the bodies of the functions that it calls.
    fn levels(&mut self, tree: &mut Tree<'a>) -> Result<usize, Mistake<'a>> {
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

    fn call(&self, name: &'a str, arguments: usize) -> Result<usize, Mistake<'a>> {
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

fn forbidden(name: &str) -> Option<&'static str> {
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

fn refusal<'a>(name: &'a str, why: &str) -> Mistake<'a> {
    (Some(name), format!("{name} is refused: {why}"))
}

fn size(pattern: &Pattern<&str>) -> usize {
    1 + match pattern {
        Pattern::Var(_) => 0,
        Pattern::Arr(items) => items.iter().map(size).sum(),
        Pattern::Obj(entries) => entries.iter().map(|(_, inner)| size(inner)).sum(),
    }
}

/// The terms directly inside `tree`.
pub fn children<'t, 'a>(tree: &'t mut Tree<'a>) -> Vec<&'t mut Tree<'a>> {
    match tree {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) => Vec::new(),
        Term::Str(_, parts) => {
            let placeholders = parts.iter_mut().filter_map(|part| match part {
                StrPart::Term(term) => Some(term),
                _ => None,
            });
            placeholders.collect()
        }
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
