//! A proxy that puts the broker some milliseconds away.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::unbounded;
use memchr::memmem;

use crate::Result;

/// Returns the address to use in place of `broker`, for as long as the driver runs.
pub fn start(broker: &str, round_trip: Duration) -> Result<String> {
    let (broker, listener): (SocketAddr, _) = (broker.parse()?, TcpListener::bind("127.0.0.1:0")?);
    let own = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            // A connection ends in an error whenever its program is killed.
            thread::spawn(move || relay(&client, broker, own, round_trip).ok());
        }
    });
    Ok(own.to_string())
}

/// As Kafka's protocol writes an address.
fn on_the_wire(address: SocketAddr) -> Vec<u8> {
    [address.ip().to_string().as_bytes(), &i32::from(address.port()).to_be_bytes()].concat()
}

/// Holds each response back, and has it name the proxy wherever it names the broker.
fn relay(
    mut client: &TcpStream,
    broker: SocketAddr,
    own: SocketAddr,
    delay: Duration,
) -> io::Result<()> {
    let server = TcpStream::connect(broker)?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((theirs, ours), (held, due)) = ((on_the_wire(broker), on_the_wire(own)), unbounded());
    let mut server = &server;
    thread::scope(|scope| {
        scope.spawn(move || {
            _ = io::copy(&mut client, &mut server);
            server.shutdown(Shutdown::Both)
        });
        scope.spawn(move || {
            due.iter().try_for_each(|(at, response): (Instant, Vec<u8>)| {
                thread::sleep(at.saturating_duration_since(Instant::now()));
                client.write_all(&response)
            })?;
            client.shutdown(Shutdown::Both)
        });
        let held = held;
        loop {
            let mut length = [0; 4];
            server.read_exact(&mut length)?;
            let mut response = Vec::from(length);
            server.take(u32::from_be_bytes(length).into()).read_to_end(&mut response)?;
            while let Some(at) = memmem::find(&response, &theirs) {
                response[at..][..ours.len()].copy_from_slice(&ours);
            }
            _ = held.send((Instant::now() + delay, response));
        }
    })
}
