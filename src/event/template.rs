//! Text with `\(JQ)` placeholders, which fills one field of an event.

use super::jq::{Expression, FIELDS, with_source};

const PLACEHOLDER: &str = "\\(";

/// How a placeholder opens and closes in Go and Jinja, Kafka Connect and Camel, Logstash, and Ruby.
const OTHER_SYNTAXES: [(&str, &str); 4] = [("{{", "}}"), ("${", "}"), ("%{", "}"), ("#{", "}")];

#[derive(Clone, Debug)]
pub struct Template {
    /// Each placeholder, after the text that comes before it.
    pub(super) pieces: Vec<(String, Expression)>,
    pub(super) tail: String,
}

impl Template {
    /// `field` names it in messages, as in `the event name`. Outside a placeholder nothing is an
    /// escape.
    pub fn compile(field: &str, text: &str) -> Result<Self, String> {
        Self::parse(field, text, false)
    }

    /// A placeholder of this one fails where a null goes into its text.
    pub fn compile_dedupe_id(text: &str) -> Result<Self, String> {
        Self::parse("the dedupe id", text, true)
    }

    fn parse(field: &str, text: &str, is_dedupe_id: bool) -> Result<Self, String> {
        let plain = |text: &str| {
            if text.contains(char::is_control) {
                return Err("that holds a line break or another control character; remove it");
            }
            Ok(text.to_owned())
        };
        if !text.contains(PLACEHOLDER) {
            return Ok(Self { pieces: Vec::new(), tail: plain(text)? });
        }
        with_source(text, |source| {
            let (mut pieces, mut rest) = (Vec::new(), text);
            while let Some(at) = rest.find(PLACEHOLDER) {
                let code = source.bracketed(&rest[at + 1..])?;
                let role = format!("the placeholder in {field}");
                pieces.push((plain(&rest[..at])?, source.compile(&role, code, is_dedupe_id)?));
                rest = &rest[at + 1 + code.len()..];
            }
            Ok(Self { pieces, tail: plain(rest)? })
        })
    }

    /// The whole text, if it has no placeholders.
    pub fn fixed(&self) -> Option<&str> {
        self.pieces.is_empty().then_some(&self.tail)
    }

    /// The first placeholder that is written as another tool has them, and ours for the same field.
    pub fn other_syntax(&self) -> Option<(&str, String)> {
        self.pieces.iter().map(|piece| &piece.0).chain([&self.tail]).find_map(|it| other_syntax(it))
    }

    /// Whether plain text has a placeholder, in any syntax.
    pub fn seems_meant(text: &str) -> bool {
        text.contains(PLACEHOLDER) || other_syntax(text).is_some()
    }
}

fn other_syntax(text: &str) -> Option<(&str, String)> {
    OTHER_SYNTAXES.into_iter().find_map(|(open, close)| {
        let rest = &text[text.find(open)?..];
        let (inner, _) = rest[open.len()..].split_once(close)?;
        let path = inner.trim().trim_start_matches('.');
        let is_name = |step: &str| {
            step.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                && step.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let meant = match path.split('.').next() {
            _ if !path.split('.').all(is_name) => "value.NAME".to_owned(),
            Some(first) if FIELDS.contains(&first) => path.to_owned(),
            _ => format!("value.{path}"),
        };
        Some((&rest[..open.len() + inner.len() + close.len()], format!("{PLACEHOLDER}.{meant})")))
    })
}
