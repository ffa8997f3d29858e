//! Ends the process when an expression runs too long on one record, since jaq can't be interrupted.
//!
//! A thread notes what it runs under a lock of its own, which only the watcher ever contends for.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use crate::event::Expression;
use crate::observe::exit_with;
use crate::record::{Offset, Partition, Record};

const LIMIT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(250);

struct Running {
    expression: Arc<str>,
    partition: Partition,
    offset: Offset,
    /// Counted in ticks and not by the clock, so that time spent suspended is not held against it.
    seen_for: Duration,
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
pub fn start() -> Result<(), String> {
    static STARTED: OnceLock<Result<(), String>> = OnceLock::new();
    let spawn = || {
        let watcher = thread::Builder::new().name("jq-watch".into()).spawn(watch);
        watcher.map(drop).map_err(|error| format!("cannot start the thread jq-watch: {error}"))
    };
    STARTED.get_or_init(spawn).clone()
}

pub fn note(record: &Record, expression: Option<&Expression>) {
    let running = expression.map(|expression| Running {
        expression: expression.label().clone(),
        partition: record.partition.clone(),
        offset: record.offset,
        seen_for: Duration::ZERO,
    });
    POST.with(|post| *lock(post) = running);
}

fn watch() {
    loop {
        thread::sleep(TICK);
        lock(&POSTS).retain(|post| post.upgrade().inspect(|post| tick(post)).is_some());
    }
}

fn tick(post: &Post) {
    let Some(Running { expression, partition, offset, seen_for }) = &mut *lock(post) else {
        return;
    };
    if *seen_for >= LIMIT {
        exit_with(&format!(
            "{expression} has run for {}s on the record {partition}:{offset}, which stays \
             uncommitted; mend the expression, or drop such records with a filter before it",
            LIMIT.as_secs()
        ));
    }
    *seen_for += TICK;
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
