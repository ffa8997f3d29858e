//! `offsets`: shows a group's commits, and moves them.

mod plan;
mod reset;
mod show;

use clap::{Arg, ArgMatches, Command};
use log::error;

use super::arguments::{Subcommand, json, switch};
use super::group_offsets::Clients;
use super::output::{BAD_USAGE, FATAL};
use super::setup::{self, ClientWarnings};
use crate::config::settings::GROUP;
use crate::config::{Config, Needs, Typed};
use crate::record::Selector;
use plan::Target;

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "offsets",
    define,
    takes_settings: true,
    run: |matches, typed| {
        run(matches, typed).map_err(|Stop(status, problem)| {
            error!("{problem}");
            status
        })
    },
};

/// An exit status, and its cause.
struct Stop(u8, String);

impl From<String> for Stop {
    fn from(problem: String) -> Self {
        Self(FATAL, problem)
    }
}

/// What both subcommands work with.
struct Job<'a> {
    config: &'a Config,
    group: &'a str,
    selector: Selector,
    clients: Clients,
    as_json: bool,
}

fn define(command: Command) -> Command {
    let selector = Arg::new("selector")
        .value_name("TOPIC[:P]")
        .help("Only this topic or partition [default: the settings' topics, or else the group's]");
    let to = Arg::new("to")
        .long("to")
        .value_name("WHERE")
        .required(true)
        .allow_negative_numbers(true)
        .help("earliest, latest, the next offset to read, or an RFC 3339 time");
    let show = Command::new("show")
        .about("Show each partition's commit, end and lag, and the age of its next record")
        .args([selector.clone(), json()]);
    let reset = Command::new("reset")
        .about("Move a stopped group's commits; only prints the plan without --execute")
        .args([selector, to, switch("execute", "Carry the plan out"), json()]);
    command
        .about("Show the group's offsets, or reset them")
        .subcommand_required(true)
        .disable_help_subcommand(true)
        .subcommands([show, reset])
}

fn run(matches: &ArgMatches, typed: &Typed) -> Result<u8, Stop> {
    let Some((name, matches)) = matches.subcommand() else { return Ok(BAD_USAGE) };
    let text = |id| matches.get_one::<String>(id);
    let selector = text("selector").map_or(Ok(Selector::default()), |text| text.parse());
    let target = (name == "reset").then(|| text("to")).flatten();
    let target = target.map(|text| text.parse::<Target>()).transpose();

    let resolution = setup::begin(typed, Needs::Nothing, ClientWarnings::OnlyIfVerbose, |config| {
        let no_group = config.engine.source.group().is_none().then(|| {
            format!("offsets belong to a consumer group, and --assign keeps none: set {GROUP}")
        });
        [selector.clone().err(), target.clone().err(), no_group].into_iter().flatten().collect()
    });
    let (Some(config), Ok(selector), Ok(target)) = (&resolution.config, selector, target) else {
        return Ok(BAD_USAGE);
    };
    let job = Job {
        config,
        group: config.engine.source.group().unwrap_or_default(),
        selector,
        clients: Clients::new(config).map_err(|problem| Stop(BAD_USAGE, problem))?,
        as_json: matches.get_flag("json"),
    };
    match target {
        Some(target) => reset::run(&job, target, matches.get_flag("execute")),
        None => show::run(&job),
    }
}
