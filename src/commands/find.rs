//! `find`: looks through the topics for records, and says of each what `explain` would.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{ArgGroup, ArgMatches};
use crossbeam_channel::Receiver;
use serde_json::json;

use super::arguments::{Subcommand, json, option, route, selected, selector};
use super::deliveries::shapers;
use super::explain::evidence::{AtOffset, Evidence};
use super::explain::{self, evidence};
use super::group_offsets::{Clients, PartitionOffsets};
use super::output::{BAD_USAGE, FATAL, bad_usage, counted, emit, fatal, remark};
use super::run::signals;
use super::setup::{self, ClientWarnings};
use super::stretches::{Bound, between};
use crate::config::{self, Config, Live, Needs, Start, TIME_FORMS, Typed};
use crate::event::{Expression, Outcome, ValueFormat};
use crate::kafka::{Consumer, Headers, Metadata, Scan};
use crate::record::{Offset, Partition, Record, Selector};
use crate::shaper::Shaper;
use crate::telemetry::{self, span};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "find",
    define: |command| {
        let about = "Find records by key or by a condition, and say what became of each";
        command
            .about(about)
            .group(ArgGroup::new("wanted").args(["key", "where"]).required(true))
            .args([
                selector(),
                option("key", "KEY", "Records with this key").allow_hyphen_values(true),
                option("where", "JQ", "Records for which this jq expression is true"),
                option("since", "TIME", "From this time on, or as 2h ago"),
                option("until", "TIME", "Up to this time"),
                option("count", "COUNT", "Stop after so many matches")
                    .short('n')
                    .default_value("100"),
                route(),
                json(),
            ])
    },
    takes_settings: true,
    run,
};

/// Matches wait to share a pass over the poison topic, until they are so many, so large or so old.
const BATCH: (usize, usize, Duration) = (1_000, 8 << 20, Duration::from_secs(2));

/// The other commands read a few records, and keep the queues short.
const FOR_LONG_READS: [(&str, &str); 3] = [
    ("queued.min.messages", "8192"),
    ("queued.max.messages.kbytes", "2048"),
    ("fetch.queue.backoff.ms", "1"),
];

struct Query {
    selector: Selector,
    /// With `--key`, what can be compared as bytes.
    key: Option<String>,
    condition: Expression,
    bounds: [Bound; 2],
    most: usize,
}

impl Query {
    fn parse(own: &ArgMatches) -> Result<Self, String> {
        let text = |id| own.get_one::<String>(id);
        let condition = match text("key").map(|key| json!(key)) {
            Some(key) => {
                let jq = format!(
                    ".key as $key | $key == {key} or $key == ({key} | try fromjson catch {key})"
                );
                Expression::compile("--key", &jq).map_err(|_| "--key is too long".to_owned())?
            }
            None => Expression::compile("--where", text("where").map_or("", |it| it))
                .map_err(|why| format!("--where: {why}"))?,
        };
        let bound = |flag, otherwise| match text(flag).map(|text| config::time(text)) {
            None => Ok(Bound::All(otherwise)),
            Some(Some(millis)) => Ok(Bound::All(Start::Time(millis.max(0)))),
            Some(None) => Err(format!("--{flag} takes {TIME_FORMS}")),
        };
        let bounds = [bound("since", Start::Earliest)?, bound("until", Start::Latest)?];
        if matches!(bounds, [Bound::All(Start::Time(since)), Bound::All(Start::Time(until))] if since > until)
        {
            return Err("--since must not be later than --until".into());
        }
        let most = text("count").and_then(|it| it.trim().parse::<NonZeroUsize>().ok());
        let most = most.ok_or("--count takes a whole number from 1 up")?.get();
        Ok(Self { selector: selected(own)?, key: text("key").cloned(), condition, bounds, most })
    }
}

