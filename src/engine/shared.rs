//! What the threads of all partitions share, for the life of one Kafka client.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::committer::Committer;
use super::poison::PoisonWriter;
use super::ports::Consumer;
use super::report::Subject;
use super::settings::{OnPoison, RouteSettings};
use super::state::RefusalRuns;
use crate::record::Record;
use crate::runtime::lock;
use crate::verdict::{Failure, Refusal};

pub struct Shared {
    pub consumer: Arc<dyn Consumer>,
    /// `None` in a replay, whose records stay in the poison topic.
    pub poison: Option<PoisonWriter>,
    pub committer: Committer,
    pub listener: Box<dyn Listener>,
    pub refusals: Mutex<BTreeMap<TopicAndHoldAfter, Arc<RefusalRuns>>>,
}

/// A topic's partitions take a reload one by one.
type TopicAndHoldAfter = (Arc<str>, Option<u64>);

/// Whoever started the partitions' threads.
pub trait Listener: Send + Sync {
    /// Returns once the record's line is written.
    fn poison(
        &self,
        subject: Subject,
        record: &Record,
        why: &Refusal,
        copied_to: Option<&str>,
    ) -> Result<(), Failure>;
    /// The process is to stop at a poison record.
    fn halted(&self) {}
    /// A partition is fetched afresh, and its topic may have been made anew meanwhile.
    fn refetching(&self) {}
}

impl Shared {
    /// Where the topic's partitions count their refusals, if the route discards them.
    pub fn refusals_of(&self, topic: &Arc<str>, route: &RouteSettings) -> Option<Arc<RefusalRuns>> {
        (route.on_poison == OnPoison::Log).then(|| {
            let new = || Arc::new(RefusalRuns::new(route.hold_after));
            lock(&self.refusals)
                .entry((topic.clone(), route.hold_after))
                .or_insert_with(new)
                .clone()
        })
    }
}
