//! The API key and the extra headers, kept in step with their files.
//!
//! A file that is cut short in mid-write still looks like a key. So new values are on trial until
//! Duraton accepts a request with them, and the ones before are kept to fall back on.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::{HeaderName, HeaderValue, header};

use super::watched::{REREAD_EVERY, Watched};
use crate::config::{Destination, Secret};
use crate::threads::lock;
use crate::verdict::{Failure, Refusal, Verdict};

const VALUES_REMEMBERED: usize = 64;
/// How long a sender keeps to the old values before it gives the new ones another try.
const FALL_BACK_FOR: Duration = Duration::from_secs(5);
/// A file that has stood this long is no longer being written.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct Credentials {
    login: Option<HeaderValue>,
    sources: Vec<Source>,
    may_change: bool,
    state: Mutex<State>,
}

struct Source {
    name: HeaderName,
    prefix: &'static str,
    value: Watched<Secret>,
}

struct State {
    sets: Sets,
    /// The newest first. An answer may quote a value that has since been replaced.
    replaced: VecDeque<Secret>,
}

#[derive(Clone)]
struct Sets {
    newest: Arc<Set>,
    /// The last that Duraton accepted, or else the first.
    proven: Arc<Set>,
}

/// One state of all the values.
struct Set {
    values: Vec<Secret>,
    headers: Vec<(HeaderName, HeaderValue)>,
    since: Instant,
    warned: AtomicBool,
}

impl Credentials {
    pub(crate) fn new(destination: &Destination) -> Result<Self, String> {
        let key = (destination.api_key.iter())
            .map(|key| ("the API key".to_owned(), header::AUTHORIZATION, "Bearer ", key));
        let extra = (destination.headers.iter())
            .map(|(name, value)| (format!("the header {name}"), name.clone(), "", value));
        let (mut sources, mut may_change) = (Vec::new(), false);
        for (what, name, prefix, live) in key.chain(extra) {
            may_change |= !live.is_fixed();
            let live = live.clone();
            sources.push(Source { name, prefix, value: Watched::new(what, move || live.read())? });
        }
        let taken = destination.oauth.is_some()
            || sources.iter().any(|source| source.name == header::AUTHORIZATION);
        let login = destination.url.login.as_ref().filter(|_| !taken).map(basic);
        let first = Set::new(read(&sources, false), &sources, login.as_ref());
        let sets = Sets { newest: Arc::clone(&first), proven: first };
        let state = Mutex::new(State { sets, replaced: VecDeque::new() });
        Ok(Self { login, sources, may_change, state })
    }

    pub(crate) fn secrets(&self) -> Vec<Secret> {
        let State { sets, replaced } = &*self.state();
        let proven = sets.proven.values.iter().filter(|value| !sets.newest.values.contains(value));
        sets.newest.values.iter().chain(proven).chain(replaced).cloned().collect()
    }