fn run(own: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let (query, mut tools) = (Query::parse(own), None);
    let resolution = setup::begin(
        &setup::with_routes(typed, own),
        Needs::Nothing,
        ClientWarnings::OnlyIfVerbose,
        |config| {
            let unfit = shapers(config).map(|shapers| tools = Some(shapers)).err();
            query.as_ref().err().cloned().into_iter().chain(unfit).collect()
        },
    );
    let (Some(config), Some(shapers), Ok(query)) = (resolution.config, tools, query) else {
        return Err(BAD_USAGE);
    };
    let clients = Clients::new(&config).map_err(bad_usage)?;
    let logs = clients.chosen(&config, &query.selector).map_err(fatal)?;
    let (batch, firsts, unjudged) = Default::default();
    let mut search = Search {
        config: &config,
        clients: &clients,
        shapers: &shapers,
        query: &query,
        as_json: own.get_flag("json"),
        read: 0,
        found: 0,
        lacked_schema: false,
        held_back: Vec::new(),
        unjudged,
        batch,
        batch_bytes: 0,
        printed_at: Instant::now(),
        firsts,
    };
    let began = Instant::now();
    let ending = search.run(&logs, &signals());
    telemetry::progress().finish_and_clear();
    search.print()?;
    let Search { read, found, unjudged: (unjudged, why), lacked_schema, held_back, .. } = search;
    let (matches, took) = (if found == 1 { "match" } else { "matches" }, span(began.elapsed()));
    remark(&format!("{found} {matches} in {}, read in {took}.", counted(read, "record")));
    if let Some(why) = why {
        remark(&format!(
            "{} could not be judged, and may match too. The first was {why}.",
            counted(unjudged, "record")
        ));
    }
    held_back.iter().for_each(|note| remark(&format!("{note} Those were not searched.")));
    match ending {
        Ok(()) => Ok(if lacked_schema { FATAL } else { 0 }),
        Err(Cut::Count) => {
            remark(
                "The search was cut short at that count, and there may be more. Raise -n, or narrow it with --since.",
            );
            Ok(0)
        }
        Err(Cut::Signal) => {
            Err(fatal("the search was cut short by a signal, and there may be more".into()))
        }
        Err(Cut::Failed(why)) => Err(fatal(format!("the search was cut short: {why}"))),
        Err(Cut::Unprinted(status)) => Err(status.min(FATAL)),
    }
}

/// Why the search ended early.
enum Cut {
    Count,
    Signal,
    Failed(String),
    Unprinted(u8),
}

struct Search<'a> {
    config: &'a Config,
    clients: &'a Clients,
    shapers: &'a [Shaper],
    query: &'a Query,
    as_json: bool,
    read: u64,
    found: usize,
    /// How many records the condition failed on, and the first with its reason.
    unjudged: (u64, Option<String>),
    /// Some of those failed for lack of a schema, and might not another time.
    lacked_schema: bool,
    held_back: Vec<String>,
    batch: Vec<Evidence>,
    batch_bytes: usize,
    printed_at: Instant,
    /// The next record that the group would get from each partition.
    firsts: BTreeMap<Partition, Option<Offset>>,
}

