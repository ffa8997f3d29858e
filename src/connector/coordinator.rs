//! The coordinator: one loop that answers rebalances, signals and halts, for the life of one Kafka
//! client. It never waits for anything but its own channels; other threads ask the cluster.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, select};
use log::{debug, error, info, warn};

use super::committer::Committer;
use super::crew::Crew;
use super::finish::Ends;
use super::partition::Shared;
use super::starts::{self, Found};
use super::startup::PATIENCE;
use super::topics::{self, Survey};
use super::{Exit, Run, report, spawn};
use crate::config::{MAX_PARTITIONS, Source};
use crate::kafka::{Consumer, GroupEvent, Positions, TopicId};
use crate::record::{Partition, Position};
use crate::rules::partition::Machine;
use crate::rules::release::Release;

/// How often the loop turns by itself: at rest, and while partitions are being given up.
const TICK: Duration = Duration::from_millis(100);
const BUSY_TICK: Duration = Duration::from_millis(4);

/// The wait between two looks at the other members' partitions, for `exitAtEnd`.
const LOOK_AGAIN: Duration = Duration::from_millis(300);

pub enum Event {
    Signal,
    /// Time has passed, or the Kafka client has something to say.
    Tick,
    Halted,
    Surveyed(Survey),
    Found(Found),
    /// Whether the partitions that were not ours after `changes` assignment changes are seen to.
    OthersChecked {
        changes: u64,
        done: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exit(Exit),
    /// Go on with a new Kafka client.
    Renew,
}

/// The rebalance that the group is waiting for us to answer.
enum Owed {
    Assign { partitions: Vec<Partition>, _lookup_wanted: Sender<()> },
    Unassign { partitions: Vec<Partition>, release: Release },
}

pub struct Coordinator<'a> {
    run: &'a mut Run,
    shared: Arc<Shared>,
    crew: Crew,
    news: VecDeque<GroupEvent>,
    owed: Option<Owed>,
    ending: Option<(Ending, Release)>,
    subscribed: Vec<String>,
    /// Assignments and revokes so far.
    changes: u64,
    denied: bool,
    ends: Ends,
    /// `None` while the other members' partitions are being checked.
    check_others_at: Option<Instant>,
}

impl<'a> Coordinator<'a> {
    pub fn run(run: &'a mut Run) -> Ending {
        let ((wake, woken), (tell, events)) = (bounded(1), bounded(64));
        match Self::new(run, wake, tell) {
            Ok(coordinator) => coordinator.turn(&woken, &events),
            Err(problem) => {
                error!("{problem}");
                Ending::Exit(Exit::Fatal)
            }
        }
    }

    fn new(run: &'a mut Run, wake: Sender<()>, events: Sender<Event>) -> Result<Self, String> {
        let config = run.config.clone();
        let consumer = Consumer::new(&config, run.survey.partitions.len(), wake)
            .map_err(|error| report::no_client("consumer", &error))?;
        let (consumer, (survey, asks)) = (Arc::new(consumer), bounded(1));
        let committer = Committer::start(config.clone(), consumer.clone())?;
        let watcher =
            (config.clone(), consumer.clone(), run.survey.missing.is_empty(), events.clone());
        spawn("topics", move || {
            topics::watch(&watcher.0, &watcher.1, watcher.2, &asks, &watcher.3)
        })?;
        let shared = Arc::new(Shared {
            config,
            consumer,
            poison: run.poison.clone(),
            committer,
            events,
            survey,
        });
        Ok(Self {
            run,
            crew: Crew::new(shared.clone()),
            shared,
            news: VecDeque::new(),
            owed: None,
            ending: None,
            subscribed: Vec::new(),
            changes: 0,
            denied: false,
            ends: Ends::default(),
            check_others_at: Some(Instant::now()),
        })
    }

    fn turn(mut self, woken: &Receiver<()>, events: &Receiver<Event>) -> Ending {
        let mut event = Event::Surveyed(self.run.survey.clone());
        loop {
            if let Err(problem) = self.handle(event).and_then(|()| self.advance(Instant::now())) {
                self.end(Ending::Exit(Exit::Fatal));
                error!("{problem}");
            }
            if let Some((ending, release)) = self.ending
                && self.crew.advance(&self.crew.partitions(), release, Instant::now())
                // A thread that halts at the last moment still decides the exit code.
                && events.is_empty()
            {
                self.close(release);
                return ending;
            }
            let busy = self.ending.is_some() || matches!(self.owed, Some(Owed::Unassign { .. }));
            event = select! {
                recv(self.run.stop.asked) -> _ => Event::Signal,
                recv(events) -> event => event.unwrap_or(Event::Tick),
                recv(woken) -> _ => Event::Tick,
                default(if busy { BUSY_TICK } else { TICK }) => Event::Tick,
            };
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Tick => {}
            Event::Signal => {
                self.end(Ending::Exit(Exit::Clean));
                info!("stopping on a signal");
            }
            Event::Halted => self.end(Ending::Exit(Exit::Halted)),
            Event::Surveyed(survey) => self.surveyed(survey)?,
            Event::Found(found) => self.found(found)?,
            Event::OthersChecked { changes, done } => {
                self.check_others_at = Some(Instant::now() + LOOK_AGAIN);
                if done && changes == self.changes && self.own_share_is_finished() {
                    self.finish();
                }
            }
        }
        Ok(())
    }

