//! A whole group, as an operator reaches it through Kafka: who owns what, and how to give it an order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use clap::ArgMatches;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::group_offsets::{default_to_committed_topics, include, unreachable};
use super::output::{BAD_USAGE, bad_usage, some_of};
use super::setup::{self, ClientWarnings, KAFKA_TIMEOUT, ask, retry};
use crate::config::settings::{CONTROL_TOPIC, GROUP, LISTEN};
use crate::config::{Config, Needs, Typed};
use crate::engine::Survey;
use crate::engine::order_reader::{Look, OrderReader};
use crate::engine::orders::{Action, Order};
use crate::engine::owner_status::OrdersRead;
use crate::engine::ports::ControlTopic;
use crate::kafka::{self, Access, Checkpoints, Consumer, GroupMember, Member, Metadata};
use crate::record::{Partition, Selector};
use crate::telemetry::Signature;

/// Longer than a dead member's session, and than a stop waits for a request, by default.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(20);
const LOOK_AGAIN: Duration = Duration::from_millis(150);

const MOST_REASON_BYTES: usize = 500;

pub(super) struct Group {
    pub config: Config,
    pub client: Arc<Consumer>,
    access: Arc<Access>,
}

pub(super) struct Snapshot {
    /// In order.
    pub partitions: Vec<Partition>,
    pub owners: BTreeMap<Partition, Arc<Member>>,
    pub commits: Checkpoints,
    pub members: usize,
    pub is_rebalancing: bool,
    pub missing_topics: Vec<String>,
}

impl Group {
    /// `refusals` are those of the command's own arguments. The error is an exit status.
    pub fn open(typed: &Typed, mut refusals: Vec<String>) -> Result<Self, u8> {
        let vet = |config: &Config| {
            refusals.extend(config.engine.orders().is_none().then(|| {
                format!("name the group with {GROUP}, or for status, pause and resume one connector with {LISTEN}")
            }));
            refusals
        };
        let config = setup::begin(typed, Needs::Group, ClientWarnings::OnlyIfVerbose, vet).config;
        let config = config.ok_or(BAD_USAGE)?;
        let (client, access) =
            setup::served_with_access(&config.cluster, Consumer::outsider).map_err(bad_usage)?;
        Ok(Self { config, client, access })
    }

    fn names(&self) -> (&str, &str) {
        self.config.engine.orders().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.names().1
    }

    pub fn unknown(&self) -> String {
        format!(
            "the group {} has no member, and no commit that this user may see; check its name",
            self.name()
        )
    }

    fn connect(&self) -> Result<(), String> {
        retry(|| self.client.connect())
            .map_err(|error| unreachable(&self.client, &self.config, error))
    }

    pub fn find_topics(&mut self) -> Result<(), String> {
        self.connect()?;
        default_to_committed_topics(&self.client, &mut self.config.engine.source)
    }

    /// Covers the topics of the settings, and those that members own.
    pub fn snapshot(&self) -> Result<Snapshot, String> {
        let client = &*self.client;
        self.connect()?;
        let group = ask("describe the group", || client.describe_group(self.name()))?;
        let (members, mut owners) = (group.members.len(), BTreeMap::new());
        for mut member in group.members {
            let (held, member) = (std::mem::take(&mut member.partitions), Arc::new(member));
            owners.extend(held.into_iter().map(|partition| (partition, member.clone())));
        }
        let mut settings = self.config.engine.clone();
        owners.keys().for_each(|partition| include(&mut settings.source, &partition.topic));
        let Survey { partitions, topics, mut missing_topics, .. } =
            ask("list the topics", || Survey::take(&settings, client))?;
        // To see a topic is enough here.
        missing_topics.retain(|topic| !topics.contains_key(topic));
        let commits = ask("read the group's commits", || {
            client.checkpoints_so_far(self.name(), &partitions)
        })?;
        let is_rebalancing = members > 0 && !group.stable;
        Ok(Snapshot { partitions, owners, commits, members, is_rebalancing, missing_topics })
    }

    pub fn read_orders(&self, reader: &mut OrderReader) -> Look {
        let cluster = kafka::Clients::new(&self.config.cluster, &self.access);
        reader.look((&*self.client, &cluster), self.names(), |_| {})
    }

    /// Makes the control topic if need be. Returns how far a member must have read to have the order.
    pub fn give(
        &self,
        action: Action,
        selector: &Selector,
        signature: Signature,
    ) -> Result<OrdersRead, String> {
        let ((topic, group), client) = (self.names(), &*self.client);
        match ask("look for the control topic", || client.control_topic(topic))? {
            ControlTopic::Present(_) => self.require_compaction()?,
            ControlTopic::Denied => {
                return Err(format!(
                    "this user is not authorized to use the control topic {topic}; grant it Read and Write \
                     there, and Create for the first order, and grant the connector Read"
                ));
            }
            ControlTopic::Absent => retry(|| client.create_control_topic(topic)).map_err(|why| {
                format!(
                    "cannot create the control topic {topic}: {why}; grant this user Create on it, or create \
                     it with one partition and cleanup.policy=compact"
                )
            })?,
        }
        self.end_of_orders()?;
        let order = Order::new(group, action, selector, signature);
        kafka::write_order(&self.config.cluster, &self.access, topic, &order).map_err(|error| match error.is_denied() {
            true => format!("this user is not authorized to give orders; grant it Write on the topic {topic}"),
            false => format!("the order may not have reached {topic}, so give it again: {}", error.explained()),
        })?;
        self.end_of_orders()
            .map_err(|why| format!("the order is given, but who has it is unknown: {why}"))
    }

