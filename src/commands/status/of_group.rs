//! The status of a whole group, from its members, its commits and its orders.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use jiff::Timestamp;

use super::table::{OfGroup, Overview, Ownership};
use crate::commands::group::{Group, Snapshot};
use crate::commands::setup::ask;
use crate::engine::order_reader::{Look, OrderReader};
use crate::engine::orders::Orders;
use crate::engine::owner_status::{OwnerStatus, PausedFor, Stuck, WaitingFor};
use crate::kafka::{Consumer, KafkaError, Member, Metadata, Place, Positions};
use crate::record::Partition;
use crate::telemetry::{PartitionStatus, State, Status, whole_span};

/// An owner renews its commits every 20 s.
const STALE_SECONDS: i64 = 60;

const CONNECT_NOTE: &str =
    "Kafka Connect owns it, even while its sink is paused, and writes no status";

/// A rate is taken over so many looks, since commits come in steps.
const LOOKS: usize = 4;

pub(super) struct Reader {
    group: Group,
    order_reader: OrderReader,
    orders: Orders,
    earlier: VecDeque<(Instant, Positions)>,
}

impl Reader {
    pub fn new(group: Group) -> Self {
        let (order_reader, orders, earlier) = Default::default();
        Self { group, order_reader, orders, earlier }
    }

    pub fn read(&mut self) -> Result<Overview, String> {
        let (snapshot, now) = (self.group.snapshot()?, Instant::now());
        let Snapshot { partitions, commits, owners, .. } = &snapshot;
        if partitions.is_empty() && snapshot.missing_topics.is_empty() && snapshot.members == 0 {
            return Err(self.group.unknown());
        }
        let ends = ask("read the ends of the logs", || ends(&self.group.client, partitions))?;
        let orders_error = self.read_orders(&snapshot);
        let (mut all, mut rows) = (Vec::new(), BTreeMap::new());
        for partition in partitions {
            let (commit, end) = (commits.get(partition), ends.get(partition).map(|end| end.0));
            let committed = commit.map(|commit| commit.position.0);
            let route =
                self.group.config.engine.route(&partition.topic).and_then(|it| it.name.clone());
            let mut status = PartitionStatus {
                topic: partition.topic.to_string(),
                partition: partition.index,
                route: route.unwrap_or_default(),
                offset: committed,
                committed,
                end,
                lag: end.zip(committed).map(|(end, at)| (end - at).max(0)),
                rate: self.rate(partition, committed, now).unwrap_or(0.0),
                pause: self.orders.pauses.of(partition).cloned(),
                ..PartitionStatus::default()
            };
            let mut row = Ownership {
                owner: owners.get(partition).map(|it| (**it).clone()),
                ..Ownership::default()
            };
            judge(partition, commit.and_then(|commit| commit.status), &mut status, &mut row);
            rows.insert((status.topic.clone(), partition.index), row);
            all.push(status);
        }
        let has_rates = !self.earlier.is_empty();
        self.earlier
            .push_back((now, commits.iter().map(|(it, at)| (it.clone(), at.position)).collect()));
        self.earlier.drain(..self.earlier.len().saturating_sub(LOOKS));
        let Snapshot { members, is_rebalancing, missing_topics, .. } = snapshot;
        let missing_topics = Some(missing_topics);
        Ok(Overview {
            status: Status {
                partitions: all,
                connected: Some(true),
                missing_topics,
                orders_error,
                reload_error: None,
            },
            group: Some(OfGroup {
                name: self.group.name().into(),
                members,
                is_rebalancing,
                has_rates,
                rows,
            }),
        })
    }

    /// Returns why they can't be read, if there are any.
    fn read_orders(&mut self, snapshot: &Snapshot) -> Option<String> {
        let were_seen =
            snapshot.commits.values().any(|it| it.status.is_some_and(|it| it.orders.is_some()));
        match self.group.read_orders(&mut self.order_reader) {
            Look::Read(_, changed) => changed.into_iter().for_each(|orders| self.orders = orders),
            Look::Unreadable(why) => return Some(why),
            _ if !were_seen => {}
            Look::Unanswered(why) => return Some(why),
            Look::Absent => return Some("it does not exist; check --control-topic".into()),
            Look::Denied => return Some("this user is not authorized to read it".into()),
        }
        None
    }

