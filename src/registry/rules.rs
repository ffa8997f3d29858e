//! The rules of Confluent's data contracts. None is run here, so a schema is of use only if its
//! records are right without them.

use serde::Deserialize;

/// Migration rules are left out: they run only for a reader that wants another version than the
/// writer's.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RuleSet {
    domain_rules: Option<Vec<Rule>>,
    /// These work on the serialized bytes.
    encoding_rules: Option<Vec<Rule>>,
    enable_at: Option<String>,
}

#[derive(Deserialize)]
struct Rule {
    name: Option<String>,
    kind: Option<String>,
    mode: Option<String>,
    #[serde(rename = "type")]
    executor: Option<String>,
    disabled: Option<bool>,
}

impl RuleSet {
    /// Gives a warning if there is cause, or why the schema can't be used.
    pub(super) fn judge(&self, quote: &dyn Fn(&str) -> String) -> Result<Option<String>, String> {
        if self.enable_at.as_deref() == Some("NONE") {
            return Ok(None);
        }
        let domain = self.domain_rules.iter().flatten().map(|rule| (rule, false));
        let encoding = self.encoding_rules.iter().flatten().map(|rule| (rule, true));
        let mut warning = None;
        for (rule, encodes) in domain.chain(encoding).filter(|it| it.0.disabled != Some(true)) {
            let executor = rule.executor.as_deref().unwrap_or("no type");
            let does = |what| {
                let (name, executor) =
                    (quote(rule.name.as_deref().unwrap_or("?")), quote(executor));
                format!(
                    "its rule set has the rule {name} ({executor}), which {what}, and the connector runs no rules"
                )
            };
            let on_reading = rule.mode.as_deref() != Some("WRITE");
            if rule.kind.as_deref() == Some("CONDITION") {
                warning = warning.or_else(|| on_reading.then(|| does("has readers check records")));
            } else if executor.to_ascii_uppercase().contains("ENCRYPT") {
                return Err(does("encrypts data"));
            } else if on_reading || encodes {
                return Err(does("changes what a reader gets"));
            }
        }
        Ok(warning)
    }
}
