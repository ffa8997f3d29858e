//! What the definition of a setting holds. The definitions themselves are in `settings`.

use std::fmt;

/// The start of every variable that is ours alone.
pub const VARIABLE_PREFIX: &str = "DURATON_KAFKA_";

#[derive(Debug)]
pub struct Setting {
    /// The long flag, without its dashes.
    pub flag: &'static str,
    pub short: Option<char>,
    /// Its name under `duraton.`, unless it is only a way to ask for something else.
    pub key: Option<&'static str>,
    /// The variable, where it is not named after the flag.
    pub shared_variable: Option<&'static str>,
    pub kind: Kind,
    pub value_name: &'static str,
    /// Lets the config file give the items as a map, and joins each name to its value.
    pub joiner: Option<&'static str>,
    /// The only values that it takes, when there are few.
    pub choices: &'static [&'static str],
    pub default: Option<&'static str>,
    /// The default instead, while that other setting is given.
    pub default_beside: Option<(&'static str, &'static Setting)>,
    pub subject: Subject,
    pub secrecy: Secrecy,
    /// Whether it earns a line on the one screen of `-h`.
    pub common: bool,
    pub summary: &'static str,
    pub details: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// On or off.
    Switch,
    /// A switch that says more each time it is repeated.
    Count,
    /// One value, so its flag may be given only once.
    Text,
    /// Like `Text`, but a leading dash is a sign and not the next flag.
    Number,
    Path,
    /// One a flag, or a line of the variable.
    Paths,
    /// Items separated by commas, or by repeating the flag.
    List,
    /// One item a flag, or a line of the variable. Commas belong to the item.
    Repeated,
    /// `KEY=VALUE` a flag, and one variable a key.
    Properties,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    Public,
    /// An address, which is shown unless it has room for a login or a query.
    Address,
    /// Never shown.
    Hidden,
    /// Never shown, and refused as a flag, which every user of the machine could read.
    NoFlag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    File,
    Kafka,
    Duraton,
    Events,
    Registry,
    Poison,
    Retries,
    Commits,
    Speed,
    Admin,
    Logs,
}

impl Subject {
    pub fn title(self) -> &'static str {
        match self {
            Self::File => "The config file",
            Self::Kafka => "Reading from Kafka",
            Self::Duraton => "Reaching Duraton",
            Self::Events => "Making events",
            Self::Registry => "The schema registry",
            Self::Poison => "Poison records",
            Self::Retries => "Retries",
            Self::Commits => "Commits and stopping",
            Self::Speed => "Speed",
            Self::Admin => "The listener",
            Self::Logs => "Logs",
        }
    }
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        self.flag == other.flag
    }
}

impl Setting {
    pub fn variable(&self) -> String {
        let after_flag =
            || VARIABLE_PREFIX.to_owned() + &self.flag.to_uppercase().replace('-', "_");
        self.shared_variable.map_or_else(after_flag, str::to_owned)
    }

    pub fn takes_value(&self) -> bool {
        !matches!(self.kind, Kind::Switch | Kind::Count)
    }

    pub fn takes_one_value(&self) -> bool {
        matches!(self.kind, Kind::Text | Kind::Number | Kind::Path)
    }

    /// The default, as the long help and the manual give it.
    pub fn default_text(&self) -> Option<String> {
        let beside = self.default_beside.map(|(text, other)| (text, other.flag));
        let beside = beside.map(|(text, flag)| format!(", or {text} with --{flag}"));
        Some(format!("{}{}", self.default?, beside.unwrap_or_default()))
    }

    /// What the help and the manual list under a setting's description.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let suffix = if self.kind == Kind::Properties { "<KEY>" } else { "" };
        let choices = (!self.choices.is_empty()).then(|| ("values", self.choices.join(", ")));
        let default = self.default_text().map(|text| ("default", text));
        let variable = Some(("variable", self.variable() + suffix));
        [choices, default, variable].into_iter().flatten().collect()
    }

    /// Whether a message may repeat this value.
    pub fn may_show(&self, value: &str) -> bool {
        match self.secrecy {
            Secrecy::Public => true,
            Secrecy::Address => !value.contains(['@', '?', '#']),
            Secrecy::Hidden | Secrecy::NoFlag => false,
        }
    }
}

/// The name that messages use: `duraton.retry.min (--retry-min)`.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.key, self.secrecy) {
            (Some(key), Secrecy::NoFlag) => write!(f, "duraton.{key} ({})", self.variable()),
            (Some(key), _) => write!(f, "duraton.{key} (--{})", self.flag),
            (None, _) => write!(f, "--{}", self.flag),
        }
    }
}
