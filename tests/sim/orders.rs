//! The control topic, and an operator who pauses the group and skips records.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use duraton_kafka::engine::orders::{Action, Order};
use duraton_kafka::engine::owner_status::OrdersRead;
use duraton_kafka::engine::ports::ControlTopic;
use duraton_kafka::record::{Offset, Position, Selector};
use duraton_kafka::runtime::now;
use rand::Rng;

use crate::faults::Fault;
use crate::history::{Event, Member, Partition, Place};
use crate::log::{TOPIC, named};
use crate::world::World;

pub const GROUP: &str = "group";

#[derive(Default)]
pub struct Operator {
    orders: Vec<Vec<u8>>,
    is_pausing: bool,
    /// The partitions whose owners have confirmed the pause.
    paused: BTreeSet<Partition>,
    /// Records that fail until they are skipped, or their log is replaced.
    pub hopeless: BTreeSet<Place>,
}

impl Operator {
    pub fn topic(&self) -> ControlTopic {
        match self.orders.is_empty() {
            true => ControlTopic::Absent,
            false => ControlTopic::Present(Ok(self.end())),
        }
    }

    pub fn read(&self, range: Range<Position>) -> Vec<(Offset, Vec<u8>)> {
        (range.start.0..range.end.0)
            .map(|at| (Offset(at), self.orders[at as usize].clone()))
            .collect()
    }

    fn end(&self) -> OrdersRead {
        OrdersRead(1, self.orders.len() as i64)
    }

    fn give(&mut self, action: Action, partition: Option<Partition>) {
        let partition = partition.map(|it| named(it).index);
        let selector = Selector { topic: Some(TOPIC.into()), partition };
        self.orders.push(Order::new(GROUP, action, &selector, Default::default()).value());
    }
}

impl World {
    pub fn pause_group(&mut self) -> Option<()> {
        (!self.settings.assign && !std::mem::replace(&mut self.operator.is_pausing, true))
            .then_some(())?;
        self.operator.orders.push(b"malformed".into());
        self.operator.give(Action::Pause, None);
        let until = now() + self.lasting(500..=4_000);
        self.await_confirmation(self.operator.end(), until);
        Some(())
    }

    fn await_confirmation(&mut self, order: OrdersRead, until: Instant) {
        if now() >= until {
            (self.operator.is_pausing, self.operator.paused) = Default::default();
            return self.operator.give(Action::Resume, None);
        }
        for partition in 0..self.logs.len() as Partition {
            let read = self.log(partition).commit.as_ref().and_then(|it| it.status?.orders);
            if read.is_some_and(|read| read.covers(order)) && self.operator.paused.insert(partition)
            {
                self.fired(Fault::PauseConfirmed);
            }
        }
        let delay = Duration::from_millis(50).min(until - now());
        self.after(delay, move |world| world.await_confirmation(order, until));
    }

    /// A member that the group has dropped is no owner, and may not know. A new topic has lost the
    /// commits that tell a member of a pause while it can't read the orders.
    pub fn check_not_paused(&mut self, member: Member, partition: Partition) {
        let is_excused = self.is_dropped(member) || self.topic_id > 0;
        assert!(!self.operator.paused.contains(&partition) || is_excused, "a paused group sends");
    }

    /// Names a few records that are not committed, of which the first will never be accepted.
    pub fn skip(&mut self) -> Option<()> {
        (!self.settings.assign && !self.was_replaced).then_some(())?;
        let partition = self.rng.random_range(0..self.logs.len()) as Partition;
        let first = self.log(partition).committed()? + self.rng.random_range(0..3);
        let last = first + self.rng.random_range(0..3);
        let log = self.log(partition);
        (log.start <= first && last < log.end()).then_some(())?;
        let records = (first..=last)
            .filter_map(|offset| Some((Place { partition, offset }, log.data_at(offset)?)));
        let (records, epoch) = (Vec::from_iter(records), log.epoch_at(log.end()));
        self.operator.hopeless.insert(records.first()?.0);
        for (place, data) in records {
            self.note(Event::SkipOrdered { place, data: Some(data) });
        }
        self.insist(partition, (first, last, epoch), None);
        Some(())
    }

    /// Gives the order, and again if a start that overwrote the commit has ended it.
    fn insist(
        &mut self,
        partition: Partition,
        what @ (first, last, epoch): (i64, i64, i32),
        given: Option<u32>,
    ) {
        if self.was_replaced || self.closing {
            return;
        }
        let origin = self.log(partition).commit.as_ref().and_then(|commit| commit.origin);
        if let Some(origin) = origin.filter(|origin| Some(*origin) != given) {
            let skip = Action::Skip { first, last, origin, epoch: Some(epoch), discard: false };
            self.operator.give(skip, Some(partition));
        }
        self.after(Duration::from_millis(300), move |it| {
            it.insist(partition, what, origin.or(given))
        });
    }
}
