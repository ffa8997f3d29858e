//! Rewrites a syntax tree so that jaq calls our functions for each term that it runs otherwise than
//! jq does, and for each that can loop, recurse or make a value, which costs from the budget.

use std::mem::take;
use std::sync::LazyLock;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::{Opt, Part, Path};

use super::flow::{AGAIN, AHEAD, FOREACH, KEEP_EACH, KEEP_LAST, NESTED, REDUCE, STEP, TRUTHY, TRY};
use super::operators::{ARRAY, KEPT, KEY, MADE, NULL, OBJECT, PART, READ, TEXT};
use super::paths::{ASSIGN, DESCENDANTS, INDEX, MEMBERS, SLICE, UPDATE};
use super::syntax::{Tree, children, placeholders};

const OPERAND: &str = "$!operand";

/// Of jaq's functions in Rust, these take no longer for a larger input.
const QUICK: [&str; 6] =
    ["error_empty", "first", "last", "startswith", "endswith", "utf8bytelength"];
/// And these take as long as their output is large.
const LISTING: [&str; 4] = ["path", "path_value", "keys_unsorted", "key_values"];

/// A longer literal is worth counting.
const SHORT_TEXT: usize = 32;

/// `library` comes first, and `main` is the user's. `unmetered` names jaq's own functions in Rust.
pub fn rewrite<'a>(library: &mut [Def<&'a str>], main: &mut Def<&'a str>, unmetered: &[Name]) {
    let mut rewriter = Rewriter { scope: Vec::new(), unmetered, is_user: false };
    library.iter_mut().for_each(|definition| rewriter.define(definition));
    rewriter.is_user = true;
    rewriter.define(main);
}

/// With the number of arguments.
pub type Name<'a> = (&'a str, usize);

struct Rewriter<'a, 'n> {
    scope: Vec<(Name<'a>, Meaning<'a>)>,
    unmetered: &'n [Name<'n>],
    is_user: bool,
}

#[derive(Clone, Copy)]
enum Meaning<'a> {
    /// A function whose body is being rewritten. With no forward references, each cycle calls one.
    Open {
        levels: usize,
        recurses: bool,
        takes_filters: bool,
    },
    Other,
    /// In jq, `def f($a)` also defines `a`.
    Variable(&'a str),
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// Where in the scope the function is whose outputs are this term's. jaq takes no stack for a
    /// call to that one.
    tail_of: Option<usize>,
    /// Whether the input may be a value that a loop is building up.
    in_loop: bool,
}

