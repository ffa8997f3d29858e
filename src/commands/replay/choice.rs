//! Which of a poison topic's records a replay takes.

use std::collections::BTreeSet;

use clap::ArgMatches;

use crate::commands::group_offsets::leaves_out;
use crate::config::{self, Source, TIME_FORMS};
use crate::kafka::provenance::{self, Provenance};
use crate::record::{Header, Record};

pub(super) struct Choice {
    /// Empty means any. `None` stands for a record that never became a request.
    statuses: BTreeSet<Option<u16>>,
    /// The Connect sinks whose dead letters are taken. Empty means the group's.
    sinks: BTreeSet<String>,
    /// Epoch milliseconds, the first included and the second not.
    pub since: Option<i64>,
    until: Option<i64>,
}

/// Why a record of the poison topic is left out.
pub(super) enum LeftOut {
    OtherTime,
    OtherSource,
    OtherSink(String),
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
            let time = config::time(matches.get_one::<String>(flag)?);
            if time.is_none() {
                refusals.push(format!("--{flag} takes {TIME_FORMS}"));
            }
            time
        });
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            refusals.push("--since must not be later than --until".into());
        }
        let sinks = matches.get_many::<String>("sink").into_iter().flatten().cloned().collect();
        match statuses {
            Some(statuses) if refusals.is_empty() => Ok(Self { statuses, sinks, since, until }),
            _ => Err(refusals),
        }
    }

    pub(super) fn names_sinks(&self) -> bool {
        !self.sinks.is_empty()
    }

    pub(super) fn judge(
        &self,
        source: &Source,
        copy: &Record,
        headers: &[Header],
    ) -> Result<Provenance, LeftOut> {
        let time = made_at(copy);
        if self.since.is_some_and(|since| time < since) || self.until.is_some_and(|end| time >= end)
        {
            return Err(LeftOut::OtherTime);
        }
        let origin = provenance::read(headers, copy.timestamp).ok_or(LeftOut::NotACopy)?;
        if leaves_out(source, &origin.partition) {
            return Err(LeftOut::OtherSource);
        }
        let other_sink = match self.sinks.is_empty() {
            true => origin.other_sink(source.group()),
            false => origin.sink.as_deref().filter(|sink| !self.sinks.contains(*sink)),
        };
        if let Some(sink) = other_sink {
            return Err(LeftOut::OtherSink(sink.into()));
        }
        if !self.statuses.is_empty() && !self.statuses.contains(&origin.status) {
            return Err(LeftOut::OtherStatus);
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