    /// Retention would end a pause. Without DescribeConfigs that can't be seen.
    fn require_compaction(&self) -> Result<(), String> {
        let topic = self.names().0;
        let config =
            self.client.topic_configs(&[topic]).ok().and_then(|mut all| all.remove(topic)?.ok());
        match config.and_then(|mut config| config.remove("cleanup.policy")) {
            Some(policy) if policy != "compact" => Err(format!(
                "the control topic {topic} has cleanup.policy={policy}, so its orders would expire; set it \
                 to compact, or change {CONTROL_TOPIC}"
            )),
            _ => Ok(()),
        }
    }

    /// A topic that has just been made takes a moment to be known and led.
    fn end_of_orders(&self) -> Result<OrdersRead, String> {
        let (topic, deadline) = (self.names().0, Instant::now() + KAFKA_TIMEOUT);
        loop {
            let why = match self.client.control_topic(topic) {
                Ok(ControlTopic::Present(Ok(end))) => return Ok(end),
                Ok(ControlTopic::Present(Err(error))) if error.is_denied() => {
                    return Err(format!(
                        "this user is not authorized to read the control topic {topic}; grant it Read"
                    ));
                }
                Ok(ControlTopic::Present(Err(error))) | Err(error) => error.explained(),
                Ok(_) => "the broker does not know it".into(),
            };
            if Instant::now() >= deadline {
                return Err(format!("cannot read the control topic {topic}: {why}"));
            }
            thread::sleep(LOOK_AGAIN);
        }
    }

    /// Looks until `is_done`, or until it is too late. Returns the last look.
    pub fn await_until(&self, is_done: impl Fn(&Snapshot) -> bool) -> Result<Snapshot, String> {
        let deadline = Instant::now() + CONFIRM_TIMEOUT;
        loop {
            let snapshot = self
                .snapshot()
                .map_err(|why| format!("the order is given, but who has it is unknown: {why}"))?;
            if is_done(&snapshot) || Instant::now() >= deadline {
                return Ok(snapshot);
            }
            thread::sleep(LOOK_AGAIN);
        }
    }
}

impl Snapshot {
    pub fn has_confirmed(&self, partition: &Partition, order: OrdersRead) -> bool {
        let read = self.commits.get(partition).and_then(|commit| commit.status?.orders);
        read.is_some_and(|read| read.covers(order))
    }

    /// Those of the partitions that may have an owner who lacks the order. Whoever is given one that
    /// has no owner reads the orders first.
    pub fn unconfirmed(&self, selector: &Selector, order: OrdersRead) -> Vec<&Partition> {
        let may_be_owned = |it: &&Partition| self.is_rebalancing || self.owners.contains_key(it);
        let chosen = self.partitions.iter().filter(|it| selector.matches(it)).filter(may_be_owned);
        chosen.filter(|it| !self.has_confirmed(it, order)).collect()
    }

    fn by_owner<'a>(
        &'a self,
        partitions: &[&'a Partition],
    ) -> BTreeMap<Option<&'a Member>, Vec<String>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            all.entry(self.owners.get(partition).map(|it| &**it))
                .or_default()
                .push(partition.to_string());
        }
        all
    }

    /// The error for owners that have not confirmed.
    pub fn name_owners(&self, partitions: &[&Partition]) -> String {
        let each = self.by_owner(partitions).into_iter().map(|(owner, held)| match owner {
            Some(owner) if owner.is_connect_task() => {
                format!("{owner} ({}; Kafka Connect obeys no order)", some_of(held))
            }
            Some(owner) => format!("{owner} ({})", some_of(held)),
            None => format!("whoever gets {} in the rebalance", some_of(held)),
        });
        format!(
            "the order stands, but has not been confirmed by {}; a member may be down, be of an older \
             release, lack Read on the control topic, or still wait for an answer",
            Vec::from_iter(each).join(", ")
        )
    }

    pub fn owners_json(&self, partitions: &[&Partition]) -> Value {
        let each = self.by_owner(partitions).into_iter().map(
            |(owner, partitions)| json!({"owner": owner.map(owner_json), "partitions": partitions}),
        );
        each.collect()
    }
}

pub(super) fn owner_json(owner: &Member) -> Value {
    json!({"clientId": owner.client_id, "host": owner.host(), "memberId": owner.id})
}

/// Who runs this command, and the `--reason`.
pub(super) fn signature(own: &ArgMatches) -> Result<Signature, String> {
    let reason = own.try_get_one::<String>("reason").ok().flatten().map(|it| it.trim().to_owned());
    if reason.as_ref().is_some_and(|reason| reason.len() > MOST_REASON_BYTES) {
        return Err(format!("--reason takes at most {MOST_REASON_BYTES} bytes"));
    }
    let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| env::var(name).ok());
    let host =
        fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| env::var("HOSTNAME")).ok();
    let by =
        [user, host].into_iter().flatten().map(|it| it.trim().chars().take(64).collect::<String>());
    Ok(Signature {
        by: by.reduce(|user, host| format!("{user}@{host}")),
        at: Some(format!("{:.0}", Timestamp::now())),
        reason: reason.filter(|reason| !reason.is_empty()),
    })
}
