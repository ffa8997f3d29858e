//! Quotes what a server said, without the secrets or the record that it may have echoed.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;
use serde_json::value::RawValue;

use super::login_secrets;
use crate::config::{Secret, Url};
use crate::threads::lock;

const QUOTED_BYTES: usize = 600;
/// How far past the cut the search looks, so that what straddles it is still recognised.
const LOOK_AHEAD: usize = 512;
/// A run this long in common with a secret is hidden: servers often echo just a key's start.
const SECRET_RUN: usize = 6;
/// Longer than most field names, which a useful refusal has to mention.
const PAYLOAD_RUN: usize = 16;
/// Bounds the work that one refusal costs. No answer to a larger record is quoted.
const PAYLOAD_SEARCHED: usize = 1024 * 1024;
/// A search takes several times the record's size in memory, so larger ones take turns.
const SEARCHED_AT_ONCE: usize = 64 * 1024;
const SECRET: &str = "[hidden]";
const PAYLOAD: &str = "[payload]";

pub struct Excerpts {
    /// Those that never change: what the URL and the proxy's address hold.
    secrets: Vec<Secret>,
}

impl Excerpts {
    pub fn new(url: &Url, proxy_login: Option<&Secret>) -> Self {
        let mut secrets =
            Vec::from_iter(url.login.iter().chain(proxy_login).flat_map(login_secrets));
        for pair in url.query.iter().flat_map(|query| query.expose().split('&')) {
            let value = pair.split_once('=').map_or(pair, |(_, value)| value);
            let decoded = |text: &str| Secret::new(percent_decode_str(text).decode_utf8_lossy());
            secrets.extend([Secret::new(value), decoded(value), decoded(&value.replace('+', " "))]);
        }
        Self { secrets }
    }

    /// The start of `said`, fit for a log. `request` is an event whose data is to be hidden.
    pub fn quote(&self, said: &[u8], keys: &[Secret], request: Option<&[u8]>) -> String {
        let text = String::from_utf8_lossy(&said[..said.len().min(QUOTED_BYTES + LOOK_AHEAD)]);
        if text.is_empty() {
            return String::new();
        }
        let spellings = [Spelling::as_written(&text), Spelling::unescaped(&text)];
        let mut redaction = Redaction { text: &text, spellings, hidden: vec![None; text.len()] };
        if let Some(request) = request {
            redaction.hide_payload(request);
        }
        for secret in self.secrets.iter().chain(keys).map(Secret::expose) {
            if secret.len() < 4 {
                redaction.hide_word(secret, SECRET);
            } else {
                redaction.hide_runs(secret, SECRET_RUN, SECRET);
            }
        }
        redaction.render()
    }
}

/// A text, and for each of its bytes the mark that is printed in its place.
struct Redaction<'a> {
    text: &'a str,
    /// What is looked for is compared with each, in the same spelling.
    spellings: [Spelling; 2],
    hidden: Vec<Option<&'static str>>,
}

impl Redaction<'_> {
    /// Hides every run of `length` bytes that `source` has too, or all of a shorter `source`.
    fn hide_runs(&mut self, source: &str, length: usize, mark: &'static str) {
        for (spelling, source) in self.spellings.iter().zip([source, &unescaped(source)]) {
            let length = length.min(source.len()).max(1);
            let mut starts: HashMap<&[u8], Vec<usize>> = HashMap::new();
            for (start, run) in spelling.text.as_bytes().windows(length).enumerate() {
                starts.entry(run).or_default().push(start);
            }
            for run in source.as_bytes().windows(length) {
                if starts.is_empty() {
                    break;
                }
                for start in starts.remove(run).unwrap_or_default() {
                    for origin in &spelling.origins[start..start + length] {
                        self.hidden[origin.clone()].fill(Some(mark));
                    }
                }
            }
        }
    }

    /// Hides `word` where it is not part of a longer one.
    fn hide_word(&mut self, word: &str, mark: &'static str) {
        for (Spelling { text, origins }, word) in
            self.spellings.iter().zip([word, &unescaped(word)])
        {
            for (start, _) in text.match_indices(word) {
                let end = start + word.len();
                if !text[..start].ends_with(char::is_alphanumeric)
                    && !text[end..].starts_with(char::is_alphanumeric)
                {
                    for origin in &origins[start..end] {
                        self.hidden[origin.clone()].fill(Some(mark));
                    }
                }
            }
        }
    }

    /// Catches the data echoed whole or in part, and single values of it. A server that rewords
    /// the data gets past this.
    fn hide_payload(&mut self, request: &[u8]) {
        #[derive(serde::Deserialize)]
        struct Event<'a> {
            #[serde(borrow)]
            data: &'a RawValue,
        }
        let Ok(Event { data }) = serde_json::from_slice(request) else { return };
        let data = data.get();
        static LARGE: Mutex<()> = Mutex::new(());
        let _turn = (data.len() > SEARCHED_AT_ONCE).then(|| lock(&LARGE));
        let value = (data.len() <= PAYLOAD_SEARCHED).then(|| serde_json::from_str(data).ok());
        let Some(value) = value.flatten() else {
            // What can't be searched for might be anywhere.
            return self.hidden.fill(Some(PAYLOAD));
        };
        if data.len() >= PAYLOAD_RUN {
            self.hide_runs(data, PAYLOAD_RUN, PAYLOAD);
        }
        self.hide_word(data, PAYLOAD);
        let mut values: Vec<Value> = vec![value];
        while let Some(value) = values.pop() {
            let word = match value {
                Value::Array(items) => {
                    values.extend(items);
                    continue;
                }
                Value::Object(fields) => {
                    values.extend(fields.into_values());
                    continue;
                }
                Value::String(text) => text,
                Value::Number(number) => number.to_string(),
                Value::Null | Value::Bool(_) => continue,
            };
            if word.len() >= 3 {
                self.hide_word(&word, PAYLOAD);
            }
        }
    }

    fn render(&self) -> String {
        let mut quoted = String::new();
        let mut previous = None;
        for (at, character) in self.text.char_indices() {
            if at >= QUOTED_BYTES {
                quoted.push('…');
                break;
            }
            let mark = self.hidden[at..at + character.len_utf8()].iter().find_map(|mark| *mark);
            match mark {
                None => quoted.push(character),
                Some(text) if mark != previous => quoted.push_str(text),
                Some(_) => {}
            }
            previous = mark;
        }
        quoted
    }
}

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