impl<'a> Rewriter<'a, '_> {
    fn define(&mut self, definition: &mut Def<&'a str>) {
        let Def { name, args, body } = definition;
        let at = self.scope.len();
        let takes_filters = args.iter().any(|name| !name.starts_with('$'));
        let open = Meaning::Open { levels: height(body), recurses: false, takes_filters };
        self.scope.push(((name, args.len()), open));
        for argument in args.iter() {
            match argument.strip_prefix('$') {
                None => self.scope.push(((argument, 0), Meaning::Other)),
                Some(bare) if self.is_user => {
                    self.scope.push(((bare, 0), Meaning::Variable(argument)));
                }
                Some(_) => {}
            }
        }
        self.term(body, Place { tail_of: Some(at), in_loop: false });
        match self.scope[at].1 {
            Meaning::Open { recurses: true, .. } => precede(body, AGAIN),
            // Even without recursion, each function can double the work of the one before.
            _ if self.is_user || takes_filters => precede(body, STEP),
            _ => {}
        }
        self.scope.truncate(at + 1);
        self.scope[at].1 = Meaning::Other;
    }

    fn term(&mut self, tree: &mut Tree<'a>, place: Place) {
        let inner = Place { tail_of: None, ..place };
        let looping = Place { tail_of: None, in_loop: true };
        match tree {
            Term::Def(definitions, rest) => {
                let outer = self.scope.len();
                definitions.iter_mut().for_each(|definition| self.define(definition));
                self.term(rest, place);
                return self.scope.truncate(outer);
            }
            // This is `walk`, which needs jaq's order: from the leaves up.
            Term::BinOp(all, BinaryOp::Update, change)
                if !self.is_user && matches!(**all, Term::Recurse) =>
            {
                self.term(change, inner);
                pipe(change, KEPT);
                precede(tree, READ);
                return pipe(tree, MADE);
            }
            Term::BinOp(_, BinaryOp::Update, change) => weigh_additions(change),
            // A format is a call like any other.
            Term::Str(format @ Some(_), parts) => {
                let format = format.take().unwrap_or_default();
                placeholders(parts).for_each(|placeholder| pipe(placeholder, format));
            }
            _ => {}
        }
        let count = children(tree).len();
        let places: Vec<_> = (0..count)
            .map(|at| match (&*tree, at) {
                (Term::BinOp(_, BinaryOp::Comma, _), _)
                | (Term::BinOp(_, BinaryOp::Pipe(_) | BinaryOp::Alt, _), 1) => place,
                (Term::IfThenElse(..), _) if at % 2 == 1 || at + 1 == count => place,
                (Term::BinOp(_, BinaryOp::Update, _), 1) | (Term::Fold(..), 1..) => looping,
                _ => inner,
            })
            .collect();
        children(tree).into_iter().zip(places).for_each(|(child, place)| self.term(child, place));
        *tree = match take(tree) {
            Term::Call(name, arguments) => self.call(name, arguments, place),
            other => replacement(other, place.in_loop),
        };
    }

    fn call(&mut self, name: &'a str, mut arguments: Vec<Tree<'a>>, place: Place) -> Tree<'a> {
        let wanted = (name, arguments.len());
        let found = self.scope.iter_mut().enumerate().rfind(|(_, known)| known.0 == wanted);
        match found.map(|(at, known)| (at, &mut known.1)) {
            Some((_, Meaning::Variable(variable))) => Term::Var(variable),
            Some((at, Meaning::Open { levels, recurses, takes_filters })) => {
                *recurses = true;
                // A filter that is passed on is wrapped once more with each call.
                if place.tail_of == Some(at) && !*takes_filters {
                    return Term::Call(name, arguments);
                }
                let nested = |tree| Term::Call(NESTED, vec![tree, number(*levels)]);
                nested(Term::Call(name, arguments.into_iter().map(nested).collect()))
            }
            // Those with more arguments are mathematics, `limit` and `skip`.
            None if self.unmetered.contains(&wanted) && wanted.1 < 2 && !QUICK.contains(&name) => {
                let reads = !LISTING.contains(&name);
                let read = arguments.iter_mut().filter(|it| reads && !is_literal(it));
                read.for_each(|argument| pipe(argument, KEPT));
                let mut call = Term::Call(name, arguments);
                if reads {
                    precede(&mut call, READ);
                }
                pipe(&mut call, MADE);
                call
            }
            _ => Term::Call(name, arguments),
        }
    }
}

/// The terms inside `tree` have been rewritten.
fn replacement(mut tree: Tree, in_loop: bool) -> Tree {
    match tree {
        Term::Recurse => return Term::Call(DESCENDANTS, Vec::new()),
        Term::Arr(Some(items)) => return Term::Call(ARRAY, vec![*items]),
        Term::Path(start, path) => return path.0.into_iter().fold(*start, with_part),
        Term::BinOp(left, operator, right) => return operation(*left, operator, *right, in_loop),
        Term::TryCatch(body, handler) => {
            return Term::Call(TRY, [body].into_iter().chain(handler).map(|it| *it).collect());
        }
        Term::Fold(name, items, pattern, steps) => return fold(name, *items, pattern, steps),
        Term::IfThenElse(ref mut branches, _) => {
            branches.iter_mut().for_each(|(test, _)| *test = operand(take(test), in_loop));
        }
        Term::Obj(ref mut entries) if !entries.is_empty() => {
            let computed = entries.iter_mut().filter(|it| it.1.is_some());
            let unchecked = computed.filter(|it| !matches!(it.0, Term::Str(..)));
            unchecked.for_each(|(key, _)| pipe(key, KEY));
            pipe(&mut tree, OBJECT);
        }
        Term::Str(ref mut format, ref mut parts) => {
            *format = placeholders(parts).next().map(|_| TEXT);
            let length =
                |part: &_| if let StrPart::<&str, _>::Str(it) = part { it.len() } else { 1 };
            if parts.iter().map(length).sum::<usize>() > SHORT_TEXT {
                pipe(&mut tree, TEXT);
            }
        }
        _ => {}
    }
    tree
}

