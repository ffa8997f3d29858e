//! Keeps an expression's patterns compiled, and refuses a literal one that can't be.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_json::Error;

use super::ffi::{Flags, Pattern};
use crate::event::jq::budget::Budget;
use crate::event::jq::syntax::{CompileError, Tree, children};

/// Each function whose first argument is a pattern, and which argument holds its flags.
const FUNCTIONS: [(&str, usize); 8] = [
    ("test", 1),
    ("match", 1),
    ("capture", 1),
    ("scan", 1),
    ("split", 1),
    ("splits", 1),
    ("sub", 2),
    ("gsub", 2),
];

const MAX_COMPUTED_BYTES: usize = 16 << 10;
const MAX_KEPT_BYTES: usize = 512;
const MAX_KEPT: usize = 32;

/// Each call of a group, as in `\g<name>`, can double the time to compile, which nothing
/// interrupts.
const MAX_COMPUTED_CALLS: usize = 8;

/// What compiling costs, for each byte of the pattern. `\p{L}` alone is a table of 5 KB.
const STEPS_PER_BYTE: usize = 8;
const BYTES_PER_BYTE: usize = 1 << 10;

#[derive(Default)]
pub struct Patterns {
    literal: Vec<Arc<Pattern>>,
    /// The latest of those that were known only at run time.
    computed: RwLock<Vec<Arc<Pattern>>>,
}

impl Patterns {
    pub fn of<'a>(tree: &mut Tree<'a>) -> Result<Self, CompileError<'a>> {
        let mut patterns = Self::default();
        patterns.collect(tree, &mut Vec::new())?;
        Ok(patterns)
    }

    /// `own` has the functions that the expression defines for itself.
    fn collect<'a>(
        &mut self,
        tree: &mut Tree<'a>,
        own: &mut Vec<(&'a str, usize)>,
    ) -> Result<(), CompileError<'a>> {
        match tree {
            Term::Def(definitions, _) => {
                own.extend(definitions.iter().map(|it| (it.name, it.args.len())));
            }
            Term::Call(name, arguments) if !own.contains(&(*name, arguments.len())) => {
                self.add(name, arguments).map_err(|why| (Some(*name), why))?;
            }
            _ => {}
        }
        children(tree).into_iter().try_for_each(|child| self.collect(child, own))
    }

    fn add(&mut self, name: &str, arguments: &[Tree]) -> Result<(), String> {
        let Some(&(_, flags_at)) = FUNCTIONS.iter().find(|it| it.0 == name) else { return Ok(()) };
        let (source, flags) = match arguments {
            [] => return Ok(()),
            // With one argument, it splits at plain text.
            [_] if name == "split" => return Ok(()),
            [Term::Arr(Some(items))] => match &**items {
                Term::BinOp(source, BinaryOp::Comma, flags) => (&**source, Some(&**flags)),
                source => (source, None),
            },
            [source, ..] => (source, arguments.get(flags_at)),
        };
        let letters = match flags {
            None | Some(Term::Call("null", _)) => Some(String::new()),
            Some(flags) => literal(flags),
        };
        let flags = letters.as_deref().map(Flags::parse).transpose()?;
        if let (Some(source), Some(flags)) = (literal(source), flags)
            && find(&self.literal, &source, flags).is_none()
        {
            self.literal.push(Pattern::compile(&source, flags)?.into());
        }
        Ok(())
    }

    pub fn for_run(&self) -> RunPatterns<'_> {
        RunPatterns { shared: self, paid: RefCell::default() }
    }

    fn computed(&self, source: &str, flags: Flags) -> Result<Arc<Pattern>, String> {
        static CALL: LazyLock<regex::Regex> = LazyLock::new(|| {
            regex::Regex::new(r"\\g|\(\?(?:[R&]|P>|[+-]?[0-9])").expect("a fixed pattern")
        });
        let kept =
            find(&self.computed.read().unwrap_or_else(PoisonError::into_inner), source, flags);
        if let Some(pattern) = kept {
            return Ok(pattern);
        }
        if CALL.find_iter(source).count() > MAX_COMPUTED_CALLS {
            return Err("invalid regex: a computed pattern calls groups more than 8 times".into());
        }
        let pattern = Arc::new(Pattern::compile(source, flags)?);
        if source.len() <= MAX_KEPT_BYTES {
            keep(&mut self.computed.write().unwrap_or_else(PoisonError::into_inner), &pattern);
        }
        Ok(pattern)
    }
}

/// A run pays for a computed pattern when it first uses it, even if that is compiled already, so
/// that an outcome never depends on earlier records.
pub struct RunPatterns<'a> {
    shared: &'a Patterns,
    paid: RefCell<Vec<Arc<Pattern>>>,
}

impl RunPatterns<'_> {
    pub fn get(&self, source: &str, flags: Flags, budget: &Budget) -> Result<Arc<Pattern>, Error> {
        budget.scan(source.len() / 16);
        let mut paid = self.paid.borrow_mut();
        let known = find(&self.shared.literal, source, flags);
        if let Some(pattern) = known.or_else(|| find(&paid, source, flags)) {
            return Ok(pattern);
        }
        if source.len() > MAX_COMPUTED_BYTES {
            return Err(Error::str("invalid regex: a computed pattern is over 16 KiB"));
        }
        budget.steps(source.len() * STEPS_PER_BYTE);
        if source.len() > MAX_KEPT_BYTES {
            budget.bytes(source.len() * BYTES_PER_BYTE);
        }
        let pattern = self.shared.computed(source, flags).map_err(Error::str)?;
        keep(&mut paid, &pattern);
        Ok(pattern)
    }
}

fn keep(latest: &mut Vec<Arc<Pattern>>, pattern: &Arc<Pattern>) {
    latest.truncate(MAX_KEPT - 1);
    latest.insert(0, pattern.clone());
}

fn find(patterns: &[Arc<Pattern>], source: &str, flags: Flags) -> Option<Arc<Pattern>> {
    patterns.iter().find(|pattern| pattern.is(source, flags)).cloned()
}

fn literal(tree: &Tree) -> Option<String> {
    let Term::Str(None, parts) = tree else { return None };
    let texts = parts.iter().map(|part| match part {
        StrPart::Str(text) => Some(text.to_string()),
        StrPart::Char(letter) => Some(letter.to_string()),
        StrPart::Term(_) => None,
    });
    texts.collect()
}
