//! The last good value of something that is read from files.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::threads::lock;

pub(crate) const REREAD_EVERY: Duration = Duration::from_secs(1);

type Load<T> = Box<dyn Fn() -> Result<T, String> + Send + Sync>;

pub(crate) struct Watched<T> {
    /// For the log: `the API key`.
    what: String,
    load: Load<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: T,
    read_at: Instant,
    warned: bool,
}

impl<T: Clone + PartialEq> Watched<T> {
    pub(crate) fn new(
        what: impl Into<String>,
        load: impl Fn() -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let what = what.into();
        let value = load().map_err(|why| format!("{what}: {why}"))?;
        let state = Mutex::new(State { value, read_at: Instant::now(), warned: false });
        Ok(Self { what, load: Box::new(load), state })
    }

    /// Reads again if the value is a second old, or if `at_once`.
    pub(crate) fn get(&self, at_once: bool) -> T {
        let mut state = lock(&self.state);
        if at_once || state.read_at.elapsed() >= REREAD_EVERY {
            // Comparing contents catches what timestamps miss: two writes in one tick, and a
            // symlink that is swapped to an older file.
            let loaded = (self.load)();
            let warned = std::mem::replace(&mut state.warned, loaded.is_err());
            match loaded {
                Ok(value) if value != state.value => {
                    log::info!("{} changed; using the new one", self.what);
                    state.value = value;
                }
                Err(why) if !warned => log::warn!("{} stays as it was: {why}", self.what),
                _ => {}
            }
            state.read_at = Instant::now();
        }
        state.value.clone()
    }
}
