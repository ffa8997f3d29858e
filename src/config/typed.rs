//! What the user typed: raw text and where it came from, before any of it is judged.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;

use super::Live;
use super::findings::nearest;
use super::setting::{Kind, Setting, VARIABLE_PREFIX};
use super::settings::{ALL, PROPERTY};

/// Where a value came from. A later variant beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Layer {
    Default,
    Environment,
    CommandLine,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Default,
    Variable(String),
    Flag,
}

impl Origin {
    pub fn layer(&self) -> Layer {
        match self {
            Self::Default => Layer::Default,
            Self::Variable(_) => Layer::Environment,
            Self::Flag => Layer::CommandLine,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("by default"),
            Self::Variable(name) => write!(f, "from the variable {name}"),
            Self::Flag => f.write_str("from the command line"),
        }
    }
}

/// One use of a flag, or one variable. No `Debug`: the text may be a secret.
#[derive(Clone)]
pub(super) struct Given {
    pub text: OsString,
    pub origin: Origin,
    /// Reads the value afresh, where some of it came from a file. For a Kafka property that is the
    /// part after `KEY=`.
    pub live: Option<Live>,
}

/// Everything that was typed, in every layer.
#[derive(Default)]
pub struct Typed {
    given: BTreeMap<&'static str, Vec<Given>>,
    pub(super) rust_log: Option<OsString>,
    /// Variables that look like ours and name no setting.
    strays: Vec<String>,
}

impl Typed {
    /// Takes the variables that are ours. An empty one counts as unset.
    pub fn from_environment(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let known: BTreeMap<_, _> = ALL.iter().map(|s| (s.variable(), *s)).collect();
        let properties = PROPERTY.variable();
        let sorted: BTreeMap<_, _> = variables.into_iter().collect();
        let mut typed = Self::default();
        for (name, text) in sorted.into_iter().filter(|(_, text)| !text.is_empty()) {
            let name = name.to_string_lossy().into_owned();
            if let Some(key) = name.strip_prefix(&properties) {
                let mut pair = OsString::from(key.to_lowercase().replace('_', ".") + "=");
                pair.push(text);
                typed.add(&PROPERTY, pair, Origin::Variable(name));
            } else if let Some(setting) = known.get(&name) {
                typed.add(setting, text, Origin::Variable(name));
            } else if name == "RUST_LOG" {
                typed.rust_log = Some(text);
            } else if name.starts_with(VARIABLE_PREFIX) {
                typed.strays.push(name);
            }
        }
        typed
    }

    /// Records one use of a flag. Call it in the order of the command line.
    pub fn add_flag(&mut self, setting: &Setting, text: impl Into<OsString>) {
        self.add(setting, text.into(), Origin::Flag);
    }

    fn add(&mut self, setting: &Setting, text: OsString, origin: Origin) {
        self.given.entry(setting.flag).or_default().push(Given { text, origin, live: None });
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
            let default =
                |text: &str| Given { text: text.into(), origin: Origin::Default, live: None };
            return setting.default.map(default).into_iter().collect();
        };
        let winners = all.iter().filter(|given| given.origin.layer() == top).cloned();
        match setting.kind {
            Kind::Switch | Kind::Text | Kind::Number | Kind::Path => {
                winners.rev().take(1).collect()
            }
            Kind::Count | Kind::List | Kind::Repeated | Kind::Properties => winners.collect(),
        }
    }

    /// These are no refusal: Kubernetes makes such variables for a service of our name.
    pub(super) fn stray_warnings(&self) -> Vec<String> {
        let advise = |name: &String| {
            // The shared prefix would make any two names look alike.
            let meant = nearest(&name[VARIABLE_PREFIX.len()..], ALL.iter().map(|s| s.flag));
            let meant = ALL.iter().find(|s| Some(s.flag) == meant && s.kind != Kind::Properties);
            let advice = match meant {
                Some(setting) => format!("did you mean {}?", setting.variable()),
                None => "--help lists the variables".to_owned(),
            };
            format!("the variable {name} names no setting and is ignored; {advice}")
        };
        self.strays.iter().map(advise).collect()
    }
}
