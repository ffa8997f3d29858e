//! Bounds the open connections. A newcomer takes the place of the one that has kept us waiting longest.

use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MOST: usize = 64;
/// Time to be heard before a crowd can push one out. It also caps the rate at which a flood of idle
/// connections makes threads.
const GRACE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Connections {
    /// Oldest first.
    open: Mutex<Vec<Arc<Connection>>>,
    left: Condvar,
}

struct Connection {
    socket: TcpStream,
    since: Instant,
    /// Whether the peer waits for us, and not we for the peer.
    kept: AtomicBool,
}

/// A connection's place, given up when dropped.
pub(super) struct Seat {
    connection: Arc<Connection>,
    among: Arc<Connections>,
}

impl Connections {
    pub(super) fn admit(self: &Arc<Self>, socket: TcpStream) -> Seat {
        let mut open = self.open();
        while open.len() >= MOST {
            let idle = open.iter().find(|connection| !connection.kept.load(Ordering::Relaxed));
            let grace_left = idle.map_or(GRACE, |idle| GRACE.saturating_sub(idle.since.elapsed()));
            if let Some(idle) = idle.filter(|_| grace_left.is_zero()) {
                // Its thread wakes with an error, and leaves.
                _ = idle.socket.shutdown(Shutdown::Both);
            }
            let wait = if grace_left.is_zero() { GRACE } else { grace_left };
            open = self.left.wait_timeout(open, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
        _ = socket.set_nodelay(true);
        let connection = Arc::new(Connection { socket, since: Instant::now(), kept: false.into() });
        open.push(connection.clone());
        Seat { connection, among: self.clone() }
    }

    fn open(&self) -> MutexGuard<'_, Vec<Arc<Connection>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Seat {
    pub(super) fn socket(&self) -> &TcpStream {
        &self.connection.socket
    }

    /// The connection is safe from eviction while `work` runs.
    pub(super) fn keep<T>(&self, work: impl FnOnce() -> T) -> T {
        self.connection.kept.store(true, Ordering::Relaxed);
        let result = work();
        self.connection.kept.store(false, Ordering::Relaxed);
        result
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.among.open().retain(|other| !Arc::ptr_eq(other, &self.connection));
        self.among.left.notify_one();
    }
}
