//! The consumer: its membership of a group, and its commits. Records come through the fetcher.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{Consumer as _, RebalanceProtocol};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::fetcher::Fetcher;
use super::ffi::admin::{Group, Member};
use super::ffi::{self, Callbacks, Client, Entry, GroupMetadata, Queue, RawConsumer};
use super::producer::CleanupPolicy;
use super::properties::{self, Access, Registration, Role};
use super::quirks::{self, Generation, RECOVERY_STRATEGY, Rebootstrap};
use crate::config::Cluster;
use crate::engine::buffer::{Buffer, Share};
use crate::engine::checkpoint::Checkpoint;
use crate::engine::ports::{
    self, GroupEvent, KafkaError, KafkaResult, PendingCommit, QUERY_TIMEOUT,
};
use crate::record::{Partition, Position};
use crate::threads::lock;

pub struct Consumer {
    main_queue: Queue,
    _registration: Registration,
    /// The same client as `raw`, for the calls that the crate lacks.
    pub(super) client: Arc<Client>,
    pub(super) raw: Arc<RawConsumer<Context>>,
    pub(super) cleanup_policy: CleanupPolicy,
    events: Receiver<GroupEvent>,
    /// An outsider has none.
    fetcher: Option<Fetcher>,
    is_classic: bool,
    is_static: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Read,
    Ask,
    Probe,
    Uncommitted,
}

impl Consumer {
    /// `wake` gets a message whenever [`ports::Consumer::poll`] has work.
    pub fn new(
        cluster: &Arc<Cluster>,
        access: &Arc<Access>,
        buffer: &Arc<Buffer>,
        wake: Sender<()>,
    ) -> KafkaResult<Self> {
        let mut consumer = Self::create(cluster, access, Purpose::Read, wake)?;
        consumer.fetcher = Some(Fetcher::start(cluster, access, buffer)?);
        Ok(consumer)
    }

    /// A client that joins no group. It commits as an outsider, which only an empty group allows.
    pub fn outsider(
        cluster: &Cluster,
        access: &Arc<Access>,
        wake: Sender<()>,
    ) -> KafkaResult<Self> {
        Self::create(cluster, access, Purpose::Ask, wake)
    }

    /// An outsider that logs no warnings: its errors are for [`ports::Metadata::last_error`] to tell.
    pub fn probe(cluster: &Cluster, access: &Arc<Access>, wake: Sender<()>) -> KafkaResult<Self> {
        Self::create(cluster, access, Purpose::Probe, wake)
    }

    /// An outsider that is shown open and aborted transactions too. What it reads is never to be sent.
    pub fn uncommitted(
        cluster: &Cluster,
        access: &Arc<Access>,
        wake: Sender<()>,
    ) -> KafkaResult<Self> {
        Self::create(cluster, access, Purpose::Uncommitted, wake)
    }

    fn create(
        cluster: &Cluster,
        access: &Arc<Access>,
        purpose: Purpose,
        wake: Sender<()>,
    ) -> KafkaResult<Self> {
        let (mut user, _files) = access.properties(Role::Consumer);
        if purpose != Purpose::Read {
            user.remove("group.instance.id");
        }
        let mut properties = properties::consumer(cluster, &user);
        if purpose == Purpose::Uncommitted {
            properties.set("isolation.level", "read_uncommitted");
        }
        // Not for outsiders: nobody replaces one when its group's coordinator moves.
        if purpose == Purpose::Read && !user.contains_key(RECOVERY_STRATEGY) {
            properties.set(RECOVERY_STRATEGY, "none");
        }
        // It may get one fetch in between an assignment and its pause.
        if purpose == Purpose::Read {
            properties.set("message.max.bytes", "1000").set("fetch.max.bytes", "1000");
        }
        let (is_classic, (sender, events)) = (properties::is_classic(&user), unbounded());
        let context = Context {
            in_group: cluster.group.is_some(),
            quiet: purpose == Purpose::Probe,
            access: access.clone(),
            rebootstrap: Rebootstrap::new(&properties),
            closing: AtomicBool::new(false),
            generation: Generation::new(is_classic, sender.clone()),
            events: sender,
            last_error: Mutex::default(),
        };
        let (raw, client, main_queue) = Client::consumer(&properties, context, wake)?;
        Ok(Self {
            main_queue,
            _registration: access.register(&client, Role::Consumer),
            client,
            raw,
            cleanup_policy: CleanupPolicy::default(),
            events,
            fetcher: None,
            is_classic,
            is_static: user.contains_key("group.instance.id"),
        })
    }

