//! The fetcher's two clients. Each is made when a partition needs it, and replaced when its sizes no
//! longer suit the load.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use log::debug;

use super::queue::Start;
use super::sizes::{Load, Mode, Sizes};
use crate::config::Cluster;
use crate::engine::ports::KafkaResult;
use crate::kafka::ffi::Queue;
use crate::kafka::ffi::fetch::{FetchClient, Fetching};
use crate::kafka::ffi::producer::OnError;
use crate::kafka::properties::{self, Access, Registration, Role};
use crate::kafka::quirks;
use crate::record::Partition;
use crate::threads::{lock, spawn};

/// A client with no partition is kept this long.
const UNUSED: Duration = Duration::from_secs(30);
/// Each new client connects and logs in, so a load that keeps changing gets wider ones ever less often.
const LONGEST_GAP: Duration = Duration::from_secs(60);
/// For so long, records may still be coming from a large response when another broker's small one arrives.
const UNPACKING: Duration = Duration::from_millis(500);
/// What a response says of a partition, besides its records.
const PARTITION_HEADER: usize = 40;

pub(super) struct Clients {
    cluster: Arc<Cluster>,
    access: Arc<Access>,
    wake: Sender<()>,
    load: Load,
    given: Given,
    live: [Option<Client>; 2],
    /// For each mode, when its client was last replaced by a wider one, and the least gap after that.
    widened: [(Instant, Duration); 2],
}

/// The sizes that the user has set, in bytes.
struct Given {
    partition: Option<usize>,
    response: Option<usize>,
    read_ahead: Option<usize>,
    receivable: usize,
}

pub(super) struct Client {
    _registration: Registration,
    raw: FetchClient,
    on_error: Box<OnError>,
    sizes: Sizes,
    used_at: Instant,
    /// The bytes of the responses that no measure has counted.
    received: Arc<AtomicUsize>,
    /// When a response last came near to the largest size.
    full_at: Arc<Mutex<Option<Instant>>>,
    /// The latest responses that were counted, with what has come of them so far.
    latest: Sample,
    latest_at: Instant,
    /// The earlier ones of a stretch of full responses, if there is one.
    sample: Option<Sample>,
}

#[derive(Clone, Copy, Default)]
struct Sample {
    responses: usize,
    stored: usize,
    unpacked: usize,
}

/// Destroying a client can block for as long as a broker is silent.
pub(super) fn discard(client: Client) {
    _ = spawn("discard", move || drop(client));
}

impl Clients {
    pub fn new(
        cluster: &Arc<Cluster>,
        access: &Arc<Access>,
        buffer: usize,
        wake: Sender<()>,
    ) -> Self {
        let user = access.snapshot().consumer;
        let number = |name| properties::number(&user, name);
        let given = Given {
            partition: number("fetch.message.max.bytes"),
            response: number("fetch.max.bytes"),
            read_ahead: number("queued.max.messages.kbytes").map(|kib| kib.saturating_mul(1024)),
            // librdkafka wants this much room for a response's head.
            receivable: number("receive.message.max.bytes")
                .unwrap_or(usize::MAX)
                .saturating_sub(512),
        };
        Self {
            cluster: cluster.clone(),
            access: access.clone(),
            wake,
            load: Load::new(buffer),
            given,
            live: [None, None],
            widened: [(Instant::now(), Duration::ZERO); 2],
        }
    }

    pub fn read_ahead(&self) -> usize {
        self.given.read_ahead.unwrap_or(self.load.read_ahead())
    }

    pub fn set_backlogged(&mut self, partitions: usize) {
        self.load.backlogged = partitions;
    }

    /// Nothing is known of what a new topic holds.
    pub fn forget_compression(&mut self) {
        self.widened.iter_mut().for_each(|(_, gap)| *gap = Duration::ZERO);
        self.load.forget_compression();
    }

    fn sizes(&self, mode: Mode) -> Sizes {
        let (ours, Given { partition, response, receivable, .. }) =
            (self.load.sizes(mode), &self.given);
        Sizes {
            partition: partition.unwrap_or(ours.partition),
            response: response
                .unwrap_or(ours.response.max(partition.unwrap_or(0)).min(*receivable)),
        }
    }

    pub fn start(
        &mut self,
        mode: Mode,
        partition: &Partition,
        start: Start,
    ) -> KafkaResult<Fetching> {
        let client = self.live[mode as usize].take().map_or_else(|| self.connect(mode), Ok)?;
        let client = self.live[mode as usize].insert(client);
        client.used_at = Instant::now();
        client.raw.start(partition, start.at, start.epoch)
    }

