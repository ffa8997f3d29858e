//! What can go wrong, and how often. Each seed leaves some kinds out and makes others likelier.

use rand::{Rng, RngCore};

use crate::history::Event;
use crate::world::World;

pub struct Kind {
    pub fault: Fault,
    pub name: &'static str,
    /// In 10,000 occasions.
    odds: u32,
}

macro_rules! faults {
    ($($fault:ident $odds:literal $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Fault { $($fault,)* }

        pub const FAULTS: &[Kind] = &[$(Kind { fault: Fault::$fault, name: $name, odds: $odds },)*];
    };
}

faults! {
    // After any step of any of a process's threads.
    Crash 14 "crash",
    Signal 24 "clean stop",
    Renewal 6 "client renewed",
    Freeze 12 "freeze",
    Eviction 10 "eviction",
    Reshuffle 24 "rebalance",
    Pause 10 "pause and resume",
    FatalError 2 "fatal client error",
    StrayRecord 2 "record on the main queue",
    // At a request.
    ServerError 400 "5xx",
    RateLimited 200 "429 with Retry-After",
    WrongKey 100 "401",
    Hang 100 "request hangs",
    SlowAnswer 200 "slow answer",
    AnswerLost 300 "answer lost",
    Stuck 60 "one record keeps failing",
    Outage 40 "endpoint outage",
    // At a fetch.
    FetchFails 200 "fetch fails",
    FetchedTwice 100 "record fetched twice",
    // At a call to the cluster.
    CommitFails 500 "commit fails",
    CommitMeetsRebalance 400 "commit refused in a rebalance",
    CommitPartlyRefused 300 "commit partly refused",
    CommitBarred 100 "partition's commits forbidden",
    CommitSlow 500 "commit delayed",
    CommitAnswerLost 500 "commit's answer lost",
    LookupFails 400 "look-up fails",
    LookupSlow 400 "look-up delayed",
    LookupHangs 10 "look-up hangs",
    CopyFails 1500 "copy fails",
    CopySlow 800 "copy delayed",
    CopyAckLost 1000 "copy's acknowledgement lost",
    CopyLandsLate 500 "copy lands after its timeout",
    TransactionFails 400 "transaction step fails",
    TransactionSlow 400 "transaction step delayed",
    TransactionAnswerLost 600 "transaction step's answer lost",
    TransactionLandsLate 400 "transaction step lands after its timeout",
    // These are not drawn. They follow from the others, and are counted to show that they do.
    RevokeInMidRequest 0 "revoke in mid-request",
    LossInMidRequest 0 "loss in mid-request",
    FrozenPastSession 0 "frozen past the session",
    CommitFenced 0 "commit of an old generation",
    LastCommitUnconfirmed 0 "last commit not confirmed",
    LookupOverdue 0 "assignment given up",
    Halt 0 "halt",
    Watchdog 0 "ended by the watchdog",
    TransactionAbandoned 0 "open transaction fenced",
    TransactionOfOldGeneration 0 "transaction of an old generation",
    AlreadyCopied 0 "copy found already committed",
}

/// How many kinds, from the top, can strike at any step.
const OF_A_STEP: usize = Fault::StrayRecord as usize + 1;

/// Each kind's share of `u32::MAX`.
pub struct Odds {
    each: Vec<u32>,
    of_a_step: u32,
}

impl Odds {
    /// A `long` run gets no more faults for its length, but for the one that fills a window.
    pub fn draw(rng: &mut impl Rng, long: bool) -> Self {
        let share = |kind: &Kind| {
            let thinned = if long && kind.fault != Fault::Stuck { 10 } else { 1 };
            u32::MAX / 10_000 / thinned * kind.odds * [0, 0, 1, 1, 3][rng.random_range(0..5)]
        };
        let each: Vec<_> = FAULTS.iter().map(share).collect();
        Self { of_a_step: each[..OF_A_STEP].iter().sum(), each }
    }
}

impl World {
    pub fn fired(&mut self, fault: Fault) {
        self.note(Event::Fault(FAULTS[fault as usize].name));
    }

    /// The caller must bring the fault about on `true`.
    pub fn strikes(&mut self, fault: Fault) -> bool {
        let strikes = self.stormy && self.rng.next_u32() < self.odds.each[fault as usize];
        if strikes {
            self.fired(fault);
        }
        strikes
    }

    /// The first of `faults` to strike.
    pub fn one_of(&mut self, faults: &[Fault]) -> Option<Fault> {
        faults.iter().copied().find(|fault| self.strikes(*fault))
    }

    /// Not yet counted, since the process may be in no state to suffer it.
    pub fn fault_of_a_step(&mut self) -> Option<Fault> {
        let mut roll = self.rng.next_u32();
        if !self.stormy || roll >= self.odds.of_a_step {
            return None;
        }
        for (kind, odds) in FAULTS.iter().zip(&self.odds.each) {
            match roll.checked_sub(*odds) {
                Some(rest) => roll = rest,
                None => return Some(kind.fault),
            }
        }
        None
    }
}
