//! Brings the ways in which a server may write a text back to one spelling, for comparing.

use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

/// JSON in a JSON string, in a link, on a web page; and one more for the record's own escapes.
const MAX_LAYERS: usize = 5;
/// Stands for every character that HTML may write by name, such as `&euml;`. With them all taken
/// for one, a little too much may match, and no name has to be known.
const NAMED: char = '?';

static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x)
        \\u[dD][89abAB][[:xdigit:]]{2} \\u[[:xdigit:]]{4} | \\u[[:xdigit:]]{4} | \\["'\\/bfnrt]
        | (?:%[[:xdigit:]]{2})+ | \+
        | &\#?[[:alnum:]]{1,32};
        | [\u{80}-\u{3FF}\u{2000}-\u{26FF}\u{FFFD}]"#;
    Regex::new(pattern).expect("the pattern is fixed")
});

/// A text, and for each of its bytes the part of the original that it came from.
pub(crate) struct Spelling {
    pub(crate) text: String,
    pub(crate) origins: Vec<Range<usize>>,
}

impl Spelling {
    pub(crate) fn as_written(text: &str) -> Self {
        Self { text: text.into(), origins: (0..text.len()).map(|at| at..at + 1).collect() }
    }

    pub(crate) fn unescaped(text: &str) -> Self {
        let mut spelling = Self::as_written(text);
        for _ in 0..MAX_LAYERS {
            let Self { text, origins } = &spelling;
            let mut next = Self { text: String::new(), origins: Vec::new() };
            let mut done = 0;
            for escape in ESCAPE.find_iter(text) {
                next.text.push_str(&text[done..escape.start()]);
                next.origins.extend_from_slice(&origins[done..escape.start()]);
                next.text.push_str(&meaning(escape.as_str()));
                let origin = origins[escape.start()].start..origins[escape.end() - 1].end;
                next.origins.resize(next.text.len(), origin);
                done = escape.end();
            }
            next.text.push_str(&text[done..]);
            next.origins.extend_from_slice(&origins[done..]);
            spelling = next;
        }
        spelling
    }
}

/// The text of [`Spelling::unescaped`], for what is too large to keep origins for.
pub(crate) fn unescaped(text: &str) -> String {
    let mut text = text.to_owned();
    for _ in 0..MAX_LAYERS {
        if !ESCAPE.is_match(&text) {
            break;
        }
        text = ESCAPE.replace_all(&text, |escape: &regex::Captures| meaning(&escape[0])).into();
    }
    text
}

fn meaning(escape: &str) -> String {
    let character = match escape {
        "+" => Some(' '),
        "\\'" | "&apos;" => Some('\''),
        "&quot;" => Some('"'),
        "&amp;" => Some('&'),
        "&lt;" => Some('<'),
        "&gt;" => Some('>'),
        _ if escape.starts_with('%') => {
            return percent_decode_str(escape).decode_utf8_lossy().into();
        }
        _ if escape.starts_with('\\') => serde_json::from_str(&format!("\"{escape}\"")).ok(),
        _ => escape.strip_prefix("&#").and_then(|number| {
            let number = number.trim_end_matches(';');
            char::from_u32(match number.strip_prefix(['x', 'X']) {
                Some(digits) => u32::from_str_radix(digits, 16).ok()?,
                None => number.parse().ok()?,
            })
        }),
    };
    character.unwrap_or(NAMED).into()
}
