//! What the coordinator does when topics come, go or are made anew.

use log::debug;

use super::{Coordinator, Ending};
use crate::engine::ports::Checkpoints;
use crate::engine::settings::Source;
use crate::engine::topics::Survey;
use crate::engine::{Run, report};
use crate::record::Position;
use crate::rules::identity::ClusterIds;

impl Coordinator<'_> {
    pub(super) fn surveyed(&mut self, survey: Survey) -> Result<(), String> {
        survey.report_since(&self.run.survey);
        self.run.monitor.set_chosen(&survey.partitions);
        if survey.partitions.is_empty() {
            self.run.monitor.set_ready(false);
        }
        if self.run.settings.source.group().is_some() {
            self.compare_addresses(&survey.brokers);
        }
        self.run.survey = survey;
        self.compare_ids(&self.run.survey.ids.clone());
        if self.course.is_ending() {
            return Ok(());
        }
        let Run { settings, survey, .. } = &*self.run;
        if let Source::Assign(_) = settings.source {
            let new = survey.partitions.iter().filter(|partition| !self.crew.holds(partition));
            let new = Vec::from_iter(new.cloned());
            if !new.is_empty() {
                self.course.assigned_by_hand();
                self.take_on(&new, &Checkpoints::new())?;
            }
            self.run.seeds.clear();
        } else if !survey.topics.keys().eq(&self.subscribed) {
            self.subscribed = survey.topics.keys().cloned().collect();
            let topics: Vec<&str> = self.subscribed.iter().map(String::as_str).collect();
            debug!("subscribing to {topics:?}");
            self.shared
                .consumer
                .subscribe(&topics)
                .map_err(|error| format!("cannot subscribe: {}", error.explained()))?;
        }
        Ok(())
    }

    /// librdkafka carries its position and leader epoch over into a topic that was made anew, and so
    /// can skip records or never find the leader. Its partitions go back to the beginning, and the
    /// client is replaced.
    pub(super) fn compare_ids(&mut self, ids: &ClusterIds) {
        let replaced = self.run.history.note(ids);
        let mut is_outdated = !replaced.is_empty();
        self.crew.each(|partition, machine| {
            let at = machine.checkpoint(machine.position().unwrap_or(Position(0)));
            let found = self.run.history.check(partition, Some(&at));
            is_outdated |= found.replaced.is_some();
            machine.identify(&found);
        });
        if is_outdated {
            self.end(Ending::Renew);
        }
        for (topic, how) in replaced {
            self.run.seeds.retain(|partition, _| *partition.topic != topic);
            report::replaced(&topic, how);
        }
    }
}
