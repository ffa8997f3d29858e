//! Checks the requests of one run, and notes when each record first came.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::records::{Topic, number_in};

/// One body in this many is compared with what it should be. A prime, so that all partitions are.
const COMPARE_EVERY: usize = 257;

pub struct Tally {
    topic: Topic,
    name: String,
    /// A record must come after the one whose number is this much lower.
    stride: Option<usize>,
    /// Whether the endpoint fails every record of one key.
    has_stuck_key: bool,
    arrivals: Vec<OnceLock<Instant>>,
    count: AtomicUsize,
    repeats: AtomicUsize,
    fault: OnceLock<String>,
    /// The counts at which `news` is sent, so that the driver sleeps through the rest.
    marks: Vec<usize>,
    announce: Sender<()>,
    pub news: Receiver<()>,
}

impl Tally {
    pub fn new(
        topic: Topic,
        name: &str,
        records: usize,
        stride: Option<usize>,
        has_stuck_key: bool,
    ) -> Self {
        let (announce, news) = unbounded();
        Self {
            topic,
            name: name.into(),
            stride,
            has_stuck_key,
            arrivals: vec![OnceLock::new(); records],
            count: AtomicUsize::new(0),
            repeats: AtomicUsize::new(0),
            fault: OnceLock::new(),
            marks: vec![records / 2, records, topic.records],
            announce,
            news,
        }
    }

    /// Whether the request is of another topic or of the stuck key. Those fail, and don't count.
    pub fn is_stuck(&self, body: &[u8]) -> bool {
        let name =
            body.get(r#"{"name":""#.len()..).and_then(|it| it.strip_prefix(self.name.as_bytes()));
        name.is_none_or(|rest| !matches!(rest, [b'"' | b'.', ..]))
            || (self.has_stuck_key && number_in(body).is_some_and(|it| it % self.topic.keys() == 0))
    }

    pub fn note(&self, body: &[u8], now: Instant) {
        let Some(number) = number_in(body) else {
            return self.fail("a request holds no record".into());
        };
        // A run may end short of its topic's end.
        let Some(arrival) = self.arrivals.get(number) else { return };
        if let Some(earlier) = self.stride.and_then(|stride| number.checked_sub(stride))
            && self.arrivals[earlier].get().is_none()
        {
            self.fail(format!("out of order: record {number} came before record {earlier}"));
        }
        if number % COMPARE_EVERY == 0 {
            let mut expected = Vec::new();
            self.topic.event(&self.name, number, &mut expected);
            if body != expected {
                self.fail(format!("the request for record {number} has the wrong body"));
            }
        }
        if arrival.set(now).is_err() {
            self.repeats.fetch_add(1, Relaxed);
        } else if self.marks.contains(&(self.count.fetch_add(1, Relaxed) + 1)) {
            self.announce.send(()).unwrap();
        }
    }

    pub fn fail(&self, fault: String) {
        self.fault.get_or_init(|| fault);
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.get().map(String::as_str)
    }

    /// Of distinct records.
    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn repeats(&self) -> usize {
        self.repeats.load(Relaxed)
    }

    /// In the order of the records' numbers.
    pub fn arrivals(&self) -> Vec<Instant> {
        self.arrivals.iter().filter_map(|arrival| arrival.get().copied()).collect()
    }
}