    fn advance(&mut self, now: Instant) -> Result<(), String> {
        for news in self.shared.consumer.poll() {
            match news {
                GroupEvent::Fatal(error) => {
                    // No revoke follows a fatal error, and no commit can succeed.
                    self.crew.let_go(&self.crew.partitions(), self.run);
                    return Err(format!("the Kafka client cannot go on: {}", error.explained()));
                }
                GroupEvent::Stray if self.ending.is_none() => {
                    self.crew.let_go(&self.crew.partitions(), self.run);
                    return Err("a record bypassed its partition's queue; stopping, so that no commit passes it".into());
                }
                GroupEvent::Stray => {}
                GroupEvent::Denied => self.denied = true,
                rebalance => self.news.push_back(rebalance),
            }
        }
        self.answer_group(now)?;
        while self.owed.is_none()
            && let Some(news) = self.news.pop_front()
        {
            self.rebalance(news, now)?;
            self.answer_group(now)?;
        }
        self.crew.warn_of_stalls(now);
        if self.run.config.exit_at_end && self.ending.is_none() {
            self.watch_for_end(now)?;
        }
        Ok(())
    }

    fn rebalance(&mut self, news: GroupEvent, now: Instant) -> Result<(), String> {
        self.changes += 1;
        match news {
            GroupEvent::Assigned(partitions) => {
                let (wanted, unwanted) = bounded(0);
                if self.ending.is_none() {
                    let (shared, asked) = (self.shared.clone(), partitions.clone());
                    let seeds = std::mem::take(&mut self.run.seeds);
                    spawn("starts", move || starts::look_up(&shared, asked, seeds, &unwanted))?;
                }
                self.owed = Some(Owed::Assign { partitions, _lookup_wanted: wanted });
            }
            GroupEvent::Revoked(partitions) => {
                self.crew.stop(&partitions);
                let release = Release::begin(now, self.run.config.shutdown_timeout);
                self.owed = Some(Owed::Unassign { partitions, release });
            }
            GroupEvent::Lost(partitions) => {
                self.crew.let_go(&partitions, self.run);
                self.unassign(&partitions)?;
                report::lost(&partitions);
            }
            GroupEvent::Denied | GroupEvent::Stray | GroupEvent::Fatal(_) => {}
        }
        Ok(())
    }

    /// Gives the group the answer that it is owed, if that is ready.
    fn answer_group(&mut self, now: Instant) -> Result<(), String> {
        let ready = self.owed.take_if(|owed| match owed {
            Owed::Assign { .. } => self.ending.is_some(),
            Owed::Unassign { partitions, release } => self.crew.advance(partitions, *release, now),
        });
        match ready {
            // No thread starts for them. The answer only lets the rebalance end, so that the last
            // commit can be made.
            Some(Owed::Assign { partitions, .. }) => {
                let starts: Vec<_> =
                    partitions.into_iter().map(|partition| (partition, None)).collect();
                _ = self.shared.consumer.assign(&starts);
            }
            Some(Owed::Unassign { partitions, .. }) => {
                let unconfirmed = self.crew.let_go(&partitions, self.run);
                self.unassign(&partitions)?;
                report::unconfirmed(&unconfirmed);
                report::change("revoked", &partitions, self.crew.partitions().len());
            }
            None => {}
        }
        Ok(())
    }

    fn unassign(&self, partitions: &[Partition]) -> Result<(), String> {
        let result = self.shared.consumer.unassign(partitions);
        result.map_err(|error| format!("cannot give up an assignment: {}", error.explained()))
    }

    fn found(&mut self, found: Found) -> Result<(), String> {
        self.compare_ids(&found.ids);
        if self.ending.is_some() {
            return Ok(());
        }
        self.owed = None;
        let start = |partition: Partition| {
            let start = match found.committed.get(&partition) {
                Some(commit) if self.run.history.is_stale(&partition, *commit) => Some(Position(0)),
                commit => commit.or(found.seeds.get(&partition)).copied(),
            };
            (partition, start)
        };
        let starts: Vec<_> = found.partitions.into_iter().map(start).collect();
        self.take_on(&starts, &found.committed)
    }

