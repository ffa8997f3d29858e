//! Fails a case that hangs, takes too much memory or overflows its stack, and says how to replay it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Write, stderr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, Once, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;

/// `scripts/fuzz` gives libFuzzer the same limit.
pub const LONGEST_INPUT: usize = 8 << 10;
/// For one case.
pub const MOST_BYTES: usize = 64 << 20;
/// No case needs a second, but the machine may be loaded.
const LONGEST: Duration = Duration::from_secs(60);

pub struct Case {
    pub test: String,
    pub input: Vec<u8>,
}

static RUNNING: Mutex<Option<(Case, Instant)>> = Mutex::new(None);
static ABORTED: AtomicBool = AtomicBool::new(false);
static LIVE: AtomicUsize = AtomicUsize::new(0);
/// What was live when the case began.
static BEFORE: AtomicUsize = AtomicUsize::new(usize::MAX);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The case is watched until this is dropped.
pub struct Watch;

pub fn watch(case: Case) -> Watch {
    static START: Once = Once::new();
    START.call_once(|| {
        // SAFETY: the action is zeroed but for a handler of the right type.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = aborted as extern "C" fn(i32) as usize;
            libc::sigaction(libc::SIGABRT, &action, std::ptr::null_mut());
        }
        // No thread can start once a stack has overflowed.
        let (started, start) = mpsc::channel();
        thread::spawn(move || started.send(()).map(|()| keep_watch()));
        start.recv().unwrap();
    });
    *RUNNING.lock().unwrap() = Some((case, Instant::now()));
    BEFORE.store(LIVE.load(Relaxed), Relaxed);
    Watch
}

impl Drop for Watch {
    fn drop(&mut self) {
        BEFORE.store(usize::MAX, Relaxed);
        *RUNNING.lock().unwrap() = None;
    }
}

/// The most that a case has had allocated, since the last call.
pub fn take_peak() -> usize {
    PEAK.swap(0, Relaxed)
}

/// Allocates nothing.
pub fn report(what: &str) {
    let Ok(running) = RUNNING.lock() else { return };
    let Some((Case { test, input }, _)) = &*running else { return };
    let (shown, encoded) = (input.escape_ascii(), Base64Display::new(input, &BASE64_STANDARD));
    _ = writeln!(
        stderr().lock(),
        "\n{test} {what} on this input:\n{shown}\nTo replay it:\n\
         FUZZ_INPUT={encoded} cargo test --test fuzz -- --exact {test}"
    );
}

fn fail(what: &str) -> ! {
    BEFORE.store(usize::MAX, Relaxed);
    report(what);
    // SAFETY: no memory is involved.
    unsafe { libc::_exit(101) }
}

/// A stack overflow ends in this signal, with too little stack left for a report.
extern "C" fn aborted(_: i32) {
    ABORTED.store(true, Relaxed);
    // SAFETY: no memory is involved. Should no report end the process, the return does.
    unsafe { libc::sleep(10) };
}

fn keep_watch() {
    loop {
        thread::sleep(Duration::from_millis(100));
        if ABORTED.load(Relaxed) {
            fail("aborted");
        }
        if RUNNING.lock().unwrap().as_ref().is_some_and(|(_, began)| began.elapsed() > LONGEST) {
            fail("hangs");
        }
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: usize) {
    let taken = (LIVE.fetch_add(bytes, Relaxed) + bytes).saturating_sub(BEFORE.load(Relaxed));
    if taken > MOST_BYTES {
        fail("takes too much memory");
    }
    PEAK.fetch_max(taken, Relaxed);
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        LIVE.fetch_sub(layout.size(), Relaxed);
        count(size);
        unsafe { System.realloc(pointer, layout, size) }
    }
}
