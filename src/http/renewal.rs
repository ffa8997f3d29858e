//! The one thread that fetches a server's OAuth token, and how requests get it from there.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ureq::http::HeaderValue;

use super::credentials::{is_denial, retried, sensitive};
use super::fault;
use super::token::{Token, TokenClient};
use super::watched::REREAD_EVERY;
use crate::config::Secret;
use crate::threads::{lock, spawn};
use crate::verdict::{Failure, Verdict};

/// The least time between two fetches. It doubles while they fail or their tokens are denied.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const TOKENS_REMEMBERED: usize = 8;
const CHECK_CLIENT: &str = "check that the OAuth client may post events, and duraton.oauth.scope \
                            (--oauth-scope)";

/// The thread fetches nothing until a token is asked for, and ends when this is dropped.
pub(crate) struct Renewal {
    board: Arc<Board>,
    server: String,
    url_setting: &'static str,
    timeout: Duration,
}

#[derive(Default)]
pub(crate) struct Board {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    token: Option<Issued>,
    /// When the next fetch is wanted.
    due: Option<Instant>,
    not_before: Option<Instant>,
    /// The server has turned `token` away.
    denied: bool,
    /// Of the last fetch.
    failure: Option<Failure>,
    fetches: u64,
    /// The newest first.
    secrets: VecDeque<Secret>,
    closed: bool,
}

#[derive(Clone)]
pub(crate) struct Issued {
    pub header: HeaderValue,
    /// Which fetch brought it.
    pub number: u64,
    expires: Instant,
}

impl Renewal {
    pub(crate) fn start(client: TokenClient, timeout: Duration) -> Result<Self, String> {
        let board = Arc::<Board>::default();
        let (shared, server, url_setting) =
            (Arc::clone(&board), client.server(), client.url_setting());
        spawn("oauth", move || shared.renew(&client))?;
        Ok(Self { board, server, url_setting, timeout })
    }

    pub(crate) fn board(&self) -> Arc<Board> {
        Arc::clone(&self.board)
    }

    pub(crate) fn secrets(&self) -> Vec<Secret> {
        self.board.state().secrets.iter().cloned().collect()
    }

    /// Waits only where that can bring a better token than there is, or the first news of why not.
    pub(crate) fn token(&self, aborted: &AtomicBool) -> Result<Issued, Failure> {
        let mut state = self.board.state();
        let now = Instant::now();
        if state.due.is_none() {
            state.due = Some(now);
            self.board.changed.notify_all();
        }
        let paused = state.not_before.is_some_and(|then| now < then);
        let usable = state.valid().is_some() && (!state.denied || paused);
        if !usable && state.failure.is_none() {
            let seen = state.fetches;
            let waiting =
                |state: &mut State| state.fetches == seen && !aborted.load(Ordering::SeqCst);
            (state, _) = (self.board.changed.wait_timeout_while(state, self.timeout, waiting))
                .unwrap_or_else(PoisonError::into_inner);
        }
        if aborted.load(Ordering::SeqCst) {
            return Err(fault::aborted());
        }
        state.valid().cloned().ok_or_else(|| match &state.failure {
            // Its status and its slowness are the token server's, and would be read as Duraton's.
            Some(Failure { cause, remedy, .. }) => {
                Failure { cause: cause.clone(), remedy: remedy.clone(), ..Failure::default() }
            }
            None => Failure {
                cause: format!("no token from {} within {:?}", self.server, self.timeout),
                remedy: Some(format!("check {} and the network", self.url_setting)),
                ..Failure::default()
            },
        })
    }

    /// Asks for another token, unless this one has been replaced, and says why none has come.
    pub(crate) fn deny(&self, number: u64) -> Option<Failure> {
        let mut state = self.board.state();
        if !state.denied && state.token.as_ref().is_some_and(|token| token.number == number) {
            (state.denied, state.due) = (true, Some(Instant::now()));
            self.board.changed.notify_all();
        }
        state.failure.clone()
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.board.state().closed = true;
        self.board.wake();
    }
}

impl State {
    fn valid(&self) -> Option<&Issued> {
        self.token.as_ref().filter(|token| Instant::now() < token.expires)
    }

