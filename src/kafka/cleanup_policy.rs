//! Keeps copies out of a compacted poison topic, where each would erase the last with its key.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use log::debug;

use super::{Consumer, KafkaError};
use crate::threads::lock;

/// What the brokers last said of the poison topic's `cleanup.policy`, for all partitions.
#[derive(Default)]
pub struct CleanupPolicy(Mutex<Option<(Answer, Instant)>>);

#[derive(Clone)]
enum Answer {
    Delete,
    Compact,
    /// This user may not read it, or this broker does not tell.
    Hidden,
    Unanswered(KafkaError),
}

impl Answer {
    fn lifetime(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Compact | Self::Unanswered(_) => 1,
            Self::Delete => 10,
            Self::Hidden => 60,
        })
    }
}

impl CleanupPolicy {
    /// False where it can't be known. One caller asks, and the others wait for that answer.
    pub fn is_compact(&self, client: &Consumer, topic: &str) -> Result<bool, KafkaError> {
        let mut known = lock(&self.0);
        if known.as_ref().is_none_or(|(answer, at)| at.elapsed() > answer.lifetime()) {
            let answer = match (ask(client, topic), known.take()) {
                // The broker that is away may not be one that the copy needs.
                (Some(Answer::Unanswered(_)), Some((earlier, _))) => Some(earlier),
                (answer, _) => answer,
            };
            *known = answer.map(|answer| (answer, Instant::now()));
        }
        match &*known {
            Some((Answer::Unanswered(error), _)) => Err(error.clone()),
            known => Ok(matches!(known, Some((Answer::Compact, _)))),
        }
    }
}

/// `None` while the topic does not exist, which is for the write to report.
fn ask(client: &Consumer, topic: &str) -> Option<Answer> {
    let config = client
        .topic_configs([topic])
        .and_then(|mut all| all.remove(topic).ok_or_else(KafkaError::unanswered)?);
    Some(match config.as_ref().map(|config| config.get("cleanup.policy")) {
        Ok(Some(policy)) if policy.contains("compact") => Answer::Compact,
        Ok(Some(_)) => Answer::Delete,
        Ok(None) => Answer::Hidden,
        Err(error) if error.is_missing() => return None,
        Err(error) if error.is_passing() => Answer::Unanswered(error.clone()),
        Err(error) => {
            debug!("cannot read the cleanup.policy of {topic}: {error}");
            Answer::Hidden
        }
    })
}