    fn take_on(
        &mut self,
        starts: &[(Partition, Option<Position>)],
        committed: &Positions,
    ) -> Result<(), String> {
        self.crew.start(starts, committed, &self.run.http)?;
        let held = self.crew.partitions().len();
        let partitions: Vec<_> = starts.iter().map(|(partition, _)| partition.clone()).collect();
        if !partitions.is_empty() || held == 0 {
            report::change("assigned", &partitions, held);
        }
        if held > MAX_PARTITIONS && !partitions.is_empty() {
            warn!(
                "this process holds {held} partitions, and is built for {MAX_PARTITIONS}: add members to the group"
            );
        }
        Ok(())
    }

    fn surveyed(&mut self, survey: Survey) -> Result<(), String> {
        survey.report_since(&self.run.survey);
        self.run.survey = survey;
        self.compare_ids(&self.run.survey.ids.clone());
        if self.ending.is_some() {
            return Ok(());
        }
        let Run { config, survey, history, seeds, .. } = &*self.run;
        if let Source::Assign(_) = config.source {
            let new = survey.partitions.iter().filter(|partition| !self.crew.holds(partition));
            let starts: Vec<_> = new
                .map(|new| (new.clone(), history.left_at(new).or(seeds.get(new).copied())))
                .collect();
            self.run.seeds.clear();
            if !starts.is_empty() {
                self.changes += 1;
                self.take_on(&starts, &Positions::new())?;
            }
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
    fn compare_ids(&mut self, ids: &std::collections::BTreeMap<String, TopicId>) {
        let replaced = self.run.history.replaced(ids);
        self.crew.each(|partition, machine| {
            if replaced.iter().any(|topic| **topic == *partition.topic) {
                machine.log_replaced();
            } else if ids.contains_key(&*partition.topic) {
                machine.log_kept();
            }
        });
        for topic in replaced {
            self.end(Ending::Renew);
            report::replaced(&topic);
        }
    }

    fn own_share_is_finished(&self) -> bool {
        let settled = self.changes > 0 && self.owed.is_none() && self.ending.is_none();
        settled
            && self.run.survey.missing.is_empty()
            && !self.crew.any(|machine| !machine.is_finished())
    }

    fn watch_for_end(&mut self, now: Instant) -> Result<(), String> {
        let unreached = !self.run.survey.missing.is_empty()
            || (self.denied && self.changes == 0)
            || self.crew.any(Machine::is_unreached);
        if unreached && now >= self.run.started + PATIENCE {
            return Err(report::gave_up());
        }
        if !self.own_share_is_finished() {
            return Ok(());
        }
        let all = self.run.survey.partitions.iter();
        let others: Vec<_> = all.filter(|partition| !self.crew.holds(partition)).cloned().collect();
        match &self.run.config.source {
            Source::Group { group, .. } if !others.is_empty() => {
                if self.check_others_at.take_if(|at| *at <= now).is_some() {
                    let (shared, ends, group) =
                        (self.shared.clone(), self.ends.clone(), group.clone());
                    let (changes, had_a_share) = (self.changes, self.crew.any(|_| true));
                    spawn("finish", move || {
                        let done = ends.seen_to(&shared.consumer, &group, &others, had_a_share);
                        _ = shared
                            .events
                            .send(Event::OthersChecked { changes, done: done.unwrap_or(false) });
                    })?;
                }
            }
            _ => self.finish(),
        }
        Ok(())
    }

    fn finish(&mut self) {
        self.end(Ending::Exit(Exit::Clean));
        info!("reached the end");
    }

    /// Begins to stop, or gives a stop that has begun a graver ending.
    fn end(&mut self, ending: Ending) {
        let now = Release::begin(Instant::now(), self.run.config.shutdown_timeout);
        let (current, _) = self.ending.get_or_insert((ending, now));
        if matches!(current, Ending::Renew | Ending::Exit(Exit::Clean)) && ending != Ending::Renew {
            *current = ending;
        }
        if let Ending::Exit(exit) = current {
            self.run.stop.ending(*exit);
        }
        self.crew.stop(&self.crew.partitions());
    }

    fn close(mut self, release: Release) {
        let unconfirmed = self.crew.let_go(&self.crew.partitions(), self.run);
        report::unconfirmed(&unconfirmed);
        // The group must have its answer before it will let us leave.
        _ = self.answer_group(Instant::now());
        let consumer = self.shared.consumer.clone();
        consumer.close(release.leave_by());
        drop(self);
        consumer.discard();
    }
}
