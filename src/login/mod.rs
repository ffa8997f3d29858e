//! Keeps Kafka's credentials current: tokens and tickets are renewed, and files are watched.

mod aws;
#[cfg(feature = "kerberos")]
mod kerberos;
mod kinit;
mod program;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use log::{info, warn};

pub use self::aws::Signer;
use self::kinit::Kinit;
use crate::backoff::Backoff;
use crate::config::{Cluster, KafkaOAuth, Kerberos, PemFile, Snapshot, TlsFiles};
use crate::http::{
    Fetch, Network, Peer, REREAD_EVERY, Token, TokenClient, TokenRefresher, TokenUser,
};
use crate::kafka::{Access, Bearer, Consumer, GroupMember, Metadata, OnRefusal};
use crate::threads::spawn;
use crate::verdict::Failure;

const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);

const TOKEN_SERVER: Peer = Peer {
    name: "the token server",
    url_setting: "sasl.oauthbearer.token.endpoint.url",
    ca_setting: "https.ca.location",
    timeout_setting: None,
    identity_settings: None,
};

/// Its threads end when it is dropped.
pub struct Login {
    access: Arc<Access>,
    tokens: Option<TokenRefresher>,
    _open: Sender<()>,
    closed: Receiver<()>,
}

/// What a broker is asked, to find out whether new credentials work.
pub struct Probe {
    pub topic: Option<String>,
    pub has_producer: bool,
}

impl Login {
    /// Reads the credentials, and starts to fetch tokens if they are used. An error is a mistake in
    /// the settings.
    pub fn open(cluster: &Cluster) -> Result<Self, String> {
        let access = access(cluster)?;
        let tokens = tokens(cluster)?.map(|fetch| {
            let extensions = cluster.oauth.iter().flat_map(|it| it.extensions.clone()).collect();
            let user = OAuthBearer { access: access.clone(), extensions, backoff: cluster.backoff };
            TokenRefresher::start(fetch, user, TOKEN_TIMEOUT)
        });
        let (open, closed) = bounded(0);
        Kinit::of(cluster)?.map(|kinit| kinit.start(closed.clone())).transpose()?;
        Ok(Self { tokens: tokens.transpose()?, access, _open: open, closed })
    }

    pub fn access(&self) -> &Arc<Access> {
        &self.access
    }

    /// Whether a broker answers, and takes these credentials.
    pub fn verify(&self, cluster: &Cluster, probe: &Probe) -> Result<(), String> {
        // A trial has only the token that there is when it begins.
        if let Some(tokens) = &self.tokens {
            tokens.token(&AtomicBool::new(false)).map_err(|failure| failure.to_string())?;
        }
        verify(cluster, probe, &self.access, self.access.snapshot()).map(drop)
    }

    /// Follows changes to the files that credentials come from.
    pub fn watch(&self, cluster: &Cluster, probe: Probe) -> Result<(), String> {
        if !self.access.snapshot().can_change(cluster) {
            return Ok(());
        }
        let (cluster, access, closed) = (cluster.clone(), self.access.clone(), self.closed.clone());
        spawn("rotation", move || rotate(&cluster, &probe, &access, &closed)).map(drop)
    }
}

/// Sets up what the whole process shares. It must come before any Kafka client, request or lookup.
pub fn prepare_process(_cluster: &Cluster) {
    #[cfg(feature = "kerberos")]
    kerberos::prepare_process(_cluster.kerberos.as_ref());
}

/// Finds the mistakes that [`Login::open`] would find, for clients that get no token and run no kinit.
pub fn offline(cluster: &Cluster) -> Result<Arc<Access>, String> {
    tokens(cluster).and(Kinit::of(cluster)).and_then(|_| access(cluster))
}

fn access(cluster: &Cluster) -> Result<Arc<Access>, String> {
    let on_refusal: OnRefusal = match cluster {
        #[cfg(feature = "kerberos")]
        Cluster { kerberos: Some(settings), .. } => {
            kerberos::open(settings)?;
            kerberos::on_refusal
        }
        Cluster { iam: Some(_), .. } => aws::on_refusal,
        _ => |error| error,
    };
    Ok(Access::new(Snapshot::take(cluster)?, on_refusal))
}

fn tokens(cluster: &Cluster) -> Result<Option<Box<dyn Fetch>>, String> {
    Ok(match (&cluster.oauth, &cluster.iam) {
        (Some(oauth), _) => {
            let client = token_client(oauth)?;
            Some(Box::new(move || client.fetch()))
        }
        (_, Some(iam)) => {
            let mut signer = Signer::new(iam)?;
            Some(Box::new(move || signer.token()))
        }
        _ => None,
    })
}

fn token_client(oauth: &KafkaOAuth) -> Result<TokenClient, String> {
    let authorities = oauth.ca_file.clone().map(PemFile::open).transpose()?;
    let files = TlsFiles { authorities, identity: None };
    let network = &mut Network::of_this_machine(&files);
    TokenClient::new(network, &oauth.client, &TOKEN_SERVER, TOKEN_TIMEOUT)
}