    pub(super) fn context(&self) -> &Context {
        self.raw.context()
    }

    pub fn members(&self, group: &str) -> KafkaResult<Vec<Member>> {
        Ok(self.describe_group(group)?.members)
    }

    pub fn describe_group(&self, group: &str) -> KafkaResult<Group> {
        self.client.describe_group(group, quirks::COORDINATOR_TIMER)
    }

    /// Unlike [`ports::Metadata::checkpoints`], it waits for no open transaction.
    pub(super) fn group_offsets(
        &self,
        group: &str,
        partitions: &[Partition],
        only_stable: bool,
    ) -> KafkaResult<Vec<Entry>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let asked = ffi::list_at(partitions, Offset::Invalid)?;
        self.client.list_group_offsets(group, &asked, only_stable, quirks::COORDINATOR_TIMER)
    }

    /// Whether a commit might now be for partitions that others own.
    fn may_have_lost(&self) -> bool {
        self.raw.assignment_lost() || self.context().generation.is_overtaken(&self.raw)
    }

    fn answer(&self, assign: bool, list: &TopicPartitionList) -> KafkaResult<()> {
        self.context().generation.on_answer(&self.raw);
        answer(&self.raw, assign, list)
    }

    fn pause(&self, partitions: &[Partition]) -> KafkaResult<()> {
        Ok(self.raw.pause(&ffi::list_at(partitions, Offset::Invalid)?)?)
    }

    fn poll_until(&self, deadline: Instant, is_done: impl Fn() -> bool) {
        while !is_done() && Instant::now() < deadline {
            self.raw.poll(Duration::from_millis(5));
        }
    }
}

impl ports::Consumer for Consumer {
    fn poll(&self) -> Vec<GroupEvent> {
        let (context, mut fetched) = (self.context(), BTreeSet::new());
        // Bounded, so that a flood of debug lines can't keep a signal waiting.
        for _ in 0..1_000 {
            match self.raw.poll(Duration::ZERO) {
                Some(Ok(record)) => {
                    _ = fetched.insert(Partition::new(record.topic(), record.partition()))
                }
                Some(Err(_)) => {
                    if let Some((code, detail)) = self.raw.client().fatal_error() {
                        context.tell(GroupEvent::Fatal(KafkaError::new(code, detail)));
                    }
                }
                None => {}
            }
            if self.main_queue.is_empty() {
                break;
            }
        }
        if !fetched.is_empty() {
            _ = self.pause(&Vec::from_iter(fetched));
        }
        context.generation.is_overtaken(&self.raw);
        self.events.try_iter().collect()
    }

    fn subscribe(&self, topics: &[&str]) -> KafkaResult<()> {
        if topics.is_empty() {
            self.raw.unsubscribe();
            return Ok(());
        }
        Ok(self.raw.subscribe(topics)?)
    }

    fn queue(
        &self,
        partition: &Partition,
        start: Option<Position>,
        share: Arc<Share>,
        wake: Sender<()>,
    ) -> Box<dyn ports::PartitionQueue> {
        let fetcher = self.fetcher.as_ref().expect("an outsider is given no partition");
        Box::new(fetcher.queue(partition, start, share, wake))
    }

    fn assign(&self, partitions: &[Partition]) -> KafkaResult<()> {
        // With an offset, librdkafka asks for no commit.
        self.answer(true, &ffi::list_at(partitions, Offset::Offset(0))?)?;
        _ = self.pause(partitions);
        Ok(())
    }

    fn unassign(&self, partitions: &[Partition]) -> KafkaResult<()> {
        self.answer(false, &ffi::list_at(partitions, Offset::Invalid)?)
    }

