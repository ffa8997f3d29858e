//! The client's side of the group, as librdkafka keeps it. It puts one change at a time to the
//! coordinator, and does nothing more until that is answered.

use std::collections::BTreeSet;
use std::time::Duration;

use duraton_kafka::engine::ports::GroupEvent;

use crate::group::MemberId;
use crate::history::Partition;
use crate::log::named;
use crate::settings::Protocol;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Assigned,
    Revoked,
    Lost,
}

pub enum FromGroup {
    /// This generation is over.
    Rebalancing(u32),
    Synced(u32, BTreeSet<Partition>),
    Evicted,
}

#[derive(Default)]
pub struct Membership {
    attempt: u32,
    /// Zero until it has joined.
    pub generation: u32,
    /// The latest generation that it knows to be over.
    over: u32,
    joining: bool,
    pub lost: bool,
    owned: BTreeSet<Partition>,
    to_revoke: BTreeSet<Partition>,
    to_assign: Option<BTreeSet<Partition>>,
    asked: Option<(Change, BTreeSet<Partition>)>,
    pub events: Vec<GroupEvent>,
    pub closed: bool,
}

impl Membership {
    fn hear(&mut self, message: FromGroup, protocol: Protocol) {
        match message {
            FromGroup::Rebalancing(generation) => self.over = self.over.max(generation),
            FromGroup::Evicted => self.lost = true,
            FromGroup::Synced(generation, share) => {
                (self.generation, self.joining) = (generation, false);
                self.to_revoke = &self.owned - &share;
                self.to_assign = Some(&share - &self.owned);
                // Under the consumer protocol, a heartbeat acknowledges each assignment.
                if !self.to_revoke.is_empty() || protocol == Protocol::Consumer {
                    self.over = self.over.max(generation);
                }
            }
        }
    }

    fn next_change(&mut self, eager: bool) -> Option<(Change, BTreeSet<Partition>)> {
        if self.lost && self.owned.is_empty() {
            let events = std::mem::take(&mut self.events);
            *self = Self { attempt: self.attempt + 1, events, ..Self::default() };
        }
        if self.lost {
            Some((Change::Lost, self.owned.clone()))
        } else if !self.to_revoke.is_empty() {
            Some((Change::Revoked, std::mem::take(&mut self.to_revoke)))
        } else if let Some(new) = self.to_assign.take() {
            Some((Change::Assigned, new))
        } else {
            let gives_up_all = eager && self.must_join() && !self.owned.is_empty();
            gives_up_all.then(|| (Change::Revoked, self.owned.clone()))
        }
    }

    fn must_join(&self) -> bool {
        !self.joining && self.generation <= self.over
    }
}

impl World {
    pub fn member_id(&self, client: usize) -> MemberId {
        let it = &self.clients[client];
        MemberId { member: it.member, client, attempt: it.membership.attempt }
    }

    pub fn tell_member(&mut self, id: MemberId, delay: Duration, message: FromGroup) {
        self.later(id.member, delay, move |world| {
            if world.member_id(id.client) == id {
                world.clients[id.client].membership.hear(message, world.settings.protocol);
                world.keep_membership(id.client);
            }
        });
    }

    pub fn tell_coordinator(&mut self, client: usize, event: GroupEvent) {
        self.clients[client].membership.events.push(event);
        let (member, wake) = (self.clients[client].member, self.clients[client].wake.clone());
        self.later(member, Duration::ZERO, move |_| _ = wake.try_send(()));
    }

    pub fn keep_membership(&mut self, client: usize) {
        let membership = &mut self.clients[client].membership;
        if membership.asked.is_some() || membership.closed {
            return;
        }
        membership.asked = membership.next_change(self.settings.protocol == Protocol::Eager);
        if let Some((change, partitions)) = membership.asked.clone() {
            let readers = self.clients[client].readers.iter_mut();
            readers.for_each(|(it, reader)| reader.is_leaving |= partitions.contains(it));
            let event = match change {
                Change::Assigned => GroupEvent::Assigned,
                Change::Revoked => GroupEvent::Revoked,
                Change::Lost => GroupEvent::Lost,
            };
            self.tell_coordinator(client, event(partitions.into_iter().map(named).collect()));
        } else if membership.must_join() {
            membership.joining = true;
            let owned = membership.owned.clone();
            let (id, delay) = (self.member_id(client), self.hop());
            self.after(delay, move |world| world.join(id, owned));
        }
    }

    /// The coordinator's `assign` or `unassign`.
    pub fn answer_group(&mut self, client: usize, assigns: bool, answered: BTreeSet<Partition>) {
        if self.settings.assign {
            return;
        }
        let membership = &mut self.clients[client].membership;
        let (change, asked) =
            membership.asked.take().expect("the group is answered, and asked nothing");
        let is_right = assigns == (change == Change::Assigned) && asked == answered;
        assert!(is_right, "{change:?} {asked:?} got the wrong answer");
        membership.owned =
            if assigns { &membership.owned | &asked } else { &membership.owned - &asked };
        self.keep_membership(client);
    }
}
