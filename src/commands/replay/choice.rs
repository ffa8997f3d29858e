//! Which copies a replay takes.

use std::collections::BTreeSet;

use clap::ArgMatches;
use jiff::Timestamp;

use crate::commands::group_offsets::leaves_out;
use crate::config::Source;
use crate::kafka::provenance::{self, Provenance};
use crate::record::{Header, Record};

pub(super) struct Choice {
    /// Empty means any. `None` stands for a record that never became a request.
    statuses: BTreeSet<Option<u16>>,
    /// Epoch milliseconds, the first included and the second not.
    pub since: Option<i64>,
    until: Option<i64>,
}

/// Why a record of the poison topic is passed over.
#[derive(Clone, Copy)]
pub(super) enum Skip {
    OtherTime,
    OtherSource,
    OtherStatus,
    NotACopy,
}

impl Choice {
    /// The error has every refusal.
    pub(super) fn parse(matches: &ArgMatches) -> Result<Self, Vec<String>> {
        let mut refusals = Vec::new();
        let lists = matches.get_many::<String>("status").into_iter().flatten();
        let statuses: Option<_> = lists.flat_map(|list| list.split(',')).map(status).collect();
        if statuses.is_none() {
            refusals.push(
                "--status takes codes from 400 to 499, and none for a record that was never sent, \
                 as in 400,422,none"
                    .to_owned(),
            );
        }
        let [since, until] = ["since", "until"].map(|flag| {
            let time = matches.get_one::<String>(flag)?.trim().parse::<Timestamp>();
            if time.is_err() {
                refusals.push(format!(
                    "--{flag} takes an RFC 3339 time with its zone, such as 2026-01-31T09:00:00Z"
                ));
            }
            Some(time.ok()?.as_millisecond())
        });
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            refusals.push("--since must not be later than --until".into());
        }
        match statuses {
            Some(statuses) if refusals.is_empty() => Ok(Self { statuses, since, until }),
            _ => Err(refusals),
        }
    }

    pub(super) fn judge(
        &self,
        source: &Source,
        copy: &Record,
        headers: &[Header],
    ) -> Result<Provenance, Skip> {
        let time = made_at(copy);
        if self.since.is_some_and(|since| time < since) || self.until.is_some_and(|end| time >= end)
        {
            return Err(Skip::OtherTime);
        }
        let origin = provenance::read(headers).ok_or(Skip::NotACopy)?;
        if leaves_out(source, &origin.partition) {
            return Err(Skip::OtherSource);
        }
        if !self.statuses.is_empty() && !self.statuses.contains(&origin.status) {
            return Err(Skip::OtherStatus);
        }
        Ok(origin)
    }
}

/// A copy with no timestamp counts as made at the epoch, which a `--since` can still name.
pub(super) fn made_at(copy: &Record) -> i64 {
    copy.timestamp.max(0)
}

fn status(text: &str) -> Option<Option<u16>> {
    match text.trim() {
        "none" => Some(None),
        code => code.parse().ok().filter(|code| (400..500).contains(code)).map(Some),
    }
}
