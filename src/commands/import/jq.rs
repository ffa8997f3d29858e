//! Writes names, paths and Java's regular expressions as jq.

use super::document::quoted;

fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// As the key of an object.
pub fn key(name: &str) -> String {
    if is_word(name) { name.to_owned() } else { quoted(name) }
}

pub fn field(name: &str) -> String {
    format!(".{}", key(name))
}

pub fn join<T: AsRef<str>>(items: impl IntoIterator<Item = T>, each: fn(&str) -> String) -> String {
    Vec::from_iter(items.into_iter().map(|item| each(item.as_ref()))).join(", ")
}

pub fn object(entries: impl IntoIterator<Item = (String, String)>) -> String {
    let entries = entries.into_iter().map(|(name, code)| format!("{}: {code}", key(&name)));
    format!("{{{}}}", Vec::from_iter(entries).join(", "))
}

/// The steps of a path under `field.syntax.version=V2`, where backticks protect dots.
pub fn nested_path(mut path: &str) -> Result<Vec<String>, String> {
    let mut steps = Vec::new();
    loop {
        let (step, rest) = match path.strip_prefix('`') {
            None => {
                let (step, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
                (step.to_owned(), rest)
            }
            Some(inner) => {
                let closes = |at: &usize| {
                    matches!(inner[at + 1..].chars().next(), None | Some('.'))
                        && !inner[..*at].ends_with('\\')
                };
                let end = inner.match_indices('`').map(|(at, _)| at).find(closes);
                let end = end.ok_or("a path has a backtick that is never closed")?;
                (inner[..end].replace("\\`.", "`."), &inner[end + 1..])
            }
        };
        steps.push(step);
        match rest.strip_prefix('.') {
            Some(rest) => path = rest,
            None => return Ok(steps),
        }
    }
}

/// One of Java's regular expressions.
pub struct Pattern {
    text: String,
    /// The same with a name for each group, since `sub` sees no others.
    named: String,
    groups: Vec<String>,
}

impl Pattern {
    /// The error is for what Oniguruma would take, and read in another way.
    pub fn new(text: &str) -> Result<Self, String> {
        const UNLIKE: &str = "its pattern has syntax that only Java has";
        let (mut named, mut groups, mut class) = (String::new(), Vec::new(), None);
        let mut characters = text.char_indices();
        while let Some((at, c)) = characters.next() {
            named.push(c);
            let rest = &text[at + c.len_utf8()..];
            match (c, class) {
                ('\\', _) => match characters.next() {
                    Some((_, 'Q')) => {
                        let literal = rest.split_inclusive("\\E").next().unwrap_or_default();
                        named += literal;
                        characters.by_ref().take(literal.chars().count() - 1).for_each(drop);
                    }
                    Some((_, c)) if !c.is_ascii_alphanumeric() || "dDwWsSbBAzZ".contains(c) => {
                        named.push(c);
                    }
                    _ => return Err(UNLIKE.into()),
                },
                ('[', None) => class = Some(at + 1 + usize::from(rest.starts_with('^'))),
                ('[', Some(_)) => return Err(UNLIKE.into()),
                ('&', Some(_)) if rest.starts_with('&') => return Err(UNLIKE.into()),
                (']', Some(first)) if at > first => class = None,
                ('(', None) => match rest.strip_prefix('?') {
                    None => {
                        groups.push(format!("g{}", groups.len() + 1));
                        named += &format!("?<g{}>", groups.len());
                    }
                    Some(kind)
                        if ["<=", "<!", ":", "=", "!", ">", "i)", "i:"]
                            .iter()
                            .any(|it| kind.starts_with(it)) => {}
                    Some(kind) => {
                        let name = kind.strip_prefix('<').and_then(|it| it.split_once('>'));
                        groups.push(name.ok_or(UNLIKE)?.0.to_owned());
                    }
                },
                _ => {}
            }
        }
        Ok(Self { text: text.to_owned(), named, groups })
    }

    /// The jq that says whether the whole of its input matches.
    pub fn test(&self) -> String {
        let (open, close) = if self.text.contains('|') { ("(?:", ")") } else { ("", "") };
        format!("test({})", quoted(&format!("^{open}{}{close}$", self.text)))
    }

    /// The jq for Java's `replaceFirst`.
    pub fn replace(&self, replacement: &str) -> Result<String, String> {
        const NO_GROUP: &str = "its replacement names a group that its pattern lacks";
        let (mut terms, mut literal) = (Vec::new(), String::new());
        let mut characters = replacement.chars().peekable();
        let mut wants_whole = false;
        while let Some(c) = characters.next() {
            if c != '$' {
                literal.push(if c == '\\' { characters.next().ok_or(NO_GROUP)? } else { c });
                continue;
            }
            let name = match characters.next().ok_or(NO_GROUP)? {
                '{' => {
                    let name = String::from_iter(characters.by_ref().take_while(|c| *c != '}'));
                    self.groups.iter().find(|known| **known == name).ok_or(NO_GROUP)?.as_str()
                }
                first => {
                    // Java takes digits for as long as they name a group.
                    let mut number = first.to_digit(10).ok_or(NO_GROUP)? as usize;
                    while let Some(digit) = characters.peek().and_then(|c| c.to_digit(10))
                        && number * 10 + digit as usize <= self.groups.len()
                    {
                        number = number * 10 + digit as usize;
                        characters.next();
                    }
                    wants_whole |= number == 0;
                    match number {
                        0 => "all",
                        _ => self.groups.get(number - 1).ok_or(NO_GROUP)?.as_str(),
                    }
                }
            };
            // A group that took no part is null, which adds nothing to a string.
            if terms.is_empty() || !literal.is_empty() {
                terms.push(quoted(&std::mem::take(&mut literal)));
            }
            terms.push(field(name));
        }
        if terms.is_empty() || !literal.is_empty() {
            terms.push(quoted(&literal));
        }
        let pattern =
            if wants_whole { format!("(?<all>{})", self.named) } else { self.named.clone() };
        Ok(format!("sub({}; {})", quoted(&pattern), terms.join(" + ")))
    }
}

/// The error is for a pattern of `SimpleDateFormat` that `connect_timestamp` can't follow.
pub fn check_date_format(format: &str) -> Result<(), String> {
    let mut unquoted = format.split('\'').step_by(2).flat_map(str::chars);
    match unquoted.find(|c| c.is_ascii_alphabetic() && !"yMdHkKhmsSaEzZX".contains(*c)) {
        Some(letter) => {
            Err(format!("its date format has the letter {letter}, which is not known here"))
        }
        None if format.matches('\'').count() % 2 == 1 => {
            Err("its date format has an open quote".into())
        }
        None => Ok(()),
    }
}

/// The same for a pattern that times are read with, where every record would be poison.
pub fn check_date_format_to_read(format: &str) -> Result<(), String> {
    check_date_format(format)?;
    let unquoted = || format.split('\'').step_by(2);
    let mut years = unquoted().flat_map(|part| part.split(|c| c != 'y'));
    if years.any(|year| matches!(year, "y" | "yy")) {
        Err("its date format reads a year of two digits, whose century Java takes from the clock"
            .into())
    } else if unquoted().any(|part| part.contains('z')) {
        Err("its date format reads a zone's name, of which only UTC and GMT are known here".into())
    } else {
        Ok(())
    }
}
