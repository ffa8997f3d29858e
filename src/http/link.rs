//! One layer of an open connection, with the few things changed that would stall a partition.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ureq::Error;
use ureq::unversioned::transport::{Buffers, NextTimeout, Transport};

use super::connection::ConnectionState;
use super::fault::is_hang_up;

/// A busy connection would otherwise stay on its address for ever after DNS has changed.
const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(crate) struct Link {
    inner: Box<dyn Transport>,
    opened: Instant,
    state: Arc<ConnectionState>,
    carries: Carries,
    /// The last wait for input went to the socket.
    just_read: bool,
}

#[derive(Debug)]
pub(crate) enum Carries {
    /// Bytes for the next layer. To ureq this is never TLS, even where it runs over TLS to a
    /// proxy, or it would skip the handshake with Duraton.
    Bytes,
    /// Until the flag says that the certificates have changed.
    Tls(Arc<AtomicBool>),
    /// Plain requests to a proxy, which needs this `http://host:port` before each path.
    RequestsFor(String),
}

impl Link {
    pub(crate) fn new(
        inner: impl Transport,
        carries: Carries,
        state: &Arc<ConnectionState>,
    ) -> Self {
        Self {
            inner: Box::new(inner),
            opened: Instant::now(),
            state: Arc::clone(state),
            carries,
            just_read: false,
        }
    }

    pub(crate) fn write_all(
        &mut self,
        mut bytes: &[u8],
        timeout: NextTimeout,
    ) -> Result<(), Error> {
        while !bytes.is_empty() {
            let output = self.inner.buffers().output();
            let (now, later) = bytes.split_at(bytes.len().min(output.len()));
            output[..now.len()].copy_from_slice(now);
            self.transmit(now.len(), timeout)?;
            bytes = later;
        }
        Ok(())
    }

    /// A server may refuse a large body and hang up while it is being written, even after a
    /// `100 Continue`. ureq would return the broken pipe and never read the 413, and the record
    /// would be retried for ever. So the rest is dropped, and the read that follows finds the
    /// answer or the hang-up.
    fn transmit(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        if self.state.upload_was_cut() {
            return Ok(());
        }
        match self.inner.transmit_output(amount, timeout) {
            Err(error) if is_hang_up(&error) => {
                self.state.cut_upload();
                Ok(())
            }
            other => other,
        }
    }
}

impl Transport for Link {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        if let Carries::RequestsFor(origin) = &self.carries
            && let Some(head) = absolute_form(&self.inner.buffers().output()[..amount], origin)
        {
            return self.write_all(&head, timeout);
        }
        self.transmit(amount, timeout)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        // A refusal in place of `100 Continue` is left in the buffer, and ureq then waits for more
        // before it looks again. A server that keeps the connection open sends no more.
        if std::mem::take(&mut self.just_read) && !self.buffers().input().is_empty() {
            return Ok(true);
        }
        self.just_read = true;
        // The buffer is small, and an answer's head has to fit in it whole. Asking for scratch
        // space is the one call that makes ureq grow it; its limit on heads bounds the growth.
        if self.buffers().input_append_buf().is_empty() {
            self.buffers().tmp_and_output();
        }
        self.inner.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        !self.state.is_retired()
            && !matches!(&self.carries, Carries::Tls(retired) if retired.load(Ordering::Relaxed))
            && self.opened.elapsed() < LIFETIME
            && self.inner.is_open()
    }

    fn is_tls(&self) -> bool {
        matches!(self.carries, Carries::Tls(_))
    }
}

/// What remains of a timeout that began at `started`.
pub(crate) fn left(timeout: NextTimeout, started: Instant) -> NextTimeout {
    NextTimeout { after: timeout.after.saturating_sub(started.elapsed()).into(), ..timeout }
}

/// `output` with `origin` before its path, if it starts with a request line. No piece of a body
/// can pass for one: in JSON these words stand only inside a string, and a line break never does.
fn absolute_form(output: &[u8], origin: &str) -> Option<Vec<u8>> {
    let method = ["POST ", "GET "].into_iter().find(|word| output.starts_with(word.as_bytes()))?;
    let target = &output[method.len()..];
    let path = target.split(|byte| *byte == b'\r').next()?.strip_suffix(b" HTTP/1.1")?;
    let ends_line = target.len() > path.len() + " HTTP/1.1".len();
    ends_line.then(|| [method.as_bytes(), origin.as_bytes(), target].concat())
}
