//! The demo's three scenes. It stages each one, then reports what the broker and the stand-in saw.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};

use super::screen::Screen;
use super::stand_in::{ACCEPTED, DOWN, Exchange, StandIn, phrase};
use super::totals::Totals;
use super::{Cut, POISON_TOPIC, TOPIC};
use crate::commands::arguments::EXAMPLE;
use crate::commands::output::{BAD, FAINT, GOOD, WAITING};
use crate::kafka::mock::MockKafka;

/// A pause for the reader.
const BEAT: Duration = Duration::from_millis(300);
const OUTAGE: Duration = Duration::from_secs(3);
/// How long anything that should happen may take, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_ORDER: i64 = 1001;

pub(super) struct Story<'a> {
    kafka: &'a MockKafka,
    duraton: &'a StandIn,
    signals: Receiver<()>,
    screen: Screen,
    produced: i64,
    heard: Vec<Exchange>,
}

impl<'a> Story<'a> {
    pub(super) fn new(kafka: &'a MockKafka, duraton: &'a StandIn, signals: Receiver<()>) -> Self {
        Self { kafka, duraton, signals, screen: Screen::new(), produced: 0, heard: Vec::new() }
    }

    /// `arguments` are the connector's, in lines.
    pub(super) fn tell(&mut self, arguments: &[String]) -> Result<(), Cut> {
        self.screen.heading("duraton-kafka demo")?;
        self.screen.line("A mock Kafka cluster, a stand-in for Duraton and the real connector,")?;
        self.screen.line("all in this process. The connector runs as:")?;
        self.screen.aside(format!("duraton-kafka {}", arguments.join(" \\\n     ")))?;
        self.watch(2 * BEAT)?;
        self.delivery()?;
        self.outage()?;
        self.poison()
    }

    fn delivery(&mut self) -> Result<(), Cut> {
        self.screen.heading("1. Each record becomes an event, and is committed once accepted")?;
        for amount in [42, 18, 250, 7] {
            self.order(amount)?;
            self.watch(BEAT)?;
        }
        self.settle()?;
        if let Some(last) = self.heard.last() {
            self.screen.aside("The last request was POST /events with:")?;
            self.screen.aside(&last.request)?;
        }
        self.watch(2 * BEAT)
    }

    fn outage(&mut self) -> Result<(), Cut> {
        self.screen.heading("2. Duraton goes down: the connector backs off and waits")?;
        self.duraton.set_down(true);
        for amount in [64, 120, 33] {
            self.order(amount)?;
        }
        self.wait_for("a request during the outage", |story| {
            Ok(story.heard.iter().any(|exchange| exchange.status == DOWN))
        })?;
        self.watch(OUTAGE)?;
        let committed = self.kafka.committed(TOPIC)?;
        let waiting = self.produced - committed;
        self.screen.aside(format!(
            "Committed offset: still {committed}. {waiting} records wait in Kafka."
        ))?;
        self.screen.aside("Duraton is back.")?;
        self.duraton.set_down(false);
        self.settle()?;
        self.watch(2 * BEAT)
    }

    fn poison(&mut self) -> Result<(), Cut> {
        self.screen
            .heading("3. Duraton refuses a record: it is copied aside, and the next one goes")?;
        for amount in [-5, 99] {
            self.order(amount)?;
            self.watch(BEAT)?;
        }
        self.settle()?;
        for copy in self.kafka.read(POISON_TOPIC)? {
            self.screen.aside(format!("Read back from {POISON_TOPIC}:"))?;
            let parts = [("key", &copy.key), ("value", &copy.value)];
            for (name, bytes) in parts {
                self.screen.line(format!("  {name:<6} {}", String::from_utf8_lossy(bytes)))?;
            }
            for (name, value) in &copy.headers {
                self.screen.line(format!("  header {name}: {value}"))?;
            }
        }
        self.watch(2 * BEAT)
    }

    /// Counts once the connector has stopped, so that nothing moves meanwhile.
    pub(super) fn conclude(mut self) -> Result<(), Cut> {
        self.heard.extend(self.duraton.exchanges.try_iter());
        let totals = Totals::count(
            &self.kafka.read(TOPIC)?,
            &self.heard,
            &self.kafka.read(POISON_TOPIC)?,
            self.kafka.committed(TOPIC)?.try_into().unwrap_or_default(),
        );
        self.screen.heading("Totals")?;
        for (label, count, source) in totals.rows() {
            self.screen
                .line(format!("{label:<14}{count:>3}   {}", self.screen.paint(FAINT, source)))?;
        }
        if !totals.add_up() {
            return Err(Cut::Failed("the totals do not add up".into()));
        }
        self.screen.heading("Every record is accounted for. For a real cluster:")?;
        self.screen.line(EXAMPLE)
    }

    fn order(&mut self, amount: i64) -> Result<(), Cut> {
        let number = FIRST_ORDER + self.produced;
        let value = format!(r#"{{"amount":{amount},"order":{number}}}"#);
        self.kafka.produce(TOPIC, &format!("order-{number}"), &value, ("shop", "north"))?;
        self.produced += 1;
        Ok(())
    }

    fn settle(&mut self) -> Result<(), Cut> {
        self.wait_for("the commit", |story| Ok(story.kafka.committed(TOPIC)? >= story.produced))?;
        self.screen.aside(format!("Committed offset: {}.", self.kafka.committed(TOPIC)?))
    }

    fn wait_for(
        &mut self,
        what: &str,
        done: impl Fn(&Self) -> Result<bool, Cut>,
    ) -> Result<(), Cut> {
        let started = Instant::now();
        loop {
            let done = done(self)?;
            // After the check, so that the requests behind it are shown before it is.
            self.watch(Duration::from_millis(20))?;
            if done {
                return Ok(());
            }
            if started.elapsed() > PATIENCE {
                return Err(Cut::Failed(format!("{what} did not come within {PATIENCE:?}")));
            }
        }
    }

    /// Shows each request as it arrives, for this long.
    fn watch(&mut self, time: Duration) -> Result<(), Cut> {
        let until = Instant::now() + time;
        loop {
            select! {
                recv(self.signals) -> _ => {
                    self.screen.heading("Stopped before the end.")?;
                    return Err(Cut::Left);
                }
                recv(self.duraton.exchanges) -> exchange => {
                    self.show(exchange.map_err(|_| Cut::Failed("the stand-in has stopped".into()))?)?;
                }
                default(until.saturating_duration_since(Instant::now())) => return Ok(()),
            }
        }
    }

    fn show(&mut self, exchange: Exchange) -> Result<(), Cut> {
        let Exchange { id, data, status, .. } = &exchange;
        let style = match *status {
            ACCEPTED => GOOD,
            DOWN => WAITING,
            _ => BAD,
        };
        let answer = self.screen.paint(style, format!("{status} {}", phrase(*status)));
        let earlier: Vec<_> = self.heard.iter().filter(|earlier| earlier.id == *id).collect();
        let retry = earlier.last().map_or(String::new(), |last| {
            let waited = (exchange.at - last.at).as_secs_f64();
            self.screen.paint(FAINT, format!(", attempt {} after {waited:.2} s", earlier.len() + 1))
        });
        self.screen.line(format!("{id}  {:<27}  {answer}{retry}", data.to_string()))?;
        self.heard.push(exchange);
        Ok(())
    }
}