impl Search<'_> {
    fn run(&mut self, logs: &[PartitionOffsets], stop: &Receiver<()>) -> Result<(), Cut> {
        let ranges = between(&self.clients.committed, logs, self.query.bounds.each_ref())
            .map_err(Cut::Failed)?;
        self.held_back
            .extend(logs.iter().zip(&ranges).filter_map(|(log, range)| log.held_back(range.end)));
        let bar = telemetry::progress_as("[{bar:24}] {pos}/{len}, {wide_msg}");
        bar.set_length(ranges.iter().map(|range| range.end.0.abs_diff(range.start.0)).sum());
        let mut cluster = self.config.cluster.clone();
        for (name, value) in FOR_LONG_READS {
            cluster.consumer.entry(name.into()).or_insert(Live::fixed(value));
        }
        let (client, _) =
            setup::served_with_access(&cluster, Consumer::outsider).map_err(Cut::Failed)?;
        _ = client.connect();
        let routed = logs.iter().filter_map(|it| {
            Some((&it.partition, (it, self.config.engine.route_index(&it.partition.topic)?)))
        });
        let routed = BTreeMap::from_iter(routed);
        let stretches = logs.iter().map(|log| log.partition.clone()).zip(ranges);
        let mut drawn_at = Instant::now();
        for read in Scan::new(&client, stretches, Scan::LONG_TIMEOUT) {
            let (record, headers) =
                read.map_err(|it| Cut::Failed(format!("cannot read {}", it.explained())))?;
            if self.found == self.query.most {
                return Err(Cut::Count);
            }
            self.read += 1;
            if let Some(&(log, route)) =
                routed.get(&record.partition).filter(|it| self.matches(it.1, &record, &headers))
            {
                self.take(log, route, record, &headers).map_err(Cut::Failed)?;
            }
            if drawn_at.elapsed() >= Duration::from_millis(100) {
                stop.try_recv().map_or(Ok(()), |()| Err(Cut::Signal))?;
                bar.set_position(self.read);
                bar.set_message(format!("{} found", self.found));
                drawn_at = Instant::now();
            }
            let (most, most_bytes, wait) = BATCH;
            if self.batch.len() >= most
                || self.batch_bytes >= most_bytes
                || drawn_at >= self.printed_at + wait
            {
                self.print().map_err(Cut::Unprinted)?;
            }
        }
        Ok(())
    }

    fn matches(&mut self, route: usize, record: &Record, headers: &Headers) -> bool {
        if let Some(wanted) = &self.query.key
            && self.config.routes[route].shape.key_format == ValueFormat::Text
        {
            let is_its_base64 =
                |key| str::from_utf8(key).is_err() && BASE64_STANDARD.encode(key) == *wanted;
            return record
                .key
                .as_deref()
                .is_some_and(|key| key == wanted.as_bytes() || is_its_base64(key));
        }
        let why = match self.shapers[route]
            .matches(&self.query.condition, record, &|| headers.to_vec())
        {
            Ok(matches) => return matches,
            Err(Outcome::Poison(why)) => why,
            Err(Outcome::Unavailable(failure)) => {
                self.lacked_schema = true;
                failure.to_string()
            }
            Err(_) => return false,
        };
        self.unjudged.0 += 1;
        self.unjudged
            .1
            .get_or_insert_with(|| format!("{}:{}: {why}", record.partition, record.offset));
        false
    }

    fn take(
        &mut self,
        log: &PartitionOffsets,
        route: usize,
        mut record: Record,
        headers: &Headers,
    ) -> Result<(), String> {
        let (partition, offset) = (&log.partition, record.offset);
        if log.next <= offset.at() && !self.firsts.contains_key(partition) {
            let first = evidence::first(&self.clients.committed, partition, log.next..log.end)?;
            self.firsts.insert(partition.clone(), first.map(|(record, _)| record.offset));
        }
        record.mark = log.resume.log.mark_at(offset);
        let outcome = self.shapers[route].event(&record, &|| headers.to_vec(), None);
        self.batch_bytes += record.value.as_ref().map_or(0, Vec::len);
        let found = AtOffset::Record {
            record,
            outcome,
            is_next: self.firsts.get(partition) == Some(&Some(offset)),
        };
        self.batch.push(Evidence::new(self.config, log.clone(), offset, found));
        self.found += 1;
        Ok(())
    }

    fn print(&mut self) -> Result<(), u8> {
        let mut batch = std::mem::take(&mut self.batch);
        evidence::search(self.config, self.clients, &mut batch, explain::SEARCH_LIMIT);
        let text =
            String::from_iter(batch.iter().map(|it| explain::line(self.config, it, self.as_json)));
        (self.batch_bytes, self.printed_at) = (0, Instant::now());
        telemetry::progress().suspend(|| emit(&text))
    }
}
