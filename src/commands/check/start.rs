//! Probes where a start would begin, and who is in the group already.

use super::sheet::{Outcome, Sheet};
use super::{counted, some_of};
use crate::config::Config;
use crate::engine::{StartPlan, Survey};
use crate::kafka::{Consumer, KafkaError};

const START: &str = "start";

pub(super) fn plan() -> Vec<String> {
    vec![START.into()]
}

pub(super) fn probe(config: &Config, client: &Consumer, sheet: &Sheet) {
    let outcome = sheet.ask(START, || start(config, client));
    sheet.put(START, outcome.unwrap_or_else(|error| (&error).into()));
}

fn start(config: &Config, client: &Consumer) -> Result<Outcome, KafkaError> {
    let survey = Survey::take(&config.engine.clone(), client)?;
    let plan = StartPlan::find(&config.engine.clone(), client, &survey)?;
    let members =
        match config.engine.source.group().map(|group| client.members(group)).transpose()? {
            None => String::new(),
            Some(none) if none.is_empty() => "; the group has no members".into(),
            Some(all) => {
                format!("; the group has {}: {}", counted(all.len(), "member"), some_of(&all))
            }
        };
    if let Some(problem) = plan.lacks_commits(&config.engine.clone(), &survey) {
        return Ok(Outcome::fail(format!("{problem}{members}")).remedy(StartPlan::REMEDY));
    }
    let start = plan.describe(&config.engine.clone(), client).unwrap_or_else(|| {
        match survey.partitions.len() {
            0 => "there is no partition to read yet".into(),
            count => format!("goes on from the commits of {}", counted(count, "partition")),
        }
    });
    Ok(Outcome::ok(format!("{start}{members}")))
}
