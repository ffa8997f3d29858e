//! Decides who may ask the registry, and when. It does no I/O and reads no clock.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use rand::Rng;

use crate::backoff::Backoff;
use crate::event::schema::Missing;
use crate::verdict::Failure;

const MAX_FETCHES: usize = 4;
/// Stray bytes can name any number of ids.
const MAX_REMEMBERED: usize = 4096;

pub(super) enum Turn {
    /// The caller must then call [`SingleFlight::ended`].
    Fetch,
    /// Until a fetch ends.
    Wait,
    Refused(Missing),
}

pub(super) struct SingleFlight<Id> {
    backoff: Backoff,
    /// With the time at which each fetch began.
    fetching: HashMap<Id, Instant>,
    /// A failure that any id would meet.
    outage: Option<Pause>,
    /// Failures that may be one id's alone, and so must not hold up the others.
    paused: HashMap<Id, Pause>,
    unknown: HashMap<Id, Unknown>,
    /// How long the registry must call an id unknown before its records are poison. `None` is never.
    pub(super) poison_after: Option<Duration>,
}

/// An id that the registry lacks, or whose schema can't be used. A replica may be behind, or the
/// registry may be the wrong one, so this too is asked about again.
struct Unknown {
    /// Of the first such answer.
    since: Instant,
    /// Settled when an answer comes, so that no old one turns into poison by ageing.
    is_poison: bool,
    pause: Pause,
}

struct Pause {
    failure: Failure,
    failures: u64,
    until: Instant,
}

impl<Id: Clone + Eq + Hash> SingleFlight<Id> {
    pub(super) fn new(backoff: Backoff) -> Self {
        let (fetching, paused, unknown) = Default::default();
        Self { backoff, fetching, outage: None, paused, unknown, poison_after: None }
    }

    pub(super) fn ask(&mut self, id: &Id, now: Instant) -> Turn {
        if let Some(unknown) = self.unknown.get(id).filter(|it| now < it.pause.until) {
            return Turn::Refused(unknown.refusal(now));
        }
        let under_way = self.fetching.contains_key(id);
        // While a retry is out nobody waits for it: it is likely to hang as the last one did.
        let pauses =
            [(self.outage.as_ref(), !self.fetching.is_empty()), (self.paused.get(id), under_way)];
        for (pause, retrying) in pauses {
            if let Some(pause) = pause.filter(|pause| retrying || now < pause.until) {
                return Turn::Refused(pause.refusal(now));
            }
        }
        if under_way || self.fetching.len() >= MAX_FETCHES {
            return Turn::Wait;
        }
        self.fetching.insert(id.clone(), now);
        Turn::Fetch
    }

    /// Returns what the one who fetched is to be told.
    pub(super) fn ended<T>(
        &mut self,
        id: &Id,
        fetched: Result<T, Missing>,
        now: Instant,
        rng: &mut impl Rng,
    ) -> Result<T, Missing> {
        let began = self.fetching.remove(id).unwrap_or(now);
        let (outage, own) = (self.outage.take(), self.paused.remove(id));
        let failure = match fetched {
            Ok(found) => {
                self.unknown.remove(id);
                return Ok(found);
            }
            Err(Missing::Unknown(reason)) => {
                return Err(self.note_unknown(id, reason, began, now, rng));
            }
            Err(Missing::Unavailable(failure)) => failure,
        };
        // An outage says nothing of the id, so its time must not count toward poison.
        self.unknown.extract_if(|known, it| known == id && !it.is_poison).for_each(drop);
        let general = matches!(failure.status, None | Some(300..=399 | 401 | 429 | 502..=504));
        let failures = if general { outage } else { own }.map_or(0, |last| last.failures) + 1;
        let until = now + self.backoff.wait(failures, failure.retry_after, rng);
        let pause = Pause { failure, failures, until };
        let refusal = pause.refusal(now);
        if general {
            self.outage = Some(pause);
        } else {
            remember(&mut self.paused, id, pause);
        }
        Err(refusal)
    }

    fn note_unknown(
        &mut self,
        id: &Id,
        cause: String,
        began: Instant,
        now: Instant,
        rng: &mut impl Rng,
    ) -> Missing {
        // The time starts again if nobody has asked for this long. A slow answer is no such gap.
        let gap = self.poison_after.unwrap_or_default().max(self.backoff.max().saturating_mul(2));
        let is_recent =
            |it: &Unknown| it.is_poison || began.saturating_duration_since(it.pause.until) <= gap;
        let last = self.unknown.remove(id).filter(is_recent);
        let (since, failures) = last.map_or((now, 1), |it| (it.since, it.pause.failures + 1));
        let is_poison = self.poison_after.is_some_and(|after| now - since >= after);
        // Records are set aside during this wait, so it is the shortest.
        let wait =
            if is_poison { self.backoff.min() } else { self.backoff.wait(failures, None, rng) };
        let remedy = match self.poison_after {
            Some(after) => format!(
                "the record waits for a usable schema, and is poison if there is none after \
                 {after:?} (--stall-warning)"
            ),
            None => "under commit-and-log the record waits for a usable schema; to set it aside, \
                     use --on-poison commit-and-produce with a --poison-topic"
                .into(),
        };
        let failure = Failure { cause, remedy: Some(remedy), ..Failure::default() };
        let pause = Pause { failure, failures, until: now + wait };
        let unknown = Unknown { since, is_poison, pause };
        let refusal = unknown.refusal(now);
        remember(&mut self.unknown, id, unknown);
        refusal
    }
}

