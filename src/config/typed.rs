//! What the user typed: raw text and where it came from, before any of it is judged.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use super::secrets::{self, Live, Variables};
use super::setting::{Kind, Secrecy, Setting, Subject, VARIABLE_PREFIX};
use super::settings::{ALL, PROPERTY};

/// Where a value came from. A later variant beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Layer {
    Default,
    PropertiesFile,
    ConfigFile,
    Environment,
    CommandLine,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Default,
    PropertiesFile { path: PathBuf, line: usize },
    ConfigFile { path: PathBuf, line: usize },
    Variable(String),
    Flag,
}

impl Origin {
    pub fn layer(&self) -> Layer {
        match self {
            Self::Default => Layer::Default,
            Self::PropertiesFile { .. } => Layer::PropertiesFile,
            Self::ConfigFile { .. } => Layer::ConfigFile,
            Self::Variable(_) => Layer::Environment,
            Self::Flag => Layer::CommandLine,
        }
    }

    /// Where a relative path starts, for a value that was written in a file.
    pub fn directory(&self) -> Option<&Path> {
        match self {
            Self::PropertiesFile { path, .. } | Self::ConfigFile { path, .. } => {
                // A pipe has no directory of its own.
                Some(path.parent().filter(|_| path.is_file()).unwrap_or(Path::new("")))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("by default"),
            Self::PropertiesFile { path, line } | Self::ConfigFile { path, line } => {
                write!(f, "from {} line {line}", path.display())
            }
            Self::Variable(name) => write!(f, "from the variable {name}"),
            Self::Flag => f.write_str("from the command line"),
        }
    }
}

/// One use of a flag, one variable, or one value in a file. No `Debug`: the text may be a secret.
#[derive(Clone)]
pub(super) struct Given {
    pub text: OsString,
    pub origin: Origin,
    /// Reads the value afresh, where some of it came from a file. For a Kafka property that is the
    /// part after `KEY=`.
    pub live: Option<Live>,
    /// Whether some of the text came through a `${…}` reference, and so may be a secret.
    pub referenced: bool,
}

impl Given {
    pub fn new(text: impl Into<OsString>, origin: Origin) -> Self {
        Self { text: text.into(), origin, live: None, referenced: false }
    }

    /// The key and the value, where it is a Kafka property.
    pub fn property(&self) -> Option<(&str, &str)> {
        self.text.to_str()?.split_once('=').map(|(key, value)| (key.trim(), value))
    }

    pub fn may_show(&self, setting: &Setting) -> bool {
        setting.may_show(&self.text.to_string_lossy())
            && (!self.referenced || setting.secrecy == Secrecy::Public)
    }

    /// The items that this value adds to a list. Text that is not UTF-8 has none.
    pub fn items(&self, setting: &Setting) -> Vec<&str> {
        let separators: &[char] = match (setting.kind, &self.origin) {
            (Kind::List, _) => &[',', '\n'],
            (_, Origin::Variable(_)) => &['\n'],
            _ => &[],
        };
        let items = self.text.to_str().unwrap_or_default().split(separators);
        items.map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    /// Expands the references, and anchors a path from the config file. The error is a whole message.
    pub fn expand(&mut self, setting: &Setting, variables: &Variables) -> Result<(), String> {
        let directory = self.origin.directory();
        // Outside a file, a `${` that starts no reference has been through a shell and is meant.
        let wanted = |text: &&str| directory.is_some() || secrets::has_reference(text);
        let Some(text) = self.text.to_str().filter(wanted) else { return Ok(()) };
        let directory = directory.unwrap_or(Path::new(""));
        let (key, value) = match text.split_once('=') {
            _ if setting.kind != Kind::Properties => (None, text),
            Some((key, value)) => (Some(key), value),
            None => return Ok(()),
        };
        let expanded = secrets::expand(value, variables, directory).map_err(|why| {
            let name = key.map_or_else(|| setting.to_string(), |key| format!("kafka.{key}"));
            let hint = match setting.subject == Subject::Events && why == secrets::MALFORMED {
                true => "; a template takes a field of the record as \\(.value.NAME)",
                false => "",
            };
            format!("{name} is set {}: {why}{hint}", self.origin)
        })?;
        // `probe` asks librdkafka to look for the system's certificates.
        let is_location = |key: &str| key.ends_with(".location") && expanded.text != "probe";
        let is_path = key.map_or(setting.kind == Kind::Path, is_location);
        let mut text = OsString::from(key.map(|key| format!("{key}=")).unwrap_or_default());
        if is_path && self.origin.layer() == Layer::ConfigFile && !expanded.text.is_empty() {
            text.push(directory.join(&expanded.text));
        } else {
            text.push(&expanded.text);
            self.live = Some(expanded.live).filter(|live| !live.is_fixed());
        }
        self.text = text;
        self.referenced = expanded.referenced;
        Ok(())
    }
}

/// How much a command must be told about what to read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Needs {
    #[default]
    TopicsAndGroup,
    Topics,
    /// The topics, and the poison topic whatever the policy is.
    Copies,
    Nothing,
}

/// Everything that was typed, in every layer.
#[derive(Clone, Default)]
pub struct Typed {
    pub needs: Needs,
    given: BTreeMap<&'static str, Vec<Given>>,
    /// The whole environment, for references.
    pub(super) variables: Variables,
    /// The flags of settings whose value is already refused, and needs no second message.
    pub(super) refused: BTreeSet<&'static str>,
    /// Variables that look like ours and name no setting.
    pub(super) strays: Vec<String>,
}

impl Typed {
    /// Takes the variables that are ours. An empty one counts as unset.
    pub fn from_environment(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let known: BTreeMap<_, _> = ALL.iter().map(|s| (s.variable(), *s)).collect();
        let properties = PROPERTY.variable();
        let sorted: BTreeMap<_, _> = variables.into_iter().collect();
        let mut typed = Self { variables: sorted.clone(), ..Self::default() };
        for (name, text) in sorted.into_iter().filter(|(_, text)| !text.is_empty()) {
            let name = name.to_string_lossy().into_owned();
            if let Some(key) = name.strip_prefix(&properties) {
                let mut pair = OsString::from(key.to_lowercase().replace('_', ".") + "=");
                pair.push(text);
                typed.add(&PROPERTY, Given::new(pair, Origin::Variable(name)));
            } else if let Some(setting) = known.get(&name) {
                typed.add(setting, Given::new(text, Origin::Variable(name)));
            } else if name.starts_with(VARIABLE_PREFIX) {
                typed.strays.push(name);
            }
        }
        typed
    }

