//! What the user typed: raw text and where it came from, before any of it is judged.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use super::secrets::{self, Live, Secret, Variables};
use super::setting::{Kind, Secrecy, Setting, Subject, VARIABLE_PREFIX};
use super::settings::{ALL, CONFIG, ON_POISON, POISON_TOPIC, PROPERTY};

/// Where a value came from. A later variant beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Layer {
    Default,
    PropertiesFile,
    /// By its place among the files.
    ConfigFile(usize),
    Environment,
    CommandLine,
    /// A route's own value, by the place of its file. All the layers above give only its defaults.
    Route(usize),
    /// A flag beside `--route`.
    ForRoute,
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
    /// The same, before its references were expanded.
    pub written: Option<OsString>,
    pub origin: Origin,
    pub layer: Layer,
    /// Reads the value afresh, where some of it came from a file. For a Kafka property that is the
    /// part after `KEY=`.
    pub live: Option<Live>,
    /// Whether some of the text came through a `${…}` reference, and so may be a secret.
    pub referenced: bool,
}

impl Given {
    pub fn new(text: impl Into<OsString>, origin: Origin) -> Self {
        let layer = match origin {
            Origin::Default => Layer::Default,
            Origin::PropertiesFile { .. } => Layer::PropertiesFile,
            Origin::ConfigFile { .. } => Layer::ConfigFile(0),
            Origin::Variable(_) => Layer::Environment,
            Origin::Flag => Layer::CommandLine,
        };
        Self { text: text.into(), written: None, origin, layer, live: None, referenced: false }
    }

    pub fn in_layer(&self, layer: Layer) -> Self {
        Self { layer, ..self.clone() }
    }

    pub fn is_from_config_file(&self) -> bool {
        matches!(self.origin, Origin::ConfigFile { .. })
    }

    /// The paths that it names, of which a variable has one on each line.
    pub fn paths(&self) -> Vec<PathBuf> {
        match (&self.origin, self.text.to_str()) {
            (Origin::Variable(_), Some(text)) => text
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .map(PathBuf::from)
                .collect(),
            (origin, _) => vec![origin.directory().unwrap_or(Path::new("")).join(&self.text)],
        }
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
        if self.written.is_some() {
            return Ok(());
        }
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
        if is_path && self.is_from_config_file() && !expanded.text.is_empty() {
            text.push(directory.join(&expanded.text));
        } else {
            text.push(&expanded.text);
            self.live = Some(expanded.live).filter(|live| !live.is_fixed());
        }
        self.written = Some(std::mem::replace(&mut self.text, text));
        self.referenced = expanded.referenced;
        Ok(())
    }
}

/// Of an item that a map gives, such as a tag's.
fn item_name(item: &str, setting: &Setting) -> Option<String> {
    let joiner = setting.joiner?;
    let name = item.split(joiner.trim()).next()?.trim();
    Some(if joiner == ": " { name.to_ascii_lowercase() } else { name.to_owned() })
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
    /// The group. Of the rest only Kafka and the poison topic count, since whoever operates the group
    /// may lack the connector's other secrets.
    Group,
}

#[derive(Clone, Debug)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub is_pipe: bool,
    /// Whether it sets nothing.
    pub is_empty: bool,
}

/// What one config file gives, at its top level or in one route.
#[derive(Clone, Default)]
pub(super) struct Section {
    /// An empty list stands for `[]`.
    pub given: BTreeMap<&'static str, Vec<Given>>,
    /// The flags of the settings that are given as maps.
    pub maps: BTreeSet<&'static str>,
    pub refused: BTreeSet<&'static str>,
}

#[derive(Clone)]
pub(super) struct TypedRoute {
    pub name: String,
    /// Where it is first named.
    pub origin: Origin,
    /// One from each file that names it.
    pub sections: Vec<Section>,
}

/// Everything that was typed, in every layer.
#[derive(Clone, Default)]
pub struct Typed {
    pub needs: Needs,
    /// What `--route` names.
    pub chosen_routes: Vec<String>,
    pub(super) given: BTreeMap<&'static str, Vec<Given>>,
    pub(super) routes: Vec<TypedRoute>,
    pub(super) files: Vec<ConfigFile>,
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

    /// Lays a section over the weaker layers. A map adds to theirs, and any other value replaces it.
    pub(super) fn lay(&mut self, section: &Section, layer: Layer) {
        self.refused.extend(&section.refused);
        for setting in ALL {
            let Some(new) = section.given.get(setting.flag) else { continue };
            let all = self.given.entry(setting.flag).or_default();
            let below = all.iter().map(|given| given.layer).filter(|it| *it < layer).max();
            if new.is_empty() {
                all.retain(|given| given.layer > layer);
            } else if section.maps.contains(setting.flag) {
                let items = new.iter().flat_map(|it| it.items(setting));
                let names = BTreeSet::from_iter(items.map(|item| item_name(item, setting)));
                for given in all.iter_mut().filter(|it| Some(it.layer) == below) {
                    let (kept, replaced): (Vec<_>, Vec<_>) = (given.items(setting).into_iter())
                        .partition(|item| !names.contains(&item_name(item, setting)));
                    if kept.is_empty() {
                        continue;
                    } else if !replaced.is_empty() {
                        (given.text, given.live) = (kept.join("\n").into(), None);
                    }
                    given.layer = layer;
                }
            }
            all.extend(new.iter().map(|given| given.in_layer(layer)));
        }
    }

