//! What can go wrong, and how often. Each seed leaves some kinds out and makes others likelier.

use rand::{Rng, RngCore};

use crate::history::Event;
use crate::settings::Settings;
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
    Reload 60 "reload",
    ReloadRenews 6 "reload that takes new clients",
    Freeze 12 "freeze",
    Eviction 10 "eviction",
    Reshuffle 24 "rebalance",
    Pause 10 "pause and resume",
    GroupPause 8 "group paused and resumed",
    Skip 30 "skip ordered",
    Growth 6 "partition added",
    Retention 200 "unread records deleted",
    Election 20 "leader changed",
    Truncation 60 "log truncated",
    Recreation 30 "topic made again",
    FatalError 2 "fatal client error",
    // At a request.
    ServerError 400 "5xx",
    RateLimited 200 "429 with Retry-After",
    WrongKey 100 "401",
    Hang 100 "request hangs",
    SlowAnswer 200 "slow answer",
    AnswerLost 300 "answer lost",
    Stuck 60 "one record keeps failing",
    Outage 40 "endpoint outage",
    RefusalStorm 200 "storm of refusals",
    LogFails 1000 "poison line not written",
    // At a fetch.
    FetchFails 200 "fetch fails",
    FetchedTwice 100 "record fetched twice",
    // At a call to the cluster.
    OrdersUnread 600 "orders cannot be read",
    OrdersSlow 200 "orders read late",
    CommitFails 500 "commit fails",
    CommitMeetsRebalance 400 "commit refused in a rebalance",
    CommitPartlyRefused 300 "commit partly refused",
    CommitTooLarge 200 "offset map refused as too large",
    CommitBarred 100 "partition's commits forbidden",
    CommitSlow 500 "commit delayed",
    CommitAnswerLost 500 "commit's answer lost",
    CommitLandsLate 600 "commit lands after its timeout",
    QuestionFails 200 "question to the cluster fails",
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
    FrozenPastSession 0 "frozen past the session",
    CommitFenced 0 "commit of an old generation",
    OffsetRewound 0 "offset moved back by a late commit",
    OffsetMap 0 "offset map committed",
    SplitKept 0 "split kept through a reload",
    PauseConfirmed 0 "pause confirmed",
    SetAside 0 "record set aside",
    ReachedEnd 0 "exit at the end",
    Halt 0 "halt",
    Watchdog 0 "ended by the watchdog",
    TransactionAbandoned 0 "open transaction fenced",
    TransactionOfOldGeneration 0 "transaction of an old generation",
}

/// How many kinds, from the top, can strike at any step.
const OF_A_STEP: usize = Fault::FatalError as usize + 1;

/// For those, so many steps count as one occasion.
const STEPS_PER_OCCASION: u32 = 3;

/// Each kind's share of `u32::MAX`.
pub struct Odds {
    each: Vec<u32>,
    of_a_step: u32,
}

impl Odds {
    /// A `long` run gets no more faults for its length, but for the one that fills a window.
    pub fn draw(rng: &mut impl Rng, settings: &Settings) -> Self {
        let share = |kind: &Kind| {
            let thinned = match kind.fault {
                // Only the rules for held runs allow for these.
                Fault::RefusalStorm | Fault::LogFails | Fault::Truncation | Fault::Recreation
                    if settings.hold_after.is_none() =>
                {
                    return 0;
                }
                Fault::Stuck => 1,
                _ if settings.long => 10,
                _ => 1,
            } * if (kind.fault as usize) < OF_A_STEP {
                STEPS_PER_OCCASION
            } else {
                1
            };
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
