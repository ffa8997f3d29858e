//! The subcommands, and what they share: their arguments, their setup and their output.

pub(crate) mod arguments;
mod backfill;
mod check;
mod deliveries;
mod demo;
mod explain;
mod find;
mod group;
mod group_offsets;
mod import;
mod offsets;
pub(crate) mod output;
mod pause;
mod preview;
mod reload;
mod reloader;
mod replay;
mod run;
mod setup;
mod skip;
mod status;
mod stretches;

use arguments::Subcommand;
pub use arguments::config_from_arguments;
pub use preview::Input as PreviewInput;

/// In the order of the help. The first runs when none is named.
pub(crate) const ALL: &[Subcommand] = &[
    run::SUBCOMMAND,
    check::SUBCOMMAND,
    preview::SUBCOMMAND,
    offsets::SUBCOMMAND,
    explain::SUBCOMMAND,
    find::SUBCOMMAND,
    status::SUBCOMMAND,
    pause::PAUSE,
    pause::RESUME,
    skip::SUBCOMMAND,
    reload::SUBCOMMAND,
    replay::SUBCOMMAND,
    backfill::SUBCOMMAND,
    import::SUBCOMMAND,
    demo::SUBCOMMAND,
];
