//! Parses `sasl.jaas.config`. An error shows nothing of it: after one stray quote, any word may be
//! part of the password.

use std::iter::{Peekable, from_fn};
use std::str::Chars;

const FORM: &str = "write it as MODULE required name=\"value\" name=\"value\"; with the semicolon, \
    and in a Java file put \\\\ before a quote inside a value";

pub(super) struct Login {
    /// The class, without its package.
    pub module: String,
    pub options: Vec<(String, String)>,
}

enum Token {
    Text(String),
    Equals,
    End,
}

pub(super) fn parse(text: &str) -> Result<Login, String> {
    let malformed = || format!("it is not a JAAS entry; {FORM}");
    let tokens = tokens(text).ok_or_else(malformed)?;
    let [Token::Text(class), Token::Text(flag), rest @ ..] = tokens.as_slice() else {
        return Err(malformed());
    };
    if !["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_lowercase()) {
        return Err(malformed());
    }
    let mut options = Vec::new();
    let mut rest = rest;
    while let [Token::Text(name), Token::Equals, Token::Text(value), after @ ..] = rest {
        options.push((name.clone(), value.clone()));
        rest = after;
    }
    match rest {
        [Token::End] => {
            Ok(Login { module: class.rsplit('.').next().unwrap_or_default().to_owned(), options })
        }
        [Token::End, ..] => Err("something follows its semicolon; keep one login module".into()),
        _ => Err(malformed()),
    }
}

/// As Java's `StreamTokenizer` has them.
fn tokens(text: &str) -> Option<Vec<Token>> {
    let in_word = |c: &char| c.is_alphanumeric() || "._-$".contains(*c);
    let mut chars = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(c) = chars.next() {
        match c {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::End),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, c)?)),
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next()? != '*' || chars.next_if_eq(&'/').is_none() {}
            }
            '/' if chars.next_if_eq(&'/').is_some() => {
                while chars.next_if(|c| *c != '\n').is_some() {}
            }
            _ if c.is_whitespace() => {}
            _ if in_word(&c) => {
                let word = [c].into_iter().chain(from_fn(|| chars.next_if(in_word)));
                tokens.push(Token::Text(word.collect()));
            }
            _ => return None,
        }
    }
    Some(tokens)
}

fn quoted(chars: &mut Peekable<Chars>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            c if c == quote => return Some(text),
            '\n' | '\r' => return None,
            '\\' => escaped(chars)?,
            c => c,
        });
    }
}

fn escaped(chars: &mut Peekable<Chars>) -> Option<char> {
    Some(match chars.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        first @ '0'..='7' => {
            let more = from_fn(|| chars.next_if(|c| c.is_digit(8)));
            let digits = [first].into_iter().chain(more.take(if first <= '3' { 2 } else { 1 }));
            char::from(digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')))
        }
        other => other,
    })
}
