//! `run`: starts the connector, or says why not.

use super::setup::{self, Chatter};
use super::{BAD_USAGE, Subcommand};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "run",
    define: |command| command.about("Run the connector (the default)"),
    takes_settings: true,
    run: |_, typed| match setup::begin(typed, Chatter::Logged, |_| Vec::new()).config {
        Some(config) => crate::connector::run(config).code(),
        None => BAD_USAGE,
    },
};
