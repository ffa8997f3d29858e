//! Fetches a connector's metrics each second, as a keen Prometheus would.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};

use crate::Result;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Scraper {
    /// Where the connector is to listen.
    pub address: SocketAddr,
    stop: Sender<()>,
    thread: JoinHandle<io::Result<()>>,
}

impl Scraper {
    pub fn start() -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let (stop, stopped) = bounded(0);
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                scrape(address)?;
            }
            Ok(())
        });
        Ok(Self { address, stop, thread })
    }

    /// Fails if any scrape did, since the run would then have been spared its cost.
    pub fn finish(self) -> Result<()> {
        drop(self.stop);
        let outcome = self.thread.join().map_err(|_| "the scraper panicked")?;
        Ok(outcome.map_err(|error| format!("a scrape failed: {error}"))?)
    }
}

fn scrape(address: SocketAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(INTERVAL * 10))?;
    let request = format!("GET /metrics HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    if answer.contains("duraton_kafka_build_info") { Ok(()) } else { Err(io::Error::other(answer)) }
}