/// Hands each token to every Kafka client at once.
struct OAuthBearer {
    access: Arc<Access>,
    extensions: Vec<(String, String)>,
    backoff: Backoff,
}

impl TokenUser for OAuthBearer {
    /// Half, which leaves the other half to ride out an outage.
    const REFRESH_AFTER: f64 = 0.5;
    const POLL_EVERY: Duration = Duration::from_millis(250);

    fn receive(&self, fetched: Result<Token, Failure>, asked: Instant) -> Result<Token, Failure> {
        let bearer = fetched.as_ref().map_err(Failure::to_string).map(|token| Bearer {
            token: token.value.clone(),
            expires: SystemTime::now() + token.lifetime - asked.elapsed(),
            extensions: self.extensions.clone(),
        });
        self.access.set_bearer(bearer).map_err(|cause| Failure { cause, ..Failure::default() })?;
        fetched
    }

    /// A token that a broker refuses may have been revoked, so it is replaced early.
    fn take_refusal(&self) -> bool {
        self.access.take_refused_login()
    }

    fn pause(&self, fetched: &Result<Token, Failure>, failures: u64, retries: u32) -> Duration {
        let Ok(token) = fetched else { return self.backoff.wait(failures, None, &mut rand::rng()) };
        // For when every token is refused. It must not put off the usual refresh.
        let early = self.backoff.window(u64::from(retries) + 1);
        early.min(token.lifetime.mul_f64(Self::REFRESH_AFTER)).max(Self::POLL_EVERY)
    }

    fn log(&self, failure: Option<&Failure>, _: bool) {
        match failure {
            Some(problem) => {
                warn!(event = "token_failed"; "cannot get a token for Kafka, and will retry: {problem}")
            }
            None => info!(event = "token_recovered"; "there is a token for Kafka again"),
        }
    }
}

/// What the files held when they last could not be used.
struct Rejected {
    reading: Result<Snapshot, String>,
    failures: u64,
    try_again_at: Instant,
}

/// Half a password looks like a whole one, so a change is adopted only after a broker has accepted it.
fn rotate(cluster: &Cluster, probe: &Probe, access: &Access, closed: &Receiver<()>) {
    let mut rejected: Option<Rejected> = None;
    while closed.recv_timeout(REREAD_EVERY) == Err(RecvTimeoutError::Timeout) {
        let reading = Snapshot::take(cluster);
        let same = rejected.take().filter(|rejected| rejected.reading == reading);
        if reading.as_ref().is_ok_and(|new| *new == access.snapshot()) {
            continue;
        }
        if same.as_ref().is_some_and(|same| Instant::now() < same.try_again_at) {
            rejected = same;
            continue;
        }
        let verified = reading.clone().and_then(|new| verify(cluster, probe, access, new));
        match verified.map(|new| access.adopt(new)) {
            Ok(true) => {
                info!(event = "credentials_changed"; "the new Kafka credentials are in use")
            }
            Ok(false) => {
                info!(event = "credentials_changed"; "the new Kafka credentials work; draining, to make new clients with them")
            }
            Err(problem) => {
                let failures = same.map_or(1, |same| same.failures + 1);
                if failures == 1 {
                    warn!(
                        event = "credentials_kept";
                        "the Kafka credentials have changed and can't be used, so the old ones stay in use: {problem}"
                    );
                }
                // The file may have been changed before the broker was.
                let try_again_at =
                    Instant::now() + cluster.backoff.wait(failures, None, &mut rand::rng());
                rejected = Some(Rejected { reading, failures, try_again_at });
            }
        }
    }
}

fn verify(
    cluster: &Cluster,
    probe: &Probe,
    access: &Access,
    new: Snapshot,
) -> Result<Snapshot, String> {
    let identity = |it: &Snapshot| {
        Kerberos::IDENTITY.map(|name| [&it.consumer, &it.producer].map(|it| it.get(name).cloned()))
    };
    // The trial would pass, as the principal that the process started with.
    let has_keytab = cluster.kerberos.as_ref().is_some_and(|it| it.keytab.is_some());
    if has_keytab && identity(&new) != identity(&access.snapshot()) {
        return Err(Kerberos::OTHER_IDENTITY.into());
    }
    let producer = new.as_producer().filter(|_| probe.has_producer);
    for snapshot in [new.clone()].into_iter().chain(producer) {
        let client = Consumer::probe(cluster, &access.trial(snapshot), bounded(1).0)
            .map_err(|error| error.to_string())?;
        let answer = client.connect().or_else(|_| {
            // Once the cause is known, there is no need to wait out a second request.
            client.poll();
            client.last_error().map_or_else(|| client.topics(probe.topic.as_deref()).map(drop), Err)
        });
        Arc::new(client).discard();
        answer.map_err(|error| error.explained())?;
    }
    Ok(new)
}