    fn start_commit(&self, commits: &[(Partition, Checkpoint)]) -> KafkaResult<PendingCommit<'_>> {
        if self.may_have_lost() {
            return Err(KafkaError::new(Code::AssignmentLost, ""));
        }
        let answer = self.client.commit(&ffi::commit_list(commits)?)?;
        // librdkafka calls a commit a success if any one partition was taken, so each is checked.
        let refused = |entry: Entry| Some((entry.partition, entry.offset.err()?));
        Ok(Box::new(move |timeout| Ok(answer(timeout)?.into_iter().filter_map(refused).collect())))
    }

    fn membership(&self) -> KafkaResult<Box<dyn Any + Send>> {
        match GroupMetadata::of(&self.raw) {
            // A broker checks nothing of a commit that has no generation.
            Some(member) if member.generation().is_some() && !self.may_have_lost() => {
                Ok(Box::new(member))
            }
            _ => Err(KafkaError::new(Code::AssignmentLost, "")),
        }
    }

    fn close(&self, deadline: Instant, gives_up_place: bool) {
        self.context().closing.store(true, Ordering::Relaxed);
        if gives_up_place && self.keeps_old_assignment() {
            self.raw.unsubscribe();
            // librdkafka forgets the id as it sends LeaveGroup, and a close waits for the answer.
            self.poll_until(deadline, || self.client.member_id().is_empty());
        }
        if self.raw.close_queue().is_ok() {
            self.poll_until(deadline, || self.raw.closed());
        }
    }

    /// Destroying a client can block for as long as a broker is silent.
    fn discard(self: Arc<Self>) {
        self.context().closing.store(true, Ordering::Relaxed);
        _ = std::thread::Builder::new().name("discard".into()).spawn(move || drop(self));
    }

    fn ping(&self) {
        drop(self.raw.group_metadata());
        self.fetcher.iter().for_each(Fetcher::ping);
    }

    fn control_topic(&self, name: &str) -> KafkaResult<ports::ControlTopic> {
        self.find_control_topic(name)
    }

    fn bounds(&self, partition: &Partition) -> KafkaResult<(Position, Position)> {
        let (oldest, end) =
            self.raw.fetch_watermarks(&partition.topic, partition.index, QUERY_TIMEOUT)?;
        Ok((Position(oldest), Position(end)))
    }

    fn withheld(&self, group: &str, partitions: &[Partition]) -> KafkaResult<BTreeSet<Partition>> {
        let is_open = |error: KafkaError| error.code() == Code::UnstableOffsetCommit;
        let entries = self.group_offsets(group, partitions, true)?.into_iter();
        Ok(entries.filter_map(|it| it.offset.is_err_and(is_open).then_some(it.partition)).collect())
    }

    /// Under `group.protocol=consumer`, a heartbeat that follows a failed one lists only what the
    /// member has answered for. The broker takes the rest as released and may hand it on, while
    /// librdkafka tells of that only after the answer. The other protocol has no such gap.
    fn is_overtaken(&self, group: &str, assigned: &[Partition]) -> KafkaResult<bool> {
        if self.is_classic || assigned.is_empty() {
            return Ok(false);
        }
        let members = match self.members(group) {
            Err(error) if error.is_passing() => return Err(error),
            Ok(members) if !members.is_empty() => members,
            // This user may not ask, or this broker does not tell.
            _ => return Ok(false),
        };
        let own_id = self.client.member_id();
        let held = partitions_of(members, |id| id == own_id);
        Ok(!assigned.iter().all(|partition| held.contains(partition)))
    }

    /// Also `None` while the group is without us.
    fn owned_in(&self, group: &str) -> KafkaResult<Option<BTreeSet<Partition>>> {
        let own_id = self.client.member_id();
        if own_id.is_empty() {
            return Ok(None);
        }
        let Group { stable, members, .. } = self.describe_group(group)?;
        let settled = stable && members.iter().any(|member| member.id == own_id);
        Ok(settled.then(|| partitions_of(members, |_| true)))
    }

    fn has_connect_tasks(&self, group: &str) -> bool {
        super::provenance::sink_of(group).is_some()
            && self.members(group).is_ok_and(|all| all.iter().any(Member::is_connect_task))
    }

    fn held_by_others(&self, group: &str) -> KafkaResult<Option<BTreeSet<Partition>>> {
        let Group { stable, members, .. } = self.describe_group(group)?;
        let own_id = self.client.member_id();
        Ok(stable.then(|| partitions_of(members, |id| id != own_id)))
    }

    fn keeps_old_assignment(&self) -> bool {
        self.is_static && self.is_classic
    }
}

