//! `run`: resolves the settings, and starts the connector or says why not.

use log::{Level, warn};

use super::{BAD_USAGE, log_format};
use crate::config::{Resolution, Typed, resolve};
use crate::{kafka, observe};

pub(super) fn run(typed: &Typed) -> u8 {
    let Resolution { config, logging, findings, .. } = resolve(typed, kafka::properties::check);
    let format = log_format(logging.json);
    let Some(config) = config else {
        findings.warnings.iter().for_each(|text| observe::report(format, Level::Warn, text));
        findings.refusals.iter().for_each(|text| observe::report(format, Level::Error, text));
        return BAD_USAGE;
    };
    observe::start_logger(format, &logging.filter);
    findings.warnings.iter().for_each(|text| warn!("{text}"));
    crate::connector::run(config).code()
}
