//! Joins a request's head and body, which ureq writes apart, into one packet and one TLS record.

use std::time::Instant;

use ureq::Error;
use ureq::unversioned::transport::{Buffers, NextTimeout, Transport};

use super::link::{Link, left};

/// Room that stays allocated between requests. More would add up over thousands of connections.
const KEPT_BYTES: usize = 4096;

#[derive(Debug)]
pub(crate) struct Gather {
    link: Link,
    /// Written by ureq, and sent once it fills a buffer or ureq waits for the server.
    held: Vec<u8>,
    /// That of the last write. The wait's own may be the short one for `100 Continue`.
    timeout: NextTimeout,
}

impl Gather {
    pub(crate) fn new(link: Link) -> Self {
        Self { link, held: Vec::new(), timeout: NextTimeout::default() }
    }

    fn flush(&mut self, started: Instant) -> Result<(), Error> {
        for piece in self.held.chunks(self.link.buffers().output().len()) {
            self.link.buffers().output()[..piece.len()].copy_from_slice(piece);
            self.link.transmit_output(piece.len(), left(self.timeout, started))?;
        }
        self.held.clear();
        self.held.shrink_to(KEPT_BYTES);
        Ok(())
    }
}

impl Transport for Gather {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.link.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        let buffers = self.link.buffers();
        // With input at hand ureq may never wait, and what is held would never be sent.
        let will_wait = buffers.input().is_empty();
        let output = buffers.output();
        let hold = will_wait && self.held.len() + amount < output.len();
        if !hold && self.held.is_empty() {
            return self.link.transmit_output(amount, timeout);
        }
        self.held.extend_from_slice(&output[..amount]);
        self.timeout = timeout;
        if hold { Ok(()) } else { self.flush(Instant::now()) }
    }

    fn await_input(&mut self, mut timeout: NextTimeout) -> Result<bool, Error> {
        if !self.held.is_empty() {
            let started = Instant::now();
            self.flush(started)?;
            timeout = left(timeout, started);
        }
        self.link.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.link.is_open()
    }

    fn is_tls(&self) -> bool {
        self.link.is_tls()
    }
}
