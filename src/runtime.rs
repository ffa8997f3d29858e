//! The engine's port to time, threads, locks, channel waits and randomness.
//!
//! In production these are the system's. The simulation installs its own, and so runs the engine's
//! blocking code one thread at a time on a virtual clock.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Select, Sender, TryRecvError, TrySendError};
use rand::RngCore;

use crate::{ffi, threads};

pub trait Runtime {
    fn now(&self) -> Instant;
    fn random(&self) -> u64;
    fn spawn(&self, name: &str, work: Box<dyn FnOnce() + Send>) -> Result<(), String>;
    /// Returns once `poll` gives true, or at `until`. Only a change to `channels` alters its result.
    fn wait(
        &self,
        channels: &[&dyn Channel],
        until: Option<Instant>,
        poll: &mut dyn FnMut() -> bool,
    );
    /// A lock is about to be taken, and that won't block if it `is_free`.
    fn before_lock(&self, is_free: &dyn Fn() -> bool);
    fn exit(&self, code: u8);
}

pub trait Channel {
    fn add_to<'a>(&'a self, select: &mut Select<'a>);
}

impl<T> Channel for Receiver<T> {
    fn add_to<'a>(&'a self, select: &mut Select<'a>) {
        select.recv(self);
    }
}

struct System;

impl Runtime for System {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn spawn(&self, name: &str, work: Box<dyn FnOnce() + Send>) -> Result<(), String> {
        threads::spawn(name, work).map(drop)
    }

    fn wait(
        &self,
        channels: &[&dyn Channel],
        until: Option<Instant>,
        poll: &mut dyn FnMut() -> bool,
    ) {
        while !poll() {
            let mut select = Select::new();
            channels.iter().for_each(|channel| channel.add_to(&mut select));
            match until {
                Some(until) if channels.is_empty() => {
                    return thread::sleep(until.saturating_duration_since(Instant::now()));
                }
                Some(until) if select.ready_deadline(until).is_err() => return,
                Some(_) => {}
                None => _ = select.ready(),
            }
        }
    }

    fn before_lock(&self, _: &dyn Fn() -> bool) {}

    fn exit(&self, code: u8) {
        ffi::exit(code)
    }
}

thread_local! {
    static CURRENT: Cell<&'static dyn Runtime> = const { Cell::new(&System) };
}

/// For this thread only, so `runtime` must run on it all that it spawns.
pub fn install(runtime: &'static dyn Runtime) {
    CURRENT.set(runtime);
}

pub fn current() -> &'static dyn Runtime {
    CURRENT.get()
}

pub fn now() -> Instant {
    current().now()
}

pub fn since(earlier: Instant) -> Duration {
    now().saturating_duration_since(earlier)
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), String> {
    current().spawn(name, Box::new(work))
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    current().before_lock(&|| !matches!(mutex.try_lock(), Err(TryLockError::WouldBlock)));
    threads::lock(mutex)
}

pub fn sleep(time: Duration) {
    if !time.is_zero() {
        current().wait(&[], Some(now() + time), &mut || false);
    }
}

/// As crossbeam's, but the first arm that is ready wins. An arm gets `None` if its channel has closed.
macro_rules! select {
    ($(recv($channel:expr) -> $message:pat => $body:expr,)+ until($until:expr) => $late:expr,) => {{
        let mut chosen = None;
        $crate::runtime::current().wait(&[$(&$channel),+], $until, &mut || {
            $(if let Some($message) = $crate::runtime::ready(&$channel) {
                chosen = Some($body);
                return true;
            })+
            false
        });
        chosen.unwrap_or($late)
    }};
}
pub(crate) use select;

pub(crate) fn ready<T>(channel: &Receiver<T>) -> Option<Option<T>> {
    match channel.try_recv() {
        Err(TryRecvError::Empty) => None,
        message => Some(message.ok()),
    }
}

pub fn recv<T>(channel: &Receiver<T>, until: Option<Instant>) -> Result<T, RecvTimeoutError> {
    select! {
        recv(*channel) -> message => message.ok_or(RecvTimeoutError::Disconnected),
        until(until) => Err(RecvTimeoutError::Timeout),
    }
}

pub fn recv_timeout<T>(channel: &Receiver<T>, timeout: Duration) -> Result<T, RecvTimeoutError> {
    recv(channel, Some(now() + timeout))
}

/// Waits for `time` or a message, and returns whether `channel` is still open.
pub fn stays_open(channel: &Receiver<()>, time: Duration) -> bool {
    recv_timeout(channel, time) != Err(RecvTimeoutError::Disconnected)
}

/// For a channel that is seldom full. The message is dropped if the channel has closed.
pub fn send<T>(channel: &Sender<T>, mut message: T) {
    while let Err(TrySendError::Full(unsent)) = channel.try_send(message) {
        message = unsent;
        sleep(Duration::from_millis(1));
    }
}

pub struct Random;

impl RngCore for Random {
    fn next_u32(&mut self) -> u32 {
        self.next_u64() as u32
    }

    fn next_u64(&mut self) -> u64 {
        current().random()
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        rand::rand_core::impls::fill_bytes_via_next(self, bytes);
    }
}
