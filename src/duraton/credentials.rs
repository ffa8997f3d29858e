//! The `Authorization` header, kept in step with the API key's file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::HeaderValue;

use crate::config::{ApiKey, Destination, Secret};

const REREAD_EVERY: Duration = Duration::from_secs(1);
/// More than servers take in a header, and less than the request buffer holds.
const MAX_KEY_BYTES: usize = 12 * 1024;
const KEYS_REMEMBERED: usize = 64;

pub(super) struct Credentials {
    file: Option<PathBuf>,
    state: Mutex<State>,
}

struct State {
    header: Option<HeaderValue>,
    /// The newest first. An answer may quote a key that has since been replaced.
    keys: VecDeque<Secret>,
    read_at: Instant,
    warned: bool,
}

/// A sender's copy of the header, which spares it the shared lock on most requests.
#[derive(Default)]
pub(super) struct Held(Option<(Option<HeaderValue>, Instant)>);

impl Held {
    /// After a failure the file is read at once, since a new key may be what mends it.
    pub(super) fn get(&mut self, source: &Credentials, failed: bool) -> Option<HeaderValue> {
        let current = |(_, read_at): &(_, Instant)| {
            source.file.is_none() || (!failed && read_at.elapsed() < REREAD_EVERY)
        };
        let held = self.0.take().filter(current).unwrap_or_else(|| source.header(failed));
        self.0.insert(held).0.clone()
    }
}

impl Credentials {
    pub(super) fn new(destination: &Destination) -> Result<Self, String> {
        let login = destination.url.login.as_ref();
        let mut state = State {
            header: login.map(basic),
            keys: VecDeque::new(),
            read_at: Instant::now(),
            warned: false,
        };
        let mut file = None;
        match &destination.api_key {
            None => {}
            Some(ApiKey::Given(key)) => {
                state.adopt(key.expose()).map_err(|why| format!("DURATON_API_KEY {why}"))?;
            }
            Some(ApiKey::File(path)) => {
                state.load(path).map_err(|why| about_file(path, &why))?;
                file = Some(path.clone());
            }
        }
        if login.is_some() && destination.api_key.is_some() {
            log::warn!(
                "the login in duraton.url (--url) is not sent: the API key takes the \
                 Authorization header"
            );
        }
        Ok(Self { file, state: Mutex::new(state) })
    }

    pub(super) fn keys(&self) -> Vec<Secret> {
        self.state().keys.iter().cloned().collect()
    }

    fn header(&self, reread: bool) -> (Option<HeaderValue>, Instant) {
        let mut state = self.state();
        if let Some(path) = &self.file
            && (reread || state.read_at.elapsed() >= REREAD_EVERY)
        {
            // Comparing contents catches what timestamps miss: two writes in one tick, and a
            // symlink that is swapped to an older file.
            let loaded = state.load(path);
            match &loaded {
                Ok(true) => {
                    log::info!("the API key in {} changed; using the new one", path.display())
                }
                Err(why) if !state.warned => {
                    log::warn!("{}; the last good key stays in use", about_file(path, why));
                }
                _ => {}
            }
            state.warned = loaded.is_err();
            state.read_at = Instant::now();
        }
        (state.header.clone(), state.read_at)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn load(&mut self, path: &Path) -> Result<bool, String> {
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(2 * MAX_KEY_BYTES as u64).read_to_string(&mut text))
            .map_err(|error| {
                format!("cannot be read ({error}): check the path and its permissions")
            })?;
        self.adopt(&text)
    }

    /// Whether the key is a new one. An error completes a sentence about the key's source.
    fn adopt(&mut self, text: &str) -> Result<bool, String> {
        let key = text.trim_start_matches('\u{feff}').trim();
        if key.is_empty() {
            return Err("is empty: put the API key in it".into());
        }
        if self.keys.front().is_some_and(|current| current.expose() == key) {
            return Ok(false);
        }
        let mut header = HeaderValue::try_from(format!("Bearer {key}"))
            .ok()
            .filter(|_| key.is_ascii() && key.len() <= MAX_KEY_BYTES)
            .ok_or("must hold the API key alone: one line of printable ASCII, 12 KiB at most")?;
        header.set_sensitive(true);
        self.header = Some(header);
        self.keys.push_front(Secret::new(key));
        self.keys.truncate(KEYS_REMEMBERED);
        Ok(true)
    }
}

fn about_file(path: &Path, why: &str) -> String {
    format!("duraton.apiKeyFile (--api-key-file) {} {why}", path.display())
}

/// `user:password` as Basic authentication carries it.
pub(super) fn basic_token(login: &Secret) -> String {
    let login = login.expose();
    BASE64_STANDARD.encode(if login.contains(':') { login.into() } else { format!("{login}:") })
}

pub(super) fn basic(login: &Secret) -> HeaderValue {
    let mut header = HeaderValue::try_from(format!("Basic {}", basic_token(login)))
        .expect("base64 is fit for a header");
    header.set_sensitive(true);
    header
}
