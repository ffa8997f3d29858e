//! `demo`: the real connector between an embedded Kafka cluster and a stand-in for Duraton.

mod screen;
mod stand_in;
mod story;
mod totals;

use std::{io, thread};

use crossbeam_channel::bounded;
use log::Level;

use super::arguments::{Subcommand, config_from_arguments};
use super::output::FATAL;
use crate::kafka::KafkaError;
use crate::kafka::mock::MockKafka;
use crate::telemetry::{self, Format};
use stand_in::StandIn;
use story::Story;

const TOPIC: &str = "orders";
const POISON_TOPIC: &str = "orders.poison";
const GROUP: &str = "demo";

/// Why the demo ended before its last line.
enum Cut {
    /// A signal came, or whoever read stdout has gone.
    Left,
    Failed(String),
}

impl From<KafkaError> for Cut {
    fn from(error: KafkaError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<io::Error> for Cut {
    fn from(error: io::Error) -> Self {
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
    // The story tells of the failures that it stages, so the log is kept for any others.
    telemetry::start_logger(Format::Text, "duraton_kafka=error");
    match play() {
        Ok(()) | Err(Cut::Left) => 0,
        Err(Cut::Failed(why)) => {
            telemetry::report(Format::Text, Level::Error, &format!("the demo failed: {why}"));
            FATAL
        }
    }
}

fn play() -> Result<(), Cut> {
    let signals = super::run::signals();
    let kafka = MockKafka::start(&[TOPIC, POISON_TOPIC], GROUP)?;
    let duraton = StandIn::start()?;
    let arguments = [
        format!("-b {} -G {GROUP} -t {TOPIC} --url http://{}", kafka.brokers(), duraton.address),
        format!("--on-poison commit-and-produce --poison-topic {POISON_TOPIC}"),
        "--retry-min 200ms --retry-max 1s".to_owned(),
    ];
    // The environment has no say in these settings, and no proxy applies to loopback.
    let config = config_from_arguments(arguments.iter().flat_map(|line| line.split(' ')))
        .map_err(Cut::Failed)?;

    let (stop, stopped) = bounded(1);
    let connector = thread::Builder::new()
        .name("coordinator".into())
        .spawn(move || super::run::run_until(config, stopped, |_| Ok(())).code())?;
    let mut story = Story::new(&kafka, &duraton, signals);
    let told = story.tell(&arguments);
    _ = stop.try_send(());
    let code = connector.join().unwrap_or(FATAL);
    if code != 0 {
        return Err(Cut::Failed(format!("the connector ended with status {code}")));
    }
    told?;
    story.conclude()
}
