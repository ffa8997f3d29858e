//! Secrets, and the files and `${…}` references that they are read from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use crate::threads::lock;

/// The most that is read from a file of settings or secrets.
pub(super) const MAX_FILE_BYTES: usize = 1024 * 1024;

/// Has no `Display`, and its `Debug` shows nothing, so a secret reaches a log only through a call
/// to [`Secret::expose`].
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// A value that may come from a file, and so may change while the connector runs.
#[derive(Clone)]
pub struct Live {
    read: Arc<dyn Fn() -> Result<Secret, String> + Send + Sync>,
    is_fixed: bool,
}

impl Live {
    pub fn fixed(text: impl Into<String>) -> Self {
        let value = Secret::new(text);
        Self { is_fixed: true, ..Self::new(move || Ok(value.clone())) }
    }

    /// `read` gives the value as it is now, or a reason that names the file and holds no secret.
    pub fn new(read: impl Fn() -> Result<Secret, String> + Send + Sync + 'static) -> Self {
        Self { read: Arc::new(read), is_fixed: false }
    }

    /// A file's whole text, trimmed. An empty file is an error: it is what a rewrite starts with.
    pub fn file(path: PathBuf) -> Result<Self, String> {
        Self::part_of(path, |text| match text.trim() {
            "" => Err("is empty".into()),
            text => Ok(text.into()),
        })
    }

    /// `pick`'s error reads on from the file's name. A pipe gives a fixed value.
    fn part_of(
        path: PathBuf,
        pick: impl Fn(&str) -> Result<String, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let regular = path.is_file();
        let live = Self::new(move || {
            let part = pick(&read_text(&path)?);
            part.map(Secret).map_err(|why| format!("{} {why}", path.display()))
        });
        let first = live.read()?;
        Ok(if regular { live } else { Self::fixed(first.0) })
    }

    pub fn read(&self) -> Result<Secret, String> {
        (self.read)()
    }

    pub fn is_fixed(&self) -> bool {
        self.is_fixed
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

pub(super) type Variables = BTreeMap<OsString, OsString>;

/// Shows nothing of the value, which may be a password that happens to hold `${`.
pub(super) const MALFORMED: &str = "it has a ${ that starts no reference; write ${env:NAME}, \
    ${env:NAME:-default}, ${file:PATH} or ${file:PATH:KEY}, or $${ for a literal ${";

pub(super) struct Expanded {
    pub text: String,
    /// Fixed, unless some of the text came from a file that can be read again.
    pub live: Live,
    pub referenced: bool,
}

pub(super) fn has_reference(text: &str) -> bool {
    text.contains("${env:") || text.contains("${file:")
}

/// Expands `${env:…}` and `${file:…}`. What they bring in is never expanded again. A relative path
/// starts at `directory`.
pub(super) fn expand(
    text: &str,
    variables: &Variables,
    directory: &Path,
) -> Result<Expanded, String> {
    let mut parts = Vec::new();
    let (mut referenced, mut brought_in) = (false, 0);
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            parts.push(Live::fixed(format!("{before}${{")));
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or(MALFORMED)?;
        parts.push(Live::fixed(before));
        let part = match reference.split_once(':') {
            _ if reference.contains("${") => return Err("references can't be nested".into()),
            Some(("env", name)) => variable(name, variables)?,
            Some(("file", place)) => file(place, directory)?,
            _ => return Err(MALFORMED.into()),
        };
        brought_in += part.read()?.expose().len();
        if brought_in > MAX_FILE_BYTES {
            return Err("its references bring in over 1 MiB; check the files that it names".into());
        }
        parts.push(part);
        referenced = true;
        rest = after;
    }
    parts.push(Live::fixed(rest));
    let is_fixed = parts.iter().all(Live::is_fixed);
    let whole = Live::new(move || {
        parts.iter().map(|part| Ok(part.read()?.0)).collect::<Result<_, _>>().map(Secret)
    });
    Ok(Expanded { text: whole.read()?.0, live: Live { is_fixed, ..whole }, referenced })
}

fn variable(reference: &str, variables: &Variables) -> Result<Live, String> {
    let (name, default) =
        reference.split_once(":-").map_or((reference, None), |(name, text)| (name, Some(text)));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
        return Err(MALFORMED.into());
    }
    let text = match variables.get(&OsString::from(name)).filter(|text| !text.is_empty()) {
        Some(text) => text.to_str().ok_or_else(|| format!("the variable {name} is not UTF-8"))?,
        None => default.ok_or_else(|| {
            format!(
                "the variable {name} is unset or empty; set it, or write ${{env:{name}:-default}}"
            )
        })?,
    };
    Ok(Live::fixed(text))
}

fn file(place: &str, directory: &Path) -> Result<Live, String> {
    match place.split_once(':') {
        _ if place.is_empty() => Err(MALFORMED.into()),
        None => Live::file(directory.join(place)),
        Some(("", _) | (_, "")) => Err(MALFORMED.into()),
        Some((path, key)) => {
            let key = key.to_owned();
            Live::part_of(directory.join(path), move |text| {
                match java_properties(text)?.into_iter().rfind(|(_, found, _)| *found == key) {
                    Some((.., value)) if !value.is_empty() => Ok(value),
                    _ => Err(format!("has no value for {key}; add a line {key}=VALUE")),
                }
            })
        }
    }
}

static REFUSES_PIPES: AtomicBool = AtomicBool::new(false);

/// For a process that is past its start, since to open a pipe waits for a writer.
pub fn refuse_further_pipes() {
    REFUSES_PIPES.store(true, Ordering::Relaxed);
}

pub(super) fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.file_type().is_fifo())
}

/// At most [`MAX_FILE_BYTES`]. The error names the file.
pub(super) fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    // A pipe, as from `<(command)`, can be read only once, and each route and reload asks again.
    static PIPES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    if let Some(bytes) = lock(&PIPES).get(path) {
        return Ok(bytes.clone());
    } else if REFUSES_PIPES.load(Ordering::Relaxed) && is_pipe(path) {
        return Err(format!("{} is a pipe, which only a start reads; give a file", path.display()));
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            format!("{} can't be read: {error}; check the path and its permissions", path.display())
        })?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("{} is over 1 MiB; check that it is the right file", path.display()));
    }
    if path.metadata().is_ok_and(|it| !it.is_file()) {
        lock(&PIPES).insert(path.to_owned(), bytes.clone());
    }
    Ok(bytes)
}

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