    pub(super) fn without_routes(&self) -> Self {
        let Self { needs, given, variables, refused, .. } = self;
        let (given, variables, refused) = (given.clone(), variables.clone(), refused.clone());
        Self { needs: *needs, given, variables, refused, ..Self::default() }
    }

    pub fn has_config_file(&self) -> bool {
        !self.all(&CONFIG).is_empty()
    }

    pub(super) fn keep_only(&mut self, settings: &[&Setting]) {
        self.given.retain(|flag, _| settings.iter().any(|setting| setting.flag == *flag));
    }

    /// For [`Needs::Group`].
    pub(super) fn keep_kafka_only(&mut self) {
        let counts = |it: &&&Setting| {
            matches!(it.subject, Subject::File | Subject::Kafka | Subject::Logs)
                || [&POISON_TOPIC, &ON_POISON].contains(it)
        };
        let kept = Vec::from_iter(ALL.iter().filter(counts).copied());
        for section in self.routes.iter_mut().flat_map(|route| &mut route.sections) {
            section.given.retain(|flag, _| kept.iter().any(|setting| setting.flag == *flag));
        }
        self.keep_only(&kept);
    }

    /// Takes a flag out, for a command that reads it in its own way.
    pub fn take_flag(&mut self, setting: &Setting) -> Option<String> {
        let mut all = self.given.remove(setting.flag)?.into_iter();
        all.rfind(|it| it.origin == Origin::Flag)?.text.into_string().ok()
    }

    /// Expands the references in every value that is not overridden, and returns the refusals.
    pub(super) fn expand(&mut self) -> Vec<String> {
        let mut refusals = Vec::new();
        for setting in ALL {
            let Some(givens) = self.given.get_mut(setting.flag) else { continue };
            let (merged, mut done) = (setting.kind == Kind::Properties, None);
            // Properties merge, so each is overridden by its key.
            let key = |it: &Given| it.property().filter(|_| merged).map(|(key, _)| key.to_owned());
            let mut strongest = BTreeMap::new();
            for (key, layer) in givens.iter().filter_map(|it| Some((key(it)?, it.layer))) {
                strongest.entry(key).and_modify(|top| *top = layer.max(*top)).or_insert(layer);
            }
            // A layer that turns out empty leaves the setting to the next.
            while let Some(top) =
                givens.iter().map(|it| it.layer).max().filter(|it| Some(*it) != done)
            {
                done = Some(top);
                givens.retain_mut(|given| {
                    // What -F gives is expanded as it is read.
                    if (merged || given.layer == top)
                        && given.layer != Layer::PropertiesFile
                        && let Err(refusal) = given.expand(setting, &self.variables)
                    {
                        if key(given).is_some_and(|key| strongest[&key] > given.layer) {
                            return false;
                        }
                        refusals.push(refusal);
                        self.refused.insert(setting.flag);
                        return !merged;
                    }
                    // As with a variable, so that `${env:NAME:-}` can leave a setting out.
                    !(given.text.is_empty() && given.is_from_config_file())
                });
            }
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
        let Some(top) = all.iter().map(|given| given.layer).max() else {
            let beside = setting.default_beside.filter(|(_, other)| !self.all(other).is_empty());
            let default = beside.map(|(text, _)| text).or(setting.default);
            return default.map(|text| Given::new(text, Origin::Default)).into_iter().collect();
        };
        let winners = all.iter().filter(|given| given.layer == top).cloned();
        let last_wins = setting.takes_one_value() || setting.kind == Kind::Switch;
        if last_wins { winners.rev().take(1).collect() } else { winners.collect() }
    }

    pub(super) fn written(&self) -> Written {
        let text = |setting: &Setting, given: &Given| {
            let written = given.written.as_ref().unwrap_or(&given.text);
            let follows = match given.property().filter(|_| setting.kind == Kind::Properties) {
                Some((key, _)) => !key.contains("oauthbearer.") || key.contains(".client."),
                None => setting.secrecy == Secrecy::NoFlag,
            };
            // What follows its file by itself has not changed when that has.
            match given.live.is_some() {
                true => format!(
                    "{written:?} {:?} {:?}",
                    given.origin.directory(),
                    (!follows).then_some(&given.text)
                ),
                false => format!("{:?}", given.text),
            }
        };
        let each = |setting: &&Setting| {
            let givens = match setting.kind {
                Kind::Properties => self.all(setting).to_vec(),
                _ => self.effective(setting),
            };
            let mut texts = Vec::from_iter(givens.iter().map(|it| text(setting, it)));
            texts.sort();
            Secret::new(texts.join("\n"))
        };
        Written(ALL.iter().map(each).collect())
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

/// The text of each setting in force, by which a reload tells what has changed, and routes what they
/// have in common.
#[derive(Clone, Debug)]
pub struct Written(Vec<Secret>);

impl Written {
    pub fn changed<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'static Setting> + 'a {
        let both = ALL.iter().zip(self.0.iter().zip(&other.0));
        both.filter(|(_, (ours, theirs))| ours != theirs).map(|(setting, _)| *setting)
    }
}