    fn connect(&self, mode: Mode) -> KafkaResult<Client> {
        let ((user, _files), sizes) = (self.access.properties(Role::Consumer), self.sizes(mode));
        let properties =
            properties::fetcher(&self.cluster, &user, sizes.partition, sizes.response, mode.wait());
        let shown = ["fetch.message.max.bytes", "fetch.max.bytes", "fetch.wait.max.ms"]
            .map(|name| format!("{name}={}", properties.get(name).unwrap_or_default()));
        debug!("a new client fetches with {}", shown.join(" "));
        let received = Arc::new(AtomicUsize::new(0));
        let full_at = Arc::new(Mutex::new(None));
        let (count, noted) = (received.clone(), full_at.clone());
        let raw = FetchClient::new(&properties, &self.wake, move |bytes, partitions| {
            // Other brokers may lead some of the partitions, so this can take off too much.
            let of_records = bytes.saturating_sub(partitions * PARTITION_HEADER);
            count.fetch_add(of_records.max(bytes.min(sizes.response)), Relaxed);
            if of_records >= sizes.response / 2 {
                *lock(&noted) = Some(Instant::now());
            }
        })?;
        Ok(Client {
            _registration: self.access.register(&raw.client, Role::Consumer),
            raw,
            on_error: self.access.error_handler(&properties),
            sizes,
            used_at: Instant::now(),
            received,
            full_at,
            latest: Sample::default(),
            latest_at: Instant::now(),
            sample: None,
        })
    }

    /// Whether it has had a response since then that may have had no room for every partition.
    pub fn was_full_since(&self, mode: Mode, since: Instant) -> bool {
        self.live[mode as usize].as_ref().is_some_and(|it| *lock(&it.full_at) >= Some(since))
    }

    /// Takes a client's errors and log lines, and returns its queue of records.
    pub fn serve(&self, mode: Mode) -> Option<Arc<Queue>> {
        let Client { raw, on_error, .. } = self.live[mode as usize].as_ref()?;
        while !raw.main.is_empty() {
            raw.main.serve(Some(Duration::ZERO), quirks::log, on_error);
        }
        Some(raw.records.clone())
    }

    /// The client's queue gave `unpacked` bytes. Returns whether other sizes may be due.
    ///
    /// A response is counted before it is unpacked, and its records may come in several parts. So it
    /// is measured once the next has come, unless it is huge. And only one that follows a full
    /// response is, since no empty ones are counted with it.
    pub fn measure(&mut self, mode: Mode, unpacked: usize, is_behind: bool, now: Instant) -> bool {
        let Some(client) = &mut self.live[mode as usize] else { return false };
        let (stored, mut complete) = (client.received.swap(0, Relaxed), None);
        if stored < client.latest.stored / 4 && now < client.latest_at + UNPACKING {
            client.latest.stored += stored;
        } else if stored > 0 {
            client.latest_at = now;
            let next = Sample { responses: 1, stored, unpacked: 0 };
            let last = std::mem::replace(&mut client.latest, next);
            let full = client.sizes.partition.min(client.sizes.response) / 2;
            let sample = client.sample.map(|it| Sample {
                responses: it.responses + 1,
                stored: it.stored + last.stored,
                unpacked: it.unpacked + last.unpacked,
            });
            complete = sample.filter(|it| it.responses >= 2);
            let goes_on = sample.filter(|_| complete.is_none()).unwrap_or_default();
            client.sample = (is_behind && last.unpacked >= full).then_some(goes_on);
        }
        client.latest.unpacked += unpacked;
        let huge = Some(client.latest).filter(|it| it.unpacked >= self.load.buffer() / 4);
        huge.or(complete).is_some_and(|it| self.load.measured(it.stored, it.unpacked, now))
    }

    /// Takes away a client that is unused or has the wrong sizes. Its partitions must move at once.
    pub fn take_outdated(&mut self, mode: Mode, now: Instant) -> Option<Client> {
        let (wanted, (widened_at, gap)) = (self.sizes(mode), &mut self.widened[mode as usize]);
        self.live[mode as usize].take_if(|client| {
            if client.raw.partitions.count.load(Relaxed) > 0 {
                client.used_at = now;
            }
            let widens = client.sizes.is_far_below(wanted) && now >= *widened_at + *gap;
            if widens {
                let is_calm = now >= *widened_at + 2 * LONGEST_GAP;
                let least = Duration::from_millis(250);
                *gap = if is_calm { least } else { (*gap * 2).clamp(least, LONGEST_GAP) };
                *widened_at = now;
            }
            widens || wanted.is_far_below(client.sizes) || now >= client.used_at + UNUSED
        })
    }
}
