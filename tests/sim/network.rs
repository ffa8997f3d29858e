//! A call from a process to the cluster, and the ways in which it can go astray.

use crossbeam_channel::{Receiver, bounded};
use duraton_kafka::engine::ports::{ErrorKind, KafkaError, KafkaResult};
use duraton_kafka::runtime;
use std::time::Duration;

use crate::faults::Fault;
use crate::history::Member;
use crate::world::{World, world};

pub fn error(kind: ErrorKind) -> KafkaError {
    KafkaError { kind, code: 0, cause: format!("{kind:?}"), remedy: None }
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

/// Blocks the calling thread for the answer.
pub fn call<T: 'static>(
    member: Member,
    mishaps: Mishaps,
    serve: impl FnOnce(&mut World) -> KafkaResult<T> + 'static,
) -> KafkaResult<T> {
    answer(&world(|world| world.request(member, mishaps, serve)))
}

pub fn answer<T>(request: &Receiver<KafkaResult<T>>) -> KafkaResult<T> {
    runtime::recv(request, None).expect("every request is answered")
}

impl World {
    pub fn hop(&mut self) -> Duration {
        self.millis(0..=4)
    }

    /// `serve` runs on the broker even if the caller dies meanwhile.
    pub fn request<T: 'static>(
        &mut self,
        member: Member,
        mishaps: Mishaps,
        serve: impl FnOnce(&mut Self) -> KafkaResult<T> + 'static,
    ) -> Receiver<KafkaResult<T>> {
        let mishap = mishaps.iter().find(|(fault, _)| self.strikes(*fault)).map(|found| found.1);
        let (mut there, mut back, (tell, told)) = (self.hop(), self.hop(), bounded(1));
        match mishap {
            Some(Mishap::Fails | Mishap::LandsLate) => {
                if let Some(Mishap::LandsLate) = mishap {
                    there = self.lasting(10..=4_000);
                    self.after(there, |world| _ = serve(world));
                }
                self.later(member, back, move |_| _ = tell.send(Err(error(ErrorKind::Other))));
                return told;
            }
            Some(Mishap::Slow) if there < back => there = self.lasting(50..=2_000),
            Some(Mishap::Slow) => back = self.lasting(50..=2_000),
            Some(Mishap::Hangs) => back = self.lasting(16_000..=18_000),
            Some(Mishap::AnswerLost) | None => {}
        }
        self.after(there, move |world| {
            let reply = serve(world);
            let lost = matches!(mishap, Some(Mishap::AnswerLost));
            let reply = if lost { Err(error(ErrorKind::Other)) } else { reply };
            world.later(member, back, move |_| _ = tell.send(reply));
        });
        told
    }
}