fn operation<'a>(
    left: Tree<'a>,
    operator: BinaryOp<&'a str>,
    mut right: Tree<'a>,
    in_loop: bool,
) -> Tree<'a> {
    let operand = |tree| operand(tree, in_loop);
    let left = match operator {
        // In `. + a + b` jaq would keep the input for `b`, and so `. + a` would copy it.
        BinaryOp::Math(math @ Math::Add) if in_loop && !is_single(&left) => {
            let sum = Term::Call(math.as_str(), vec![Term::Id, Term::Var(OPERAND)]);
            return bind(operand(right), Pattern::Var(OPERAND), then(left, sum));
        }
        BinaryOp::Math(math) => {
            return Term::Call(math.as_str(), vec![operand(left), operand(right)]);
        }
        BinaryOp::Cmp(comparison) if !is_literal(&left) && !is_literal(&right) => {
            return Term::Call(comparison.as_str(), vec![left, right]);
        }
        BinaryOp::Assign => return Term::Call(ASSIGN, vec![left, operand(right)]),
        BinaryOp::Update => return Term::Call(UPDATE, vec![left, right]),
        BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt => {
            let mut new = Term::Var(OPERAND);
            let change = if let BinaryOp::UpdateMath(math) = operator {
                Term::Call(math.as_str(), vec![Term::Id, new])
            } else {
                pipe(&mut new, KEPT);
                Term::BinOp(Term::Id.into(), BinaryOp::Alt, new.into())
            };
            let update = Term::Call(UPDATE, vec![left, change]);
            return bind(operand(right), Pattern::Var(OPERAND), update);
        }
        BinaryOp::Pipe(Some(_)) => operand(left),
        BinaryOp::Comma => {
            precede(&mut right, STEP);
            left
        }
        // jaq would give the paths of the false outputs too.
        BinaryOp::Alt if !is_single(&left) => then(left, Term::Call(TRUTHY, Vec::new())),
        _ => left,
    };
    Term::BinOp(left.into(), operator, right.into())
}

fn fold<'a>(
    name: &'a str,
    items: Tree<'a>,
    pattern: Pattern<&'a str>,
    mut steps: Vec<Tree<'a>>,
) -> Tree<'a> {
    let (name, keep) = match (name, steps.len()) {
        ("reduce", 2) => (REDUCE, KEEP_LAST),
        ("foreach", 2 | 3) => (FOREACH, KEEP_EACH),
        // jaq refuses it.
        _ => return Term::Fold(name, items.into(), pattern, steps),
    };
    let extract = steps.split_off(2);
    let body = extract.into_iter().fold(Term::Call(keep, steps.split_off(1)), then);
    steps.push(bind(items, pattern, body));
    Term::Call(name, steps)
}

