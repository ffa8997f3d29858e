//! A stand-in for Duraton that takes as little as it can of the cores that it shares.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::tally::Tally;

pub const ACCEPTED: &[u8] = b"HTTP/1.1 202 Accepted\r\ncontent-length: 2\r\n\r\n{}";
pub const REFUSED: &[u8] = b"HTTP/1.1 422 Unprocessable Content\r\ncontent-length: 2\r\n\r\n{}";
pub const UNAVAILABLE: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 2\r\n\r\n{}";

pub struct Manner {
    pub answer: &'static [u8],
    pub delay: Duration,
    pub tls: Option<Arc<ServerConfig>>,
    pub tally: Arc<Tally>,
}

pub struct Endpoint {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Endpoint {
    pub fn start(manner: Manner) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        // Thousands of partitions connect at once, and a dropped SYN costs a second.
        // SAFETY: the descriptor is open.
        unsafe { libc::listen(listener.as_raw_fd(), 4096) };
        let (accepting, manner) = (listener.try_clone()?, Arc::new(manner));
        thread::spawn(move || {
            // By default a sleep may run 50 µs over. The connections' threads inherit this.
            // SAFETY: it takes no pointer.
            unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1_u64) };
            while let Ok((stream, _)) = accepting.accept() {
                let manner = manner.clone();
                // A connection ends in an error whenever its program is killed.
                thread::spawn(move || manner.serve(stream).ok());
            }
        });
        Ok(Self { address: listener.local_addr()?, listener })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // SAFETY: the descriptor is open. This is what ends a blocked `accept`.
        unsafe { libc::shutdown(self.listener.as_raw_fd(), libc::SHUT_RDWR) };
    }
}

impl Manner {
    fn serve(&self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        match self.tls.clone() {
            None => self.converse(stream),
            Some(tls) => {
                let connection = ServerConnection::new(tls).map_err(io::Error::other)?;
                self.converse(StreamOwned::new(connection, stream))
            }
        }
    }

    fn converse(&self, mut stream: impl Read + Write) -> io::Result<()> {
        let (mut buffer, mut filled) = (vec![0; 8192], 0);
        loop {
            match stream.read(&mut buffer[filled..])? {
                0 => return Ok(()),
                read => filled += read,
            }
            let (start, end) = match body_bounds(&buffer[..filled]) {
                Ok(Some(bounds)) => bounds,
                Ok(None) => continue,
                Err(fault) => {
                    self.tally.fail(fault);
                    return Ok(());
                }
            };
            if filled < end {
                if filled == start && asks_first(&buffer[..start]) {
                    stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
                }
                buffer.resize(buffer.len().max(end), 0);
                continue;
            }
            let now = Instant::now();
            let is_stuck = self.tally.is_stuck(&buffer[start..end]);
            if !is_stuck {
                self.tally.note(&buffer[start..end], now);
            }
            if !self.delay.is_zero() {
                thread::sleep(self.delay.saturating_sub(now.elapsed()));
            }
            stream.write_all(if is_stuck { UNAVAILABLE } else { self.answer })?;
            buffer.copy_within(end..filled, 0);
            filled -= end;
        }
    }
}

fn asks_first(head: &[u8]) -> bool {
    head.windows(12).any(|word| word == b"100-continue")
}

/// Nothing, while the head is incomplete.
fn body_bounds(bytes: &[u8]) -> Result<Option<(usize, usize)>, String> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes).map_err(|error| format!("a malformed request: {error}"))?;
    let httparse::Status::Complete(start) = parsed else { return Ok(None) };
    let length = (request.headers.iter())
        .find(|header| header.name.eq_ignore_ascii_case("content-length"))
        .and_then(|header| str::from_utf8(header.value).ok()?.parse::<usize>().ok())
        .ok_or("a request has no Content-Length")?;
    Ok(Some((start, start + length)))
}
