//! `demo`: the real connector between an embedded Kafka cluster and a stand-in for Duraton.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, select};
use log::Level;
use serde_json::Value;

use super::arguments::{EXAMPLE, Subcommand, config_from_arguments};
use super::output::{BAD, FAINT, FATAL, GOOD, STRONG, Style, WAITING, emit, paint};
use super::run::{run_until, signals};
use crate::engine::Exit;
use crate::kafka::mock::{MockKafka, Stored};
use crate::telemetry::{self, Format};

const TOPIC: &str = "orders";
const POISON_TOPIC: &str = "orders.poison";
const GROUP: &str = "demo";

/// A pause for the reader.
const PAUSE: Duration = Duration::from_millis(300);
const OUTAGE: Duration = Duration::from_secs(3);
/// How long anything that should happen may take, on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_ORDER: i64 = 1001;

const MAX_REQUEST_BYTES: u64 = 64 * 1024;

/// The stand-in's answers: the status, how the demo shows it, and the body.
type Answer = (&'static str, Style, &'static str);
const ACCEPTED: Answer = ("202 accepted", GOOD, r#"{"woke":1}"#);
const REFUSED: Answer = ("422 refused", BAD, r#"{"error":"amount must be positive"}"#);
const DOWN: Answer = ("503 unavailable", WAITING, r#"{"error":"down for maintenance"}"#);

/// Why the demo ended before its last line.
enum EarlyEnd {
    /// A signal came, or stdout takes no more. It has the exit status.
    Stopped(u8),
    Failed(String),
}

impl<E: Display> From<E> for EarlyEnd {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "demo",
    define: |command| command.about("See it work, with no broker and no Duraton"),
    takes_settings: false,
    run: |_, _| Ok(run()),
};

fn run() -> u8 {
    // The demo tells of the failures that it stages, so the log is kept for any others.
    telemetry::start_logger(Format::Text, "duraton_kafka=error");
    match play() {
        Ok(()) => 0,
        Err(EarlyEnd::Stopped(status)) => status,
        Err(EarlyEnd::Failed(why)) => {
            telemetry::report(
                Format::Text,
                Level::Error,
                "failed",
                &format!("the demo failed: {why}"),
            );
            FATAL
        }
    }
}

fn play() -> Result<(), EarlyEnd> {
    let signals = signals();
    let kafka = MockKafka::start(&[TOPIC, POISON_TOPIC], GROUP)?;
    let duraton = StandIn::start()?;
    let arguments = [
        format!("-b {} -G {GROUP} -t {TOPIC} --url http://{}", kafka.brokers(), duraton.address),
        format!("--on-poison commit-and-produce --poison-topic {POISON_TOPIC}"),
        "--retry-min 200ms --retry-max 1s".to_owned(),
    ];
    // The environment has no say in these settings, and no proxy applies to loopback.
    let config = config_from_arguments(arguments.iter().flat_map(|line| line.split(' ')))?;

    let (stop, stopped) = bounded(1);
    let connector = thread::Builder::new()
        .name("coordinator".into())
        .spawn(move || run_until(config, None, stopped, |_| Ok(())).map(Exit::code))?;
    let mut demo =
        Demo { kafka: &kafka, duraton: &duraton, signals, produced: 0, requests: Vec::new() };
    let staged = demo.stage(&arguments);
    _ = stop.try_send(());
    let code = connector.join().unwrap_or(Ok(FATAL))?;
    if code != 0 {
        return Err(EarlyEnd::Failed(format!("the connector ended with status {code}")));
    }
    staged?;
    demo.conclude()
}

/// Stages each of three cases, and then reports what the broker and the stand-in saw.
struct Demo<'a> {
    kafka: &'a MockKafka,
    duraton: &'a StandIn,
    signals: Receiver<()>,
    produced: i64,
    requests: Vec<Exchange>,
}

impl Demo<'_> {
    /// `arguments` are the connector's, in lines.
    fn stage(&mut self, arguments: &[String]) -> Result<(), EarlyEnd> {
        heading("duraton-kafka demo")?;
        line("A mock Kafka cluster, a stand-in for Duraton and the real connector,")?;
        line("all in this process. The connector runs as:")?;
        aside(format!("duraton-kafka {}", arguments.join(" \\\n     ")))?;
        self.watch(2 * PAUSE)?;
        self.delivery()?;
        self.outage()?;
        self.poison()
    }

    fn delivery(&mut self) -> Result<(), EarlyEnd> {
        heading("1. Each record becomes an event, and is committed once accepted")?;
        for amount in [42, 18, 250, 7] {
            self.order(amount)?;
            self.watch(PAUSE)?;
        }
        self.settle()?;
        if let Some(last) = self.requests.last() {
            aside("The last request was POST /events with:")?;
            aside(&last.request)?;
        }
        self.watch(2 * PAUSE)
    }

    fn outage(&mut self) -> Result<(), EarlyEnd> {
        heading("2. Duraton goes down: the connector backs off and waits")?;
        self.duraton.down.store(true, Ordering::SeqCst);
        for amount in [64, 120, 33] {
            self.order(amount)?;
        }
        self.wait_for("a request during the outage", |demo| {
            Ok(demo.requests.iter().any(|exchange| exchange.answer == DOWN))
        })?;
        self.watch(OUTAGE)?;
        let committed = self.kafka.committed(TOPIC)?;
        let waiting = self.produced - committed;
        aside(format!("Committed offset: still {committed}. {waiting} records wait in Kafka."))?;
        aside("Duraton is back.")?;
        self.duraton.down.store(false, Ordering::SeqCst);
        self.settle()?;
        self.watch(2 * PAUSE)
    }

    fn poison(&mut self) -> Result<(), EarlyEnd> {
        heading("3. Duraton refuses a record: it is copied aside, and the next one goes")?;
        for amount in [-5, 99] {
            self.order(amount)?;
            self.watch(PAUSE)?;
        }
        self.settle()?;
        for copy in self.kafka.read(POISON_TOPIC)? {
            aside(format!("Read back from {POISON_TOPIC}:"))?;
            for (name, bytes) in [("key", &copy.key), ("value", &copy.value)] {
                line(format!("  {name:<6} {}", String::from_utf8_lossy(bytes)))?;
            }
            for (name, value) in &copy.headers {
                line(format!("  header {name}: {value}"))?;
            }
        }
        self.watch(2 * PAUSE)
    }

    /// Counts once the connector has stopped, so that nothing moves meanwhile.
    fn conclude(mut self) -> Result<(), EarlyEnd> {
        self.requests.extend(self.duraton.exchanges.try_iter());
        let (totals, add_up) = totals(
            &self.kafka.read(TOPIC)?,
            &self.requests,
            &self.kafka.read(POISON_TOPIC)?,
            self.kafka.committed(TOPIC)?.try_into().unwrap_or_default(),
        );
        heading("Totals")?;
        for (label, count, source) in totals {
            line(format!("{label:<14}{count:>3}   {}", paint(FAINT, source)))?;
        }
        if !add_up {
            return Err("the totals do not add up".into());
        }
        heading("Every record is accounted for. For a real cluster:")?;
        line(EXAMPLE)
    }

    fn order(&mut self, amount: i64) -> Result<(), EarlyEnd> {
        let number = FIRST_ORDER + self.produced;
        let value = format!(r#"{{"amount":{amount},"order":{number}}}"#);
        self.kafka.produce(TOPIC, &format!("order-{number}"), &value, ("shop", "north"))?;
        self.produced += 1;
        Ok(())
    }

    fn settle(&mut self) -> Result<(), EarlyEnd> {
        self.wait_for("the commit", |demo| Ok(demo.kafka.committed(TOPIC)? >= demo.produced))?;
        aside(format!("Committed offset: {}.", self.kafka.committed(TOPIC)?))
    }

    fn wait_for(
        &mut self,
        what: &str,
        done: impl Fn(&Self) -> Result<bool, EarlyEnd>,
    ) -> Result<(), EarlyEnd> {
        let started = Instant::now();
        loop {
            let done = done(self)?;
            // After the check, so that the requests behind it are shown before it is.
            self.watch(Duration::from_millis(20))?;
            if done {
                return Ok(());
            }
            if started.elapsed() > TIMEOUT {
                return Err(EarlyEnd::Failed(format!("{what} did not come within {TIMEOUT:?}")));
            }
        }
    }

    /// Shows each request as it arrives, for this long.
    fn watch(&mut self, time: Duration) -> Result<(), EarlyEnd> {
        let until = Instant::now() + time;
        loop {
            select! {
                recv(self.signals) -> _ => {
                    heading("Stopped before the end.")?;
                    return Err(EarlyEnd::Stopped(0));
                }
                recv(self.duraton.exchanges) -> exchange => {
                    self.show(exchange.or(Err("the stand-in has stopped"))?)?;
                }
                default(until.saturating_duration_since(Instant::now())) => return Ok(()),
            }
        }
    }

    fn show(&mut self, exchange: Exchange) -> Result<(), EarlyEnd> {
        let Exchange { id, data, answer: (status, style, _), .. } = &exchange;
        let answer = paint(*style, status);
        let earlier: Vec<_> = self.requests.iter().filter(|earlier| earlier.id == *id).collect();
        let retry = earlier.last().map_or(String::new(), |last| {
            let waited = (exchange.at - last.at).as_secs_f64();
            paint(FAINT, format!(", attempt {} after {waited:.2} s", earlier.len() + 1))
        });
        line(format!("{id}  {:<27}  {answer}{retry}", data.to_string()))?;
        self.requests.push(exchange);
        Ok(())
    }
}

fn heading(text: &str) -> Result<(), EarlyEnd> {
    emit(&format!("\n{}\n", paint(STRONG, text))).map_err(EarlyEnd::Stopped)
}

fn line(text: impl Display) -> Result<(), EarlyEnd> {
    emit(&format!("   {text}\n")).map_err(EarlyEnd::Stopped)
}

/// Commentary, as against something that happened.
fn aside(text: impl Display) -> Result<(), EarlyEnd> {
    line(paint(FAINT, text))
}

/// One event that arrived, and how it was answered.
struct Exchange {
    at: Instant,
    id: String,
    data: Value,
    request: String,
    answer: Answer,
}

/// A stand-in for Duraton on loopback: it takes orders, refuses those without a positive amount,
/// and can be taken down. Its threads run until the process ends.
struct StandIn {
    address: SocketAddr,
    exchanges: Receiver<Exchange>,
    down: Arc<AtomicBool>,
}

impl StandIn {
    fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (tell, exchanges) = bounded(256);
        let stand_in = Self { address: listener.local_addr()?, exchanges, down: Arc::default() };
        let down = Arc::clone(&stand_in.down);
        thread::Builder::new().name("stand-in".into()).spawn(move || {
            for stream in listener.incoming().flatten() {
                let (down, tell) = (Arc::clone(&down), tell.clone());
                // A connection that cannot be served is closed, and the connector tries again.
                _ = thread::Builder::new().spawn(move || serve(&stream, &down, &tell));
            }
        })?;
        Ok(stand_in)
    }
}

/// Returns when the connection closes, or carries something other than an event.
fn serve(mut stream: &TcpStream, down: &AtomicBool, tell: &Sender<Exchange>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let request = read_request(&mut reader.by_ref().take(MAX_REQUEST_BYTES))?;
        let event: Value = serde_json::from_str(&request)?;
        let id = event["dedupeId"].as_str().ok_or(io::ErrorKind::InvalidData)?.to_owned();
        let data = event["data"].clone();
        let answer @ (status, _, body) = match data["amount"].as_f64() {
            _ if down.load(Ordering::SeqCst) => DOWN,
            Some(amount) if amount > 0.0 => ACCEPTED,
            _ => REFUSED,
        };
        // Told before it is answered, so that whatever is committed has been counted.
        _ = tell.send(Exchange { at: Instant::now(), id, data, request, answer });
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    }
}

