//! Ends the process when an expression takes too much time or memory on one record, since jaq
//! can't be interrupted.
//!
//! A thread notes what it runs under a lock of its own, which only the watcher ever contends for.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use crate::event::Expression;
use crate::observe::exit_with;
use crate::record::{Offset, Partition, Record};
use crate::threads::{lock, spawn, status_bytes};

const LIMIT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(25);

/// Memory is looked at only once an expression has run this long, which few ever do.
const SLOW: Duration = Duration::from_millis(50);
const LEAST_GROWTH: usize = 1 << 30;
const GROWTH_IN_RECORDS: usize = 32;

struct Running {
    expression: Arc<str>,
    partition: Partition,
    offset: Offset,
    /// Counted in ticks and not by the clock, so that time spent suspended is not held against it.
    seen_for: Duration,
    /// The process's resident bytes when this was first found slow.
    baseline: Option<usize>,
}

impl Running {
    /// Counts one tick, and says which limit has been passed.
    fn tick(&mut self, growth: usize, resident: impl Fn() -> Option<usize>) -> Option<String> {
        if self.seen_for >= LIMIT {
            return Some(format!("has run for {}s", LIMIT.as_secs()));
        }
        let is_slow = self.seen_for >= SLOW;
        self.seen_for += TICK;
        let now = is_slow.then(resident)??;
        let grown = now.saturating_sub(*self.baseline.get_or_insert(now));
        (grown > growth).then(|| format!("has taken over {} MiB of memory", growth >> 20))
    }
}

type Post = Mutex<Option<Running>>;

static POSTS: Mutex<Vec<Weak<Post>>> = Mutex::new(Vec::new());

thread_local! {
    static POST: Arc<Post> = {
        let post = Arc::default();
        lock(&POSTS).push(Arc::downgrade(&post));
        post
    };
}

/// Starts the process's one watcher, unless it is running.
pub fn start(max_record_bytes: usize) -> Result<(), String> {
    static STARTED: OnceLock<Result<(), String>> = OnceLock::new();
    let growth = max_record_bytes.saturating_mul(GROWTH_IN_RECORDS).max(LEAST_GROWTH);
    STARTED.get_or_init(|| spawn("jq-watch", move || watch(growth)).map(drop)).clone()
}

pub fn note(record: &Record, expression: Option<&Expression>) {
    let running = expression.map(|expression| Running {
        expression: expression.label().clone(),
        partition: record.partition.clone(),
        offset: record.offset,
        seen_for: Duration::ZERO,
        baseline: None,
    });
    POST.with(|post| *lock(post) = running);
}

fn watch(growth: usize) {
    loop {
        thread::sleep(TICK);
        lock(&POSTS).retain(|post| post.upgrade().inspect(|post| check(post, growth)).is_some());
    }
}

fn check(post: &Post, growth: usize) {
    if let Some(running) = &mut *lock(post)
        && let Some(excess) = running.tick(growth, resident_bytes)
    {
        let Running { expression, partition, offset, .. } = running;
        exit_with(&format!(
            "{expression} {excess} on the record {partition}:{offset}, which stays \
             uncommitted; mend the expression, or drop such records with a filter before it"
        ));
    }
}

fn resident_bytes() -> Option<usize> {
    status_bytes("VmRSS")?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_expression_is_held_to_what_the_process_grows_by() {
        let mut running = Running {
            expression: "filter 1".into(),
            partition: Partition::new("orders", 0),
            offset: Offset(0),
            seen_for: Duration::ZERO,
            baseline: None,
        };
        while running.seen_for < SLOW {
            assert_eq!(running.tick(8 << 20, || panic!("it is not yet slow")), None);
        }
        let mut at = |mebibytes: usize| running.tick(8 << 20, || Some(mebibytes << 20));
        assert_eq!([at(100), at(50), at(108)], [None, None, None]);
        assert_eq!(at(109).unwrap(), "has taken over 8 MiB of memory");
        assert_eq!(resident_bytes().is_some(), cfg!(target_os = "linux"));
    }
}
