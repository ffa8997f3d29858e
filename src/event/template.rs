//! Text with `\(JQ)` holes, which fills one field of an event.

use super::jq::{Expression, with_source};

const HOLE: &str = "\\(";

#[derive(Clone, Debug)]
pub struct Template(pub(super) Vec<Piece>);

#[derive(Clone, Debug)]
pub(super) enum Piece {
    Text(String),
    Hole(Expression),
}

impl Template {
    /// `field` names it in messages, as in `the event name`. Outside a hole nothing is an escape.
    pub fn compile(field: &str, text: &str) -> Result<Self, String> {
        let plain = |text: &str| {
            if text.contains(char::is_control) {
                return Err("that holds a line break or another control character; remove it");
            }
            Ok(Piece::Text(text.to_owned()))
        };
        if !text.contains(HOLE) {
            return Ok(Self(vec![plain(text)?]));
        }
        with_source(text, |source| {
            let (mut pieces, mut rest) = (Vec::new(), text);
            while let Some(at) = rest.find(HOLE) {
                let code = source.bracketed(&rest[at + 1..])?;
                pieces.push(plain(&rest[..at])?);
                pieces.push(Piece::Hole(source.compile(&format!("the hole in {field}"), code)?));
                rest = &rest[at + 1 + code.len()..];
            }
            pieces.push(plain(rest)?);
            Ok(Self(pieces))
        })
    }

    /// The whole text, if it has no holes.
    pub fn fixed(&self) -> Option<&str> {
        match &self.0[..] {
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }
}
