//! Cuts a `.proto` text down to what decides how bytes are read, before the parser sees it.
//!
//! The parser refuses some of what `protoc` and the registries accept: a byte order mark, several
//! forms of option, comments in some places, and editions. What stays keeps its line, for errors.

use super::descriptor::EDITIONS;

const OPTIONS: [&str; 4] = ["json_name", "map_entry", "message_set_wire_format", "features"];

/// Gives the text, and the number of its edition. An edition's grammar is that of proto3.
pub(super) fn reduce(text: &str) -> Result<(String, Option<i32>), String> {
    let text = text.trim_start_matches('\u{FEFF}');
    let (starts, mut tokens): (Vec<_>, Vec<_>) = tokens(text).unzip();
    let mut edition = None;
    if let [keyword @ "edition", "=", name, ..] = &mut tokens[..] {
        let bare = name.trim_matches(['"', '\'']);
        let known = EDITIONS.iter().find(|(known, _)| *known == bare);
        edition = Some(known.ok_or_else(|| unknown_edition(bare))?.1);
        (*keyword, *name) = ("syntax", "'proto3'");
    }

    let (mut at, mut starts_statement) = (0, true);
    while at < tokens.len() {
        let rest = &mut tokens[at..];
        let ends_statement = matches!(rest[0], ";" | "{" | "}");
        if rest[0] == "[" {
            at += reduce_list(rest);
        } else if starts_statement && let Some(length) = needless(rest) {
            // The parser allows an empty statement wherever these can stand. With no `;` to end
            // it, the statement stays for the parser to refuse.
            if length < rest.len() {
                rest[..length].fill("");
            }
            at += length;
            continue;
        } else if starts_statement && rest[0] == "option" {
            at += until(rest, ";");
        } else {
            at += 1;
        }
        starts_statement = ends_statement;
    }

    let (mut reduced, mut end) = (String::new(), 0);
    for (span, token) in starts.into_iter().zip(tokens).filter(|(_, token)| !token.is_empty()) {
        reduced.extend(text[end..span.start].chars().map(|c| if c == '\n' { c } else { ' ' }));
        reduced += token;
        end = span.end;
    }
    Ok((reduced, edition))
}

pub(super) fn unknown_edition(name: &str) -> String {
    let known = EDITIONS.map(|(name, _)| name).join(" and ");
    format!("it uses Protobuf edition {name}, and only editions {known} can be read")
}

/// How many tokens can go from the start of a statement.
fn needless(tokens: &[&str]) -> Option<usize> {
    match tokens {
        ["export" | "local", "message" | "enum", _, "{", ..] => Some(1),
        ["option", name, ..] if OPTIONS.contains(name) => None,
        // These words can also name an enum's value, or the type of a field in a oneof.
        [_, "=" | ".", ..] | ["reserved" | "extensions", _, "=", ..] => None,
        ["option" | "reserved" | "extensions", ..] | ["import", "option", ..] => {
            Some(until(tokens, ";"))
        }
        _ => None,
    }
}

/// Empties the needless options of the list that `tokens` starts with, and gives its length.
fn reduce_list(tokens: &mut [&str]) -> usize {
    let (mut at, mut kept) = (0, false);
    while at == 0 || tokens.get(at) == Some(&",") {
        let end = at + 1 + until(&tokens[at + 1..], ",");
        if tokens.get(at + 1).is_some_and(|name| OPTIONS.contains(name)) {
            tokens[at] = if kept { "," } else { "[" };
            kept = true;
        } else {
            tokens[at..end].fill("");
        }
        at = end;
    }
    if !kept && tokens.get(at) == Some(&"]") {
        tokens[at] = "";
    }
    at
}

/// The position of `end` outside brackets, or else of the bracket that closes around `tokens`.
fn until(tokens: &[&str], end: &str) -> usize {
    let mut depth = 0_usize;
    let found = tokens.iter().position(|&token| {
        match token {
            "{" | "[" | "(" | "<" => depth += 1,
            "}" | "]" | ")" | ">" if depth == 0 => return true,
            "}" | "]" | ")" | ">" => depth -= 1,
            _ => {}
        }
        depth == 0 && token == end
    });
    found.unwrap_or(tokens.len())
}

/// Words, strings and single signs, each with its place. Spaces and comments are left out.
fn tokens(text: &str) -> impl Iterator<Item = (std::ops::Range<usize>, &str)> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start();
            let end = if rest.starts_with("//") || rest.starts_with('#') {
                rest.find('\n').unwrap_or(rest.len())
            } else if let Some(comment) = rest.strip_prefix("/*") {
                comment.find("*/").map_or(rest.len(), |end| end + 4)
            } else {
                break;
            };
            rest = &rest[end..];
        }
        let length = match rest.chars().next()? {
            quote @ ('"' | '\'') => {
                let mut escaped = false;
                let end = rest[1..].find(|c| {
                    let closes = c == quote && !escaped;
                    escaped = c == '\\' && !escaped;
                    closes
                });
                end.map_or(rest.len(), |end| end + 2)
            }
            c if is_word(c) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            c => c.len_utf8(),
        };
        let (start, token) = (text.len() - rest.len(), &rest[..length]);
        rest = &rest[length..];
        Some((start..start + length, token))
    })
}
