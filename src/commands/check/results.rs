//! The results of the probes, and how they are printed.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;

use crate::commands::output::{
    BAD, FAINT, GOOD, Line, PLAIN, STRONG, Style, Table, WAITING, json_line, paint,
};
use crate::config::Effective;
use crate::kafka::KafkaError;
use crate::threads::lock;

/// When whatever has not answered has failed. The promise is 15 s, on a busy machine too.
pub(super) const TIMEOUT: Duration = Duration::from_secs(12);

/// One long name or value would otherwise push its whole column off the screen.
const WIDEST_COLUMN: usize = 36;

/// By [`Status`]: its label, and its word in the totals.
const STATUSES: [(Style, &str, &str); 4] = [
    (GOOD, "ok     ", "passed"),
    (WAITING, "warn   ", "warned"),
    (BAD, "FAIL   ", "failed"),
    (FAINT, "skipped", "skipped"),
];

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

/// Complete at any moment: a probe that has begun reads as failed until its answer comes, and one
/// that never began reads as skipped.
#[derive(Clone)]
pub(super) struct Results {
    probes: Arc<Mutex<Vec<Probe>>>,
    deadline: Instant,
}

impl Results {
    pub fn new(plan: Vec<String>, deadline: Instant) -> Self {
        let skipped = Outcome::new(Status::Skipped, "needs a probe above that failed");
        let probes = plan.into_iter().map(|name| Probe::new(name, skipped.clone())).collect();
        Self { probes: Arc::new(Mutex::new(probes)), deadline }
    }

    /// `remedy` is for the case that no answer ever comes.
    pub fn begin(&self, name: &str, remedy: &str) {
        let silence = format!("no answer within the {} s that check takes", TIMEOUT.as_secs());
        self.put(name, Outcome::fail(silence).remedy(remedy));
    }

    /// Returns whether the probes that depend on this one can go ahead.
    pub fn put(&self, name: &str, outcome: Outcome) -> bool {
        let probe = Probe::new(name, outcome);
        let passed = !probe.failed();
        let mut probes = lock(&self.probes);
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
        lock(&self.probes).clone()
    }
}

pub(super) fn json(settings: &[Effective], probes: &[Probe]) -> String {
    let entry = |s: &Effective| json!({"key": s.key, "value": s.value, "origin": s.origin});
    let settings: Vec<_> = settings.iter().map(entry).collect();
    let ok = !probes.iter().any(Probe::failed);
    json_line(&json!({"ok": ok, "settings": settings, "probes": probes}))
}

pub(super) fn text(settings: &[Effective], probes: &[Probe]) -> String {
    let section = |title, rows| {
        let table = Table { rows, indent: "  ", widest: Some(WIDEST_COLUMN), numbers: 0..0 };
        format!("{}\n{table}\n", paint(STRONG, title))
    };
    let setting = |it: &Effective| Line::cells(PLAIN, [&it.key, &it.value]).and(FAINT, &it.origin);
    let mut rows = Vec::new();
    for Probe { name, outcome } in probes {
        let (style, label, _) = STATUSES[outcome.status as usize];
        rows.push(Line::of(style, label).and(PLAIN, name).and(PLAIN, &outcome.detail));
        let remedy = |remedy| Line::cells(PLAIN, ["", "", &format!("-> {remedy}")]);
        rows.extend(outcome.remedy.as_ref().map(remedy));
    }
    let totals = STATUSES.iter().enumerate().filter_map(|(status, (.., word))| {
        let count = probes.iter().filter(|probe| probe.outcome.status as usize == status).count();
        (count > 0).then(|| format!("{count} {word}"))
    });
    let totals = Vec::from_iter(totals).join(", ");
    section("Settings", settings.iter().map(setting).collect())
        + &section("Probes", rows)
        + &totals
        + "\n"
}
