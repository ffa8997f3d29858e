//! Loops of hand-written requests, with no Kafka: the most that the endpoint and the cores allow.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use duraton_kafka::config::crypto_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::endpoint::ACCEPTED;
use crate::records::Topic;

/// The driver starts itself with this variable, so that the loops are measured like any program.
pub const ORDERS: &str = "BENCH_BARE_ORDERS";

#[derive(Deserialize, Serialize)]
pub struct Orders {
    pub address: SocketAddr,
    pub authority: Option<PathBuf>,
    pub loops: usize,
    pub topic: Topic,
    pub records: usize,
}

pub fn run(orders: &str) -> Result<()> {
    let orders: &Orders = &serde_json::from_str(orders)?;
    thread::scope(|scope| {
        let loops: Vec<_> =
            (0..orders.loops).map(|lane| scope.spawn(move || orders.connect(lane))).collect();
        loops.into_iter().try_for_each(|lane| lane.join().unwrap())
    })?;
    // The driver has yet to read this process's figures.
    loop {
        thread::park();
    }
}

impl Orders {
    fn connect(&self, lane: usize) -> Result<()> {
        let stream = TcpStream::connect(self.address)?;
        stream.set_nodelay(true)?;
        let Some(authority) = &self.authority else { return self.post(lane, stream) };
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(authority)?)?;
        let config = ClientConfig::builder_with_provider(Arc::new(crypto_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connection = ClientConnection::new(Arc::new(config), self.address.ip().into())?;
        self.post(lane, StreamOwned::new(connection, stream))
    }

    fn post(&self, lane: usize, mut stream: impl Read + Write) -> Result<()> {
        let (name, mut body, mut request) = (self.topic.name(), Vec::new(), Vec::new());
        for number in (lane..self.records).step_by(self.loops) {
            body.clear();
            request.clear();
            self.topic.event(&name, number, &mut body);
            write!(request, "POST /events HTTP/1.1\r\ncontent-length: {}\r\n\r\n", body.len())?;
            request.extend_from_slice(&body);
            stream.write_all(&request)?;
            stream.read_exact(&mut [0; ACCEPTED.len()])?;
        }
        Ok(())
    }
}
