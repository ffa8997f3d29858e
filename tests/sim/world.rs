//! One run: a spell of faults, then calm until all is committed, then a clean stop.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use duraton_kafka::runtime::now;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::client::Client;
use crate::endpoint::Endpoint;
use crate::faults::Odds;
use crate::group::Group;
use crate::history::{Event, History, Member, Partition, Place};
use crate::log::Log;
use crate::orders::Operator;
use crate::parts::PartsSeen;
use crate::process::Process;
use crate::scheduler;
use crate::settings::{self, Settings};

thread_local! {
    pub static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// `act` must not wait.
pub fn world<T>(act: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| act(world.as_mut().expect("a run is under way")))
}

pub struct World {
    pub settings: Settings,
    pub rng: SmallRng,
    pub history: History,

    pub odds: Odds,
    pub stormy: bool,
    /// When the last fault so far will have ended.
    quiet_at: Instant,
    pub is_calm: bool,
    /// No process is started any more.
    pub closing: bool,

    pub logs: Vec<Log>,
    /// The records that the logs have had and not lost, which join the history at its end.
    pub produced: Vec<Event>,
    pub topic_id: i64,
    /// A run has one truncation or one new topic at most.
    pub was_replaced: bool,
    /// Where and when a late commit left an offset that no owner could commit again.
    pub rewound_for_good: Vec<(Place, Duration)>,
    /// The partitions for which a member read a commit that a late one had robbed of its proof.
    pub misled: BTreeSet<Partition>,
    /// A reload has changed `holdAfter`, which begins the count anew.
    pub has_changed_hold: bool,
    pub parts: PartsSeen,
    pub operator: Operator,
    pub group: Group,
    pub endpoint: Endpoint,
    /// By member, the dead ones too.
    pub processes: Vec<Process>,
    pub clients: Vec<Client>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let settings = Settings::draw(&mut rng);
        scheduler::begin(rng.random());
        let mut world = Self {
            history: History::new(),
            odds: Odds::draw(&mut rng, &settings),
            stormy: true,
            quiet_at: now() + settings.storm,
            is_calm: false,
            closing: false,
            logs: (0..settings.partitions).map(|_| Log::default()).collect(),
            produced: Vec::new(),
            topic_id: 0,
            was_replaced: false,
            rewound_for_good: Vec::new(),
            misled: BTreeSet::new(),
            has_changed_hold: false,
            parts: PartsSeen::default(),
            operator: Operator::default(),
            group: Group::default(),
            endpoint: Endpoint::default(),
            processes: Vec::new(),
            clients: Vec::new(),
            settings,
            rng,
        };
        world.plan_producing();
        for _ in 0..world.settings.members {
            let delay = world.millis(0..=600);
            world.after(delay, Self::start_process);
        }
        world.after(world.settings.storm, Self::end_storm);
        world
    }

    fn end_storm(&mut self) {
        self.stormy = false;
        self.after(self.quiet_at - now(), |world| {
            world.produce_last();
            world.is_calm = true;
            world.note(Event::Calm);
            world.close_by(now() + world.settings.deadline());
        });
    }

    fn close_by(&mut self, deadline: Instant) {
        if self.is_committed_to_the_end() || now() > deadline {
            self.closing = true;
            (0..self.processes.len()).for_each(|member| self.signal(member as Member));
        } else {
            self.after(Duration::from_millis(100), move |world| world.close_by(deadline));
        }
    }

    pub fn is_committed_to_the_end(&self) -> bool {
        let is_done = |log: &Log| log.committed() == Some(log.end()) && !log.has_lost_its_commit();
        self.logs.iter().all(is_done) && !self.lacks_proof_of_new_topic()
    }

    pub fn note(&mut self, event: Event) {
        if let Event::Took { member, partition } = event {
            self.parts.begin_tenure(member, partition);
        }
        self.history.push((scheduler::elapsed(), event));
    }

    pub fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        settings::millis(&mut self.rng, range)
    }

    /// Draws how long a fault lasts. The calm waits for its end.
    pub fn lasting(&mut self, millis: RangeInclusive<u64>) -> Duration {
        let length = self.millis(millis);
        self.quiet_at = self.quiet_at.max(now() + length);
        length
    }

    /// Something that happens outside every process.
    pub fn after(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        scheduler::at(now() + delay, None, event);
    }

    /// Something that reaches a process. Only such an event may send to one of its channels.
    pub fn later(&mut self, of: Member, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        scheduler::at(now() + delay, Some(of), event);
    }
}
