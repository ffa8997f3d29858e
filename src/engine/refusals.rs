//! A topic's refusals in a row, which all of its partitions in this process count together.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::runtime::lock;

/// One topic's runs of refusals. A request on a healthy topic takes no lock here.
#[derive(Debug)]
pub struct RefusalRuns {
    hold_after: Option<u64>,
    any_open: AtomicBool,
    open: Mutex<Option<Open>>,
}

/// A partition keeps the run that it had refusals in, and so learns how it ended.
#[derive(Debug, Default)]
pub struct RefusalRun {
    length: AtomicU64,
    held: AtomicBool,
    ended: AtomicBool,
    confirmed: AtomicBool,
}

/// What a record has been through when it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Try {
    First,
    /// It is sent again to see whether the run goes on.
    Probe,
    /// Its run was held, and has ended.
    Second,
    /// It was refused at its second try, and accepts have followed. Only its offset is remembered,
    /// so one more request gives its line a reason, or saves it if the second try met the end of an
    /// outage.
    Last,
}

/// The run that has not ended, and what it has shown so far.
#[derive(Debug, Default)]
struct Open {
    run: Arc<RefusalRun>,
    has_second_tries: bool,
    /// A new record was refused too, or a refused one accepted: the endpoint may be flapping.
    may_flap: bool,
    /// A record was accepted, and none has been refused since but as a probe.
    has_accept: bool,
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
        self.any_open
            .load(SeqCst)
            .then(|| lock(&self.open).as_ref().map(|open| open.run.clone()))?
    }

    /// Only a request that started in a run ends it. An earlier one says nothing of the time since.
    ///
    /// The end of a held run of second tries discards them. Where the endpoint may be flapping, that
    /// takes two accepts in a row.
    pub fn accepted(&self, started_in: &Arc<RefusalRun>, this_try: Try, is_first_held: bool) {
        let mut slot = lock(&self.open);
        let Some(open) = slot.as_mut().filter(|open| Arc::ptr_eq(&open.run, started_in)) else {
            return;
        };
        // If the first is no poison, those that were refused with it were not shown to be.
        if open.has_second_tries && open.run.is_held() && !is_first_held {
            open.may_flap |= this_try != Try::First;
            if open.may_flap && !std::mem::replace(&mut open.has_accept, true) {
                return;
            }
            open.run.confirmed.store(true, SeqCst);
        }
        open.run.ended.store(true, SeqCst);
        self.any_open.store(false, SeqCst);
        *slot = None;
    }

    /// Counts a refusal, and returns its run.
    pub fn refused(&self, started_in: Option<Arc<RefusalRun>>, this_try: Try) -> Arc<RefusalRun> {
        let mut open = lock(&self.open);
        // The last refusal of an outage can come in after the first accept.
        if let Some(outage) = started_in.filter(|run| run.is_held() && run.has_ended()) {
            return outage;
        }
        let open = open.get_or_insert_default();
        open.has_second_tries |= this_try == Try::Second;
        open.may_flap |= this_try == Try::First;
        open.has_accept &= this_try == Try::Probe;
        let run = &open.run;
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

    /// Whether its end shows that the records refused at their second tries are poison.
    pub fn is_confirmed(&self) -> bool {
        self.confirmed.load(SeqCst)
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(SeqCst)
    }
}
