//! What operators tell a whole group, through its control topic: to pause, to resume and to skip.
//!
//! An order's key and value are a stored format, which `docs/offsets.md` describes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::record::{Offset, Partition, Selector};
use crate::telemetry::Signature;
use crate::verdict::MAX_REASON_BYTES;

const VERSION: u32 = 1;

/// Ours take under a quarter of this.
const MOST_BYTES: usize = 16 * 1024;

/// How the reason of a record that an order set aside begins.
pub const SKIP_REASON: &str = "set aside with skip";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    #[serde(rename = "duraton-kafka")]
    version: u32,
    pub group: String,
    #[serde(flatten)]
    pub action: Action,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partition: Option<i32>,
    #[serde(flatten)]
    pub signature: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "lowercase")]
pub enum Action {
    Pause,
    Resume,
    Skip {
        first: i64,
        last: i64,
        /// That of the partition's commit. A reset or a new topic ends it, and so the order.
        origin: u32,
        /// The leader's. A record of a later one has replaced the record that was meant.
        #[serde(default)]
        epoch: Option<i32>,
        /// No copy is made, even where there is a poison topic.
        #[serde(default)]
        discard: bool,
    },
}

impl Order {
    pub fn new(group: &str, action: Action, selector: &Selector, signature: Signature) -> Self {
        let Selector { topic, partition } = selector.clone();
        Self { version: VERSION, group: group.into(), action, topic, partition, signature }
    }

    /// The error reads on from "it is ignored, since".
    pub fn read(value: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            #[serde(rename = "duraton-kafka")]
            version: u32,
        }
        if value.len() > MOST_BYTES {
            return Err(format!("it has over {MOST_BYTES} bytes"));
        }
        match serde_json::from_slice(value) {
            Ok(Versioned { version: VERSION }) => {}
            Ok(Versioned { version }) => {
                return Err(format!(
                    "it is of version {version}, and this release reads {VERSION}"
                ));
            }
            Err(_) => return Err("it is not JSON with a version under duraton-kafka".into()),
        }
        let order = serde_json::from_slice(value).ok().filter(Self::is_sound);
        order.ok_or_else(|| "a field is missing or wrong".into())
    }

    fn is_sound(&self) -> bool {
        let names_partition = self.topic.is_some() && self.partition >= Some(0);
        match self.action {
            Action::Skip { first, last, .. } => names_partition && (0..=last).contains(&first),
            Action::Pause | Action::Resume => names_partition || self.partition.is_none(),
        }
    }

    pub fn value(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// Compaction keeps the last order of a key, so a pause shares it with the resume that ends it.
    pub fn key(&self) -> String {
        let (group, selector) = (&self.group, self.selector());
        match self.action {
            Action::Pause | Action::Resume => format!("{group} pause {selector}"),
            Action::Skip { first, last, .. } => format!("{group} skip {selector}:{first}-{last}"),
        }
    }

    pub fn selector(&self) -> Selector {
        Selector { topic: self.topic.clone(), partition: self.partition }
    }
}

/// Records that are to be set aside, and not sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skip {
    pub offsets: RangeInclusive<Offset>,
    pub origin: u32,
    pub epoch: Option<i32>,
    pub discard: bool,
    /// For the copy and the log.
    pub reason: String,
}

/// What a group's orders come to.
#[derive(Clone, Debug, Default)]
pub struct Orders {
    pub pauses: Pauses,
    skips: BTreeMap<Partition, Vec<Skip>>,
}

impl Orders {
    /// Takes them in the order of the topic.
    pub fn add(&mut self, order: Order) {
        let (selector, signature) = (order.selector(), order.signature);
        match order.action {
            Action::Pause => self.pauses.set(&selector, Some(signature)),
            Action::Resume => self.pauses.set(&selector, None),
            Action::Skip { first, last, origin, epoch, discard } => {
                let Some((topic, index)) = order.topic.zip(order.partition) else { return };
                let mut reason = format!("{SKIP_REASON} {signature}");
                reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
                let offsets = Offset(first)..=Offset(last);
                let skips = self.skips.entry(Partition::new(topic, index)).or_default();
                skips.retain(|older| older.offsets != offsets);
                skips.push(Skip { offsets, origin, epoch, discard, reason });
            }
        }
    }

    /// Oldest first, and with those that are spent.
    pub fn skips(&self, partition: &Partition) -> &[Skip] {
        self.skips.get(partition).map_or(&[], Vec::as_slice)
    }
}

/// The pauses and resumes that still count, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Pauses(Vec<(Selector, Option<Signature>)>);

impl Pauses {
    /// `None` resumes.
    pub fn set(&mut self, selector: &Selector, pause: Option<Signature>) {
        self.0.retain(|(older, _)| !selector.covers(older));
        self.0.push((selector.clone(), pause));
    }

    /// Whether this very pause still counts.
    pub fn has(&self, selector: &Selector, pause: &Signature) -> bool {
        self.0.iter().any(|(its, signature)| its == selector && signature.as_ref() == Some(pause))
    }

    pub fn of(&self, partition: &Partition) -> Option<&Signature> {
        self.0.iter().rfind(|(selector, _)| selector.matches(partition))?.1.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_order_that_names_a_partition_decides() {
        let mut pauses = Pauses::default();
        for (selector, paused, expected) in [
            ("a:1", true, [false, true, false]),
            ("", true, [true, true, true]),
            ("a", false, [false, false, true]),
            ("a:0", true, [true, false, true]),
            ("", false, [false, false, false]),
        ] {
            pauses.set(&selector.parse().unwrap_or_default(), paused.then(Signature::default));
            let held = [("a", 0), ("a", 1), ("b", 0)]
                .map(|(topic, index)| pauses.of(&Partition::new(topic, index)).is_some());
            assert_eq!(held, expected, "{selector} {paused}");
        }
        assert_eq!(pauses.0.len(), 1);
    }

    #[test]
    fn orders_of_version_1_keep_their_keys_and_values() {
        for (key, value) in [
            ("g pause all partitions", r#""order":"resume","by":"root@db1""#),
            (
                "g pause t",
                r#""order":"pause","topic":"t","at":"2026-01-31T09:00:00Z","reason":"r""#,
            ),
            (
                "g skip t:1:4-6",
                r#""order":"skip","first":4,"last":6,"origin":7,"epoch":2,"discard":false,"topic":"t","partition":1"#,
            ),
        ] {
            let value = format!(r#"{{"duraton-kafka":1,"group":"g",{value}}}"#);
            let order = Order::read(value.as_bytes()).unwrap();
            assert_eq!((order.key(), order.value()), (key.into(), value.into()));
        }
    }

    #[test]
    fn an_order_that_could_mean_more_than_it_says_is_refused() {
        for fields in [
            r#""order":"pause","partition":0"#,
            r#""order":"halt""#,
            r#""order":"skip","first":1,"last":1,"origin":1,"topic":"t""#,
            r#""order":"skip","first":2,"last":1,"origin":1,"topic":"t","partition":0"#,
            r#""order":"skip","first":1,"last":1,"topic":"t","partition":0"#,
        ] {
            let value = format!(r#"{{"duraton-kafka":1,"group":"g",{fields}}}"#);
            assert!(Order::read(value.as_bytes()).is_err(), "{fields}");
        }
    }
}
