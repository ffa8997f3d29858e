//! Reads one setting at a time out of what was typed, and words what the user is told of it:
//! refusals, warnings, and the list of the settings in force. None of them holds a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::catalogue;
use super::secrets::Live;
use super::setting::{Kind, Secrecy, Setting, VARIABLE_PREFIX};
use super::settings::{ALL, ASSIGN, BROKERS, PROPERTY, TOPICS};
use super::typed::{Given, Layer, Origin, Typed, TypedRoute};
use super::values::{self, Parsed};

/// A file with this many mistakes is likely the wrong file, and each costs a search for advice.
const MOST_REFUSALS: usize = 50;

/// What was wrong, gathered so that one run reports all of it. Each entry is a whole message.
#[derive(Debug, Default)]
pub struct Findings {
    /// Any of these stops the start.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
}

/// Whether a file has drawn so many refusals that the rest of it is not worth reading.
pub(super) fn is_enough(refusals: &[String]) -> bool {
    refusals.len() >= MOST_REFUSALS
}

/// The last refusal of a file that is not read to its end.
pub(super) fn given_up(path: &Path) -> String {
    format!("{} has too many mistakes to list; check that it is the right file", path.display())
}

/// A method returns `None`, or leaves an item out, when the setting is unset or it has recorded a
/// refusal. Callers read on regardless, so that every problem is found.
pub(super) struct Reader<'a> {
    pub typed: &'a Typed,
    pub findings: Findings,
    /// The name of the route that `typed` is of, where the config lists routes.
    pub route: Option<&'a str>,
}

impl<'a> Reader<'a> {
    /// `findings` are those of the files that `typed` was filled from.
    pub fn new(typed: &'a Typed, mut findings: Findings) -> Self {
        findings.warnings.splice(..0, [stray_warnings(typed), replaced_lists(typed)].concat());
        Self { typed, findings, route: None }
    }

    pub fn refuse(&mut self, message: String) {
        let properties = self.typed.all(&PROPERTY).iter();
        let message = properties.filter(|given| given.referenced).fold(message, without_value);
        if !self.findings.refusals.contains(&message) {
            self.findings.refusals.push(message);
        }
    }

    /// The two Kafka clients mostly share their properties, and so would say the same twice.
    pub fn warn(&mut self, message: String) {
        if !self.findings.warnings.contains(&message) {
            self.findings.warnings.push(message);
        }
    }

    pub fn layer(&self, setting: &Setting) -> Layer {
        self.typed.effective(setting).first().map_or(Layer::Default, |given| given.layer)
    }

    pub fn is_given(&self, setting: &Setting) -> bool {
        self.layer(setting) > Layer::Default
    }

    /// Whether it is given for this route alone, and not as a default that others may have a use for.
    pub fn is_own(&self, setting: &Setting) -> bool {
        self.is_given(setting) && (self.route.is_none() || self.layer(setting) >= Layer::Route(0))
    }

    /// `duraton.retry.min (--retry-min) is '2s' from the command line`
    pub fn describe(&self, setting: &Setting) -> String {
        let effective = self.typed.effective(setting);
        let texts: Vec<_> = effective.iter().map(|given| given.text.to_string_lossy()).collect();
        match effective.first() {
            Some(given) => {
                let shown = effective.iter().all(|given| given.may_show(setting));
                statement(setting, "is", shown.then_some(&texts.join(", ")), &given.origin)
            }
            None => format!("{setting} is not set"),
        }
    }

    /// Refuses a setting's value as a whole.
    pub fn refuse_value(&mut self, setting: &Setting, why: &str) {
        self.refuse(format!("{}: {why}", self.describe(setting)));
    }

    /// Refuses two values that can't go together.
    pub fn refuse_both(&mut self, one: &Setting, other: &Setting, why: &str) {
        self.refuse(format!("{} and {}: {why}", self.describe(one), self.describe(other)));
    }

