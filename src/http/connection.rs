//! What a sender knows of its one connection, which ureq keeps out of its reach.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::threads::lock;

/// How long a server's close may lag behind its last answer.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(crate) struct ConnectionState {
    stream: Mutex<Weak<TcpStream>>,
    /// It was opened for the current request.
    is_new: AtomicBool,
    /// The server hung up on the current request while it was being written.
    upload_cut: AtomicBool,
    /// It must carry no other request.
    retired: AtomicBool,
    outlived_a_refusal: AtomicBool,
}

impl ConnectionState {
    pub(crate) fn begin_request(&self) {
        self.is_new.store(false, Relaxed);
        self.upload_cut.store(false, Relaxed);
    }

    pub(crate) fn opened(&self, stream: Weak<TcpStream>) {
        *lock(&self.stream) = stream;
        self.is_new.store(true, Relaxed);
        self.retired.store(false, Relaxed);
        self.outlived_a_refusal.store(false, Relaxed);
    }

    pub(crate) fn cut_upload(&self) {
        self.upload_cut.store(true, Relaxed);
        self.retired.store(true, Relaxed);
    }

    pub(crate) fn upload_was_cut(&self) -> bool {
        self.upload_cut.load(Relaxed)
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    /// Whether the refusal that was just read may have been written before the request came: some
    /// servers end an idle connection with a 400. If so, the next request opens a new connection.
    pub(crate) fn retire_if_refusal_was_unasked(&self) -> bool {
        if self.is_new.load(Relaxed) {
            return false;
        }
        // Only a connection's first refusal waits, or a topic of bad records would crawl.
        let wait = !self.outlived_a_refusal.swap(true, Relaxed);
        // ureq has dropped the stream already if the answer announced the close.
        let stream: Option<Arc<TcpStream>> = lock(&self.stream).upgrade();
        let closed = stream.is_none_or(|stream| !stays_silent(&stream, wait).unwrap_or(false));
        self.retired.fetch_or(closed, Relaxed);
        closed
    }
}

/// Bytes that nobody asked for rule a connection out as much as its end does.
pub(crate) fn stays_silent(stream: &TcpStream, wait: bool) -> std::io::Result<bool> {
    let peek = || stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    let silent;
    if wait {
        let usual = stream.read_timeout()?;
        stream.set_read_timeout(Some(CLOSE_TIMEOUT))?;
        silent = peek();
        stream.set_read_timeout(usual)?;
    } else {
        stream.set_nonblocking(true)?;
        silent = peek();
        stream.set_nonblocking(false)?;
    }
    Ok(silent)
}