fn with_part<'a>(whole: Tree<'a>, (part, opt): (Part<Tree<'a>>, Opt)) -> Tree<'a> {
    let form = usize::from(matches!(opt, Opt::Optional));
    let edge = |edge: Option<_>| edge.unwrap_or(Term::Call(NULL, Vec::new()));
    match part {
        Part::Index(step) if is_plain_step(&step) => {
            let (start, mut path) = match whole {
                Term::Path(start, path) => (start, path),
                other => (other.into(), Path(Vec::new())),
            };
            path.0.push((Part::Index(step), opt));
            Term::Path(start, path)
        }
        Part::Index(step) => Term::Call(INDEX[form], vec![whole, step]),
        Part::Range(None, None) => then(whole, Term::Call(MEMBERS[form], Vec::new())),
        Part::Range(from, to) => Term::Call(SLICE[form], vec![whole, edge(from), edge(to)]),
    }
}

/// What an update keeps of the old value is no deeper than it was, and to weigh it each time that
/// it grows would be quadratic. `+` and the assignments weigh what they add.
fn weigh_additions(change: &mut Tree) {
    match change {
        Term::Id => {}
        Term::BinOp(left, BinaryOp::Math(Math::Add), _) => weigh_additions(left),
        Term::BinOp(left, BinaryOp::Alt, right) => {
            weigh_additions(left);
            weigh_additions(right);
        }
        Term::IfThenElse(branches, otherwise) => {
            let branches = branches.iter_mut().map(|(_, then)| then);
            branches.chain(otherwise.as_deref_mut()).for_each(weigh_additions);
        }
        Term::BinOp(_, BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateMath(_), _) => {}
        _ => pipe(change, KEPT),
    }
}

fn operand(tree: Tree, in_loop: bool) -> Tree {
    if in_loop && !is_single(&tree) { Term::Call(AHEAD, vec![tree]) } else { tree }
}

/// Whether jaq can tell that a rewritten term has at most one output.
fn is_single(tree: &Tree) -> bool {
    match tree {
        Term::Id | Term::Var(_) | Term::Call(ARRAY, _) => true,
        Term::Path(start, _) => is_single(start),
        other => is_literal(other),
    }
}

fn is_literal(tree: &Tree) -> bool {
    match tree {
        Term::Num(_) | Term::Arr(None) => true,
        Term::Obj(entries) => entries.is_empty(),
        Term::Str(format, _) => format.is_none(),
        _ => false,
    }
}

fn is_plain_step(step: &Tree) -> bool {
    matches!(step, Term::Str(None, _))
        || matches!(step, Term::Num(digits) if digits.parse::<isize>().is_ok())
}

fn height(tree: &mut Tree) -> usize {
    let own = match tree {
        Term::Obj(entries) => entries.len(),
        Term::Str(_, parts) => parts.len(),
        Term::Path(_, path) => path.0.len(),
        Term::IfThenElse(branches, _) => branches.len(),
        _ => 1,
    };
    own + children(tree).into_iter().map(height).max().unwrap_or(0)
}

/// A tree only borrows its text.
fn number(levels: usize) -> Tree<'static> {
    static NUMBERS: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..=256).map(|number| number.to_string()).collect());
    Term::Num(&NUMBERS[levels.min(256)])
}

/// Has the result, and all that is made into text on the way, pass through `NullTrace::part`.
pub fn trace_nulls(tree: &mut Tree) {
    trace_within(tree);
    pipe(tree, PART);
}

fn trace_within(tree: &mut Tree) {
    children(tree).into_iter().for_each(trace_within);
    match tree {
        Term::Str(_, parts) => placeholders(parts).for_each(|term| pipe(term, PART)),
        // `.` is left out, since it is how `reduce` adds to the null that it starts from.
        Term::BinOp(left, BinaryOp::Math(Math::Add), right) => {
            for operand in [left, right] {
                if !matches!(**operand, Term::Id | Term::Num(_)) {
                    pipe(operand, PART);
                }
            }
        }
        Term::Call(name, _)
            if name.starts_with('@') || ["join", "add", "tostring", "tojson"].contains(name) =>
        {
            precede(tree, PART);
        }
        _ => {}
    }
}

fn bind<'a>(values: Tree<'a>, pattern: Pattern<&'a str>, body: Tree<'a>) -> Tree<'a> {
    Term::BinOp(values.into(), BinaryOp::Pipe(Some(pattern)), body.into())
}

fn then<'a>(first: Tree<'a>, second: Tree<'a>) -> Tree<'a> {
    match first {
        Term::Id => second,
        first => Term::BinOp(first.into(), BinaryOp::Pipe(None), second.into()),
    }
}

fn pipe<'a>(tree: &mut Tree<'a>, function: &'a str) {
    *tree = then(take(tree), Term::Call(function, Vec::new()));
}

fn precede<'a>(tree: &mut Tree<'a>, function: &'a str) {
    *tree = then(Term::Call(function, Vec::new()), take(tree));
}
