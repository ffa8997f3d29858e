//! Keeps requests in flight until the test answers them, so that it can count them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Sender, bounded};

use super::wait::poll;
use super::{Answer, Duraton, PATIENCE, Request};

/// A partition and an offset.
type Place = (i32, i64);

#[derive(Clone, Default)]
pub struct Valve(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    held: BTreeMap<Place, Sender<Answer>>,
    peak: usize,
    open: bool,
}

impl Valve {
    /// Holds the requests that `holds` picks, and accepts the others.
    pub fn on(duraton: &Duraton, holds: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        let valve = Self::default();
        let inner = valve.clone();
        duraton.answer(move |r| if holds(r) { inner.hold(r) } else { Answer::accept() });
        valve
    }

    /// For a script: blocks until the test gives the answer.
    pub fn hold(&self, request: &Request) -> Answer {
        let (sender, answer) = bounded(1);
        let place = (request.partition(), request.offset());
        let mut state = self.0.lock().unwrap();
        if state.open {
            return Answer::accept();
        }
        state.held.insert(place, sender);
        state.peak = state.peak.max(state.held.len());
        drop(state);
        answer.recv().unwrap_or(Answer::Close)
    }

    /// The offsets that are held for a partition, from the lowest.
    pub fn held(&self, partition: i32) -> Vec<i64> {
        let state = self.0.lock().unwrap();
        state.held.keys().filter(|place| place.0 == partition).map(|place| place.1).collect()
    }

    /// The most that were ever held at once.
    pub fn peak(&self) -> usize {
        self.0.lock().unwrap().peak
    }

    /// Waits until at least `count` are held, of all partitions together.
    #[track_caller]
    pub fn wait_held(&self, count: usize) {
        let held = || Vec::from_iter(self.0.lock().unwrap().held.keys().copied());
        let reached = poll(PATIENCE, || (held().len() >= count).then_some(())).is_some();
        assert!(reached, "waited for {count} requests in flight, and have {:?}", held());
    }

    #[track_caller]
    pub fn answer(&self, partition: i32, offset: i64, answer: Answer) {
        let sender = self.0.lock().unwrap().held.remove(&(partition, offset));
        sender.expect("a request that is held").send(answer).unwrap();
    }

    /// Answers those that are held now, and holds the next ones.
    pub fn answer_all(&self, partition: i32, answer: &Answer) {
        for offset in self.held(partition) {
            self.answer(partition, offset, answer.clone());
        }
    }

    /// Accepts those that are held, and all from now on.
    pub fn open(&self) {
        let mut state = self.0.lock().unwrap();
        state.open = true;
        for sender in std::mem::take(&mut state.held).into_values() {
            sender.send(Answer::accept()).unwrap();
        }
    }
}
