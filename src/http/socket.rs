//! A TCP connection on which a request costs one write and one read, and no other system call.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ureq::Error;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, LazyBuffers, NextTimeout, Transport,
};

use super::connection::stays_silent;

/// Nearly every call ends within this, so the socket keeps it as its timeout. Only a call that
/// outlasts it has the time that is really left set for it.
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// Far below any server's limit on idle connections.
const JUST_USED: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(crate) struct Socket {
    /// Shared with the agent, whose shutdown ends a call that blocks.
    stream: Arc<TcpStream>,
    buffers: LazyBuffers,
    read_timeout: SocketTimeout,
    write_timeout: SocketTimeout,
    /// ureq asks whether a connection is open twice: as it enters the pool, and as it leaves.
    pooled_at: Option<Instant>,
    /// A probe has found this connection open after an answer.
    kept_alive: bool,
    /// Shared by a route's sockets: its server has hung up on a request before.
    closes_unannounced: Arc<AtomicBool>,
}

impl Socket {
    pub(crate) fn connect(
        details: &ConnectionDetails,
        buffers: LazyBuffers,
        closes_unannounced: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let stream = Arc::new(dial(&details.addrs, details.timeout)?);
        stream.set_nodelay(true)?;
        // This fails once the agent is shut down, so an abort during the handshake stops it here.
        (details.register_shutdown)(Arc::<TcpStream>::downgrade(&stream))?;
        Ok(Self {
            stream,
            buffers,
            read_timeout: SocketTimeout { current: None, set: TcpStream::set_read_timeout },
            write_timeout: SocketTimeout { current: None, set: TcpStream::set_write_timeout },
            pooled_at: None,
            kept_alive: false,
            closes_unannounced,
        })
    }

    pub(crate) fn stream(&self) -> Weak<TcpStream> {
        Arc::downgrade(&self.stream)
    }
}

impl Transport for Socket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        let mut rest = &self.buffers.output()[..amount];
        self.write_timeout.run(&self.stream, timeout, |mut stream| {
            rest = &rest[stream.write(rest)?..];
            if rest.is_empty() { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
        })
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        let input = self.buffers.input_append_buf();
        let amount =
            self.read_timeout.run(&self.stream, timeout, |mut stream| stream.read(input))?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// A probe is three system calls. It is spared only where it has next to nothing to find,
    /// since a request on a closed connection costs a backoff.
    fn is_open(&mut self) -> bool {
        let Some(pooled) = self.pooled_at.take() else {
            self.pooled_at = Some(Instant::now());
            return true;
        };
        let trusted = self.kept_alive
            && pooled.elapsed() < JUST_USED
            && !self.closes_unannounced.load(Ordering::Relaxed);
        self.kept_alive = trusted || stays_silent(&self.stream, false).unwrap_or(false);
        self.kept_alive
    }
}

/// The timeout that a socket has for one direction.
#[derive(Debug)]
struct SocketTimeout {
    current: Option<Duration>,
    set: fn(&TcpStream, Option<Duration>) -> io::Result<()>,
}

impl SocketTimeout {
    /// Repeats `call` for as long as it would block, up to `timeout` in all.
    fn run<T>(
        &mut self,
        stream: &TcpStream,
        timeout: NextTimeout,
        mut call: impl FnMut(&TcpStream) -> io::Result<T>,
    ) -> Result<T, Error> {
        use ErrorKind::{Interrupted, WouldBlock};
        let started = Instant::now();
        let mut wait = FIRST_WAIT.min(*timeout.after);
        while !wait.is_zero() {
            if self.current != Some(wait) {
                match (self.set)(stream, Some(wait)) {
                    Ok(()) => self.current = Some(wait),
                    // macOS says this after a reset, when an answer may still be there to read.
                    Err(error) if error.kind() == ErrorKind::InvalidInput => {}
                    Err(error) => return Err(error.into()),
                }
            }
            match call(stream) {
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
                Err(error) if error.kind() == ErrorKind::TimedOut => break,
                ended => return Ok(ended?),
            }
            wait = timeout.after.saturating_sub(started.elapsed());
        }
        Err(Error::Timeout(timeout.reason))
    }
}

/// Each address but the last gets half of the time that is left, so a dead one hides no other.
fn dial(addresses: &[SocketAddr], timeout: NextTimeout) -> Result<TcpStream, Error> {
    let started = Instant::now();
    let mut failure = Error::HostNotFound;
    for (tried, address) in addresses.iter().enumerate() {
        let left = timeout.after.saturating_sub(started.elapsed());
        let share = if tried + 1 == addresses.len() { left } else { left / 2 };
        if share.is_zero() {
            return Err(Error::Timeout(timeout.reason));
        }
        failure = match TcpStream::connect_timeout(address, share) {
            Ok(stream) => return Ok(stream),
            Err(error) if error.kind() == ErrorKind::TimedOut => Error::Timeout(timeout.reason),
            Err(error) => error.into(),
        };
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn an_address_that_refuses_hides_no_other() {
        let [closed, open] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = [closed.local_addr().unwrap(), open.local_addr().unwrap()];
        drop(closed);
        let timeout = NextTimeout { after: Duration::from_secs(20).into(), ..Default::default() };
        assert_eq!(dial(&addresses, timeout).unwrap().peer_addr().unwrap(), addresses[1]);
    }
}
