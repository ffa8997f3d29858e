//! A topic's refusals in a row, which all of its partitions in this process count together.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::threads::lock;

/// One topic's runs of refusals. A request on a healthy topic takes no lock here.
#[derive(Debug)]
pub struct RefusalRuns {
    hold_after: Option<u64>,
    any_open: AtomicBool,
    open: Mutex<Option<Arc<RefusalRun>>>,
}

/// A partition keeps the run that it had refusals in, and so learns how it ended.
#[derive(Debug, Default)]
pub struct RefusalRun {
    length: AtomicU64,
    held: AtomicBool,
    ended: AtomicBool,
}

impl RefusalRuns {
    pub fn new(hold_after: Option<u64>) -> Self {
        Self { hold_after, any_open: AtomicBool::new(false), open: Mutex::default() }
    }

    pub fn hold_after(&self) -> Option<u64> {
        self.hold_after
    }

    /// The run that a request starts in, if it starts now.
    pub fn open(&self) -> Option<Arc<RefusalRun>> {
        self.any_open.load(SeqCst).then(|| lock(&self.open).clone())?
    }

    /// Only a request that started in a run ends it. An earlier one says nothing of the time since.
    pub fn accepted(&self, started_in: &Arc<RefusalRun>) {
        let mut open = lock(&self.open);
        if open.take_if(|open| Arc::ptr_eq(open, started_in)).is_some() {
            started_in.ended.store(true, SeqCst);
            self.any_open.store(false, SeqCst);
        }
    }

    /// Counts a refusal, and returns its run.
    pub fn refused(&self, started_in: Option<Arc<RefusalRun>>) -> Arc<RefusalRun> {
        let mut open = lock(&self.open);
        // The last refusal of an outage can come in after the first accept.
        if let Some(outage) = started_in.filter(|run| run.is_held() && run.has_ended()) {
            return outage;
        }
        let run = open.get_or_insert_default();
        self.any_open.store(true, SeqCst);
        let length = run.length.fetch_add(1, SeqCst) + 1;
        if self.hold_after.is_some_and(|most| length >= most) {
            run.hold();
        }
        run.clone()
    }
}

impl RefusalRun {
    pub fn length(&self) -> u64 {
        self.length.load(SeqCst)
    }

    /// From here on none of its records is discarded without a second try.
    pub fn hold(&self) {
        self.held.store(true, SeqCst);
    }

    pub fn is_held(&self) -> bool {
        self.held.load(SeqCst)
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(SeqCst)
    }
}
