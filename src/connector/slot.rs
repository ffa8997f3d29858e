//! What a partition's thread shares with the committer and the coordinator.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use crossbeam_channel::Sender;

use super::{lock, report};
use crate::kafka::Feed;
use crate::record::Partition;
use crate::rules::partition::Machine;

pub struct Slot {
    pub partition: Partition,
    /// Its last commit was refused for a reason that waiting will not mend.
    pub barred: AtomicBool,
    machine: Mutex<Machine>,
    /// The coordinator takes it away, so a thread that was left behind in DNS or a connect can't
    /// come back and take records from the partition's next thread.
    feed: Mutex<Option<Feed>>,
    wake: Sender<()>,
}

impl Slot {
    pub fn new(partition: Partition, machine: Machine, feed: Feed, wake: Sender<()>) -> Self {
        Self {
            partition,
            barred: AtomicBool::new(false),
            machine: Mutex::new(machine),
            feed: Mutex::new(Some(feed)),
            wake,
        }
    }

    /// Runs `change` under the lock, and logs what came of it once the lock is free.
    pub fn with<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        let mut machine = lock(&self.machine);
        let (result, notes) = (change(&mut machine), machine.take_notes());
        drop(machine);
        for note in notes {
            report::note(&self.partition, note);
        }
        result
    }

    /// `None` once the feed has been taken away.
    pub fn feed<T>(&self, read: impl FnOnce(&mut Feed) -> T) -> Option<T> {
        lock(&self.feed).as_mut().map(read)
    }

    pub fn drop_feed(&self) {
        *lock(&self.feed) = None;
    }

    /// Ends whichever wait the thread is in, or its next one.
    pub fn wake(&self) {
        _ = self.wake.try_send(());
    }
}