/// The body of the next `POST /events`.
fn read_request(reader: &mut impl BufRead) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && reader.read_until(b'\n', &mut head)? > 0 {}
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(io::Error::other)?;
    let length = (request.headers.iter())
        .find(|header| header.name.eq_ignore_ascii_case("content-length"))
        .and_then(|header| str::from_utf8(header.value).ok()?.parse().ok())
        .filter(|_| (request.method, request.path) == (Some("POST"), Some("/events")))
        .ok_or(io::ErrorKind::InvalidData)?;
    io::read_to_string(reader.take(length))
}

/// A label, its count, and where the count comes from.
type Total = (&'static str, usize, &'static str);

/// The closing count, and whether it adds up.
fn totals(
    source: &[Stored],
    requests: &[Exchange],
    copies: &[Stored],
    committed: usize,
) -> ([Total; 6], bool) {
    let answered = |answer| requests.iter().filter(move |exchange| exchange.answer == answer);
    let is_lost = |(offset, record): &(usize, &Stored)| {
        let (id, value) =
            (format!("{TOPIC}:0:{offset}"), serde_json::from_slice(&record.value).ok());
        let is_copy = |copy: &Stored| {
            (&copy.key, &copy.value) == (&record.key, &record.value)
                && copy.headers.starts_with(&record.headers)
        };
        !answered(ACCEPTED).any(|event| event.id == id && Some(&event.data) == value.as_ref())
            && !copies.iter().any(is_copy)
    };
    let (produced, lost) = (source.len(), source.iter().enumerate().filter(is_lost).count());
    // As Duraton would, this counts an id once however often it came.
    let accepted = answered(ACCEPTED).map(|event| &event.id).collect::<BTreeSet<_>>().len();
    let totals = [
        ("produced", produced, "records read back from the source topic"),
        ("accepted", accepted, "events that the stand-in answered with 202"),
        ("retried", answered(DOWN).count(), "requests that met the outage"),
        ("poison copies", copies.len(), "records read back from the poison topic"),
        ("committed", committed, "the group's offset, from the broker"),
        ("lost", lost, "records neither accepted nor copied"),
    ];
    (totals, lost == 0 && accepted + copies.len() == produced && committed == produced)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_went_nowhere_or_is_not_committed_spoils_the_count() {
        let record = |value: &str| Stored { key: vec![], value: value.into(), headers: vec![] };
        let requests = [Exchange {
            at: Instant::now(),
            id: format!("{TOPIC}:0:0"),
            data: 1.into(),
            request: String::new(),
            answer: ACCEPTED,
        }];
        let count = |copy, committed| {
            let ([.., (_, lost, _)], add_up) =
                totals(&[record("1"), record("2")], &requests, &[record(copy)], committed);
            (lost, add_up)
        };
        assert_eq!(count("2", 2), (0, true));
        assert_eq!(count("2", 1), (0, false));
        assert_eq!(count("1", 2), (1, false));
    }
}
