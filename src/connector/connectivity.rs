//! Whether any broker answers, and which listed topics can't be read.
//!
//! It is kept for the process, since the start-up's client and each later one all add to it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use log::{info, warn};

use super::lock;
use crate::kafka::{Consumer, KafkaError};
use crate::observe::span;

const ASK_AFTER: Duration = Duration::from_secs(3);

/// Long enough to have tried more than one broker.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

static KNOWN: Mutex<Known> =
    Mutex::new(Known { connected: false, answered: None, missing_topics: Vec::new() });

struct Known {
    connected: bool,
    answered: Option<Instant>,
    missing_topics: Vec<String>,
}

/// Takes note of a request that only a broker can have answered, and hands its result on.
pub fn noted<T>(result: Result<T, KafkaError>) -> Result<T, KafkaError> {
    let mut known = lock(&KNOWN);
    if result.is_ok() {
        (known.connected, known.answered) = (true, Some(Instant::now()));
    } else if known.answered.is_none_or(|at| at.elapsed() >= SILENCE_TIMEOUT) {
        known.connected = false;
    }
    result
}

pub fn is_connected() -> bool {
    lock(&KNOWN).connected
}

pub fn set_missing_topics(topics: Vec<String>) {
    lock(&KNOWN).missing_topics = topics;
}

pub fn missing_topics() -> Vec<String> {
    lock(&KNOWN).missing_topics.clone()
}

/// Keeps asking, since an open connection says nothing of a broker that hangs. Ends when `wanted`
/// closes.
pub fn watch(client: &Consumer, survey: &Sender<()>, wanted: &Receiver<()>) {
    let mut warned = false;
    while wanted.recv_timeout(ASK_AFTER) == Err(RecvTimeoutError::Timeout) {
        let is_due = lock(&KNOWN).answered.is_none_or(|at| at.elapsed() >= ASK_AFTER / 2);
        if is_due && let Err(error) = noted(client.connect()) {
            // That request goes to one certain broker, and a survey to any.
            _ = survey.try_send(());
            if !is_connected() && !std::mem::replace(&mut warned, true) {
                let why = client.last_error().unwrap_or(error).explained();
                warn!("no Kafka broker has answered for {}: {why}", span(SILENCE_TIMEOUT));
            }
        }
        if is_connected() && std::mem::take(&mut warned) {
            info!("Kafka answers again");
        }
    }
}
