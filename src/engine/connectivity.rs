//! Whether any broker answers.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use log::{info, warn};

use super::lock;
use super::ports::{Consumer, KafkaError};
use crate::runtime::{self};
use crate::telemetry::span;

const ASK_AFTER: Duration = Duration::from_secs(3);

/// Long enough to have tried more than one broker.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

/// The start-up's client and each later one all add to it.
#[derive(Default)]
pub struct Connectivity(Mutex<Known>);

#[derive(Default)]
struct Known {
    connected: bool,
    answered: Option<Instant>,
}

impl Connectivity {
    /// Takes note of a request that only a broker can have answered, and hands its result on.
    pub fn noted<T>(&self, result: Result<T, KafkaError>) -> Result<T, KafkaError> {
        let mut known = lock(&self.0);
        if result.is_ok() {
            (known.connected, known.answered) = (true, Some(runtime::now()));
        } else if known.answered.is_none_or(|at| runtime::since(at) >= SILENCE_TIMEOUT) {
            known.connected = false;
        }
        result
    }

    pub fn is_connected(&self) -> bool {
        lock(&self.0).connected
    }

    /// Keeps asking, since an open connection says nothing of a broker that hangs. Ends when `wanted`
    /// closes.
    pub fn watch(&self, client: &dyn Consumer, survey: &Sender<()>, wanted: &Receiver<()>) {
        let mut warned = false;
        while runtime::stays_open(wanted, ASK_AFTER) {
            let is_due =
                lock(&self.0).answered.is_none_or(|at| runtime::since(at) >= ASK_AFTER / 2);
            if is_due && let Err(error) = self.noted(client.connect()) {
                // That request goes to one certain broker, and a survey to any.
                _ = survey.try_send(());
                if !self.is_connected() && !std::mem::replace(&mut warned, true) {
                    let why = client.last_error().unwrap_or(error).explained();
                    warn!("no Kafka broker has answered for {}: {why}", span(SILENCE_TIMEOUT));
                }
            }
            if self.is_connected() && std::mem::take(&mut warned) {
                info!("Kafka answers again");
            }
        }
    }
}
