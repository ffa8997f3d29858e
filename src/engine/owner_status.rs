//! What a partition's owner says of it in each commit's metadata, for `status` and for the next owner.
//!
//! Whoever may describe the group can read it, so it has no text that came from a record or a server.
//! It is a stored format, which `docs/offsets.md` describes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnerStatus {
    /// Epoch seconds, by the owner's clock.
    pub at: i64,
    /// How far it has carried out the group's orders. `None` if it knows of none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub orders: Option<OrdersRead>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<PausedFor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stuck: Option<Stuck>,
}

/// The end of the control topic's id, and a position in that topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OrdersRead(pub u32, pub i64);

impl OrdersRead {
    pub fn covers(self, other: Self) -> bool {
        self.0 == other.0 && self.1 >= other.1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PausedFor {
    Group,
    Process,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stuck {
    /// Epoch seconds.
    pub since: i64,
    /// It has lasted for `stallWarning`.
    pub stalled: bool,
    pub waiting_for: WaitingFor,
    pub attempts: u64,
    /// Of the last answer.
    pub status: Option<u16>,
    pub timed_out: bool,
    pub held: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WaitingFor {
    Fetch,
    Delivery,
    Schema,
    Copy,
    Commit,
    Log,
    Transaction,
    Orders,
}

impl WaitingFor {
    /// For the status format, in which a schema is part of the delivery.
    pub fn word(self) -> &'static str {
        match self {
            Self::Fetch => "fetch",
            Self::Delivery | Self::Schema => "delivery",
            Self::Copy => "copy",
            Self::Commit => "commit",
            Self::Log => "log",
            Self::Transaction => "transaction",
            Self::Orders => "orders",
        }
    }
}

impl OwnerStatus {
    /// Whether it differs in more than its times and counts.
    pub fn is_news_after(&self, old: &Self) -> bool {
        let gist =
            |it: &Self| (it.orders, it.paused, it.stuck.map(|it| (it.stalled, it.waiting_for)));
        gist(self) != gist(old)
    }

    /// What still holds after a reset.
    pub fn of_orders(self) -> Option<Self> {
        self.orders.map(|_| Self { stuck: None, ..self })
    }
}
