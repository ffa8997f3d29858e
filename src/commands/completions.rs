//! `completions SHELL`: prints a completion script.

use clap::{Arg, ArgMatches, value_parser};
use clap_complete::Shell;

use super::Subcommand;
use super::command::{NAME, for_completions};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "completions",
    define: |command| {
        let shell = Arg::new("shell").value_name("SHELL").value_parser(value_parser!(Shell));
        command.about("Print completions for a shell").arg(shell.required(true))
    },
    takes_settings: false,
    run: |matches, _| run(matches),
};

fn run(matches: &ArgMatches) -> u8 {
    let shell = *matches.get_one::<Shell>("shell").expect("the parser requires it");
    // The generator panics when a write fails, so it never sees stdout.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut for_completions(), NAME, &mut script);
    // For bash it spells a hyphenated program's name in two ways, so nothing after a subcommand
    // would complete.
    let script =
        String::from_utf8_lossy(&script).replace("duraton__subcmd__kafka", "duraton__kafka");
    super::print(script.as_bytes())
}