    fn sets(&self, reread: bool) -> Sets {
        let State { sets, replaced } = &mut *self.state();
        let values = read(&self.sources, reread);
        if values != sets.newest.values {
            for old in sets.newest.values.iter().filter(|old| !values.contains(old)) {
                replaced.push_front(old.clone());
            }
            replaced.truncate(VALUES_REMEMBERED);
            sets.newest = if values == sets.proven.values {
                Arc::clone(&sets.proven)
            } else {
                Set::new(values, &self.sources, self.login.as_ref())
            };
        }
        sets.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

fn read(sources: &[Source], at_once: bool) -> Vec<Secret> {
    sources.iter().map(|source| source.value.get(at_once)).collect()
}

impl Set {
    fn new(values: Vec<Secret>, sources: &[Source], login: Option<&HeaderValue>) -> Arc<Self> {
        let headers = (sources.iter().zip(&values))
            .filter_map(|(source, value)| {
                Some((source.name.clone(), sensitive(source.prefix, value)?))
            })
            .chain(login.map(|login| (header::AUTHORIZATION, login.clone())))
            .collect();
        Arc::new(Self { values, headers, since: Instant::now(), warned: AtomicBool::new(false) })
    }
}

/// A sender's copy of the values, which spares it the shared lock on most requests.
pub(crate) struct Held {
    sets: Sets,
    read_at: Instant,
    choice: Choice,
    /// When the proven values were last turned away, unless they have been accepted since.
    proven_denied: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Choice {
    Newest,
    /// The time starts with the next attempt, however long the backoff before it.
    ProvenNext,
    ProvenSince(Instant),
}

impl Held {
    pub(crate) fn new(source: &Credentials) -> Self {
        let sets = source.state().sets.clone();
        Self { read_at: sets.newest.since, sets, choice: Choice::Newest, proven_denied: None }
    }

    /// After a failure the files are read at once, since a new key may be what mends it.
    pub(crate) fn headers(
        &mut self,
        source: &Credentials,
        failed: bool,
    ) -> &[(HeaderName, HeaderValue)] {
        if source.may_change && (failed || self.read_at.elapsed() >= REREAD_EVERY) {
            self.refresh(source, failed);
        }
        self.choice = match self.choice {
            Choice::ProvenNext => Choice::ProvenSince(Instant::now()),
            Choice::ProvenSince(then) if then.elapsed() < FALL_BACK_FOR => self.choice,
            _ => Choice::Newest,
        };
        match self.choice {
            Choice::Newest => &self.sets.newest.headers,
            _ => &self.sets.proven.headers,
        }
    }

    /// Whether the newest values have changed.
    fn refresh(&mut self, source: &Credentials, reread: bool) -> bool {
        let old = std::mem::replace(&mut self.sets, source.sets(reread));
        self.read_at = Instant::now();
        if !Arc::ptr_eq(&old.proven, &self.sets.proven) {
            self.proven_denied = None;
        }
        let changed = !Arc::ptr_eq(&old.newest, &self.sets.newest);
        if changed {
            self.choice = Choice::Newest;
        }
        changed
    }

    /// Learns from the answer to the last [`Self::headers`], and keeps a refusal that new values
    /// may have drawn from being the record's fault.
    pub(crate) fn review(&mut self, source: &Credentials, verdict: Verdict) -> Verdict {
        let rotating = !Arc::ptr_eq(&self.sets.newest, &self.sets.proven);
        let on_trial = rotating && matches!(self.choice, Choice::Newest);
        let denied = is_denial(&verdict);
        if verdict == Verdict::Accepted {
            self.proven_denied = None;
            if on_trial {
                self.sets.proven = Arc::clone(&self.sets.newest);
                let shared = &mut source.state().sets;
                if shared.proven.since < self.sets.newest.since {
                    shared.proven = Arc::clone(&self.sets.newest);
                }
            } else if rotating && !self.sets.newest.warned.swap(true, Ordering::Relaxed) {
                log::warn!(
                    "Duraton refuses the new API key or header and takes the one before, which \
                     stays in use; check that the file holds the whole value"
                );
            }
            return verdict;
        }
        if !on_trial {
            if !denied {
                return verdict;
            }
            (self.proven_denied, self.choice) = (Some(Instant::now()), Choice::Newest);
            let outdated = rotating || (source.may_change && self.refresh(source, true));
            return if outdated {
                retried(verdict, "the key or header has changed")
            } else {
                verdict
            };
        }
        if !denied && !matches!(verdict, Verdict::Poison(_)) {
            return verdict;
        }
        // With the old values revoked there is no second opinion, and a bad record would stall
        // its partition for ever.
        let settled = self.sets.newest.since.elapsed() >= SETTLED_AFTER;
        if !denied && self.proven_denied.is_some() && settled {
            let changed = self.refresh(source, true);
            return if changed {
                retried(verdict, "the key or header has changed")
            } else {
                verdict
            };
        }
        if self.proven_denied.is_none_or(|then| then.elapsed() >= FALL_BACK_FOR) {
            self.choice = Choice::ProvenNext;
        }
        retried(verdict, "check that the file of the new API key or header holds the whole value")
    }
}

/// Whether the caller was turned away, whatever the user's statuses make of that.
pub(crate) fn is_denial(verdict: &Verdict) -> bool {
    matches!(
        verdict,
        Verdict::Retry(Failure { status: Some(401 | 403), .. })
            | Verdict::Poison(Refusal { status: Some(401 | 403), .. })
    )
}

/// Turns poison into a retry.
pub(crate) fn retried(verdict: Verdict, remedy: &str) -> Verdict {
    let Verdict::Poison(Refusal { status, reason }) = verdict else { return verdict };
    Verdict::Retry(Failure {
        status,
        cause: reason,
        remedy: Some(remedy.into()),
        ..Failure::default()
    })
}

/// `None` only for a value that has not been through [`crate::config::header_text`].
pub(crate) fn sensitive(prefix: &str, value: &Secret) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("{prefix}{}", value.expose())).ok()?;
    header.set_sensitive(true);
    Some(header)
}

/// `user:password` as Basic authentication carries it.
pub(crate) fn basic_token(login: &Secret) -> String {
    let login = login.expose();
    BASE64_STANDARD.encode(if login.contains(':') { login.into() } else { format!("{login}:") })
}

pub(crate) fn basic(login: &Secret) -> HeaderValue {
    sensitive("Basic ", &Secret::new(basic_token(login))).expect("base64 is fit for a header")
}
