//! Makes partitions wait for the limits that they share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::lock;
use super::slot::Slot;
use crate::engine::settings::Speed;
use crate::rules::partition::Ticket;
use crate::rules::sharing::{Pace, Seats};
use crate::runtime::{self};

/// The partitions that were refused a seat, so that the next in line can be woken.
type Waiting = HashMap<u64, Arc<Slot>>;

pub struct Limits {
    seats: Option<Mutex<(Seats, Waiting)>>,
    pace: Option<Mutex<Pace>>,
}

impl Limits {
    pub fn new(speed: &Speed) -> Self {
        Self {
            seats: (speed.concurrency > 1)
                .then(|| Mutex::new((Seats::new(speed.max_in_flight), HashMap::new()))),
            pace: speed.request_gap.map(|gap| Mutex::new(Pace::new(gap, runtime::now()))),
        }
    }

    /// See [`Seats::claim`]. A partition that is refused is woken when its turn comes.
    pub fn claim(&self, slot: &Arc<Slot>, using: usize, wants_more: bool) -> bool {
        let Some(seats) = &self.seats else { return false };
        let (seats, waiting) = &mut *lock(seats);
        let granted = seats.claim(slot.id, using, wants_more);
        if wants_more && !granted {
            waiting.insert(slot.id, slot.clone());
        } else {
            waiting.remove(&slot.id);
        }
        if let Some(next) = seats.next_in_line().and_then(|next| waiting.get(&next)) {
            next.wake();
        }
        granted
    }

    /// Waits until the rate limit allows one more request, or until this one may no longer start.
    /// Each partition has one such job at most, so partitions take turns.
    pub fn await_turn(&self, slot: &Slot, ticket: Ticket) {
        let Some(pace) = &self.pace else { return };
        let mut turn = None;
        while slot.with(|machine| machine.may_start(ticket)) {
            let at = *turn.get_or_insert_with(|| lock(pace).reserve(runtime::now()));
            if runtime::recv(&slot.jolted, Some(at)).is_err() {
                return;
            }
        }
    }
}