    pub fn first_given<'s>(&self, settings: &[&'s Setting]) -> Option<&'s Setting> {
        settings.iter().copied().find(|setting| self.is_given(setting))
    }

    fn text<'g>(&mut self, setting: &Setting, given: &'g Given) -> Option<&'g str> {
        if self.typed.refused.contains(setting.flag) {
            return None;
        }
        let text = given.text.to_str();
        if text.is_none() {
            self.refuse_value(setting, "that is not valid UTF-8; retype it, or check the locale");
        }
        text
    }

    pub fn one<T>(&mut self, setting: &Setting, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        let given = self.typed.effective(setting).pop()?;
        let parsed = parse(self.text(setting, &given)?);
        parsed.map_err(|why| self.refuse_value(setting, &why)).ok()
    }

    /// A setting's value, which follows the files that it refers to.
    pub fn live(&mut self, setting: &Setting) -> Option<Live> {
        let given = self.typed.effective(setting).pop()?;
        let text = self.text(setting, &given)?;
        Some(given.live.clone().unwrap_or_else(|| Live::fixed(text)))
    }

    pub fn switch(&mut self, setting: &Setting) -> bool {
        self.one(setting, values::switch).unwrap_or(false)
    }

    /// `meanings` pairs up with the setting's choices.
    pub fn choice<T: Copy>(&mut self, setting: &Setting, meanings: &[T]) -> Option<T> {
        assert_eq!(setting.choices.len(), meanings.len(), "{setting}");
        self.one(setting, |text| {
            let at = setting.choices.iter().position(|choice| *choice == text.trim());
            at.map(|at| meanings[at]).ok_or_else(|| {
                let hint = nearest(text, setting.choices).map(|c| format!("; did you mean {c}?"));
                format!("use one of {}{}", setting.choices.join(", "), hint.unwrap_or_default())
            })
        })
    }

    /// The good items of a list or of a repeated flag.
    pub fn many<T>(&mut self, setting: &Setting, parse: impl Fn(&str) -> Parsed<T>) -> Vec<T> {
        self.many_with_origins(setting, |item, _| parse(item))
    }

    pub fn many_with_origins<T>(
        &mut self,
        setting: &Setting,
        parse: impl Fn(&str, &Origin) -> Parsed<T>,
    ) -> Vec<T> {
        let mut good = Vec::new();
        for given in self.typed.effective(setting) {
            if self.text(setting, &given).is_none() {
                continue;
            }
            let items = given.items(setting);
            if items.is_empty() {
                self.refuse_value(setting, "that names nothing; give a value, or leave it unset");
            }
            for item in items {
                match parse(item, &given.origin) {
                    Ok(value) => good.push(value),
                    Err(why) => {
                        // A comma in a password would otherwise expose the piece before it.
                        let shown = given.may_show(setting).then_some(item);
                        let subject = statement(setting, "has", shown, &given.origin);
                        self.refuse(format!("{subject}: {why}"));
                    }
                }
            }
        }
        good
    }
}

/// A property that is no secret by its name may still hold one that a reference brought in.
fn without_value(message: String, property: &Given) -> String {
    let text = property.text.to_string_lossy();
    let value = text.split_once('=').unwrap_or_default().1;
    if !message.starts_with("kafka.") || !message.contains(&property.origin.to_string()) {
        return message;
    }
    let message = message.replace(&quoted(value), "a hidden value");
    // librdkafka repeats the value, or the one item of a list that it doesn't know.
    let pieces = value.split(',').map(str::trim).chain([value]);
    pieces.fold(message, |message, piece| message.replace(&format!("\"{piece}\""), "[hidden]"))
}

fn statement(setting: &Setting, verb: &str, shown: Option<&str>, origin: &Origin) -> String {
    format!("{setting} {verb} {} {origin}", shown.map_or("a hidden value".into(), quoted))
}

/// The candidate that `typed` is most likely a misspelling of, if any is close.
pub fn nearest<T: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let fold = |text: &str| text.to_lowercase().replace(['_', '-'], ".");
    let typed = fold(typed);
    candidates
        .into_iter()
        // Comparing takes time and memory for each pair of characters.
        .filter(|name| typed.len() <= 8 * name.as_ref().len())
        .map(|name| (strsim::normalized_damerau_levenshtein(&typed, &fold(name.as_ref())), name))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// A value as a message shows it, cut short so that the remedy stays in sight.
pub(super) fn quoted(value: &str) -> String {
    match value.char_indices().nth(120) {
        Some((end, _)) => format!("'{}...'", &value[..end]),
        None => format!("'{value}'"),
    }
}

/// A warning for each list that loses items to a stronger layer. Whoever names brokers or
/// topics means those alone, while a filter or a header is as likely meant to be one more.
pub(super) fn replaced_lists(typed: &Typed) -> Vec<String> {
    let adds_up = |setting: &&&Setting| {
        matches!(setting.kind, Kind::List | Kind::Repeated)
            && ![&BROKERS, &TOPICS, &ASSIGN].iter().any(|chooser| chooser.flag == setting.flag)
    };
    let warning = |setting: &&Setting| {
        let winners = typed.effective(setting);
        let kept: BTreeSet<_> = winners.iter().flat_map(|it| it.items(setting)).collect();
        let is_lost = |it: &&Given| it.items(setting).iter().any(|item| !kept.contains(item));
        // To replace another file's list is what a later file is for.
        let winner = winners.first().filter(|it| !it.is_from_config_file())?;
        let lost = typed.all(setting).iter().filter(is_lost).max_by_key(|it| it.layer)?;
        Some(format!(
            "{setting} {} replaces the whole list {}, which is ignored; give all of the \
             items in one place",
            winner.origin, lost.origin
        ))
    };
    ALL.iter().filter(adds_up).filter_map(warning).collect()
}

