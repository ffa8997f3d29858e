//! `bufferMemory`: one count of the bytes that records take up, from their fetch until they are done.
//!
//! A quarter is divided evenly, so that each partition has some room whatever the others hold. The
//! rest goes to whichever partitions have a use for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// What a record costs in memory besides its key, value and headers.
pub const RECORD_OVERHEAD: usize = 256;

#[derive(Debug)]
pub struct Buffer {
    limit: usize,
    used: AtomicUsize,
    shares: AtomicUsize,
    has_waiters: AtomicBool,
}

/// What one partition holds of the buffer.
#[derive(Debug)]
pub struct Share {
    buffer: Arc<Buffer>,
    held: AtomicUsize,
}

/// One record's bytes, which count until this is dropped.
#[derive(Debug)]
pub struct Allocation {
    share: Option<Arc<Share>>,
    bytes: usize,
}

impl Buffer {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into(), shares: 0.into(), has_waiters: false.into() })
    }

    pub fn share(self: &Arc<Self>) -> Arc<Share> {
        self.shares.fetch_add(1, Relaxed);
        Arc::new(Share { buffer: self.clone(), held: 0.into() })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// What each partition may hold, however full the buffer is.
    pub fn guaranteed(&self) -> usize {
        self.limit / 4 / self.shares.load(Relaxed).max(1)
    }

    /// What is left for partitions that want more than is guaranteed.
    fn free(&self) -> usize {
        (self.limit - self.limit / 4).saturating_sub(self.used.load(Relaxed))
    }

    /// Whether so much is free. What would never fit is let in once the buffer is nearly empty.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        bytes.min(self.limit / 2) <= self.free()
    }

    /// Whether some partition waits for room.
    pub fn has_waiters(&self) -> bool {
        self.has_waiters.load(Relaxed)
    }

    pub fn set_has_waiters(&self, has_waiters: bool) {
        self.has_waiters.store(has_waiters, Relaxed);
    }

    /// What a partition may keep of records that can't be sent now. `None` while there is room to
    /// spare, since what is given back must be fetched again.
    pub fn allowance(&self) -> Option<usize> {
        (self.has_waiters() || self.free() < self.limit / 4).then(|| self.guaranteed())
    }
}

impl Share {
    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub fn guaranteed(&self) -> usize {
        self.buffer.guaranteed()
    }

    /// Never fails: the caller has decided that there is room.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Allocation {
        self.held.fetch_add(bytes, Relaxed);
        self.buffer.used.fetch_add(bytes, Relaxed);
        Allocation { share: Some(self.clone()), bytes }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.buffer.shares.fetch_sub(1, Relaxed);
    }
}

impl Allocation {
    /// For a record that no buffer answers for.
    pub fn uncounted(bytes: usize) -> Self {
        Self { share: None, bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(share) = &self.share {
            share.held.fetch_sub(self.bytes, Relaxed);
            share.buffer.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}
