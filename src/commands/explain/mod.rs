//! `explain`: says what became of one record, from what Kafka holds and nothing else.

mod copies;
mod evidence;
mod output;
mod verdict;

use std::num::NonZeroU32;

use clap::{Arg, ArgMatches};
use log::error;

use super::arguments::{Subcommand, json};
use super::group_offsets::Clients;
use super::output::{BAD_USAGE, FATAL};
use super::setup::{self, ClientWarnings};
use crate::config::{Needs, Typed};
use crate::record::{Offset, Selector};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "explain",
    define: |command| {
        let record = Arg::new("record")
            .value_name("TOPIC:PARTITION:OFFSET")
            .required(true)
            .help("The record, as in orders:0:42");
        let limit = Arg::new("search-limit")
            .long("search-limit")
            .value_name("COUNT")
            .default_value("200000")
            .allow_negative_numbers(true)
            .help("Records of the poison topic to search");
        command.about("Say what became of one record").args([record, limit, json()])
    },
    takes_settings: true,
    run: |matches, typed| Ok(run(matches, typed)),
};

fn run(matches: &ArgMatches, typed: &Typed) -> u8 {
    let text = |id| matches.get_one::<String>(id).map_or("", String::as_str);
    let place = coordinates(text("record"));
    let limit = (text("search-limit").parse::<NonZeroU32>())
        .map_err(|_| "--search-limit takes a whole number of records, from 1 up".to_owned());

    let mut tools = None;
    let resolution = setup::begin(typed, Needs::Nothing, ClientWarnings::OnlyIfVerbose, |config| {
        let unfit = setup::shaper(config).map(|shaper| tools = Some(shaper)).err();
        [place.clone().err(), limit.clone().err(), unfit].into_iter().flatten().collect()
    });
    let (Some(config), Some(shaper), Ok((selector, offset)), Ok(limit)) =
        (resolution.config, tools, place, limit)
    else {
        return BAD_USAGE;
    };
    let gathered = Clients::new(&config).map_err(|problem| (BAD_USAGE, problem)).and_then(|it| {
        evidence::gather(&config, &it, &shaper, &selector, offset, limit.get())
            .map_err(|problem| (FATAL, problem))
    });
    match gathered {
        Ok(evidence) => {
            let finding = verdict::judge(&config, &evidence);
            output::show(&config, &evidence, &finding, matches.get_flag("json"))
        }
        Err((status, problem)) => {
            error!("{problem}");
            status
        }
    }
}

fn coordinates(text: &str) -> Result<(Selector, Offset), String> {
    let read = || {
        let (partition, offset) = text.trim().rsplit_once(':')?;
        let selector = partition.parse::<Selector>().ok().filter(|it| it.partition.is_some())?;
        Some((selector, Offset(offset.parse().ok().filter(|offset| *offset >= 0)?)))
    };
    read().ok_or_else(|| {
        "name the record as TOPIC:PARTITION:OFFSET, with numbers from 0 up, as in orders:0:42"
            .into()
    })
}
