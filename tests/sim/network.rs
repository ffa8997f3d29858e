//! A call from a process to the cluster, and the ways in which it can go astray.

use std::time::Duration;

use duraton_kafka::rules::commits::CommitError;
use duraton_kafka::rules::verdict::Failure;

use crate::faults::Fault;
use crate::history::Member;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KafkaError {
    Passing,
    Membership,
    Lasting,
}

impl CommitError for KafkaError {
    fn is_membership(&self) -> bool {
        *self == Self::Membership
    }

    fn is_lasting(&self) -> bool {
        *self == Self::Lasting
    }
}

impl From<KafkaError> for Failure {
    fn from(error: KafkaError) -> Self {
        Self { cause: format!("{error:?}"), ..Self::default() }
    }
}

#[derive(Clone, Copy)]
pub enum Mishap {
    /// It never reaches the broker.
    Fails,
    Slow,
    Hangs,
    AnswerLost,
    /// The caller gives it up, and then it reaches the broker.
    LandsLate,
}

pub type Mishaps = &'static [(Fault, Mishap)];

impl World {
    pub fn hop(&mut self) -> Duration {
        self.millis(0..=4)
    }

    /// `serve` runs on the broker even if the caller dies meanwhile.
    pub fn call<T: 'static>(
        &mut self,
        member: Member,
        mishaps: Mishaps,
        serve: impl FnOnce(&mut Self) -> Result<T, KafkaError> + 'static,
        then: impl FnOnce(&mut Self, Result<T, KafkaError>) + 'static,
    ) {
        let mishap = mishaps.iter().find(|(fault, _)| self.strikes(*fault)).map(|found| found.1);
        let (mut there, mut back) = (self.hop(), self.hop());
        match mishap {
            Some(Mishap::Fails | Mishap::LandsLate) => {
                if let Some(Mishap::LandsLate) = mishap {
                    there = self.lasting(10..=1_000);
                    self.after(there, |world| _ = serve(world));
                }
                return self.later(member, back, |world| then(world, Err(KafkaError::Passing)));
            }
            Some(Mishap::Slow) if there < back => there = self.lasting(50..=2_000),
            Some(Mishap::Slow) => back = self.lasting(50..=2_000),
            Some(Mishap::Hangs) => back = self.lasting(16_000..=18_000),
            Some(Mishap::AnswerLost) | None => {}
        }
        self.after(there, move |world| {
            let reply = serve(world);
            let lost = matches!(mishap, Some(Mishap::AnswerLost));
            let reply = if lost { Err(KafkaError::Passing) } else { reply };
            world.later(member, back, |world| then(world, reply));
        });
    }
}