/// These are no refusal: Kubernetes makes such variables for a service of our name.
fn stray_warnings(typed: &Typed) -> Vec<String> {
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
    typed.strays.iter().map(advise).collect()
}

const HIDDEN: &str = "[hidden]";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effective {
    /// `duraton.retry.min`, `kafka.client.id`, or the flag of a setting that has no key.
    pub key: String,
    pub value: String,
    /// Reads on from the value: `by default`, `from the command line`.
    pub origin: String,
}

/// The settings in force and where each came from, in a form that is safe to print.
pub(super) fn effective(typed: &Typed) -> Vec<Effective> {
    let settings = ALL.iter().filter(|setting| setting.kind != Kind::Properties);
    let mut list: Vec<_> = settings.filter_map(|setting| of_setting(typed, setting)).collect();
    list.extend(properties(typed));
    list
}

/// What a route has of its own, after a line for its name.
pub(super) fn effective_in(route: &TypedRoute, typed: &Typed) -> Vec<Effective> {
    let prefix = format!("duraton.routes[{}].", route.name);
    let name = Effective {
        key: format!("{prefix}name"),
        value: route.name.clone(),
        origin: route.origin.to_string(),
    };
    let own = ALL.iter().filter_map(|setting| {
        let is_own = typed.all(setting).iter().any(|given| given.layer >= Layer::Route(0));
        let emptied =
            route.sections.iter().any(|it| it.given.get(setting.flag).is_some_and(Vec::is_empty));
        let key = format!("{prefix}{}", setting.key?);
        match of_setting(typed, setting) {
            Some(effective) => is_own.then_some(Effective { key, ..effective }),
            None => emptied.then(|| Effective { key, value: "[]".into(), ..name.clone() }),
        }
    });
    [name.clone()].into_iter().chain(own).collect()
}

fn of_setting(typed: &Typed, setting: &Setting) -> Option<Effective> {
    let givens = typed.effective(setting);
    let values: Vec<_> = givens.iter().map(|given| masked(setting, given)).collect();
    // A map may have its items from several files.
    let files = givens.chunk_by(|a, b| match (&a.origin, &b.origin) {
        (Origin::ConfigFile { path: a, .. }, Origin::ConfigFile { path: b, .. }) => a == b,
        (a, b) => a == b,
    });
    let origins = files.map(|same| same[0].origin.to_string());
    Some(Effective {
        key: setting.key.map_or_else(|| setting.to_string(), |key| format!("duraton.{key}")),
        value: values.join(", "),
        origin: origins.reduce(|first, second| format!("{first} and {second}"))?,
    })
}

fn masked(setting: &Setting, given: &Given) -> String {
    let text = given.text.to_string_lossy();
    if given.may_show(setting) {
        text.into_owned()
    } else if setting.secrecy == Secrecy::Address && !given.referenced {
        bare_address(&text)
    } else {
        HIDDEN.into()
    }
}

fn bare_address(text: &str) -> String {
    let is_scheme = |scheme: &str| scheme.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let scheme = text.split_once("://").filter(|(scheme, _)| is_scheme(scheme));
    let (scheme, rest) = text.split_at(scheme.map_or(0, |(scheme, _)| scheme.len() + 3));
    let (address, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    // Either a password holds a `?` or the query holds an `@`, and there is no telling which.
    if query.contains('@') {
        return HIDDEN.into();
    }
    format!("{scheme}{}", address.rsplit('@').next().unwrap_or_default())
}

fn properties(typed: &Typed) -> impl Iterator<Item = Effective> {
    let mut givens: Vec<_> = typed.all(&PROPERTY).iter().collect();
    givens.sort_by_key(|given| given.layer);
    let mut winners: BTreeMap<(&str, &str), (Layer, Effective)> = BTreeMap::new();
    for given in givens {
        let Some((key, value)) = given.property() else { continue };
        let (client, bare) = catalogue::split_client(key);
        let Some(name) = catalogue::canonical(bare) else { continue };
        let value = match value {
            _ if given.referenced || catalogue::is_secret(name) => HIDDEN.into(),
            url if url.contains("://") => bare_address(url),
            value => value.to_owned(),
        };
        let layer = given.layer;
        if client.is_empty() {
            // A value for both clients beats one for a single client from a weaker layer.
            winners.retain(|(other, _), (old, _)| *other != name || *old == layer);
        }
        let origin = given.origin.to_string();
        winners.insert(
            (name, client),
            (layer, Effective { key: format!("kafka.{key}"), value, origin }),
        );
    }
    winners.into_values().map(|(_, effective)| effective)
}