/// A text, and for each of its bytes the part of the original that it came from. A server may
/// escape what it echoes, so texts are also compared with their escapes undone.
struct Spelling {
    text: String,
    origins: Vec<Range<usize>>,
}

impl Spelling {
    fn as_written(text: &str) -> Self {
        Self { text: text.into(), origins: (0..text.len()).map(|at| at..at + 1).collect() }
    }

    fn unescaped(text: &str) -> Self {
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
fn unescaped(text: &str) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    const REQUEST: &[u8] =
        br#"{"name":"orders","data":{"customerId":4711,"email":"ann@shop.test"},"dedupeId":"orders:0:1"}"#;

    fn quote(said: &str, log_payloads: bool) -> String {
        let url = Url {
            address: "http://d.test/events".into(),
            query: Some(Secret::new("v=1&sig=Zq%2F9+x&bareTOKEN")),
            login: Some(Secret::new("ann:p\"w&d")),
        };
        let keys = [Secret::new("dk_NEW_0123456789"), Secret::new("OLDKEY")];
        Excerpts::new(&url, None).quote(said.as_bytes(), &keys, (!log_payloads).then_some(REQUEST))
    }

    #[test]
    fn echoed_secrets_are_hidden_in_any_form() {
        let cases = [
            ("Bearer dk_NEW_0123456789, not OLDKEY", "Bearer [hidden], not [hidden]"),
            ("key dk_NEW_0... is unknown", "key [hidden]... is unknown"),
            ("Basic YW5uOnAidyZk", "Basic [hidden]"),
            (
                r#"p"w&d p\"w\u0026d p%22w%26d p&quot;w&amp;d"#,
                "[hidden] [hidden] [hidden] [hidden]",
            ),
            ("Zq%2F9+x, Zq/9+x, Zq/9 x, bareTOKEN", "[hidden], [hidden], [hidden], [hidden]"),
            ("v=1 at line 12", "v=[hidden] at line 12"),
        ];
        for (said, quoted) in cases {
            assert_eq!(quote(said, true), quoted);
        }
    }

    #[test]
    fn the_cut_leaves_no_piece_of_a_secret() {
        for padding in QUOTED_BYTES / 2 - 12..QUOTED_BYTES / 2 + 2 {
            let said = "é".repeat(padding) + " dk_NEW_0123456789 " + &"é".repeat(900);
            let quoted = quote(&said, true);
            assert_eq!(quoted.replace("[hidden]", "").replace(['é', ' '], ""), "…");
        }
    }

    #[test]
    fn an_echoed_record_is_hidden_unless_payloads_are_logged() {
        let cases = [
            (r#"bad: {"customerId":4711,"email":"ann@shop.test"}"#, "bad: [payload]"),
            (r#"got "{\"customerId\":4711,\"email\":\"ann@shop.test\"}""#, r#"got "[payload]""#),
            ("email ann@shop.test of 4711 is taken", "email [payload] of [payload] is taken"),
            (r#""customerId" must be a string"#, r#""customerId" must be a string"#),
        ];
        for (said, quoted) in cases {
            assert_eq!(quote(said, false), quoted);
            assert_eq!(quote(said, true), said);
        }
    }

    #[test]
    fn a_value_is_hidden_however_it_is_escaped() {
        let cases = [
            (
                "Zoë",
                r"Zo\u00eb Zo\u00EB Zo\\u00eb Zo&euml; Zo&#235; Zo&#xEB; Zo%C3%AB Zo%EB Zo%25C3%25AB",
            ),
            ("A & B", r"A+%26+B A%20&amp;%20B A\u0020\u0026amp;\u0020B"),
            ("O'Neil/😀", r"O\u0027Neil\/\ud83d\ude00 O&#39;Neil&#x2F;&#128512; O\'Neil/😀"),
            ("5%20ë+\\n", r"5%20\u00eb\u002b\\n 5%2520%C3%AB%2B%5Cn"),
            ("東京都", r"\u6771\u4eac\u90fd %E6%9D%B1%E4%BA%AC%E9%83%BD"),
        ];
        let url = Url { address: "http://d.test/events".into(), query: None, login: None };
        let quote = |said: &str, data: Value| {
            let request = serde_json::json!({ "data": data }).to_string();
            Excerpts::new(&url, None).quote(said.as_bytes(), &[], Some(request.as_bytes()))
        };
        for (value, forms) in cases {
            for form in forms.split(' ') {
                let quoted = quote(&format!("no {form} here"), serde_json::json!([value]));
                assert_eq!(quoted, "no [payload] here", "{form}");
            }
        }
        let huge = serde_json::json!(["x".repeat(PAYLOAD_SEARCHED), "Zoë"]);
        assert_eq!(quote("no Zoë here", huge), "[payload]");
    }
}
