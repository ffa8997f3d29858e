//! Corrects the one rank in which jaq's parser differs from jq's: it binds `%` tighter than `*`
//! and `/`. A tree shows no brackets, so `a % b` is parsed as `a * MARK * b` and then put back.

use std::mem::take;

use jaq_core::load::lex::{StrPart, Tok, Token};
use jaq_core::load::parse::{BinaryOp, Def, Term};
use jaq_core::load::{Lexer, Parser};
use jaq_core::ops::Math;

use super::syntax::{Tree, children};

const MARK: &str = "$%";

/// `tokens` are known to be a term.
pub fn term(mut tokens: Vec<Token<&str>>) -> Option<Tree<'_>> {
    mark(&mut tokens);
    let mut tree = Parser::new(&tokens).parse(Parser::term).ok()?;
    restore(&mut tree);
    Some(tree)
}

pub fn definitions(text: &str) -> Option<Vec<Def<&str>>> {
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
