//! The partition's loop with another source and no commits: it delivers records that its caller has
//! read, one at a time, each under the coordinates that it carries.

use std::sync::{Arc, Mutex};

use crossbeam_channel::bounded;

use super::buffer::{Allocation, Buffer};
use super::checkpoint::Resume;
use super::committer::Committer;
use super::dedupes::DedupeWatch;
use super::handle::{Link, PartitionHandle, PartitionState};
use super::ledger::Ledger;
use super::partition::Worker;
use super::ports::{Consumer, Delivery};
use super::report::{self, Subject};
use super::routing::Routes;
use super::settings::Settings;
use super::shared::{Listener, Shared};
use super::state::{Policy, Progress, Splits};
use crate::record::{Header, Offset, Partition, Record};
use crate::runtime::{self, lock};
use crate::verdict::{Failure, Refusal};

pub struct Replay {
    routes: Routes,
    buffer: Arc<Buffer>,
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
        mut settings: Settings,
        deliveries: Vec<Arc<dyn Delivery>>,
        consumer: Arc<dyn Consumer>,
    ) -> Self {
        settings.routes.iter_mut().for_each(|route| route.speed.concurrency = 1);
        let (buffer, refusal) = (Buffer::new(settings.buffer_memory), Arc::default());
        let (committer, listener) = (Committer::none(), Box::new(Refusals(Arc::clone(&refusal))));
        let shared =
            Shared { consumer, poison: None, committer, listener, refusals: Mutex::default() };
        let routes = Routes::new(settings, deliveries);
        Self { routes, buffer, shared: Arc::new(shared), refusal, current: Mutex::default() }
    }

    /// Retries until the record is done. `None` if the replay is stopped first, or no route takes it.
    /// `begun` tells which of its parts are not to be sent.
    pub fn deliver(
        &self,
        link: &mut Link,
        record: Record,
        headers: Vec<Header>,
        begun: Option<Progress>,
    ) -> Option<Replayed> {
        let worker = self.worker(record, headers, begun)?;
        let mut current = lock(&self.current);
        current.handle = Some(worker.handle.clone()).filter(|_| !current.stopping);
        current.handle.as_ref()?;
        drop(current);
        worker.run(link);
        lock(&self.current).handle = None;
        let totals = worker.handle.with(|state| state.totals());
        (lock(&self.refusal).take().map(Replayed::Refused))
            .or((totals.accepted > 0).then_some(Replayed::Accepted))
            .or((totals.filtered > 0).then_some(Replayed::Filtered))
    }

    /// For a partition that has been read to its end, and holds only this record.
    fn worker(
        &self,
        record: Record,
        headers: Vec<Header>,
        begun: Option<Progress>,
    ) -> Option<Worker> {
        let (route, offset) = (self.routes.of(&record.partition.topic)?, record.offset);
        let policy = Policy {
            commit_records: None,
            halt_at_refusal: None,
            exactly_once: false,
            ..Policy::new(&route.process, &route.settings)
        };
        let start = Resume { position: Some(offset.at()), ..Resume::default() };
        let splits = Splits::from_iter(begun.map(|progress| (offset, progress)));
        let state = PartitionState::new(policy, Ledger::resume(&start, None)).resuming(splits);
        let dedupes = DedupeWatch::resume(&route.process, &route.settings, &start);
        let (partition, share, (wake, woken)) =
            (record.partition.clone(), self.buffer.share(), bounded(1));
        let handle =
            PartitionHandle::new(partition, route.clone(), state, dedupes, None, share, wake);
        let worker = Worker::new(self.shared.clone(), Arc::new(handle), woken);
        let arrival = Worker::arrival(record, Box::new(headers), Allocation::uncounted(0), None);
        worker.handle.with(|state| {
            state.fetched(arrival, || None, runtime::now());
            state.found_end(offset.at(), offset.after(), runtime::now());
        });
        Some(worker)
    }

    /// Warns of a stall, and returns the record that is being retried. It is for another thread than
    /// the one that delivers, which may be waiting for an answer.
    pub fn watch(&self) -> Option<(Partition, Offset)> {
        let handle = lock(&self.current).handle.clone()?;
        let (stall, view) = handle.with(|it| (it.overdue(runtime::now()), it.view(runtime::now())));
        stall.inspect(|stall| report::stall(handle.subject(&handle.route()), stall));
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

/// Keeps the last one.
struct Refusals(Arc<Mutex<Option<Refusal>>>);

impl Listener for Refusals {
    fn poison(
        &self,
        subject: Subject,
        record: &Record,
        why: &Refusal,
        _: Option<&str>,
    ) -> Result<(), Failure> {
        report::refusal(log::Level::Warn, "refused_again", subject, record, why, "refused again");
        *lock(&self.0) = Some(why.clone());
        Ok(())
    }
}