impl Unknown {
    fn refusal(&self, now: Instant) -> Missing {
        match self.is_poison {
            true => Missing::Unknown(self.pause.failure.cause.clone()),
            false => self.pause.refusal(now),
        }
    }
}

impl Pause {
    /// It asks the partition to come back when the pause ends. The status is left out, or the
    /// partition would take it for a sign of Duraton's load.
    fn refusal(&self, now: Instant) -> Missing {
        let retry_after = self.until.checked_duration_since(now);
        let failure = self.failure.clone();
        Missing::Unavailable(Failure { status: None, timed_out: false, retry_after, ..failure })
    }
}

/// To forget costs no more than a request.
fn remember<Id: Clone + Eq + Hash, T>(memory: &mut HashMap<Id, T>, id: &Id, value: T) {
    if memory.len() >= MAX_REMEMBERED {
        memory.clear();
    }
    memory.insert(id.clone(), value);
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// 200 partitions each ask ten times a second for ten seconds. Returns the ids that are fetched.
    fn fetched(id_of: fn(u32) -> u32, answer: impl Fn(u32) -> Missing) -> Vec<u32> {
        let mut turns = SingleFlight::new(Backoff::new(2 * SECOND, 2 * SECOND).unwrap());
        let (start, rng) = (Instant::now(), &mut StdRng::seed_from_u64(1));
        let mut fetched = Vec::new();
        for now in (0..100).map(|tick| start + tick * SECOND / 10) {
            for id in (0..200).map(id_of) {
                if matches!(turns.ask(&id, now), Turn::Fetch) {
                    assert!(!matches!(turns.ask(&id, now), Turn::Fetch));
                    assert!(turns.ended::<()>(&id, Err(answer(id)), now, rng).is_err());
                    fetched.push(id);
                }
            }
        }
        fetched
    }

    fn failure(status: Option<u16>) -> Missing {
        Missing::Unavailable(Failure { status, ..Failure::default() })
    }

    #[test]
    fn a_dead_registry_is_asked_once_a_backoff_whatever_the_ids() {
        for status in [None, Some(401), Some(503)] {
            assert_eq!(fetched(|partition| partition, |_| failure(status)).len(), 5);
        }
    }

    #[test]
    fn one_ids_failure_leaves_the_others_their_turns() {
        assert_eq!(fetched(|partition| partition % 2, |_| failure(Some(403))), [0, 1].repeat(5));
    }

    #[test]
    fn an_unknown_id_is_asked_about_once_a_backoff() {
        assert_eq!(fetched(|_| 7, |_| Missing::Unknown(String::new())), [7; 5]);
    }

    #[test]
    fn slow_answers_count_toward_poison() {
        let mut turns = SingleFlight::new(Backoff::new(SECOND, SECOND).unwrap());
        turns.poison_after = Some(3 * SECOND);
        let (start, rng) = (Instant::now(), &mut StdRng::seed_from_u64(1));
        let is_poison = [start, start + 10 * SECOND].map(|began| {
            assert!(matches!(turns.ask(&7, began), Turn::Fetch));
            let answer = Err(Missing::Unknown(String::new()));
            matches!(
                turns.ended::<()>(&7, answer, began + 9 * SECOND, rng),
                Err(Missing::Unknown(_))
            )
        });
        assert_eq!(is_poison, [false, true]);
    }

    #[test]
    fn only_a_fresh_answer_makes_an_id_poison_and_a_schema_starts_the_time_again() {
        let mut turns = SingleFlight::new(Backoff::new(2 * SECOND, 2 * SECOND).unwrap());
        turns.poison_after = Some(3 * SECOND);
        let (start, rng) = (Instant::now(), &mut StdRng::seed_from_u64(1));
        let told = (0..9).map(|second| {
            let now = start + second * SECOND;
            let answer = if second == 6 { Ok(()) } else { Err(Missing::Unknown(String::new())) };
            let told = match turns.ask(&7, now) {
                Turn::Refused(missing) => Err(missing),
                _ => turns.ended(&7, answer, now, rng),
            };
            match told {
                Ok(()) => "found",
                Err(Missing::Unknown(_)) => "poison",
                Err(Missing::Unavailable(_)) => "wait",
            }
        });
        assert_eq!(
            Vec::from_iter(told).join(" "),
            "wait wait wait wait poison poison found wait wait"
        );
    }
}
