//! What a request logs in with: the API key and the extra headers, kept in step with their files,
//! or an OAuth token.
//!
//! A file that is cut short in mid-write still looks like a key. So new values are on trial until
//! Duraton accepts a request with them, and the ones before are kept to fall back on.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ureq::http::{HeaderName, HeaderValue, header};

use crate::config::{Destination, Secret};
use crate::http::{Issued, REREAD_EVERY, TokenRefresher, Watched, basic, sensitive};
use crate::threads::lock;
use crate::verdict::{Failure, Refusal, Verdict};

const VALUES_REMEMBERED: usize = 64;
/// How long a sender keeps to the old values before it gives the new ones another try.
const FALL_BACK_FOR: Duration = Duration::from_secs(5);
/// A file that has been the same for this long is no longer being written.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
const CHANGED: &str = "the key or header has changed";
const CHECK_CLIENT: &str = "check that the OAuth client may post events, and duraton.oauth.scope \
                            (--oauth-scope)";

pub(super) struct Credentials {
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
    pub(super) fn new(destination: &Destination) -> Result<Self, String> {
        let key = (destination.api_key.iter())
            .map(|key| ("the API key".to_owned(), header::AUTHORIZATION, "Bearer ", key));
        let extra = (destination.headers.iter())
            .map(|(name, value)| (format!("the header {name}"), name.clone(), "", value));
        let (mut sources, mut may_change) = (Vec::new(), false);
        for (what, name, prefix, live) in key.chain(extra) {
            may_change |= !live.is_fixed();
            sources.push(Source { name, prefix, value: Watched::secret(what, live)? });
        }
        let taken = destination.oauth.is_some()
            || sources.iter().any(|source| source.name == header::AUTHORIZATION);
        let login = destination.url.login.as_ref().filter(|_| !taken).map(basic);
        let first = Set::new(read(&sources, false), &sources, login.as_ref());
        let sets = Sets { newest: Arc::clone(&first), proven: first };
        let state = Mutex::new(State { sets, replaced: VecDeque::new() });
        Ok(Self { login, sources, may_change, state })
    }

    pub(super) fn secrets(&self) -> Vec<Secret> {
        let State { sets, replaced } = &*lock(&self.state);
        let proven = sets.proven.values.iter().filter(|value| !sets.newest.values.contains(value));
        sets.newest.values.iter().chain(proven).chain(replaced).cloned().collect()
    }

    fn sets(&self, reread: bool) -> Sets {
        let State { sets, replaced } = &mut *lock(&self.state);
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
pub(super) struct KeyCache {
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

impl KeyCache {
    pub(super) fn new(source: &Credentials) -> Self {
        let sets = lock(&source.state).sets.clone();
        Self { read_at: sets.newest.since, sets, choice: Choice::Newest, proven_denied: None }
    }

    /// After a failure the files are read at once, since a new key may be what fixes it.
    pub(super) fn headers(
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
    pub(super) fn review(&mut self, source: &Credentials, verdict: Verdict) -> Verdict {
        let rotating = !Arc::ptr_eq(&self.sets.newest, &self.sets.proven);
        let on_trial = rotating && matches!(self.choice, Choice::Newest);
        let denied = is_denial(&verdict);
        if verdict == Verdict::Accepted {
            self.proven_denied = None;
            if on_trial {
                self.sets.proven = Arc::clone(&self.sets.newest);
                let shared = &mut lock(&source.state).sets;
                if shared.proven.since < self.sets.newest.since {
                    shared.proven = Arc::clone(&self.sets.newest);
                }
            } else if rotating && !self.sets.newest.warned.swap(true, Ordering::Relaxed) {
                log::warn!(
                    event = "credentials_kept";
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
            return if outdated { retried(verdict, CHANGED) } else { verdict };
        }
        if !denied && !matches!(verdict, Verdict::Poison(_)) {
            return verdict;
        }
        // With the old values revoked there is no second opinion, and a bad record would stall
        // its partition for ever.
        let settled = self.sets.newest.since.elapsed() >= SETTLED_AFTER;
        if !denied && self.proven_denied.is_some() && settled {
            return if self.refresh(source, true) { retried(verdict, CHANGED) } else { verdict };
        }
        if self.proven_denied.is_none_or(|then| then.elapsed() >= FALL_BACK_FOR) {
            self.choice = Choice::ProvenNext;
        }
        retried(verdict, "check that the file of the new API key or header holds the whole value")
    }
}

/// A sender's copy of the token, which spares it the shared lock on most requests.
#[derive(Default)]
pub(super) struct TokenCache {
    /// With the time until which it is used without a look for a newer one.
    token: Option<(Issued, Instant)>,
    /// The number of the token that the previous answer turned away.
    denied: Option<u64>,
}

impl TokenCache {
    pub(super) fn header(
        &mut self,
        source: &TokenRefresher,
        aborted: &AtomicBool,
    ) -> Result<HeaderValue, Failure> {
        let held = match self.token.take().filter(|(_, until)| Instant::now() < *until) {
            Some(held) => held,
            None => {
                let token = source.token(aborted)?;
                // Half of what is left, so that a renewed token is found before this one ends.
                let now = Instant::now();
                let until =
                    now + REREAD_EVERY.min(token.expires.saturating_duration_since(now) / 2);
                (token, until)
            }
        };
        Ok(self.token.insert(held).0.header.clone())
    }

    /// Has a denied token replaced. Where the user has made 401 or 403 poison, that holds only
    /// once a fresh token is denied too.
    pub(super) fn review(&mut self, source: &TokenRefresher, verdict: Verdict) -> Verdict {
        let denied_before = self.denied.take();
        let Some((token, _)) = self.token.take_if(|_| is_denial(&verdict)) else { return verdict };
        let fetch_failure = source.deny(token.number);
        if matches!(verdict, Verdict::Poison(_))
            && denied_before.is_some_and(|earlier| earlier != token.number)
        {
            return verdict;
        }
        self.denied = Some(token.number);
        let verdict = retried(verdict, CHECK_CLIENT);
        let Verdict::Retry(mut failure) = verdict else { return verdict };
        failure.remedy = Some(CHECK_CLIENT.into());
        if let Some(Failure { cause, remedy, .. }) = fetch_failure {
            (failure.cause, failure.remedy) = (format!("{}; {cause}", failure.cause), remedy);
        }
        Verdict::Retry(failure)
    }
}

/// Whether the caller was turned away, whatever the user's statuses make of that.
fn is_denial(verdict: &Verdict) -> bool {
    matches!(
        verdict,
        Verdict::Retry(Failure { status: Some(401 | 403), .. })
            | Verdict::Poison(Refusal { status: Some(401 | 403), .. })
    )
}

/// Turns poison into a retry.
fn retried(verdict: Verdict, remedy: &str) -> Verdict {
    let Verdict::Poison(Refusal { status, reason, .. }) = verdict else { return verdict };
    Verdict::Retry(Failure {
        status,
        cause: reason,
        remedy: Some(remedy.into()),
        ..Failure::default()
    })
}
