//! Fetches OAUTHBEARER tokens with client credentials, for every Kafka client at once.

use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use log::{info, warn};

use crate::backoff::Backoff;
use crate::config::KafkaOAuth;
use crate::http::TokenClient;
use crate::kafka::{Access, Bearer};

pub const TIMEOUT: Duration = Duration::from_secs(10);

/// The least time between two fetches that succeed.
const REST: Duration = Duration::from_millis(250);

pub fn renew(
    client: &TokenClient,
    oauth: &KafkaOAuth,
    backoff: Backoff,
    access: &Access,
    closed: &Receiver<()>,
) {
    let (mut failures, mut refusals) = (0, 0);
    loop {
        let asked = SystemTime::now();
        let token = client.fetch().map_err(|failure| failure.to_string());
        let lifetime = token.as_ref().map_or(Duration::ZERO, |token| token.lifetime);
        let bearer = token.map(|token| Bearer {
            token: token.value,
            expires: asked + token.lifetime,
            extensions: oauth.extensions.clone(),
        });
        let wait = match access.set_bearer(bearer) {
            Ok(()) => {
                if std::mem::take(&mut failures) > 0 {
                    info!("Kafka's token server answers again");
                }
                // Half, which leaves the other half to ride out an outage.
                (lifetime / 2).max(REST)
            }
            Err(problem) => {
                failures += 1;
                if failures == 1 {
                    warn!("cannot get a token for Kafka, and will retry: {problem}");
                }
                backoff.wait(failures, None, &mut rand::rng())
            }
        };
        // A token that a broker refuses may have been revoked, so it is replaced early. The backoff
        // is for when every token is refused.
        let (started, early) = (Instant::now(), backoff.window(refusals + 1));
        refusals = loop {
            if closed.recv_timeout(REST.min(wait)) == Err(RecvTimeoutError::Disconnected) {
                return;
            } else if started.elapsed() >= wait {
                break 0;
            } else if failures == 0 && started.elapsed() >= early && access.take_refused_login() {
                break refusals + 1;
            }
        };
    }
}
