//! One group's stand-in for Duraton. It keeps only digests, so that a long run fits in memory.

use std::collections::HashSet;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use rand::seq::IndexedRandom;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::clock;
use crate::history::{self, Digest, Member, Place};
use crate::records::{REFUSE, digest};
use crate::support::{Answer, Request};

pub const MEMBER_HEADER: &str = "x-member";
pub const REFUSAL: u16 = 422;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    ServerError,
    TooMany,
    Unauthorized,
    Hang,
    /// The record is judged, and the connection closes in place of the answer.
    DropAnswer,
    /// The connection closes, and the record is not judged.
    Cut,
    /// A 400, whatever the record.
    BadRequest,
}

/// A request, and what became of it.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub by: Member,
    pub place: Place,
    pub mark: Option<Digest>,
    pub data: Digest,
    pub body: Digest,
    pub key: u32,
    /// Its index, and whether it comes before its record's last part.
    part: Option<(u32, bool)>,
    pub arrived: Duration,
    pub answered: Duration,
    pub answer: history::Answer,
    pub receipt: Receipt,
}

/// What the connection shows of whether the sender read the answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Receipt {
    /// Another request followed it.
    Read,
    /// It was never written, or the sender hung up first or with the answer unread.
    Missed,
    Unknown,
}

#[derive(Default)]
pub struct State {
    pub exchanges: Vec<Exchange>,
    /// With the share of requests that it strikes.
    pub outage: Option<(Outage, f64)>,
    pub struck: u64,
    /// API keys are numbered, and those below this are revoked.
    pub oldest_key: u32,
    pub malformed: Vec<String>,
    /// The dedupe ids of the events that are stored.
    ids: HashSet<(Place, Option<Digest>)>,
    pub deduped: u64,
    /// The accepted parts that come before a record's last.
    pub leading_parts: HashSet<(Place, u32)>,
}

#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    topic: String,
    state: Arc<Mutex<State>>,
}

#[derive(Deserialize)]
struct Body<'a> {
    #[serde(rename = "dedupeId")]
    id: &'a str,
    #[serde(borrow)]
    data: &'a RawValue,
}

pub fn api_key(number: u32) -> String {
    format!("chaos-key-{number}")
}

impl State {
    /// Like Duraton, it accepts an id that it has seen, and drops that event.
    fn store(&mut self, exchange: &Exchange) -> Answer {
        if let Some((index, true)) = exchange.part {
            self.leading_parts.insert((exchange.place, index));
            return Answer::accept();
        }
        if self.ids.insert((exchange.place, exchange.mark)) {
            return Answer::accept()
                .body(format!(r#"{{"woke":0,"eventId":"{}"}}"#, self.ids.len()));
        }
        self.deduped += 1;
        Answer::accept().body(r#"{"woke":0,"deduped":true}"#)
    }
}

impl Endpoint {
    pub fn start(topic: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let endpoint = Self { url, topic: topic.into(), state: Arc::default() };
        let server = endpoint.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(&socket));
            }
        });
        endpoint
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Whether a request of the last moment matches.
    pub fn just_saw(&self, matches: impl Fn(&Exchange) -> bool) -> bool {
        let (state, since) =
            (self.state(), clock::now().saturating_sub(Duration::from_millis(100)));
        state.exchanges.iter().rev().take_while(|exchange| exchange.answered > since).any(matches)
    }

    fn serve(&self, mut socket: &TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let (mut reader, mut previous) = (BufReader::new(socket), None);
        loop {
            let head = Request::read_head(&mut reader, 0);
            let arrived = clock::now();
            if let Some(index) = previous {
                let receipt = match &head {
                    Ok(_) => Receipt::Read,
                    // What the kernel sends for a socket that is closed with bytes unread.
                    Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Receipt::Missed,
                    Err(_) => Receipt::Unknown,
                };
                let exchange: &mut Exchange = &mut self.state().exchanges[index];
                exchange.receipt = receipt;
            }
            let head = head?;
            let mut body = vec![0; head.content_length()];
            reader.read_exact(&mut body)?;
            let Some(mut exchange) = self.understand(&head, &body, arrived) else {
                self.state().malformed.push(format!("{head:?} {}", String::from_utf8_lossy(&body)));
                return Ok(());
            };

            thread::sleep(latency());
            let answer = self.judge(&mut exchange);
            if let Some((_, true)) = exchange.part {
                match answer {
                    Answer::Hang => return io::copy(&mut reader, &mut io::sink()).map(drop),
                    Answer::Close => return Ok(()),
                    answer => socket.write_all(&answer.bytes())?,
                }
                previous = None;
                continue;
            }
            if matches!(answer, Answer::Reply { .. }) && !has_hung_up(socket) {
                exchange.receipt = Receipt::Unknown;
            }
            let index = {
                let (mut state, receipt) = (self.state(), exchange.receipt);
                state.exchanges.push(Exchange { answered: clock::now(), ..exchange });
                (receipt == Receipt::Unknown).then(|| state.exchanges.len() - 1)
            };
            match (answer, index) {
                (Answer::Hang, _) => return io::copy(&mut reader, &mut io::sink()).map(drop),
                (_, None) => return Ok(()),
                (answer, index) => {
                    // A failure shows in the next read.
                    _ = socket.write_all(&answer.bytes());
                    previous = index;
                }
            }
        }
    }