    fn adopt(&mut self, token: Token, asked: Instant) {
        // Its life began at some time during the request, which may have been a slow one.
        let born = asked.max(Instant::now().checked_sub(token.lifetime / 2).unwrap_or(asked));
        let (number, expires) = (self.fetches, born + token.lifetime);
        self.token =
            sensitive("Bearer ", &token.value).map(|header| Issued { header, number, expires });
        self.due = Some(born + token.lifetime * 3 / 4);
        self.denied = false;
        self.secrets.push_front(token.value);
        self.secrets.truncate(TOKENS_REMEMBERED);
    }
}

impl Board {
    /// Makes waiting senders look at their abort flags.
    pub(crate) fn wake(&self) {
        // Under the lock, so that it cannot fall between a sender's look and its wait.
        let _state = self.state();
        self.changed.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn renew(&self, client: &TokenClient) {
        let (mut pause, mut last) = (FIRST_PAUSE, Instant::now());
        while self.await_turn() {
            let asked = Instant::now();
            let fetched = client.fetch();
            let mut state = self.state();
            let troubled = (fetched.is_err() || state.denied) && asked - last < 2 * LONGEST_PAUSE;
            pause = if troubled { (pause * 2).min(LONGEST_PAUSE) } else { FIRST_PAUSE };
            last = Instant::now();
            let asked_wait = fetched.as_ref().err().and_then(|failure| failure.retry_after);
            state.not_before = Some(last + asked_wait.unwrap_or(pause).clamp(pause, LONGEST_PAUSE));
            state.fetches += 1;
            let failed_before = state.failure.take().is_some();
            let mut warning = None;
            match fetched {
                Ok(token) => state.adopt(token, asked),
                Err(failure) => {
                    // With no token left, each partition reports the failure as its own.
                    if !failed_before && state.valid().is_some() {
                        warning = Some(failure.cause.clone());
                    }
                    state.failure = Some(failure);
                }
            }
            let recovered = failed_before && state.failure.is_none();
            drop(state);
            self.changed.notify_all();
            if let Some(cause) = warning {
                log::warn!("{cause}; the current token stays in use until it expires");
            } else if recovered {
                log::info!("the token server gives tokens again");
            }
        }
    }

    /// False once there is nobody to fetch for.
    fn await_turn(&self) -> bool {
        let mut state = self.state();
        while !state.closed {
            let turn = state.due.map(|due| due.max(state.not_before.unwrap_or(due)));
            let wait =
                turn.map_or(LONGEST_PAUSE, |at| at.saturating_duration_since(Instant::now()));
            if wait.is_zero() {
                return true;
            }
            (state, _) =
                self.changed.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner);
        }
        false
    }
}

/// A sender's copy of the token, which spares it the shared lock on most requests.
#[derive(Default)]
pub(crate) struct HeldToken {
    /// With the time until which it is used without a look for a newer one.
    token: Option<(Issued, Instant)>,
    /// The number of the token that the previous answer turned away.
    denied: Option<u64>,
}

impl HeldToken {
    pub(crate) fn header(
        &mut self,
        source: &Renewal,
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
    pub(crate) fn review(&mut self, source: &Renewal, verdict: Verdict) -> Verdict {
        let denied_before = self.denied.take();
        let Some((token, _)) = self.token.take_if(|_| is_denial(&verdict)) else { return verdict };
        let trouble = source.deny(token.number);
        if matches!(verdict, Verdict::Poison(_))
            && denied_before.is_some_and(|earlier| earlier != token.number)
        {
            return verdict;
        }
        self.denied = Some(token.number);
        match (retried(verdict, CHECK_CLIENT), trouble) {
            (Verdict::Retry(failure), Some(Failure { cause, remedy, .. })) => {
                Verdict::Retry(Failure {
                    cause: format!("{}; {cause}", failure.cause),
                    remedy,
                    ..failure
                })
            }
            (Verdict::Retry(failure), None) => {
                Verdict::Retry(Failure { remedy: Some(CHECK_CLIENT.into()), ..failure })
            }
            (other, _) => other,
        }
    }
}
