//! Reads text as editors and shells save it, and the Java properties format.

use std::path::Path;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use super::read_file;

/// UTF-8, or what a byte order mark says. Every line of the result ends in `\n` alone.
/// The error reads on from a file's name.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    let (text, _, malformed) = UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        None => Ok(text),
        Some(at) => Err(format!(
            "is not UTF-8 text at line {}; save it as UTF-8",
            text[..at].matches('\n').count() + 1
        )),
    }
}

/// A whole file through [`decode_text`]. The error names the file.
pub fn read_text(path: &Path) -> Result<String, String> {
    decode_text(&read_file(path)?).map_err(|why| format!("{} {why}", path.display()))
}

/// The line, key and value of each entry, in order. The error reads on from a file's name.
pub fn java_properties(text: &str) -> Result<Vec<(usize, String, String)>, String> {
    // The parser drops an entry whose last line ends in a backslash and the file with it.
    let text = format!("{}\n", join_surrogates(text));
    let lines: Vec<_> = text.lines().collect();
    let mut entries = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        match line {
            Ok(line) => {
                let number = line.line_number();
                if let LineContent::KVPair(key, value) = line.consume_content() {
                    entries.push((number, key, value));
                }
            }
            Err(error) => {
                let number = error.line_number().unwrap_or(1);
                // Unlike Java, the parser reads escapes in comments too, such as `# C:\users`.
                let line = lines.get(number.saturating_sub(1));
                if !line.is_some_and(|line| line.trim_ascii_start().starts_with(['#', '!'])) {
                    return Err(format!(
                        "has a \\u escape that can't be read at line {number}; write the \
                         character itself, and a backslash as \\\\"
                    ));
                }
            }
        }
    }
    Ok(entries)
}

/// Java saves a character past U+FFFF as two escapes, of which the parser takes neither.
fn join_surrogates(text: &str) -> String {
    let pair = |rest: &str| {
        let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?, 16).ok();
        let units = [unit(rest.get(..6)?)?, unit(rest.get(6..12)?)?];
        char::decode_utf16(units).next()?.ok().filter(|c| c.len_utf16() == 2)
    };
    let (mut joined, mut rest) = (String::new(), text);
    while let Some(at) = rest.find('\\') {
        joined += &rest[..at];
        rest = &rest[at..];
        let taken = match pair(rest) {
            Some(character) => {
                joined.push(character);
                12
            }
            None => {
                let length = if rest.starts_with(r"\\") { 2 } else { 1 };
                joined += &rest[..length];
                length
            }
        };
        rest = &rest[taken..];
    }
    joined + rest
}
