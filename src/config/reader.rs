//! Reads one setting at a time out of what was typed, and words the refusals.

use super::Live;
use super::findings::{Findings, nearest, quoted};
use super::setting::Setting;
use super::settings::PROPERTY;
use super::typed::{Given, Layer, Origin, Typed};
use super::values::{self, Parsed};

/// A method returns `None`, or leaves an item out, when the setting is unset or it has recorded a
/// refusal. Callers read on regardless, so that every problem is found.
pub(super) struct Reader<'a> {
    pub typed: &'a Typed,
    pub findings: Findings,
}

impl<'a> Reader<'a> {
    pub fn new(typed: &'a Typed) -> Self {
        let warnings = [typed.stray_warnings(), typed.replaced_lists()].concat();
        let findings = Findings { refusals: Vec::new(), warnings };
        Self { typed, findings }
    }

    pub fn refuse(&mut self, message: String) {
        let properties = self.typed.all(&PROPERTY).iter();
        let message = properties.filter(|given| given.referenced).fold(message, without_value);
        if !self.findings.refusals.contains(&message) {
            self.findings.refusals.push(message);
        }
    }

    pub fn warn(&mut self, message: String) {
        self.findings.warnings.push(message);
    }

    pub fn layer(&self, setting: &Setting) -> Layer {
        self.typed.effective(setting).first().map_or(Layer::Default, |given| given.origin.layer())
    }

    pub fn is_given(&self, setting: &Setting) -> bool {
        self.layer(setting) > Layer::Default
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
                match parse(item) {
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
    if let Some(value) = shown {
        format!("{setting} {verb} {} {origin}", quoted(value))
    } else {
        format!("{setting} {verb} a hidden value {origin}")
    }
}