    /// Records one use of a flag. Call it in the order of the command line.
    pub fn add_flag(&mut self, setting: &Setting, text: impl Into<OsString>) {
        self.add(setting, Given::new(text, Origin::Flag));
    }

    pub(super) fn add(&mut self, setting: &Setting, given: Given) {
        self.given.entry(setting.flag).or_default().push(given);
    }

    pub(super) fn keep_only(&mut self, settings: &[&Setting]) {
        self.given.retain(|flag, _| settings.iter().any(|setting| setting.flag == *flag));
    }

    /// Expands the references in every value that is not overridden, and returns the refusals.
    pub(super) fn expand(&mut self) -> Vec<String> {
        let mut refusals = Vec::new();
        for setting in ALL {
            let Some(givens) = self.given.get_mut(setting.flag) else { continue };
            let top = givens.iter().map(|given| given.origin.layer()).max();
            let merged = setting.kind == Kind::Properties;
            givens.retain_mut(|given| {
                if (merged || Some(given.origin.layer()) == top)
                    && let Err(refusal) = given.expand(setting, &self.variables)
                {
                    refusals.push(refusal);
                    self.refused.insert(setting.flag);
                    return !merged;
                }
                // As with a variable, so that `${env:NAME:-}` can leave a setting out.
                !(given.text.is_empty() && given.origin.layer() == Layer::ConfigFile)
            });
        }
        refusals
    }

    /// Whether nothing at all was meant for this program. Variables shared with Duraton's SDK
    /// don't count, since they may be there for something else.
    pub fn is_blank(&self) -> bool {
        let ours = |given: &Given| match &given.origin {
            Origin::Variable(name) => name.starts_with(VARIABLE_PREFIX),
            _ => true,
        };
        self.strays.is_empty() && !self.given.values().flatten().any(ours)
    }

    /// Every value of a setting, overridden or not.
    pub(super) fn all(&self, setting: &Setting) -> &[Given] {
        self.given.get(setting.flag).map_or(&[], Vec::as_slice)
    }

    /// The values of the strongest layer that has any. A list is replaced, never merged.
    pub(super) fn effective(&self, setting: &Setting) -> Vec<Given> {
        let all = self.all(setting);
        let Some(top) = all.iter().map(|given| given.origin.layer()).max() else {
            let beside = setting.default_beside.filter(|(_, other)| !self.all(other).is_empty());
            let default = beside.map(|(text, _)| text).or(setting.default);
            return default.map(|text| Given::new(text, Origin::Default)).into_iter().collect();
        };
        let winners = all.iter().filter(|given| given.origin.layer() == top).cloned();
        let last_wins = setting.takes_one_value() || setting.kind == Kind::Switch;
        if last_wins { winners.rev().take(1).collect() } else { winners.collect() }
    }

    /// A refusal for each flag that takes one value and was given more.
    pub fn repeated_flags(&self) -> Vec<String> {
        let refusal = |setting: &&Setting| {
            let uses = self.all(setting).iter().filter(|it| it.origin == Origin::Flag).count();
            (setting.takes_one_value() && uses > 1).then(|| {
                format!("{setting} is given {uses} times, and takes one value; keep one of them")
            })
        };
        ALL.iter().filter_map(refusal).collect()
    }
}
