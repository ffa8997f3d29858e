//! What happened in a run, as the simulation and the chaos run both write it down.

use std::time::Duration;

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
    Copied,
    CopiedExactlyOnce,
}

/// What the endpoint made of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused,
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
    /// A request reached the endpoint. `place` is its dedupe id, and `number` is unique in the run.
    Requested { number: u64, by: Member, place: Place, data: Digest, body: Digest },
    /// Written down before the answer leaves. `heard` is false where the sender may not have had it in
    /// time: it was dropped, or came after the request's timeout or the stop's deadline.
    Answered { number: u64, answer: Answer, heard: bool },
    /// A `read_committed` reader of the poison topic finds this copy. `whole` leaves our headers out.
    Copied { place: Place, whole: Digest },
    /// The group's offset was stored. Only the simulation knows by whom.
    Committed { partition: Partition, position: i64, by: Option<Member> },
    /// The member could not commit what it had settled: it was killed, the group dropped it, or its
    /// last commit was not confirmed. What it sent before may be repeated once more, within the bound.
    /// `None` is each partition that it held.
    CutOff { member: Member, partition: Option<Partition> },
    /// The member took the partition on. Only the simulation knows this and the next two.
    Took { member: Member, partition: Partition },
    /// The member gave the partition up, or learned that it had lost it.
    LetGo { member: Member, partition: Partition },
    /// The member began a request, a copy or a commit for the partition.
    Acted { member: Member, partition: Partition },
    /// A planned fault was seen to take effect.
    Fault(&'static str),
    /// The last fault has ended, and the last record is produced.
    Calm,
}

/// Events, each with its time since the run began. Those of equal time happened in this order.
pub type History = Vec<(Duration, Event)>;
