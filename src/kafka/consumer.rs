//! The consumer: its membership of a group, and its commits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError as Raw, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList, bindings as sys};

use super::access::{Access, Enrolment, Role};
use super::bootstrap::{self, Bootstrap};
use super::cleanup_policy::CleanupPolicy;
use super::generation::Generation;
use super::native::{self, Queue};
use super::{GroupEvent, KafkaError, chatter, settings};
use crate::config::Cluster;
use crate::record::{Partition, Position};
use crate::threads::lock;

pub struct Consumer {
    // These two come first, so that they are dropped before the client that they belong to.
    main_queue: Queue,
    enrolment: Enrolment,
    pub(super) client: BaseConsumer<Context>,
    pub(super) broker_assigns: bool,
    pub(super) cleanup_policy: CleanupPolicy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Read { partitions: usize },
    Ask,
    Probe,
    Uncommitted,
}

impl Consumer {
    /// `wake` gets a message whenever [`Consumer::poll`] has work.
    pub fn new(
        config: &Cluster,
        access: &Arc<Access>,
        partitions: usize,
        wake: Sender<()>,
    ) -> Result<Self, KafkaError> {
        Self::create(config, access, Purpose::Read { partitions }, wake)
    }

    /// A client that joins no group. It commits as an outsider, which only an empty group allows.
    pub fn outsider(
        config: &Cluster,
        access: &Arc<Access>,
        wake: Sender<()>,
    ) -> Result<Self, KafkaError> {
        Self::create(config, access, Purpose::Ask, wake)
    }

    /// An outsider that logs no warnings: its troubles are for [`Consumer::last_error`] to tell.
    pub fn probe(
        config: &Cluster,
        access: &Arc<Access>,
        wake: Sender<()>,
    ) -> Result<Self, KafkaError> {
        Self::create(config, access, Purpose::Probe, wake)
    }

    /// An outsider that is shown open and aborted transactions too. What it reads is never to be sent.
    pub fn uncommitted(
        config: &Cluster,
        access: &Arc<Access>,
        wake: Sender<()>,
    ) -> Result<Self, KafkaError> {
        Self::create(config, access, Purpose::Uncommitted, wake)
    }

    fn create(
        config: &Cluster,
        access: &Arc<Access>,
        purpose: Purpose,
        wake: Sender<()>,
    ) -> Result<Self, KafkaError> {
        let (mut user, _files) = access.properties(Role::Consumer);
        let partitions = match purpose {
            Purpose::Read { partitions } => partitions,
            Purpose::Ask | Purpose::Probe | Purpose::Uncommitted => {
                user.remove("group.instance.id");
                1
            }
        };
        let mut settings = settings::consumer(config, &user, partitions);
        if purpose == Purpose::Uncommitted {
            settings.set("isolation.level", "read_uncommitted");
        }
        // Not for outsiders: nobody replaces one when its group's coordinator moves.
        if matches!(purpose, Purpose::Read { .. }) && !user.contains_key(bootstrap::STRATEGY) {
            settings.set(bootstrap::STRATEGY, "none");
        }
        let context = Context {
            in_group: config.group.as_deref().is_some(),
            quiet: purpose == Purpose::Probe,
            access: access.clone(),
            bootstrap: Bootstrap::new(&settings),
            closing: AtomicBool::new(false),
            is_static: user.contains_key("group.instance.id"),
            generation: Generation::new(settings::is_classic(&user)),
            events: Mutex::default(),
            last_error: Mutex::default(),
        };
        let mut client: BaseConsumer<Context> = settings.create_with_context(context)?;
        client.set_nonempty_callback(move || _ = wake.try_send(()));
        let raw = client.client().native_ptr();
        // SAFETY: the client is live, gives us a queue handle of our own, and is dropped last.
        let (main_queue, enrolment) = unsafe {
            client.context().bootstrap.serve(raw);
            (Queue::own(sys::rd_kafka_queue_get_consumer(raw))?, access.enrol(raw, Role::Consumer))
        };
        Ok(Self {
            main_queue,
            enrolment,
            client,
            broker_assigns: !settings::is_classic(&user),
            cleanup_policy: CleanupPolicy::default(),
        })
    }

    /// The latest failure to connect or log in, as of the last [`Consumer::poll`].
    pub fn last_error(&self) -> Option<KafkaError> {
        match self.enrolment.access.token_problem() {
            Some(problem) => {
                Some(KafkaError::new(Code::Fail, format!("there is no token: {problem}")))
            }
            None => lock(&self.client.context().last_error).clone(),
        }
    }

    pub(super) fn ptr(&self) -> *mut sys::rd_kafka_t {
        self.client.client().native_ptr()
    }

    /// A queue for the answer to one request.
    pub(super) fn reply_queue(&self) -> Result<Queue, KafkaError> {
        // SAFETY: the client is live, and the new queue is ours.
        unsafe { Queue::own(sys::rd_kafka_queue_new(self.ptr())) }
    }

    /// Serves the main queue without blocking. Calling it is also what keeps the membership.
    pub fn poll(&self) -> Vec<GroupEvent> {
        let context = self.client.context();
        // Bounded, so that a flood of debug lines can't keep a signal waiting.
        for _ in 0..1_000 {
            match self.client.poll(Duration::ZERO) {
                Some(Ok(_)) => context.tell(GroupEvent::Stray),
                Some(Err(_)) => {
                    if let Some((code, detail)) = self.client.client().fatal_error() {
                        context.tell(GroupEvent::Fatal(KafkaError::new(code, detail)));
                    }
                }
                None => {}
            }
            if self.main_queue.is_empty() {
                break;
            }
        }
        context.generation.is_overtaken(&self.client);
        std::mem::take(&mut lock(&context.events))
    }

