//! Probes the schema registry with the request that a record would cause.

use super::sheet::{Outcome, Sheet, Status};
use crate::config::Config;
use crate::duraton::Registry;

const NAME: &str = "schema registry";

pub(super) fn plan(config: &Config) -> Vec<String> {
    config.schema_registry.iter().map(|_| NAME.to_owned()).collect()
}

pub(super) fn probe(config: &Config, sheet: &Sheet) {
    let Some(settings) = &config.schema_registry else { return };
    sheet.begin(NAME, "check duraton.schemaRegistry.url (--schema-registry) and the network");
    let outcome = match Registry::new(settings, config.backoff).map(|client| client.probe()) {
        Err(mistake) => Outcome::fail(mistake).remedy("mend the registry's settings"),
        Ok(Ok(())) if settings.login.is_some() => {
            Outcome::ok("it answers, and the credentials are accepted")
        }
        Ok(Ok(())) => Outcome::ok("it answers, with no login"),
        Ok(Err(failure)) => {
            // The schema that is asked for may be another team's.
            let known = failure.status == Some(403) && settings.login.is_some();
            let status = if known { Status::Warn } else { Status::Fail };
            Outcome { status, detail: failure.cause, remedy: failure.remedy }
        }
    };
    sheet.put(NAME, outcome);
}