    fn rate(&self, partition: &Partition, committed: Option<i64>, now: Instant) -> Option<f64> {
        let (then, positions) = self.earlier.front()?;
        let moved = (committed? - positions.get(partition)?.0).max(0);
        Some((moved as f64 / (now - *then).as_secs_f64() * 10.0).round() / 10.0)
    }
}

/// Fills in what the owner has said.
fn judge(
    partition: &Partition,
    said: Option<OwnerStatus>,
    status: &mut PartitionStatus,
    row: &mut Ownership,
) {
    if row.owner.as_ref().is_some_and(Member::is_connect_task) {
        // Until Connect commits, the status there is that of the last owner of ours.
        (status.state, row.is_stale) = (State::Unknown, true);
        row.note = Some(CONNECT_NOTE.into());
        return;
    }
    let now = Timestamp::now().as_second();
    let age = said.map(|said| now.saturating_sub(said.at));
    row.reported_at = said.and_then(|said| Timestamp::from_second(said.at).ok());
    row.is_stale = row.owner.is_none() || age.is_none_or(|age| age > STALE_SECONDS);
    let said = said.unwrap_or_default();
    status.state = match (&row.owner, said.stuck) {
        (None, _) => State::Unowned,
        _ if row.is_stale => State::Unknown,
        (_, Some(stuck)) if stuck.stalled => State::Stalled,
        (_, Some(_)) => State::Retrying,
        _ if said.paused.is_some() => State::Paused,
        _ if status.lag > Some(0) || status.rate > 0.0 => State::Flowing,
        _ => State::Idle,
    };
    if let Some(stuck) = said.stuck {
        let until = if row.is_stale { said.at } else { now };
        status.stall_seconds = until.saturating_sub(stuck.since).max(0) as f64;
        status.waiting_for = Some(stuck.waiting_for.word().into());
        (status.attempts, status.held, status.last_status) =
            (stuck.attempts, stuck.held, stuck.status);
        status.last_error = last_error(&stuck).map(String::from);
    }
    let of_record = |it: Stuck| matches!(it.waiting_for, WaitingFor::Delivery | WaitingFor::Schema);
    let age = age.map(|age| whole_span(age.max(0) as u64));
    row.note = match (status.state, age) {
        (State::Unknown, None) => Some(
            "its owner has written no status; it may be an older release, or another program"
                .into(),
        ),
        (State::Unknown, Some(age)) => {
            Some(format!("stale: its owner has written no status for {age}"))
        }
        (State::Unowned, Some(age)) if said.stuck.is_some() => {
            Some(format!("stale: that is what its last owner wrote, {age} ago"))
        }
        (State::Stalled, _) if said.stuck.is_some_and(of_record) => status.offset.map(|at| {
            format!("to see the record, run skip {partition}:{at} with the same settings")
        }),
        (State::Paused, _) if said.paused == Some(PausedFor::Process) => {
            Some("paused in its owner alone; resume it through that one's listener".into())
        }
        (State::Flowing | State::Idle, _) if status.pause.is_some() => {
            Some("its owner has not confirmed the pause".into())
        }
        _ => None,
    };
}

/// The commit has none of the failure's text.
fn last_error(stuck: &Stuck) -> Option<&'static str> {
    match stuck.waiting_for {
        WaitingFor::Schema => Some("the record's schema is unknown, unusable or out of reach"),
        WaitingFor::Orders => Some("its owner can't read the control topic"),
        WaitingFor::Transaction => None,
        _ if stuck.timed_out => Some("the request timed out"),
        _ => stuck.status.is_none().then_some("the owner's log has the cause"),
    }
}

/// A partition with no leader fails the question for all, so it is left out.
fn ends(client: &Consumer, partitions: &[Partition]) -> Result<Positions, KafkaError> {
    let mut names = Vec::from_iter(partitions.iter().map(|partition| &*partition.topic));
    names.dedup();
    let facts = client.facts(&names)?;
    let is_led = |it: &&Partition| {
        facts.get(&*it.topic).is_none_or(|topic| !topic.leaderless.contains(&it.index))
    };
    client.locate(&Vec::from_iter(partitions.iter().filter(is_led).cloned()), Place::End)
}
