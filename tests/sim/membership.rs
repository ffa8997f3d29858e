//! The client's side of the group, as librdkafka keeps it. It puts one change at a time to the
//! coordinator, and does nothing more until that is answered.

use std::collections::BTreeSet;
use std::time::Duration;

use duraton_kafka::rules::course::{Change, News};

use crate::group::{Credentials, MemberId};
use crate::history::{Member, Partition};
use crate::partition::named;
use crate::process::Process;
use crate::world::World;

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
    generation: u32,
    /// The latest generation that it knows to be over.
    over: u32,
    joining: bool,
    pub lost: bool,
    owned: BTreeSet<Partition>,
    to_revoke: BTreeSet<Partition>,
    to_assign: Option<BTreeSet<Partition>>,
    asked: Option<(Change, BTreeSet<Partition>)>,
    pub news: Vec<News>,
}

impl Membership {
    pub fn credentials(&self, member: Member) -> Credentials {
        Credentials { id: MemberId { member, attempt: self.attempt }, generation: self.generation }
    }

    fn hear(&mut self, message: FromGroup) {
        match message {
            FromGroup::Rebalancing(generation) => self.over = self.over.max(generation),
            FromGroup::Evicted => self.lost = true,
            FromGroup::Synced(generation, share) => {
                (self.generation, self.joining) = (generation, false);
                self.to_revoke = &self.owned - &share;
                self.to_assign = Some(&share - &self.owned);
                if !self.to_revoke.is_empty() {
                    self.over = self.over.max(generation);
                }
            }
        }
    }

    fn next_change(&mut self, eager: bool) -> Option<(Change, BTreeSet<Partition>)> {
        if self.lost && self.owned.is_empty() {
            let news = std::mem::take(&mut self.news);
            *self = Self { attempt: self.attempt + 1, news, ..Self::default() };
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
    pub fn tell_member(&mut self, id: MemberId, delay: Duration, message: FromGroup) {
        self.later(id.member, delay, move |world| {
            let process = world.process(id.member);
            if process.credentials().id == id {
                process.membership.borrow_mut().hear(message);
                world.keep_membership(&process);
            }
        });
    }

    pub fn keep_membership(&mut self, process: &Process) {
        let client = &mut *process.membership.borrow_mut();
        if client.asked.is_some() {
            return;
        }
        client.asked = client.next_change(self.settings.eager);
        if let Some((change, partitions)) = &client.asked {
            client
                .news
                .push(News::Rebalance(*change, partitions.iter().map(|p| named(*p)).collect()));
            process.woken.ring();
        } else if client.must_join() {
            client.joining = true;
            let (id, owned) = (client.credentials(process.member).id, client.owned.clone());
            let delay = self.hop();
            self.after(delay, move |world| world.join(id, owned));
        }
    }

    /// The coordinator's `assign` or `unassign`.
    pub fn answer_group(&mut self, process: &Process, assigns: bool, answered: &[Partition]) {
        let mut client = process.membership.borrow_mut();
        let (change, asked) =
            client.asked.take().expect("the group is answered, and asked nothing");
        assert!(
            assigns == (change == Change::Assigned) && asked.iter().eq(answered),
            "{change:?} {asked:?} got the wrong answer"
        );
        client.owned = if assigns { &client.owned | &asked } else { &client.owned - &asked };
        drop(client);
        self.keep_membership(process);
    }
}