    /// Whether a commit might now be for partitions that others own.
    pub(super) fn may_have_lost(&self) -> bool {
        self.client.assignment_lost() || self.client.context().generation.is_overtaken(&self.client)
    }

    fn answer(&self, assign: bool, list: &TopicPartitionList) -> Result<(), KafkaError> {
        self.client.context().generation.answered(&self.client);
        Ok(answer(&self.client, assign, list)?)
    }

    /// Returns once librdkafka's own thread has answered. No broker is asked.
    pub fn ping(&self) {
        drop(self.client.group_metadata());
    }

    /// With no topics, leaves the group.
    pub fn subscribe(&self, topics: &[&str]) -> Result<(), KafkaError> {
        if topics.is_empty() {
            self.client.unsubscribe();
            return Ok(());
        }
        Ok(self.client.subscribe(topics)?)
    }

    /// Starts fetching each partition at its position, or at its beginning.
    pub fn assign(&self, starts: &[(Partition, Option<Position>)]) -> Result<(), KafkaError> {
        let list = list(starts.iter().map(|(partition, start)| (partition, start_offset(*start))))?;
        self.answer(true, &list)
    }

    pub fn unassign(&self, partitions: &[Partition]) -> Result<(), KafkaError> {
        let list = list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
        self.answer(false, &list)
    }

    /// Leaves the group, waiting no later than `deadline`. Rebalances answer themselves from here on.
    pub fn close(&self, deadline: Instant) {
        self.client.context().closing.store(true, Ordering::Relaxed);
        if self.client.close_queue().is_ok() {
            while !self.client.closed() && Instant::now() < deadline {
                self.client.poll(Duration::from_millis(5));
            }
        }
    }

    /// Lets go of a client on a thread of its own: destroying one can block for as long as a broker
    /// is silent.
    pub fn discard(self: Arc<Self>) {
        self.client.context().closing.store(true, Ordering::Relaxed);
        _ = std::thread::Builder::new().name("discard".into()).spawn(move || drop(self));
    }
}

pub(super) fn start_offset(start: Option<Position>) -> Offset {
    start.map_or(Offset::Beginning, |position| Offset::Offset(position.0))
}

pub(super) fn list<'a>(
    entries: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in entries {
        list.add_partition(&partition.topic, partition.index).set_offset(offset)?;
    }
    Ok(list)
}

fn answer(
    client: &BaseConsumer<Context>,
    assign: bool,
    list: &TopicPartitionList,
) -> Result<(), Raw> {
    // The protocol is `None` with no subscription: under `--assign`, and just after leaving a group.
    let incremental = match client.rebalance_protocol() {
        RebalanceProtocol::Cooperative => true,
        RebalanceProtocol::Eager => false,
        RebalanceProtocol::None => !client.context().in_group,
    };
    match (assign, incremental) {
        (true, true) => client.incremental_assign(list),
        (true, false) => client.assign(list),
        (false, true) => client.incremental_unassign(list),
        (false, false) => client.unassign(),
    }
}

pub(super) struct Context {
    in_group: bool,
    quiet: bool,
    access: Arc<Access>,
    bootstrap: Bootstrap,
    pub closing: AtomicBool,
    pub is_static: bool,
    generation: Generation,
    events: Mutex<Vec<GroupEvent>>,
    last_error: Mutex<Option<KafkaError>>,
}

impl Context {
    pub fn tell(&self, event: GroupEvent) {
        lock(&self.events).push(event);
    }

    pub fn asked_for_metadata(&self, answered: bool) {
        if self.bootstrap.is_stranded(answered) {
            self.tell(GroupEvent::Stranded);
        }
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // A listener that hangs up on the wrong protocol raises no error, only this line.
        if facility == "FAIL" && message.contains("APIVERSION_QUERY") {
            let hung_up = KafkaError::new(Code::BrokerTransportFailure, message);
            lock(&self.last_error).get_or_insert(hung_up);
        }
        let level = if self.quiet { RDKafkaLogLevel::Debug } else { level };
        chatter::log(level as i32, facility, message);
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: Raw, reason: &str) {
        let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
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
        let error = KafkaError::new(code, reason);
        let code = error.code();
        self.access.note(&error);
        self.bootstrap.heed(&error);
        if !self.quiet {
            chatter::error(&error);
        }
        if matches!(
            code,
            Code::Authentication | Code::SSL | Code::Resolve | Code::BrokerTransportFailure
        ) {
            *lock(&self.last_error) = Some(error);
        }
    }
}

impl ConsumerContext for Context {
    /// Only takes note. The coordinator answers when it is ready, so it never blocks in a callback
    /// where it could not see a signal.
    fn rebalance(
        &self,
        client: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let assign = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        if self.closing.load(Ordering::Relaxed) {
            _ = answer(client, assign, list);
            return;
        }
        // SAFETY: the list is live for the length of the callback.
        let entries = unsafe { native::entries(list.ptr()) };
        let partitions = entries.into_iter().map(|(partition, _)| partition).collect();
        let event = match assign {
            true => GroupEvent::Assigned(partitions),
            false if client.assignment_lost() => GroupEvent::Lost(partitions),
            false => GroupEvent::Revoked(partitions),
        };
        self.generation.asked(client, &event);
        self.tell(event);
    }
}
