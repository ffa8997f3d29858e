//! The thread that follows the control topic. While that is absent, it costs one small request a second.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use log::{info, warn};

pub use super::control::Look;
use super::monitor::Monitor;
use super::orders::{Action, Order, Orders};
use super::owner_status::OrdersRead;
use super::ports::{Cluster, Consumer, ControlTopic};
use crate::record::{Offset, Position};
use crate::runtime::{self, lock, select};

const EVERY: Duration = Duration::from_secs(1);

/// A broker logs each request that it denies.
const WHEN_DENIED: Duration = Duration::from_secs(30);

/// Follows one group's orders. It lasts as long as the process, so that each is logged once.
#[derive(Default)]
pub struct OrderReader {
    orders: Orders,
    read: Option<OrdersRead>,
    has_warned: bool,
}

impl OrderReader {
    /// With what is new in the topic. `each` gets the group's new orders, and for one that is
    /// malformed its offset and why.
    pub fn look(
        &mut self,
        (client, cluster): (&dyn Consumer, &dyn Cluster),
        (topic, group): (&str, &str),
        mut each: impl FnMut(Result<&Order, (Offset, String)>),
    ) -> Look {
        let end = match client.control_topic(topic) {
            Ok(ControlTopic::Absent) => return Look::Absent,
            Ok(ControlTopic::Denied) => return Look::Denied,
            Ok(ControlTopic::Present(Ok(end))) => end,
            Ok(ControlTopic::Present(Err(error))) => return Look::Unreadable(error.explained()),
            Err(error) => return Look::Unanswered(error.explained()),
        };
        // Otherwise the topic was made again, or has lost records.
        let from = self.read.filter(|read| end.covers(*read));
        if from == Some(end) {
            return Look::Read(end, None);
        }
        let unread = Position(from.map_or(0, |read| read.1))..Position(end.1);
        let values = match cluster.read_orders(topic, unread) {
            Ok(values) => values,
            Err(error) => return Look::Unreadable(error.explained()),
        };
        if from.is_none() {
            self.orders = Orders::default();
        }
        for (offset, value) in values {
            match Order::read(&value) {
                Ok(order) if order.group == group => {
                    each(Ok(&order));
                    self.orders.add(order);
                }
                Ok(_) => {}
                Err(why) => each(Err((offset, why))),
            }
        }
        self.read = Some(end);
        Look::Read(end, Some(self.orders.clone()))
    }

    fn follow(&mut self, monitor: &Monitor, client: &dyn Consumer) {
        let (routing, inherited) = (monitor.routing(), monitor.with_control(|it| it.inherited()));
        let Some(names @ (topic, _)) = routing.settings.orders() else { return };
        let (is_first, mut resumed) = (self.read.is_none(), Vec::new());
        let mut new = Vec::new();
        let look = self.look((client, &*routing.cluster), names, |order| match order {
            Ok(order) => new.push(order.clone()),
            Err((offset, why)) => warn!(event = "order_ignored"; "the order at {topic}:0:{offset} is ignored, since {why}"),
        });
        let in_force = |order: &Order| self.orders.pauses.has(&order.selector(), &order.signature);
        for order in &new {
            let (selector, signature) = (order.selector(), &order.signature);
            match order.action {
                Action::Pause if in_force(order) => {
                    warn!(event = "paused"; "the group has paused {selector}, {signature}")
                }
                Action::Resume if !is_first => {
                    info!(event = "resumed"; "the group has resumed {selector}, {signature}");
                    resumed.push(selector);
                }
                _ => {}
            }
        }
        monitor.obey(&resumed, |control| control.take(look, &inherited, runtime::now()));
        self.report(monitor, topic);
    }

    fn report(&mut self, monitor: &Monitor, topic: &str) {
        let (problem, is_blind) =
            monitor.with_control(|it| (it.problem().map(String::from), it.blind_since().is_some()));
        match (std::mem::replace(&mut self.has_warned, problem.is_some()), problem) {
            (false, Some(why)) => {
                let meanwhile = match is_blind {
                    true => "nothing is sent until they are read",
                    false => "the last that were read stay in force",
                };
                warn!(event = "orders_unreadable"; "cannot read the group's orders in the topic {topic}, so {meanwhile}: {why}");
            }
            (true, None) => info!(event = "orders_recovered"; "the group's orders are read again"),
            _ => {}
        }
    }
}

/// Looks at once for whoever `asks`, and drops that one's sender afterwards. Ends when `wanted` closes.
pub(super) fn watch(
    reader: &Mutex<OrderReader>,
    (monitor, client): (&Monitor, &dyn Consumer),
    asks: &Receiver<Sender<()>>,
    wanted: &Receiver<()>,
) {
    let mut last: Option<Instant> = None;
    while let Some(asker) = select! {
        recv(*wanted) -> _ => None,
        recv(*asks) -> asker => asker.map(Some),
        until(Some(runtime::now() + EVERY)) => Some(None),
    } {
        let is_due = last.is_none_or(|at| runtime::since(at) >= WHEN_DENIED);
        if asker.is_some() || is_due || monitor.may_expect_orders() {
            last = Some(runtime::now());
            lock(reader).follow(monitor, client);
        }
    }
}