    /// The exchange as it would be with no outage.
    fn understand(&self, head: &Request, body: &[u8], arrived: Duration) -> Option<Exchange> {
        let Body { id, data } = serde_json::from_slice(body).ok()?;
        let (mark, place) = id.strip_prefix(&self.topic)?.split_once(':')?;
        let (place, index) =
            place.split_once('#').map_or((place, None), |(it, index)| (it, Some(index)));
        let part = match index {
            Some(index) => Some((index.parse().ok()?, !data.get().starts_with('{'))),
            None => None,
        };
        let (partition, offset) = place.split_once(':')?;
        let is_hex = |text: &&str| !text.is_empty() && text.bytes().all(|c| c.is_ascii_hexdigit());
        let mark = match mark {
            "" => None,
            marked => Some(digest(marked.strip_prefix('@').filter(is_hex)?)),
        };
        let refused = data.get().starts_with(REFUSE);
        (head.method == "POST" && head.path == "/events").then_some(Exchange {
            by: head.header(MEMBER_HEADER)?.parse().ok()?,
            place: Place { partition: partition.parse().ok()?, offset: offset.parse().ok()? },
            mark,
            data: digest(data.get().as_bytes()),
            body: digest(body),
            key: head.header("authorization")?.strip_prefix("Bearer chaos-key-")?.parse().ok()?,
            part,
            arrived,
            answered: arrived,
            answer: if refused { history::Answer::Refused } else { history::Answer::Accepted },
            receipt: Receipt::Missed,
        })
    }

    fn judge(&self, exchange: &mut Exchange) -> Answer {
        let mut state = self.state();
        let (place, index) = (exchange.place, exchange.part.map_or(0, |(index, _)| index));
        if !(0..index).all(|earlier| state.leading_parts.contains(&(place, earlier))) {
            state.malformed.push(format!("part {index} of {place:?} overtook an earlier one"));
        }
        let revoked = exchange.key < state.oldest_key;
        let outage = state.outage.filter(|(_, share)| !revoked && rand::random_bool(*share));
        state.struck += u64::from(outage.is_some());
        let unjudged = match outage.map(|(outage, _)| outage) {
            None if revoked => Answer::status(401),
            None if exchange.answer == history::Answer::Refused => {
                return Answer::status(REFUSAL).body(r#"{"error":"refused"}"#);
            }
            None => return state.store(exchange),
            Some(Outage::DropAnswer) => {
                if exchange.answer == history::Answer::Accepted {
                    state.store(exchange);
                }
                return Answer::Close;
            }
            Some(Outage::BadRequest) => {
                if exchange.answer == history::Answer::Accepted {
                    exchange.answer = history::Answer::WronglyRefused;
                }
                return Answer::status(400).body(r#"{"error":"bad request"}"#);
            }
            Some(Outage::ServerError) => {
                Answer::status(*[500, 502, 503, 504].choose(&mut rand::rng()).unwrap())
            }
            Some(Outage::TooMany) => Answer::status(429).header("Retry-After", "1"),
            Some(Outage::Unauthorized) => Answer::status(401),
            Some(Outage::Hang) => Answer::Hang,
            Some(Outage::Cut) => Answer::Close,
        };
        exchange.answer = history::Answer::Unjudged;
        unjudged
    }
}

/// Now and then long, so that stops find requests in flight and records overtake each other.
fn latency() -> Duration {
    let millis = if rand::random_bool(0.02) { 20..200 } else { 0..5 };
    Duration::from_millis(rand::random_range(millis))
}

fn has_hung_up(socket: &TcpStream) -> bool {
    let peeked = socket.set_nonblocking(true).and_then(|()| socket.peek(&mut [0]));
    socket.set_nonblocking(false).is_err()
        || !peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}
