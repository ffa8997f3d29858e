//! Parses YAML into a tree that keeps each value's line, and words what is wrong with it.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::secrets::MAX_FILE_BYTES;
use super::values::Parsed;

const DEEPEST: usize = 32;
/// What anchors and aliases may copy in all, so that a small file can't fill the memory.
const COPY_BUDGET: usize = 16 * MAX_FILE_BYTES;

/// A tree of YAML that keeps lines, and keeps every scalar as the text that was written.
#[derive(Clone)]
pub(super) struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone)]
pub(super) enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    /// In the order written, repeated keys included.
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub line: usize,
    pub node: Node,
}

/// The error reads on from the file's name, and holds nothing of its text.
fn fault<T>(line: usize, why: impl Display) -> Parsed<T> {
    Err(format!("line {line}: {why}"))
}

/// The one document that has content, if there is any.
pub(super) fn parse(text: &str) -> Parsed<Option<Node>> {
    let parser = Parser::new_from_str(text);
    let mut builder = Builder { text, parser, anchors: HashMap::new(), copied: 0 };
    let mut document = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(document),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => {
                let node = builder.node(event, line, 0)?;
                if !matches!(node.value, Value::Null) && document.replace(node).is_some() {
                    return fault(line, "a second document starts here; remove the --- before it");
                }
            }
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Parsed<(Event<'a>, usize)> {
        match self.parser.next() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => fault(error.marker().line(), syntax_error(&error, self.text)),
            None => fault(self.text.lines().count(), "the file ends too soon; is it cut short?"),
        }
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Parsed<Node> {
        within_depth(depth, line)?;
        let (value, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                (scalar(&text, style, tag.as_deref()), anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth)?, anchor, tag),
            Event::Alias(anchor) => {
                let Some(node) = self.anchors.get(&anchor) else {
                    return fault(line, "an alias is inside its own anchor; move it out");
                };
                return copy(node, &mut self.copied, line, depth);
            }
            _ => return fault(line, "a value is missing"),
        };
        if tag.is_some_and(|tag| !tag.is_yaml_core_schema() || tag.suffix == "binary") {
            return fault(line, "tags are not read; quote a value that starts with !");
        }
        let node = Node { line, value };
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&node, &mut self.copied, line, depth)?);
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Parsed<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items)),
                (event, line) => items.push(self.node(event, line, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Parsed<Value> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (event, line) = self.next()?;
            let merges = match &event {
                Event::MappingEnd => break,
                Event::Scalar(key, ScalarStyle::Plain, ..) => key == "<<",
                _ => false,
            };
            let Value::Text(key) = self.node(event, line, depth + 1)?.value else {
                return fault(line, "a key must be text; quote it, or fill in the template here");
            };
            let (event, value_line) = self.next()?;
            let node = self.node(event, value_line, depth + 1)?;
            match node.value {
                _ if !merges => entries.push(Entry { key, line, node }),
                Value::List(maps) => merged.extend(maps),
                _ => merged.push(node),
            }
        }
        let mut taken: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
        for node in merged {
            let Value::Map(mut more) = node.value else {
                return fault(node.line, "<< takes a map or a list of maps, as in <<: *common");
            };
            more.retain(|entry| !taken.contains(&entry.key));
            taken.extend(more.iter().map(|entry| entry.key.clone()));
            entries.extend(more);
        }
        Ok(Value::Map(entries))
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let untyped = tag.is_none_or(|tag| tag.suffix == "null");
    match style {
        ScalarStyle::Plain if untyped && matches!(text, "" | "~" | "null" | "Null" | "NULL") => {
            Value::Null
        }
        ScalarStyle::Literal | ScalarStyle::Folded => {
            Value::Text(text.trim_end_matches('\n').into())
        }
        _ => Value::Text(text.into()),
    }
}

fn within_depth(depth: usize, line: usize) -> Parsed<()> {
    if depth > DEEPEST {
        return fault(line, format!("this is nested over {DEEPEST} deep, which no setting needs"));
    }
    Ok(())
}

fn copy(node: &Node, copied: &mut usize, line: usize, depth: usize) -> Parsed<Node> {
    let mut pending = vec![(node, depth)];
    while let Some((node, depth)) = pending.pop() {
        within_depth(depth, line)?;
        *copied += size_of::<Entry>();
        match &node.value {
            Value::Null => {}
            Value::Text(text) => *copied += text.len(),
            Value::List(items) => pending.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Map(entries) => {
                *copied += entries.iter().map(|entry| entry.key.len()).sum::<usize>();
                pending.extend(entries.iter().map(|entry| (&entry.node, depth + 1)));
            }
        }
    }
    if *copied > COPY_BUDGET {
        return fault(line, "the aliases expand to over 16 MiB; use fewer");
    }
    Ok(node.clone())
}

fn syntax_error(error: &ScanError, text: &str) -> String {
    let line = error.marker().line();
    let written = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let indent = &written[..written.len() - written.trim_start().len()];
    // The parser often notices a slip only on the next line.
    let nearby = || text.lines().take(line).skip(line.saturating_sub(2));
    // One of the parser's messages ends with a character of the file.
    let cause = error.info().split(": `").next().unwrap_or_default();
    let remedy = if indent.contains('\t') {
        "indent with spaces, not tabs"
    } else if written.starts_with("```") {
        "remove the Markdown fence"
    } else if nearby().any(|line| line.contains('\u{a0}')) {
        "there is a no-break space on this line or the one before; retype it as a plain space"
    } else if nearby().any(|line| line.trim_start().starts_with("//")) {
        "start a comment with #, not //"
    } else if written.contains("${") && written.contains(['[', ',']) {
        "inside [ ] or { }, put a reference in quotes"
    } else if cause.contains("escape") {
        "put text that has backslashes in single quotes"
    } else {
        "check the indentation and the space after each colon, and quote a value that has \
         punctuation"
    };
    format!("this is not valid YAML ({cause}); {remedy}")
}
