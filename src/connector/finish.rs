//! For `exitAtEnd`: whether a member that has finished its own partitions may leave the rest.
//!
//! Between the rounds of a rebalance a partition belongs to nobody. If every member left once its
//! own share was done, they could all exit 0 with that partition unread.

use std::sync::{Arc, Mutex};

use super::lock;
use crate::kafka::{Consumer, KafkaError, Place, Positions};
use crate::record::Partition;

/// The end of each partition, as it was when first asked for.
#[derive(Clone, Default)]
pub struct Ends(Arc<Mutex<Positions>>);

impl Ends {
    /// True if each of `others` is committed to its end, or is in another member's hands. A member
    /// with no partitions waits for the commits: the one that holds them all may be dead.
    pub fn seen_to(
        &self,
        client: &Consumer,
        group: &str,
        others: &[Partition],
        had_a_share: bool,
    ) -> Result<bool, KafkaError> {
        let mut ends = lock(&self.0);
        let new: Vec<_> =
            others.iter().filter(|other| !ends.contains_key(other)).cloned().collect();
        ends.append(&mut client.locate(&new, Place::End)?);

        let mut next = client.locate(others, Place::Oldest)?;
        next.append(&mut client.committed(others)?);
        let unfinished: Vec<_> =
            others.iter().filter(|other| next.get(other) < ends.get(other)).collect();
        if unfinished.is_empty() || !had_a_share {
            return Ok(unfinished.is_empty());
        }
        let held = client.held_by_others(group)?;
        Ok(held.is_some_and(|held| unfinished.iter().all(|other| held.contains(other))))
    }
}
