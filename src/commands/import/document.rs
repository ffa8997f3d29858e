//! The config file that is being made, and its YAML. Whatever comes from the input stays text here.

use crate::commands::output::paragraph;
use crate::telemetry::escaped;

/// A value as the config file has it, where `${` starts a reference.
#[derive(Clone)]
pub struct Text(pub String);

impl Text {
    pub fn literal(text: &str) -> Self {
        Self(text.replace("${", "$${"))
    }

    /// Plain where no YAML reader could take it for anything else.
    fn scalar(&self) -> String {
        let text = &self.0;
        let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || "/$".contains(c))
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@=?${}".contains(c))
            && !text.ends_with(':')
            && !text.eq_ignore_ascii_case("null");
        if is_plain {
            text.clone()
        } else if shown(text) == *text {
            format!("'{}'", text.replace('\'', "''"))
        } else {
            quoted(text)
        }
    }

    /// What follows a key or a dash, with the line end. `indent` is that of the lines of a block.
    fn value(&self, indent: &str) -> String {
        let lines = || self.0.split('\n');
        let is_fit = |line: &str| shown(line) == line && !line.is_empty() && line.trim() == line;
        match self.0.contains('\n') && lines().all(is_fit) {
            true => lines().fold("|-\n".into(), |block, line| format!("{block}{indent}{line}\n")),
            false => self.scalar() + "\n",
        }
    }
}

/// With escapes for what would end a line, or is not allowed in YAML.
pub fn shown(text: &str) -> String {
    let barred = ['\u{feff}', '\u{fffe}', '\u{ffff}'];
    barred.iter().fold(escaped(text), |text, c| text.replace(*c, &format!("\\u{:x}", *c as u32)))
}

/// A string of JSON, and so of jq and of YAML, on one line.
pub fn quoted(text: &str) -> String {
    shown(&serde_json::Value::from(text).to_string())
}

fn comment(indent: &str, text: &str) -> String {
    paragraph(&format!("{indent}# "), &shown(text))
}

#[derive(Default)]
pub struct Document {
    pub title: String,
    /// What differs from Connect, or is left out, and needs no answer.
    pub notes: Vec<String>,
    /// What could change or expose data.
    pub unresolved: Vec<String>,
    /// Each variable that the file refers to, and what it must hold.
    variables: Vec<(String, String)>,
    duraton: String,
    kafka: String,
}

impl Document {
    pub fn note(&mut self, text: impl Into<String>) {
        let text = text.into();
        if !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    pub fn unresolved(&mut self, subject: &str, why: &str) {
        let item = shown(&format!("{subject}: {why}"));
        if !self.unresolved.contains(&item) {
            self.unresolved.push(item);
        }
    }

    /// A reference to a new variable, which is named after `name`.
    pub fn variable(&mut self, name: &str, holds: &str) -> Text {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
        let mut name = String::from_iter(name.chars().map(plain));
        while self.variables.iter().any(|(taken, _)| *taken == name) {
            name.push('_');
        }
        self.variables.push((name.clone(), holds.to_owned()));
        Text(format!("${{env:{name}}}"))
    }

    pub fn variables(&self) -> Vec<String> {
        self.variables
            .iter()
            .map(|(name, holds)| format!("set the variable {name} to {holds}"))
            .collect()
    }

    /// Starts a part of `duraton:`.
    pub fn heading(&mut self, text: &str) {
        self.duraton += if self.duraton.is_empty() { "" } else { "\n" };
        self.comment(text);
    }

    pub fn comment(&mut self, text: &str) {
        self.duraton += &comment("  ", text);
    }

    pub fn set(&mut self, key: &str, value: &Text) {
        self.duraton += &format!("  {key}: {}", value.value("    "));
    }

    pub fn set_literal(&mut self, key: &str, value: &str) {
        self.set(key, &Text::literal(value));
    }

    /// A list on one line.
    pub fn set_all(&mut self, key: &str, items: &[Text]) {
        let item = |item: &Text| match item.scalar() {
            plain if plain == item.0 && plain.contains(['{', '}', '?']) => format!("'{plain}'"),
            fit => fit,
        };
        let items = Vec::from_iter(items.iter().map(item));
        self.duraton += &format!("  {key}: [{}]\n", items.join(", "));
    }

    pub fn set_map(&mut self, key: &str, entries: &[(String, Text)]) {
        if !entries.is_empty() {
            self.duraton += &format!("  {key}:\n");
        }
        for (name, value) in entries {
            self.duraton += &format!("    {}: {}\n", Text::literal(name).scalar(), value.scalar());
        }
    }

    /// A list of jq, each item after its comment. One with no jq is only a comment.
    pub fn set_expressions(&mut self, key: &str, items: &[(String, Option<String>)]) {
        if !items.is_empty() {
            let is_empty = items.iter().all(|(_, code)| code.is_none());
            self.duraton += &format!("  {}{key}:\n", if is_empty { "# " } else { "" });
        }
        for (about, code) in items {
            self.duraton += &comment("    ", about);
            if let Some(code) = code {
                self.duraton += &format!("    - {}", Text::literal(code).value("      "));
            }
        }
    }

    pub fn set_property(&mut self, name: &str, value: &Text) {
        self.kafka += &format!("  {name}: {}\n", value.scalar());
    }

    pub fn yaml(&self) -> String {
        let mut yaml = comment("", &self.title);
        for (heading, items) in [("Notes:", &self.notes), ("Before it runs:", &self.variables())] {
            if !items.is_empty() {
                yaml += &format!("#\n# {heading}\n");
            }
            for item in items {
                yaml += &paragraph("#   ", &shown(item)).replacen("#   ", "# - ", 1);
            }
        }
        if !self.unresolved.is_empty() {
            yaml += "\n# These could change or expose data. The file is refused until each is \
                     settled and deleted.\n";
            yaml += "unresolved:\n";
        }
        for item in &self.unresolved {
            yaml += &format!("  - >-\n{}", paragraph("    ", item.trim()));
        }
        yaml += &format!("\nduraton:\n{}", self.duraton);
        if !self.kafka.is_empty() {
            yaml += &format!("\nkafka:\n{}", self.kafka);
        }
        yaml
    }
}
