//! For `exitAtEnd`: when this process has reached the end, or has waited too long to begin.
//!
//! Between the rounds of a rebalance a partition belongs to nobody. If every member left once its
//! own share was done, they could all exit 0 with that partition unread.

use std::time::{Duration, Instant};

use log::info;

use super::{Coordinator, Event};
use crate::engine::handle::PartitionState;
use crate::engine::ports::{Consumer, KafkaError, Place, Positions};
use crate::engine::report;
use crate::engine::settings::Source;
use crate::engine::state::Completion;
use crate::engine::stopping::{Ending, Exit};
use crate::record::Partition;
use crate::runtime::{self, lock};

/// The wait between two looks at the other members' partitions.
const LOOK_AGAIN: Duration = Duration::from_millis(300);

impl Coordinator<'_> {
    fn own_completion(&self) -> Completion {
        let has_all = self.group.is_steady() && self.run.survey.missing.is_empty();
        if has_all { self.workers.completion() } else { Completion::Working }
    }

    pub(super) fn watch_for_end(&mut self, now: Instant) -> Result<(), String> {
        // Judged once: a failure later in the run is a stall like any other.
        if self.run.give_up_at.take_if(|at| *at <= now).is_some()
            && (!self.run.survey.missing.is_empty()
                || (self.denied && self.group.changes == 0)
                || self.workers.any(PartitionState::is_unreached))
        {
            return Err(report::gave_up());
        }
        match self.own_completion() {
            Completion::Working => return Ok(()),
            Completion::HeldAtEnd => return Err(report::held_at_end()),
            // Only now, since until all partitions are at their ends a short run may still grow.
            Completion::AtEnd => {
                self.workers.discard_refused();
                return Ok(());
            }
            Completion::Finished => {}
        }
        let all = self.run.survey.partitions.iter();
        let others: Vec<_> =
            all.filter(|partition| !self.workers.holds(partition)).cloned().collect();
        match &self.run.routing.settings.source {
            Source::Group { group, .. } if !others.is_empty() => {
                if self.check_others_at.take_if(|at| *at <= now).is_some() {
                    let (ends, group) = (self.ends.clone(), group.clone());
                    let (changes, had_a_share) = (self.group.changes, self.workers.any(|_| true));
                    self.spawn("finish", move |_, shared, events| {
                        let (client, ends) = (&*shared.consumer, &mut *lock(&ends));
                        let done = are_seen_to(&others, client, &group, ends, had_a_share);
                        let done = done.unwrap_or(false);
                        runtime::send(events, Event::OthersChecked { changes, done });
                    })?;
                }
            }
            _ => self.finish(),
        }
        Ok(())
    }

    fn finish(&mut self) {
        self.end(Ending::Exit(Exit::Clean));
        info!(event = "end_reached"; "reached the end");
    }

    pub(super) fn others_checked(&mut self, changes: u64, done: bool) {
        self.check_others_at = Some(runtime::now() + LOOK_AGAIN);
        if done && changes == self.group.changes && self.own_completion() == Completion::Finished {
            self.finish();
        }
    }
}

/// True if each of `others` is committed to its end, or is in another member's hands. A member
/// with no partitions waits for the commits: the one that holds them all may be dead.
fn are_seen_to(
    others: &[Partition],
    client: &dyn Consumer,
    group: &str,
    ends: &mut Positions,
    had_a_share: bool,
) -> Result<bool, KafkaError> {
    let new: Vec<_> = others.iter().filter(|other| !ends.contains_key(other)).cloned().collect();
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