fn partitions_of(members: Vec<Member>, wanted: impl Fn(&str) -> bool) -> BTreeSet<Partition> {
    members.into_iter().filter(|it| wanted(&it.id)).flat_map(|it| it.partitions).collect()
}

fn answer(
    client: &RawConsumer<Context>,
    assign: bool,
    list: &TopicPartitionList,
) -> KafkaResult<()> {
    // The protocol is `None` with no subscription: under `--assign`, and just after leaving a group.
    let incremental = match client.rebalance_protocol() {
        RebalanceProtocol::Cooperative => true,
        RebalanceProtocol::Eager => false,
        RebalanceProtocol::None => !client.context().in_group,
    };
    Ok(match (assign, incremental) {
        (true, true) => client.incremental_assign(list),
        (true, false) => client.assign(list),
        (false, true) => client.incremental_unassign(list),
        (false, false) => client.unassign(),
    }?)
}

pub(super) struct Context {
    in_group: bool,
    quiet: bool,
    access: Arc<Access>,
    pub rebootstrap: Rebootstrap,
    /// Rebalances answer themselves from here on.
    closing: AtomicBool,
    generation: Generation,
    events: Sender<GroupEvent>,
    last_error: Mutex<Option<KafkaError>>,
}

impl Context {
    pub fn last_error(&self) -> Option<KafkaError> {
        match self.access.token_problem() {
            Some(problem) => {
                Some(KafkaError::new(Code::Fail, format!("there is no token: {problem}")))
            }
            None => lock(&self.last_error).clone(),
        }
    }

    pub fn tell(&self, event: GroupEvent) {
        _ = self.events.send(event);
    }
}

impl Callbacks for Context {
    fn on_log(&self, level: i32, facility: &str, message: &str) {
        if let Some(error) = quirks::error_in_log(facility, message) {
            lock(&self.last_error).get_or_insert(error);
        }
        let level = if self.quiet { RDKafkaLogLevel::Debug as i32 } else { level };
        quirks::log(level, facility, message);
    }

    fn on_error(&self, client: &Client, code: Code, reason: &str) {
        if code == Code::GroupAuthorizationFailed {
            // librdkafka looks for a coordinator even when it joins no group.
            if !self.in_group {
                return;
            }
            self.tell(GroupEvent::Denied);
        }
        if code == Code::AllBrokersDown {
            self.tell(GroupEvent::CutOff);
        }
        let error = self.access.on_error(KafkaError::new(code, reason));
        self.rebootstrap.on_error(client, &error);
        if !self.quiet {
            quirks::log_error(&error);
        }
        if let Code::Authentication | Code::SSL | Code::Resolve | Code::BrokerTransportFailure =
            error.code()
        {
            *lock(&self.last_error) = Some(error);
        }
    }

    /// Only takes note. The coordinator answers when it is ready, so it never blocks in a callback
    /// where it could not see a signal.
    fn on_rebalance(&self, client: &RawConsumer<Self>, assign: bool, list: &TopicPartitionList) {
        if self.closing.load(Ordering::Relaxed) {
            _ = answer(client, assign, list);
            return;
        }
        let partitions = ffi::entries(list).into_iter().map(|entry| entry.partition).collect();
        let event = match assign {
            true => GroupEvent::Assigned(partitions),
            false if client.assignment_lost() => GroupEvent::Lost(partitions),
            false => GroupEvent::Revoked(partitions),
        };
        self.generation.on_rebalance(client, &event);
        self.tell(event);
    }
}
