//! The partition's loop with another source and no commits: it delivers records that its caller has
//! read, one at a time, each under the coordinates that it carries.

use std::sync::{Arc, Mutex};

use crossbeam_channel::bounded;

use super::buffer::Allocation;
use super::checkpoint::Resume;
use super::committer::Committer;
use super::concurrency::Limits;
use super::dedupes::DedupeWatch;
use super::handle::{PartitionHandle, PartitionState};
use super::ledger::Ledger;
use super::partition::{Listener, Shared, Worker};
use super::ports::{Connection, Consumer, Delivery};
use super::report;
use super::settings::{Settings, Speed};
use super::state::Policy;
use crate::record::{Header, Offset, Partition, Record};
use crate::runtime::{self, lock};
use crate::verdict::{Failure, Refusal};

pub struct Replay {
    shared: Arc<Shared>,
    refusal: Arc<Mutex<Option<Refusal>>>,
    current: Mutex<Current>,
}

#[derive(Default)]
struct Current {
    handle: Option<Arc<PartitionHandle>>,
    stopping: bool,
}

pub enum Replayed {
    Accepted,
    Filtered,
    Refused(Refusal),
}

impl Replay {
    pub fn new(
        settings: &Settings,
        consumer: Arc<dyn Consumer>,
        delivery: Arc<dyn Delivery>,
    ) -> Self {
        let speed = Speed { concurrency: 1, ..settings.speed };
        let (settings, refusal) =
            (Arc::new(Settings { speed, ..settings.clone() }), Arc::default());
        let listener =
            Box::new(Refusals { settings: settings.clone(), last: Arc::clone(&refusal) });
        let (committer, limits) = (Committer::none(), Limits::new(&speed));
        let shared =
            Shared { settings, consumer, delivery, poison: None, committer, limits, listener };
        Self { shared: Arc::new(shared), refusal, current: Mutex::default() }
    }

    pub fn connection(&self) -> Box<dyn Connection> {
        self.shared.delivery.connection()
    }

    /// Retries until the record is done. `None` if the replay is stopped first.
    pub fn deliver(
        &self,
        http: &mut dyn Connection,
        record: Record,
        headers: Vec<Header>,
    ) -> Option<Replayed> {
        let worker = self.worker(record, headers);
        let mut current = lock(&self.current);
        current.handle = Some(worker.handle.clone()).filter(|_| !current.stopping);
        current.handle.as_ref()?;
        drop(current);
        worker.run(http);
        lock(&self.current).handle = None;
        let totals = worker.handle.with(|state| state.totals());
        (lock(&self.refusal).take().map(Replayed::Refused))
            .or((totals.accepted > 0).then_some(Replayed::Accepted))
            .or((totals.filtered > 0).then_some(Replayed::Filtered))
    }

    /// For a partition that has been read to its end, and holds only this record.
    fn worker(&self, record: Record, headers: Vec<Header>) -> Worker {
        let (settings, offset) = (&*self.shared.settings, record.offset);
        let policy = Policy {
            commit_records: None,
            halt_at_refusal: None,
            exactly_once: false,
            ..Policy::new(settings)
        };
        let start = Resume { position: Some(offset.at()), ..Resume::default() };
        let state = PartitionState::new(policy, Ledger::resume(&start, None));
        let (dedupes, (wake, woken)) = (DedupeWatch::resume(settings, &start), bounded(1));
        let handle = PartitionHandle::new(record.partition.clone(), state, dedupes, None, wake);
        let worker = Worker::new(self.shared.clone(), Arc::new(handle), woken);
        let arrival = worker.arrival(record, Box::new(headers), Allocation::uncounted(0), None);
        worker.handle.with(|state| {
            state.fetched(arrival, || None, runtime::now());
            state.found_end(offset.at(), offset.after(), runtime::now());
        });
        worker
    }

    /// Warns of a stall, and returns the record that is being retried. It is for another thread than
    /// the one that delivers, which may be waiting for an answer.
    pub fn watch(&self) -> Option<(Partition, Offset)> {
        let handle = lock(&self.current).handle.clone()?;
        let (stall, view) = handle.with(|it| (it.overdue(runtime::now()), it.view(runtime::now())));
        stall.inspect(|stall| report::stall(&handle.partition, stall));
        view.hold_up?.last?;
        Some((handle.partition.clone(), view.oldest?.0))
    }

    /// Lets nothing new start. Returns whether a record was being delivered.
    pub fn stop(&self) -> bool {
        let mut current = lock(&self.current);
        current.stopping = true;
        current.handle.iter().for_each(|handle| handle.stop());
        current.handle.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.current).stopping
    }

    /// Ends the request in flight.
    pub fn abort(&self) {
        lock(&self.current).handle.iter().for_each(|handle| handle.fence());
    }
}

struct Refusals {
    settings: Arc<Settings>,
    last: Arc<Mutex<Option<Refusal>>>,
}

impl Listener for Refusals {
    fn poison(&self, record: &Record, why: &Refusal) -> Result<(), Failure> {
        report::refusal(log::Level::Warn, &self.settings, record, why, "refused again");
        *lock(&self.last) = Some(why.clone());
        Ok(())
    }
}
