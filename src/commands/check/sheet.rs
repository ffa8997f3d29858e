//! The probes' results, kept so that they are complete at any moment: a probe that has begun reads
//! as failed until its answer comes, and one that never began reads as skipped.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::LIMIT;
use crate::kafka::KafkaError;
use crate::threads::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Ok,
    Warn,
    Fail,
    Skipped,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Outcome {
    pub status: Status,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Outcome {
    fn new(status: Status, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), remedy: None }
    }

    pub fn ok(detail: impl Into<String>) -> Self {
        Self::new(Status::Ok, detail)
    }

    pub fn warn(detail: impl Into<String>) -> Self {
        Self::new(Status::Warn, detail)
    }

    pub fn fail(detail: impl Into<String>) -> Self {
        Self::new(Status::Fail, detail)
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

impl From<&KafkaError> for Outcome {
    fn from(error: &KafkaError) -> Self {
        Self::fail(error.to_string())
            .remedy(error.remedy.unwrap_or("run again with -v, and look in the broker's log"))
    }
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Probe {
    pub name: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl Probe {
    pub fn new(name: impl Into<String>, outcome: Outcome) -> Self {
        Self { name: name.into(), outcome }
    }

    pub fn failed(&self) -> bool {
        self.outcome.status == Status::Fail
    }
}

#[derive(Clone)]
pub(super) struct Sheet {
    probes: Arc<Mutex<Vec<Probe>>>,
    deadline: Instant,
}

impl Sheet {
    pub fn new(plan: Vec<String>, deadline: Instant) -> Self {
        let skipped = Outcome::new(Status::Skipped, "needs a probe above that failed");
        let probes = plan.into_iter().map(|name| Probe::new(name, skipped.clone())).collect();
        Self { probes: Arc::new(Mutex::new(probes)), deadline }
    }

    /// `remedy` is for the case that no answer ever comes.
    pub fn begin(&self, name: &str, remedy: &str) {
        let silence = format!("no answer within the {} s that check takes", LIMIT.as_secs());
        self.put(name, Outcome::fail(silence).remedy(remedy));
    }

    /// Returns whether the probes that depend on this one can go ahead.
    pub fn put(&self, name: &str, outcome: Outcome) -> bool {
        let probe = Probe::new(name, outcome);
        let passed = !probe.failed();
        let mut probes = self.lock();
        match probes.iter_mut().find(|planned| planned.name == name) {
            Some(planned) => *planned = probe,
            None => probes.push(probe),
        }
        passed
    }

    /// Begins a probe, and asks Kafka until the answer is one that would last.
    pub fn ask<T>(
        &self,
        name: &str,
        question: impl Fn() -> Result<T, KafkaError>,
    ) -> Result<T, KafkaError> {
        self.begin(name, "check that every broker is up and answering, and run again with -v");
        loop {
            match question() {
                Err(error) if error.is_passing() && Instant::now() < self.deadline => {
                    thread::sleep(Duration::from_millis(100));
                }
                answer => return answer,
            }
        }
    }

    pub fn probes(&self) -> Vec<Probe> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Probe>> {
        lock(&self.probes)
    }
}
