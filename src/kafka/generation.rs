//! Notices when librdkafka has joined its group again in the middle of a rebalance.
//!
//! Under the classic protocol it does so whenever a topic's partitions change. The group then hands
//! on partitions that this member has not given up, and gives it a generation with which it could
//! still commit them. A cooperative member also ignores every later rebalance.

use std::sync::Mutex;

use rdkafka::consumer::{BaseConsumer, Consumer as _, RebalanceProtocol};

use super::GroupEvent;
use super::consumer::Context;
use super::membership::Membership;
use crate::record::Partition;
use crate::threads::lock;

pub(super) struct Generation {
    is_classic: bool,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
enum State {
    /// The next generation may come at any time.
    Free,
    /// None after this one may come before our answer.
    UntilAnswer(i32),
    /// None after this one may come before the next assignment or revoke.
    UntilEvent(i32),
    Overtaken,
}

impl Generation {
    pub fn new(is_classic: bool) -> Self {
        Self { is_classic, state: Mutex::new(State::Free) }
    }

    pub fn asked(&self, client: &BaseConsumer<Context>, event: &GroupEvent) {
        if !self.is_classic || self.is_overtaken(client) {
            return;
        }
        let has_sequel = match (client.rebalance_protocol(), event) {
            (RebalanceProtocol::Eager, GroupEvent::Assigned(_)) => true,
            // No assignment follows the revoke of a topic that we dropped.
            (RebalanceProtocol::Cooperative, GroupEvent::Revoked(partitions)) => {
                are_subscribed(client, partitions)
            }
            _ => false,
        };
        let next = match current(client) {
            Some(now) if has_sequel => State::UntilEvent(now),
            Some(now) => State::UntilAnswer(now),
            None => State::Free,
        };
        let mut state = lock(&self.state);
        if !matches!(*state, State::Overtaken) {
            *state = next;
        }
    }

    pub fn answered(&self, client: &BaseConsumer<Context>) {
        self.is_overtaken(client);
        let mut state = lock(&self.state);
        if let State::UntilAnswer(_) = *state {
            *state = State::Free;
        }
    }

    /// Once true it stays so, and the coordinator is told.
    pub fn is_overtaken(&self, client: &BaseConsumer<Context>) -> bool {
        if let State::Free = *lock(&self.state) {
            return false;
        }
        // Read first, so that a generation which rightly follows an answer is never judged without it.
        let now = current(client);
        let mut state = lock(&self.state);
        if let State::UntilAnswer(then) | State::UntilEvent(then) = *state
            && now > Some(then)
        {
            *state = State::Overtaken;
            client.context().tell(GroupEvent::Overtaken);
        }
        matches!(*state, State::Overtaken)
    }
}

fn current(client: &BaseConsumer<Context>) -> Option<i32> {
    Membership::of(client).map(|member| member.generation()).filter(|number| *number > 0)
}

fn are_subscribed(client: &BaseConsumer<Context>, partitions: &[Partition]) -> bool {
    client.subscription().is_ok_and(|topics| {
        let topics = topics.elements();
        partitions.iter().all(|it| topics.iter().any(|topic| topic.topic() == &*it.topic))
    })
}
