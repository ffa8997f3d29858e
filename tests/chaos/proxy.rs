//! Loopback proxies in front of the brokers, which can cut the connections of chosen clients.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLock};
use std::thread;

use crate::support::Gate;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    /// Connections close at random, in place of a request or of its answer.
    Cut,
    /// Nothing passes.
    Silence,
    /// Requests pass, and their answers don't.
    Deafness,
}

struct Sabotage {
    /// The start of a `client.id`.
    clients: String,
    harm: Harm,
    hits: AtomicU64,
    over: Gate,
}

#[derive(Clone, Default)]
pub struct Wires(Arc<RwLock<Vec<Arc<Sabotage>>>>);

impl Wires {
    /// Returns the address of a new proxy.
    pub fn proxy_to(&self, broker: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (wires, broker) = (self.clone(), broker.to_owned());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (wires, broker) = (wires.clone(), broker.clone());
                thread::spawn(move || wires.join(&client, &broker));
            }
        });
        address
    }

    /// Does harm while `lasts` runs, and returns how many connections that cost.
    pub fn harm(&self, clients: &str, harm: Harm, lasts: impl FnOnce()) -> u64 {
        let (clients, hits, over) = (clients.into(), AtomicU64::new(0), Gate::default());
        let sabotage = Arc::new(Sabotage { clients, harm, hits, over });
        self.0.write().unwrap().push(sabotage.clone());
        lasts();
        self.0.write().unwrap().retain(|other| !Arc::ptr_eq(other, &sabotage));
        sabotage.over.open();
        sabotage.hits.load(Ordering::Relaxed)
    }

    fn join(&self, mut client: &TcpStream, broker: &str) -> io::Result<()> {
        // A request begins with its size, key, version and number, and then the client's id.
        let mut head = [0; 14];
        client.read_exact(&mut head)?;
        let mut id = vec![0; i16::from_be_bytes([head[12], head[13]]).max(0) as usize];
        client.read_exact(&mut id)?;

        let mut broker = &TcpStream::connect(broker)?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        broker.write_all(&[&head[..], &id].concat())?;
        thread::scope(|scope| {
            scope.spawn(|| self.pump(&id, broker, client, true));
            self.pump(&id, client, broker, false);
        });
        Ok(())
    }

    fn pump(&self, id: &[u8], mut from: &TcpStream, mut to: &TcpStream, answers: bool) {
        let mut buffer = vec![0; 32 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if let Some(sabotage) = self.strike(id, answers) {
                sabotage.hits.fetch_add(1, Ordering::Relaxed);
                if sabotage.harm != Harm::Cut {
                    sabotage.over.wait();
                }
                break;
            }
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        _ = from.shutdown(Shutdown::Both);
        _ = to.shutdown(Shutdown::Both);
    }

    fn strike(&self, id: &[u8], answers: bool) -> Option<Arc<Sabotage>> {
        let strikes = |sabotage: &&Arc<Sabotage>| {
            id.starts_with(sabotage.clients.as_bytes())
                && match sabotage.harm {
                    Harm::Cut => rand::random_bool(0.2),
                    Harm::Silence => true,
                    Harm::Deafness => answers,
                }
        };
        self.0.read().unwrap().iter().find(strikes).cloned()
    }
}
