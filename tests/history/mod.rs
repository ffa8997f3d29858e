//! What happened in a run, as the simulation and the chaos run both write it down, and the checker
//! that holds it to the delivery contract. It shares no code with the product.

#![allow(dead_code, reason = "neither kind of run writes every event or reads every finding")]

mod delivery;
mod findings;
mod held;
mod log;
mod repeats;
mod tenures;

use std::ops::Range;
use std::time::Duration;

use findings::Findings;
pub use findings::{Rule, Summary, Violation};

/// How long after a failed commit its request may land, and so move the offset back.
const LATE_COMMIT: Duration = Duration::from_secs(15);

/// A source partition. A run numbers them across its topics.
pub type Partition = u32;

/// One life of a connector: a restart is a new member.
pub type Member = u32;

/// Stands for bytes, so that a million records fit in memory.
pub type Digest = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub partition: Partition,
    pub offset: i64,
}

/// What the run set out to do, and the settings that the bounds follow from.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Above 1, only records that share a key keep their order.
    pub concurrency: usize,
    pub commit_records: u64,
    pub poison: Poison,
    /// How long after [`Event::Calm`] every record must be settled and committed.
    pub deadline: Duration,
    /// The fewest records that must be produced for the run to count.
    pub least_records: u64,
    /// Each kind of fault, with the fewest times that it must fire.
    pub faults: Vec<(&'static str, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poison {
    /// A refusal settles the record.
    Logged,
    /// Only its [`Event::Discarded`] does, and a run of `after` refusals is held. Held records are
    /// sent again and overtaken, so the rules on order and repeats don't apply. Only under this
    /// policy may a history replace a log.
    Held {
        after: usize,
    },
    Copied,
    CopiedExactlyOnce,
}

/// What the endpoint made of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused,
    /// Refused in an outage: the endpoint would accept the record once the faults end.
    WronglyRefused,
    /// It stored nothing and judged nothing: a 5xx, a 429, a 401, a hang.
    Unjudged,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The record is in the log, or its producer was told so. Its time does not matter.
    Produced {
        place: Place,
        key: Option<Digest>,
        /// Of the value.
        data: Digest,
        /// Of the key, the value and the headers.
        whole: Digest,
        aborted: bool,
    },
    /// From this offset on, the partition's log is about to be truncated, or deleted with its topic.
    Replaced { partition: Partition, from: i64 },
    /// The [`Event::Replaced`] just before took this record away. It has no [`Event::Produced`].
    Removed { place: Place, data: Digest },
    /// A request reached the endpoint. `mark` and `place` are its dedupe id, and `number` is unique
    /// in the run.
    Requested {
        number: u64,
        by: Member,
        place: Place,
        mark: Option<Digest>,
        data: Digest,
        body: Digest,
    },
    /// Written down before the answer leaves. `heard` is false where the sender may not have had it in
    /// time: it was dropped, or came after the request's timeout or the stop's deadline.
    Answered { number: u64, answer: Answer, heard: bool },
    /// The member logged as poison the record that it was last refused at this place.
    Discarded { by: Member, place: Place },
    /// An operator's skip names the record, which may be set aside from now on. `data` tells it from
    /// another log's, where there may be one.
    SkipOrdered { place: Place, data: Option<Digest> },
    /// The member logged that it set the record aside on an order.
    SetAside { by: Member, place: Place },
    /// A `read_committed` reader of the poison topic finds this copy. `whole` leaves our headers out.
    /// It settles the record, so it must come before the commit and the request that wait for it.
    Copied { place: Place, whole: Digest },
    /// The group's offset was stored. Only the simulation knows by whom.
    Committed { partition: Partition, position: i64, by: Option<Member> },
    /// The [`Event::Committed`] just before lists these offsets as done.
    Mapped { partition: Partition, done: Vec<Range<i64>> },
    /// The member could not commit what it had settled: it was killed, the group dropped it, or its
    /// last commit was not confirmed. What it sent before may be repeated once more, within the bound.
    /// `None` is each partition that it held.
    CutOff { member: Member, partition: Option<Partition> },
    /// The member took the partition on. Only the simulation knows this. Without it the checker
    /// infers handovers, and misses some that give a partition back to its owner.
    Took { member: Member, partition: Partition },
    /// The member gave the partition up, or learned that it had lost it.
    LetGo { member: Member, partition: Partition },
    /// The member began a request, a copy or a commit for the partition. Simulation only.
    Acted { member: Member, partition: Partition },
    /// A member says that a commit failed, so its request may yet land.
    CommitFailed,
    /// A planned fault was seen to take effect.
    Fault(&'static str),
    /// The last fault has ended, and the last record is produced.
    Calm,
}

/// Events, each with its time since the run began. Those of equal time happened in this order.
pub type History = Vec<(Duration, Event)>;

/// Holds a history to every [`Rule`]. It need not be in order of time.
pub fn check(plan: &Plan, history: &History) -> Result<Summary, Vec<Violation>> {
    let (summary, violations) = findings(plan, history);
    if violations.is_empty() { Ok(summary) } else { Err(violations) }
}

pub fn findings(plan: &Plan, history: &History) -> (Summary, Vec<Violation>) {
    let mut findings = Findings::default();
    let mut events: Vec<_> =
        history.iter().filter(|(_, event)| !matches!(event, Event::Produced { .. })).collect();
    events.sort_by_key(|(at, _)| *at);

    let log = log::Log::read(plan, history, &mut findings);
    if let Poison::Held { after } = plan.poison {
        held::check(plan, after, &log, &events, &mut findings);
    } else {
        let requests = delivery::check(plan, &log, &events, &mut findings);
        let tenures = tenures::trace(plan, &log, &events, &requests, &mut findings);
        repeats::check(plan, &log, &requests, &tenures, &mut findings);
    }
    count_faults(&events, &mut findings.summary);
    check_work(plan, &mut findings);
    findings.conclude()
}

fn count_faults(events: &[&(Duration, Event)], summary: &mut Summary) {
    for (_, event) in events {
        match event {
            Event::CutOff { .. } => summary.cut_offs += 1,
            Event::Fault(fault) => *summary.faults.entry(fault).or_default() += 1,
            _ => {}
        }
    }
}

fn check_work(plan: &Plan, findings: &mut Findings) {
    let (records, least) = (findings.summary.records, plan.least_records.max(1));
    if records < least {
        findings.of_run(Rule::TooLittleWork, format!("{records} records of {least} were produced"));
    }
    for &(fault, least) in &plan.faults {
        let fired = findings.summary.faults.get(fault).copied().unwrap_or(0);
        if fired < least {
            findings.of_run(Rule::FaultMissing, format!("{fault} fired {fired} times of {least}"));
        }
    }
}

impl Plan {
    /// The most records that a partition holds, from its lowest unsettled one on.
    fn window(&self) -> usize {
        let has_gaps = self.concurrency > 1 || self.overlaps_copies();
        if has_gaps { (4 * self.concurrency).max(1_000) } else { 1 }
    }

    /// Whether a record may be sent while the copy of the refused one before it is on its way.
    fn overlaps_copies(&self) -> bool {
        self.concurrency == 1 && self.poison == Poison::Copied
    }

    /// The most records of a partition that one cut-off may repeat.
    fn crash_bound(&self) -> usize {
        self.commit_records as usize + if self.concurrency > 1 { self.window() } else { 0 }
    }

    /// Whether the answer leaves nothing more to do for its record.
    fn is_settled_by(&self, answer: Answer) -> bool {
        answer == Answer::Accepted || (answer == Answer::Refused && self.poison == Poison::Logged)
    }
}
